// The bytes of global memory that a core's outbound copies may still be writing.
#pragma once

#include <map>

#include "opvet/ascend/model/hardware.h"

namespace opvet::ascend {

struct Store {
  uintptr_t begin, end;
  uint32_t tick;
  Pipe pipe;
  bool atomic;
};

// Puts a range into a map of ranges by their ends, in the place of what was there.
template <typename Range>
void Overlay(std::map<uintptr_t, Range>& ranges, const Range& range) {
  auto each = ranges.upper_bound(range.begin);
  while (each != ranges.end() && each->second.begin < range.end) {
    Range before = each->second;
    before.end = range.begin;
    if (before.begin < before.end) ranges.emplace_hint(each, before.end, before);
    each->second.begin = range.end;
    if (each->first > range.end) break;
    each = ranges.erase(each);
  }
  ranges.emplace_hint(each, range.end, range);
}

// Passes each range of such a map that overlaps [begin, end) to `visit`.
template <typename Range, typename Visitor>
void ForEachOverlap(const std::map<uintptr_t, Range>& ranges, uintptr_t begin, uintptr_t end,
                    Visitor visit) {
  for (auto each = ranges.upper_bound(begin); each != ranges.end() && each->second.begin < end;
       ++each) {
    visit(each->second);
  }
}

// Most kernels write in order of address and never look back. So stores are only listed, until an
// access falls among them. They then move to a map, in which each byte has its latest store.
class Stores {
 public:
  // Each store that overlaps [begin, end) is passed to `visit`.
  template <typename Visitor>
  OPVET_OFTEN void ForEachAt(uintptr_t begin, uintptr_t end, Visitor visit) {
    if (end <= low_ || begin >= high_) return;
    if (!listed_.empty()) PlaceListed();
    ForEachOverlap(placed_, begin, end, visit);
  }

  void Add(uintptr_t begin, uintptr_t end, uint32_t tick, Pipe pipe, bool atomic) {
    listed_.emplace_back() = {begin, end, tick, pipe, atomic};
    low_ = std::min(low_, begin);
    high_ = std::max(high_, end);
    latest_[pipe] = tick;
  }

  // Forgets them all, if every pipe knows that they have finished.
  void Settle(const Clock& finished) {
    if (high_ && latest_[kOutbound] <= finished[kOutbound] &&
        latest_[kFixpipe] <= finished[kFixpipe])
      listed_.clear(), placed_.clear(), low_ = UINTPTR_MAX, high_ = 0;
  }

 private:
  OPVET_RARE void PlaceListed() {
    for (const Store& store : listed_) Overlay(placed_, store);
    listed_.clear();
  }

  std::vector<Store> listed_;
  std::map<uintptr_t, Store> placed_;  // The key is the end of the store.
  uintptr_t low_ = UINTPTR_MAX, high_ = 0;
  uint32_t latest_[kPipes] = {};
};

}  // namespace opvet::ascend
