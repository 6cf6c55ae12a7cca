// Conflicts over global memory: between cores, and between the copies of one core.
#pragma once

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

// Two plain writes conflict only if their values differ, which CheckRewrites decides.
inline bool Conflict(Mode a, Mode b) {
  if (Overwrites(a) && Overwrites(b)) return false;
  if (a == Mode::kLine || b == Mode::kLine) return a != b && a != Mode::kRead && b != Mode::kRead;
  return a != b;
}

// A core that looks at one place this often, with no other work between, waits for another.
constexpr int kMostPolls = 100000;
constexpr const char* kPolling =
    "polls global memory for another core's write, which is not modelled";

inline void ReportConflict(const Allocation& owner, Access one, Access other) {
  const uintptr_t address = std::max(one.begin, other.begin);
  if (one.mode != Mode::kLine && (other.mode == Mode::kLine || one.mode == Mode::kRead))
    std::swap(one, other);
  // Such a read is the documented way to wait for a flag, and that wait orders other accesses too.
  if (!strcmp(other.site.api, "ReadGmByPassDCache"))
    return Report(other.site, "unsupported", kPolling);
  if (!IsNew("race", one.site.address)) return;
  const std::string what =
      one.mode == Mode::kLine
          ? Text(" and ", CoreName(other.core), " write within the 64-byte cache line at ",
                 Describe(owner, address),
                 ". A scalar write leaves as a whole line, so one may undo the other")
          : Text(" writes ", Describe(owner, address), ", which ", CoreName(other.core),
                 other.mode == Mode::kRead ? " reads" : " writes too",
                 machine().mix.cubes ? ", with no SyncAll or flag that orders them"
                                     : ", with no SyncAll between them");
  Announce("race", Text(one.site.api, " on ", CoreName(one.core), what, "\n  at ",
                        Where(one.site, one.core), "\n  and ", Where(other.site, other.core)));
}

// Finds conflicts in one pass in order of address. For each mode, an access is compared only with
// the accesses of the two cores that reach furthest.
inline void Sweep(const Allocation& owner, const std::vector<Access>& accesses) {
  const Access* furthest[int(Mode::kCount)][2] = {};
  for (const Access& access : accesses) {
    for (const auto& leaders : furthest) {
      for (const Access* other : leaders) {
        if (other && other->core != access.core && other->end > access.begin &&
            Conflict(other->mode, access.mode)) {
          ReportConflict(owner, access, *other);
        }
      }
    }
    auto& [first, second] = furthest[int(access.mode)];
    if (!first || access.end > first->end) {
      if (first && first->core != access.core) second = first;
      first = &access;
    } else if (first->core != access.core && (!second || access.end > second->end)) {
      second = &access;
    }
  }
}

// Compares all overlapping pairs. Where flags order some accesses, any pair may be the unordered
// one.
inline void SweepPairs(const Allocation& owner, const std::vector<Access>& accesses) {
  std::vector<const Access*> open[int(Mode::kCount)];
  for (const Access& access : accesses) {
    for (int mode = 0; mode < int(Mode::kCount); ++mode) {
      if (!Conflict(Mode(mode), access.mode)) continue;
      size_t kept = 0;
      for (const Access* other : open[mode]) {
        if (other->end <= access.begin) continue;
        open[mode][kept++] = other;
        if (!AreOrdered(access, *other)) ReportConflict(owner, access, *other);
      }
      open[mode].resize(kept);
    }
    open[int(access.mode)].push_back(&access);
  }
}

// This is called when a core stops. If the core leaves the same values as earlier cores did, their
// order cannot matter.
inline void CheckRewrites(int core, uint32_t since) {
  if (AllCores() == 1) return;
  ForEachAllocation([=](Allocation& owner) {
    for (Rewrite& each : owner.rewrites) {
      const auto* now = reinterpret_cast<const uint8_t*>(each.begin);
      const size_t size = each.bytes.size();
      const size_t same = std::mismatch(now, now + size, each.bytes.data()).first - now;
      if (same == size && each.defined && AllWritten(owner, each.begin, size)) continue;
      each.later.begin = each.begin + same % size;
      ReportConflict(owner, each.later, each.earlier);
    }
    owner.rewrites.clear();
    const auto& all = owner.accesses;
    auto each = all.end();
    while (each != all.begin() && each[-1].core == core && each[-1].tick >= since) --each;
    for (; each != all.end(); ++each) {
      if (Overwrites(each->mode)) Overlay(owner.claimed, *each);
    }
    owner.claimed_end = owner.claimed.empty() ? 0 : owner.claimed.rbegin()->first;
  });
}

