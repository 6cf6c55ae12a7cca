// The bytes of global memory that a core's outbound copies may still be writing.
#pragma once

#include <map>

#include "opvet/ascend/model/values.h"

namespace opvet::ascend {

struct Store {
  uintptr_t begin, end;
  uint32_t tick;
  bool atomic;
};

// Most kernels write in order of address and never look back. So stores are only listed, until an
// access falls among them. They then move to a map, in which each byte has its latest store.
class Stores {
 public:
  // Each store that overlaps [begin, end) is passed to `visit`.
  template <typename Visitor>
  OPVET_OFTEN void ForEachAt(uintptr_t begin, uintptr_t end, Visitor visit) {
    if (end <= low_ || begin >= high_) return;
    if (!listed_.empty()) PlaceListed();
    for (auto each = placed_.upper_bound(begin); each != placed_.end() && each->second.begin < end;
         ++each) {
      visit(each->second);
    }
  }

  void Add(uintptr_t begin, uintptr_t end, uint32_t tick, bool atomic) {
    listed_.emplace_back() = {begin, end, tick, atomic};
    low_ = std::min(low_, begin);
    high_ = std::max(high_, end);
    latest_ = tick;
  }

  // Forgets them all, if every pipe knows that the last has finished.
  void Settle(uint32_t finished) {
    if (high_ && latest_ <= finished)
      listed_.clear(), placed_.clear(), low_ = UINTPTR_MAX, high_ = 0;
  }

 private:
  OPVET_RARE void PlaceListed() {
    for (const Store& store : listed_) Place(store);
    listed_.clear();
  }

  void Place(const Store& store) {
    auto each = placed_.upper_bound(store.begin);
    while (each != placed_.end() && each->second.begin < store.end) {
      Store before = each->second;
      before.end = store.begin;
      if (before.begin < before.end) placed_.emplace_hint(each, before.end, before);
      each->second.begin = store.end;
      if (each->first > store.end) break;
      each = placed_.erase(each);
    }
    placed_.emplace_hint(each, store.end, store);
  }

  std::vector<Store> listed_;
  std::map<uintptr_t, Store> placed_;  // By their ends.
  uintptr_t low_ = UINTPTR_MAX, high_ = 0;
  uint32_t latest_ = 0;
};

}  // namespace opvet::ascend
