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

// Adds the parts of a write that no earlier one has claimed.
inline void Claim(std::map<uintptr_t, Access>& claimed, Access write) {
  auto next = claimed.upper_bound(write.begin);
  for (; next != claimed.end() && next->second.begin < write.end; ++next) {
    Access before = write;
    before.end = next->second.begin;
    if (before.begin < before.end) claimed.emplace_hint(next, before.end, before);
    write.begin = next->first;
  }
  if (write.begin < write.end) claimed.emplace_hint(next, write.end, write);
}

// Called when a core stops. If it leaves the values that earlier cores left, order cannot matter.
inline void CheckRewrites(int core) {
  if (machine().blocks == 1) return;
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
    for (auto each = all.rbegin(); each != all.rend() && each->core == core; ++each) {
      if (Overwrites(each->mode)) Claim(owner.claimed, *each);
    }
    owner.claimed_end = owner.claimed.empty() ? 0 : owner.claimed.rbegin()->first;
  });
}

// A scalar write leaves as a whole line, with old values in the bytes that its core did not write.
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
      if (begin < end) stale.push_back({begin, end, each.site, each.core, Mode::kLine});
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

// Called whenever the cores meet, and when they end.
inline void CheckCores() {
  ForEachAllocation([](Allocation& owner) {
    std::vector<Access> accesses = std::move(owner.accesses);
    owner.accesses.clear();
    owner.claimed.clear();
    owner.claimed_end = 0;
    if (owner.written.empty() || machine().blocks == 1) return;
    for (const Access& each : StaleBytes(accesses)) accesses.push_back(each);
    Sweep(owner, accesses);
  });
}

// An outbound copy runs on after its call, so a later copy of the same bytes must wait for it.
OPVET_OFTEN void CheckStores(Site site, Pipe pipe, const uint8_t* at, const Spans& spans,
                             bool atomic, bool writes) {
  Core& core = *running_core;
  core.stores.Settle(core.seen[kScalar][kOutbound]);
  for (const Span& span : spans) {
    const uintptr_t begin = uintptr_t(at + span.offset), end = begin + span.bytes;
    core.stores.ForEachAt(begin, end, [&](const Store& store) {
      const bool finished = store.tick <= core.seen[pipe][kOutbound];
      if (finished || store.tick == core.issued[pipe] || (atomic && store.atomic)) return;
      ReportDisorder(site, pipe, writes, "global memory", store.tick, kOutbound, true);
    });
    if (pipe == kOutbound) core.stores.Add(begin, end, core.issued[pipe], atomic);
  }
}

}  // namespace opvet::ascend
