// Waits between cores: SyncAll, and the flags of CrossCoreSetFlag.
#pragma once

#include "opvet/ascend/model/blocks.h"
#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

// The documentation of CrossCoreSetFlag gives the number of ids, the most that a flag counts, and
// the ids that SyncAll uses.
constexpr int kCrossCoreIds = 16, kMostSignals = 15, kFirstSyncAllId = 11, kLastSyncAllId = 14;
enum FlagMode { kAllOfAKind, kVectorsOfABlock, kCubeAndVectors };

inline void Learn(Knowledge& knowledge, const Knowledge& other) {
  for (const auto& [core, clock] : other) Learn(knowledge[core], clock);
}

// Returns what a core can tell the others once `pipe` has finished.
inline Knowledge KnownAfter(Core& core, Pipe pipe) {
  Knowledge known = machine().views[core.view];
  // Its later accesses get a view of their own, so that they are not merged with earlier ones.
  core.view = machine().views.size();
  machine().views.push_back(known);
  Learn(known[core.index], Drained(core, pipe));
  known[core.index].Advance(kScalar, last_tick++);
  return known;
}

inline void Hear(Core& core, Knowledge heard) {
  Learn(heard, machine().views[core.view]);
  Learn(core.seen[kScalar], heard[core.index]);
  core.view = machine().views.size();
  machine().views.push_back(std::move(heard));
}

// Only cores that run at the same time can meet.
inline void RequireAllResident(Site site) {
  const Mix mix = machine().mix;
  const int64_t most = mix.cubes ? chip.cores / kDefaultMix.vectors : chip.cores;
  if (machine().blocks > most)
    Fail(site, "capacity", "would hang: ", machine().blocks,
         " blocks are launched, and the chip has ", most, mix.cubes ? " cube cores" : " cores");
}

inline void Yield(Site site, Core& core, Core::State state, int64_t awaited) {
  core.state = state;
  core.awaited = awaited;
  core.waits_at = site;
  swapcontext(&core.context, &machine().scheduler);
}

// The software form of SyncAll counts in global memory.
inline void RequireZeroedFlags(Site site, Global flags, int64_t cores) {
  const Inside inside;
  static Block words;
  Allocation& owner = Owner(flags.base);
  const int64_t bytes = cores * kBlockBytes;
  CheckGlobal(site, owner, flags.address, 0, bytes, true, 0);
  ReadGlobal(site, flags, Spans(bytes), words);
  if (std::any_of(words.bytes.begin(), words.bytes.end(), [](uint8_t byte) { return byte; }) ||
      words.OfElement(0, bytes)) {
    Report(site, "uninitialized", "needs ", bytes, " bytes of zeros in its global workspace");
  }
  // Every core may zero these words, as the API asks.
  const uintptr_t begin = uintptr_t(flags.address),
                  end = begin + RoundUp(std::max(bytes, VectorCores() * kBlockBytes), kRepeatBytes);
  auto& all = owner.accesses;
  all.erase(std::remove_if(all.begin(), all.end(),
                           [&](const Access& each) {
                             return each.begin >= begin && each.begin < begin + bytes &&
                                    each.end <= end;
                           }),
            all.end());
}

// SyncAll could take a flag of the kernel's for its own. The documentation only calls that a risk.
OPVET_RARE inline void RequireSyncAllIdsFree(Site site, const Core& core) {
  for (int id = kFirstSyncAllId; id <= kLastSyncAllId; ++id) {
    bool is_set = machine().arrived.count({core.index, id});
    for (const auto& [key, signals] : machine().sent)
      is_set |= key[2] == id && signals.count(core.index);
    if (is_set)
      Report(site, "unsupported", "uses flags 11 to 14 itself, and the kernel has set flag ", id,
             ". What then happens is not documented, so give the flag another id");
  }
}

OPVET_MODEL void Rendezvous(Site site, bool with_cube, const Global* flags, int64_t cores) {
  Core& core = CoreAt(site);
  if (with_cube && LacksCubes())
    Fail(site, "race", "would hang: it waits for cube cores too, and the launch has none");
  if (with_cube && (flags || !machine().mix.cubes))
    Fail(site, "unsupported", "with cube cores is modelled only in a kernel that uses them");
  if (with_cube && !machine().mix.vectors)
    Fail(site, "unsupported", "with vector cores is not modelled in a launch that has none");
  if (core.is_cube && !with_cube) return;
  const int64_t awaited = cores > 0 ? cores : with_cube ? AllCores() : VectorCores();
  if (flags) RequireZeroedFlags(site, *flags, awaited);
  Barrier(site, PIPE_ALL);
  RequireAllResident(site);
  if (!flags) RequireSyncAllIdsFree(site, core);
  Yield(site, core, Core::kMeeting, awaited);
}

// Cores with consecutive indices.
struct Team {
  int64_t first, count;
};

