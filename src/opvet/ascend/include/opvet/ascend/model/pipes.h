// The order between a core's pipes, kept as vector clocks, and the flags that create it.
#pragma once

#include "opvet/ascend/model/findings.h"

namespace opvet::ascend {

// Starts an instruction. The scalar pipe issues them all, so they know what it has waited for.
OPVET_OFTEN Core& Issue(Site site, Pipe pipe) {
  Core& core = CoreAt(site);
  Learn(core.seen[pipe], core.seen[kScalar]);
  const uint32_t tick = ++last_tick;
  core.issued.Advance(core.issuing = pipe, tick);
  recent_sites[tick % recent_sites.size()] = site;
  // The compiler orders vector instructions among themselves.
  if (pipe == kVector) core.seen[kVector].Advance(kVector, tick);
  return core;
}

// Returns what is known once every instruction given to `pipe` so far has finished.
OPVET_OFTEN Clock Drained(const Core& core, Pipe pipe) {
  Clock clock = core.seen[pipe];
  Learn(clock, core.seen[kScalar]);
  clock.Advance(pipe, core.issued[pipe]);
  return clock;
}

// Makes the scalar pipe wait for every instruction that `pipe` has been given.
inline void AwaitPipe(Core& core, Pipe pipe) { Learn(core.seen[kScalar], Drained(core, pipe)); }

OPVET_RARE inline void ReportDisorder(Site site, Pipe pipe, bool writes, const char* what,
                                      uint32_t tick, Pipe other, bool other_writes) {
  if (!IsNew("race", site.address)) return;
  const auto& recent = recent_sites;
  const Site earlier =
      last_tick - tick < recent.size() ? recent[tick % recent.size()] : Site{"copy", nullptr};
  const std::string cure =
      pipe == other
          ? Text("PipeBarrier<PIPE_", kPipeTable[pipe].name, ">()")
          : Text(pipe == kScalar || other == kScalar ? "GetValue and SetValue" : "a queue",
                 ", or SetFlag and WaitFlag for HardEvent::", kPipeTable[other].name, "_",
                 kPipeTable[pipe].name);
  Announce("race",
           Text(site.api, writes ? " writes " : " reads ", what, " that an earlier ",
                other == kScalar ? "plain pointer" : earlier.api, " may still be ",
                other_writes ? "writing" : "reading", At(site), "\n  the earlier one is at ",
                LineOf(earlier), "\n  Order them with ", cure, "."));
}

inline Pipe PipeOf(Site site, pipe_t pipe) {
  for (int each = 0; each < kPipes; ++each) {
    if (kPipeTable[each].id == pipe) return Pipe(each);
  }
  Fail(site, "unsupported", "names a pipe that is not modelled");
}

inline std::string EventName(const std::array<int, 3>& key) {
  return Text(kPipeTable[key[0]].name, "_", kPipeTable[key[1]].name, " with id ", key[2]);
}

// A core leaves out the flags of pipes that it lacks, so those need not pair up.
inline bool HasEvent(const Core& core, const std::array<int, 3>& key) {
  return core.Has(Pipe(key[0])) && core.Has(Pipe(key[1]));
}

OPVET_MODEL void RaiseFlag(Site site, pipe_t from, pipe_t to, int id) {
  Core& core = CoreAt(site);
  const std::array<int, 3> key = {PipeOf(site, from), PipeOf(site, to), id};
  if (id < 0 || id >= chip.event_ids)
    Report(site, "capacity", "uses id ", id, "; ids are 0 to ", chip.event_ids - 1);
  if (core.flags.count(key) && HasEvent(core, key))
    Report(site, "race", "sets ", EventName(key),
           " again before any WaitFlag, which may hang the core");
  if (id >= 0 && id < chip.event_ids && HasEvent(core, key) &&
      core.queue_events[key[0]][key[1]] >> id & 1)
    Report(site, "race", "sets ", EventName(key),
           ", which a queue has set and not yet waited for. Take an id from FetchEventID");
  core.flags[key] = {Drained(core, Pipe(key[0])), site};
}

OPVET_MODEL void AwaitFlag(Site site, pipe_t from, pipe_t to, int id) {
  Core& core = CoreAt(site);
  const std::array<int, 3> key = {PipeOf(site, from), PipeOf(site, to), id};
  const auto flag = core.flags.find(key);
  if (flag == core.flags.end() && !HasEvent(core, key)) return;
  if (flag == core.flags.end())
    return Report(site, "race", "waits for ", EventName(key),
                  ", which no SetFlag has set; the core would hang");
  Learn(core.seen[key[1]], flag->second.signal);
  core.flags.erase(flag);
}

inline void RequireFlagsLowered(const Core& core) {
  for (const auto& [key, flag] : core.flags) {
    if (!HasEvent(core, key)) continue;
    Report(flag.site, "race", "sets ", EventName(key),
           ", and no WaitFlag follows before the kernel ends");
  }
}

// The kernel and its queues draw on the same ids, the lowest first.
inline int LowestFreeEvent(const Core& core, Pipe from, Pipe to) {
  constexpr uint64_t kLast = uint64_t{1} << 63;
  return __builtin_ctzll(~(core.taken_events[from][to] | core.queue_events[from][to]) | kLast);
}

OPVET_MODEL int FreeEvent(Site site, pipe_t from, pipe_t to, bool take) {
  Core& core = CoreAt(site);
  const Pipe source = PipeOf(site, from), target = PipeOf(site, to);
  const int id = LowestFreeEvent(core, source, target);
  if (id >= chip.event_ids)
    Report(site, "capacity", "finds all ", chip.event_ids, " ids of its event taken");
  core.taken_events[source][target] |= uint64_t{take} << id;
  return id;
}

OPVET_MODEL void ReturnEvent(Site site, pipe_t from, pipe_t to, int id) {
  CoreAt(site).taken_events[PipeOf(site, from)][PipeOf(site, to)] &= ~(uint64_t{1} << (id & 63));
}

OPVET_MODEL void Barrier(Site site, pipe_t pipe) {
  Core& core = CoreAt(site);
  if (pipe == PIPE_ALL) return void(std::fill_n(core.seen, kPipes, core.issued));
  if (pipe == PIPE_S) Report(site, "capacity", "is given PIPE_S, which it does not take");
  core.seen[PipeOf(site, pipe)] = Drained(core, PipeOf(site, pipe));
}

}  // namespace opvet::ascend
