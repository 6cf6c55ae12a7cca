// Conflicts over global memory: between cores, and between the copies of one core.
#pragma once

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

inline bool Conflict(Mode a, Mode b) {
  if (a == Mode::kLine || b == Mode::kLine) return a != Mode::kRead && b != Mode::kRead;
  return a != b || (a != Mode::kRead && a != Mode::kAtomic);
}

inline void ReportConflict(const Allocation& owner, Access one, Access other) {
  const uintptr_t address = std::max(one.begin, other.begin);
  if (one.mode != Mode::kLine && (other.mode == Mode::kLine || one.mode == Mode::kRead))
    std::swap(one, other);
  if (!IsNew("race", one.site.address)) return;
  const std::string what =
      one.mode == Mode::kLine
          ? Text(" and core ", other.core, " write within the 64-byte cache line at ",
                 Describe(owner, address),
                 ". A scalar write leaves as a whole line, so one may undo the other")
          : Text(" writes ", Describe(owner, address), ", which core ", other.core,
                 other.mode == Mode::kRead ? " reads" : " writes too",
                 ", with no SyncAll between them");
  Announce("race", Text(one.site.api, " on core ", one.core, what, "\n  at ",
                        Where(one.site, one.core), "\n  and ", Where(other.site, other.core)));
}

// In order of address, each access meets the two cores of each mode that have reached furthest.
inline void Sweep(const Allocation& owner, std::vector<Access>& accesses) {
  std::sort(accesses.begin(), accesses.end(), [](const Access& a, const Access& b) {
    return std::make_pair(a.begin, a.core) < std::make_pair(b.begin, b.core);
  });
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

// Called whenever the cores meet, and when they end.
inline void CheckCores() {
  ForEachAllocation([](Allocation& owner) {
    std::vector<Access> accesses = std::move(owner.accesses);
    owner.accesses.clear();
    if (owner.written.empty() || machine().blocks == 1) return;
    Sweep(owner, accesses);
    bool scalar = false;
    for (Access& each : accesses) {
      if (each.mode != Mode::kScalarWrite) continue;
      each = {each.begin / kLineBytes * kLineBytes, uintptr_t(RoundUp(each.end, kLineBytes)),
              each.site, each.core, Mode::kLine};
      scalar = true;
    }
    if (scalar) Sweep(owner, accesses);
  });
}

// An outbound copy runs on after its call, so a later copy of the same bytes must wait for it.
inline void CheckStores(Site site, Pipe pipe, const uint8_t* at, const Spans& spans, bool atomic) {
  Core& core = *machine().core;
  const uint32_t finished = core.seen[pipe][kOutbound];
  const uint32_t past = std::min(core.seen[kInbound][kOutbound], core.seen[kOutbound][kOutbound]);
  while (!core.stores.empty() && core.stores.begin()->second.tick <= past)
    core.stores.erase(core.stores.begin());
  for (const Span& span : spans) {
    const uintptr_t begin = uintptr_t(at + span.offset), end = begin + span.bytes;
    auto each = core.stores.lower_bound(begin);
    if (each != core.stores.begin() && std::prev(each)->second.end > begin) --each;
    while (each != core.stores.end() && each->first < end) {
      const Store store = each->second;
      if (store.tick > finished && store.tick != core.issued[pipe] && !(atomic && store.atomic)) {
        ReportDisorder(site, pipe, pipe == kOutbound, "global memory", store.tick, kOutbound, true);
      }
      if (pipe != kOutbound) {
        ++each;
        continue;
      }
      if (each->first < begin) {
        each++->second.end = begin;
      } else {
        each = core.stores.erase(each);
      }
      if (store.end > end) core.stores[end] = store;
    }
    if (pipe == kOutbound) core.stores[begin] = {end, core.issued[pipe], atomic};
  }
}

}  // namespace opvet::ascend