// Returns the cores that must all set a flag, and the cores that may then pass their wait.
inline std::pair<Team, Team> TeamsOf(const Core& core, int mode) {
  const Mix mix = machine().mix;
  const Team vectors = {core.block * mix.vectors, mix.vectors};
  const Team cube = {VectorCores() + core.block, mix.cubes};
  if (mode == kVectorsOfABlock) return {vectors, vectors};
  if (mode == kCubeAndVectors)
    return core.is_cube ? std::pair(cube, vectors) : std::pair(vectors, cube);
  const Team all = core.is_cube ? Team{VectorCores(), machine().blocks} : Team{0, VectorCores()};
  return {all, all};
}

OPVET_MODEL void SignalCores(Site site, int mode, pipe_t pipe, int id) {
  const Inside inside;
  Core& core = CoreAt(site);
  if (mode > kCubeAndVectors || (mode != kAllOfAKind && !machine().mix.cubes && !LacksCubes()))
    Fail(site, "unsupported", "in mode ", mode,
         " is modelled only in modes 0 to 2, with the 910B's cube");
  if (pipe == PIPE_S || pipe == PIPE_ALL)
    Fail(site, "capacity", "takes neither PIPE_S nor PIPE_ALL");
  if (!core.Has(PipeOf(site, pipe)) || (core.is_cube && mode == kVectorsOfABlock)) return;
  if (mode == kAllOfAKind) RequireAllResident(site);
  id %= kCrossCoreIds;
  if (id < machine().matmul_flags)
    Report(site, "unsupported", "sets flag ", id, ", and Matmul uses flags 0 to ",
           machine().matmul_flags - 1,
           " itself. What then happens is not documented, so give the flag another id");
  const auto [senders, receivers] = TeamsOf(core, mode);
  auto& sent = machine().sent[{int(senders.first), mode, id}];
  sent.emplace(core.index, Signal{KnownAfter(core, PipeOf(site, pipe)), site, core.index});
  for (int64_t each = senders.first; each < senders.first + senders.count; ++each) {
    if (!sent.count(each)) return;
  }
  Signal all = {{}, site, core.index};
  for (int64_t each = senders.first; each < senders.first + senders.count; ++each) {
    const auto oldest = sent.lower_bound(each);
    Learn(all.known, oldest->second.known);
    sent.erase(oldest);
  }
  for (int64_t each = receivers.first; each < receivers.first + receivers.count; ++each) {
    machine().arrived.emplace(std::pair(each, id), all);
    if (machine().arrived.count({each, id}) > kMostSignals)
      Report(site, "capacity", "may set flag ", id, " more than ", kMostSignals,
             " times before CrossCoreWaitFlag takes it, which overflows its counter");
  }
}

// The ids beyond the flags' are those of ordering.h, whose signals any core may take.
inline std::pair<int, int> MailboxOf(const Core& core, int id) {
  return {id < kCrossCoreIds ? core.index : -1, id};
}

inline bool HasSignal(const Core& core, int id) {
  return machine().arrived.count(MailboxOf(core, id));
}

inline void TakeSignal(Site site, Core& core, int id) {
  if (!HasSignal(core, id)) Yield(site, core, Core::kAwaitingFlag, id);
  const auto oldest = machine().arrived.lower_bound(MailboxOf(core, id));
  Hear(core, std::move(oldest->second.known));
  machine().arrived.erase(oldest);
}

OPVET_MODEL void AwaitCores(Site site, int id) {
  const Inside inside;
  TakeSignal(site, CoreAt(site), id % kCrossCoreIds);
}

// Says why a core waits for ever. It is called when no core can go on.
inline void ReportHang(Core& core, int64_t meeting) {
  running_core = &core;
  if (core.state == Core::kMeeting) {
    Report(core.waits_at, "race", "would hang: it waits for ", core.awaited, " cores, and ",
           meeting, " reach it");
  } else if (core.awaited >= kCrossCoreIds) {
    Report(core.waits_at, "race", "would hang: no core sends the signal that it waits for");
  } else if (machine().mix.cubes || LacksCubes()) {
    Report(core.waits_at, "race", "would hang: not every core that it waits for sets flag ",
           core.awaited);
  } else {
    Report(core.waits_at, "unsupported",
           "for a cube core's flag is modelled only in a kernel that uses the cube");
  }
  running_core = nullptr;
  machine().abandoned = true;
}

// The documentation calls a leftover flag undefined. Released kernels leave some, so it is a note.
inline void NoteSignalsLeft() {
  const auto report = [](const Signal& signal, int id) {
    if (id >= kCrossCoreIds || !IsNew("note", signal.site.address)) return;
    Announce("note", Text(signal.site.api, " sets flag ", id,
                          " more often than CrossCoreWaitFlag takes it\n  at ",
                          Where(signal.site, signal.core)));
  };
  for (const auto& [key, signal] : machine().arrived) report(signal, key.second);
  for (const auto& [key, signals] : machine().sent) {
    for (const auto& [core, signal] : signals) report(signal, key[2]);
  }
}

}  // namespace opvet::ascend