// A scalar write reaches memory as a whole cache line. This returns the bytes of those lines that
// their core did not write, and which therefore hold old values.
inline std::vector<Access> StaleBytes(std::vector<Access> writes) {
  const auto other = [](const Access& each) { return each.mode != Mode::kScalarWrite; };
  writes.erase(std::remove_if(writes.begin(), writes.end(), other), writes.end());
  std::sort(writes.begin(), writes.end(), [](const Access& a, const Access& b) {
    return std::make_pair(a.core, a.begin) < std::make_pair(b.core, b.begin);
  });
  std::vector<Access> stale;
  uintptr_t reached = 0;
  for (size_t at = 0; at < writes.size(); ++at) {
    const Access& each = writes[at];
    const auto add = [&](uintptr_t begin, uintptr_t end) {
      if (begin < end)
        stale.push_back(
            {begin, end, each.site, each.core, Mode::kLine, each.pipe, each.tick, each.view});
    };
    add(std::max(reached, each.begin / kLineBytes * kLineBytes), each.begin);
    reached = std::max(reached, each.end);
    const bool last = at + 1 == writes.size() || writes[at + 1].core != each.core;
    const uintptr_t line_end = RoundUp(reached, kLineBytes);
    if (last || writes[at + 1].begin >= line_end) add(reached, line_end);
    if (last) reached = 0;
  }
  return stale;
}

// Looks for races between cores. It is called whenever they all meet, and when they end.
inline void CheckCores() {
  ForEachAllocation([](Allocation& owner) {
    std::vector<Access> accesses = std::move(owner.accesses);
    owner.accesses.clear();
    owner.claimed.clear();
    owner.claimed_end = 0;
    if (const Watcher watcher = owner.data ? machine().kernel_watcher : nullptr) {
      for (const Access& each : accesses)
        watcher(each.site, (uint8_t*)each.begin, each.end - each.begin, each.mode != Mode::kRead);
    }
    if (owner.written.empty() || AllCores() == 1) return;
    for (const Access& each : StaleBytes(accesses)) accesses.push_back(each);
    std::sort(accesses.begin(), accesses.end(), [](const Access& a, const Access& b) {
      return std::make_pair(a.begin, a.core) < std::make_pair(b.begin, b.core);
    });
    machine().views.size() > 1 ? SweepPairs(owner, accesses) : Sweep(owner, accesses);
  });
  machine().views.resize(1);
}

// Returns whether `pipe` may start while a write to global memory is still under way.
OPVET_OFTEN bool MayOvertakeStores(const Core& core, Pipe pipe) {
  return core.seen[pipe][kOutbound] != core.issued[kOutbound] ||
         core.seen[pipe][kFixpipe] != core.issued[kFixpipe];
}

// An outbound copy runs on after its call, so a later copy of the same bytes must wait for it.
OPVET_OFTEN void CheckStores(Site site, Pipe pipe, const uint8_t* at, const Spans& spans,
                             bool atomic, bool writes) {
  Core& core = *running_core;
  core.stores.Settle(core.seen[kScalar]);
  for (const Span& span : spans) {
    const uintptr_t begin = uintptr_t(at + span.offset), end = begin + span.bytes;
    core.stores.ForEachAt(begin, end, [&](const Store& store) {
      const bool finished = store.tick <= core.seen[pipe][store.pipe];
      if (finished || store.tick == core.issued[pipe] || (atomic && store.atomic)) return;
      ReportDisorder(site, pipe, writes, "global memory", store.tick, store.pipe, true);
    });
    if (writes && pipe != kScalar) core.stores.Add(begin, end, core.issued[pipe], pipe, atomic);
  }
}

}  // namespace opvet::ascend
