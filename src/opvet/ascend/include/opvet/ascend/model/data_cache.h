// Each core's data cache, through which its scalar reads and writes of global memory pass.
//
// Copies and other cores do not see that cache. The model keeps each value in memory alone, and
// records which bytes of a cached line would differ from memory on the chip. It is a race to depend
// on such a byte. The rules are those of the vendor's guide to cache coherence.
#pragma once

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

// The guide gives a cache of 32 KiB, and half of that to a cube core. It does not say which line is
// evicted, so the model takes the one that was loaded first.
inline size_t CacheCapacity(const Core& core) {
  return ((core.is_cube ? 16 : 32) << 10) / kLineBytes;
}

inline uintptr_t LineAt(uintptr_t address) { return address / kLineBytes * kLineBytes; }

// Returns a bit for each byte of the line that lies in [begin, end). The two must overlap.
inline uint64_t BytesWithin(uintptr_t line, uintptr_t begin, uintptr_t end) {
  const uintptr_t first = std::max(begin, line), last = std::min(end, line + kLineBytes);
  return ~uint64_t{0} >> (kLineBytes - (last - first)) << (first - line);
}

inline std::string DescribeFirst(const Allocation& owner, uintptr_t line, uint64_t bytes) {
  return Describe(owner, line + __builtin_ctzll(bytes));
}

OPVET_RARE inline void ReportUnflushed(Site site, const Allocation& owner, uintptr_t line,
                                       const CachedLine& copy, uint64_t bytes) {
  if (!IsNew("race", site.address)) return;
  Announce("race", Text(site.api, " reads ", DescribeFirst(owner, line, bytes),
                        ", whose new value may still be in the data cache of ", CoreName(copy.core),
                        At(site), "\n  it was written at ", Where(copy.written_at, copy.core),
                        "\n  Call DataCacheCleanAndInvalid after that write."));
}

OPVET_RARE inline void ReportStaleRead(Site site, const Allocation& owner, uintptr_t line,
                                       const CachedLine& copy, uint64_t bytes) {
  if (!IsNew("race", site.address)) return;
  Announce("race", Text(site.api, " reads ", DescribeFirst(owner, line, bytes),
                        ", whose old value may still be in its core's data cache", At(site),
                        "\n  it was changed at ", LineOf(copy.changed_at),
                        "\n  Call DataCacheCleanAndInvalid before this read."));
}

// A line is written back whole, so its stale bytes would replace newer ones.
inline void CheckWriteBack(const Allocation& owner, uintptr_t line, const CachedLine& copy) {
  if (!copy.dirty || !copy.stale || !IsNew("race", copy.written_at.address)) return;
  Announce("race",
           Text(copy.written_at.api, " writes to a 64-byte cache line that holds an old value of ",
                DescribeFirst(owner, line, copy.stale), ", and so may undo the write of a new one",
                "\n  at ", Where(copy.written_at, copy.core), "\n  the new value is written at ",
                LineOf(copy.changed_at), "\n  Call DataCacheCleanAndInvalid between the two."));
}

inline CachedLine* FindCopy(std::vector<CachedLine>& copies, int core) {
  for (auto each = copies.rbegin(); each != copies.rend(); ++each) {
    if (each->core == core) return &*each;
  }
  return nullptr;
}

// Checks a read of [begin, end) by a copy, or by anything else that bypasses the cache.
inline void ReadPastCaches(Site site, Allocation& owner, uintptr_t begin, uintptr_t end) {
  for (auto each = owner.cached.lower_bound(LineAt(begin));
       each != owner.cached.end() && each->first < end; ++each) {
    for (const CachedLine& copy : each->second) {
      if (const uint64_t bytes = copy.dirty & BytesWithin(each->first, begin, end))
        ReportUnflushed(site, owner, each->first, copy, bytes);
    }
  }
}

// Notes a write that bypasses the cache, before it takes place. Only the bytes that it changes
// become stale.
inline void WritePastCaches(Site site, Allocation& owner, uintptr_t begin, uintptr_t end,
                            const uint8_t* values) {
  for (auto each = owner.cached.lower_bound(LineAt(begin));
       each != owner.cached.end() && each->first < end; ++each) {
    const uintptr_t line = each->first;
    uint64_t changed = 0;
    for (uintptr_t at = std::max(begin, line); at < std::min(end, line + kLineBytes); ++at)
      changed |= uint64_t{*reinterpret_cast<uint8_t*>(at) != values[at - begin]} << (at - line);
    if (!changed) continue;
    for (CachedLine& copy : each->second) copy.stale |= changed, copy.changed_at = site;
  }
}

// Checks a scalar access to some bytes of a line, of which `own` is the running core's copy.
inline void AccessLine(Site site, const Allocation& owner, uintptr_t line,
                       std::vector<CachedLine>& copies, CachedLine& own, uint64_t bytes,
                       bool write) {
  if (write) {
    own.dirty |= bytes;
    own.stale &= ~bytes;
    own.written_at = site;
  } else if (own.stale & bytes) {
    ReportStaleRead(site, owner, line, own, own.stale & bytes);
  }
  if (owner.written.empty()) return;
  for (CachedLine& other : copies) {
    if (&other == &own) continue;
    // Where two cores write the same bytes, races.h compares their values.
    if (write && bytes & ~other.dirty) other.stale |= bytes & ~other.dirty, other.changed_at = site;
    if (const uint64_t unflushed = other.dirty & bytes & ~own.dirty)
      ReportUnflushed(site, owner, line, other, unflushed);
  }
}

// Takes a line out of a core's cache, and returns the copy that the core had.
inline CachedLine Evict(const Core& core, uintptr_t line) {
  Allocation& owner = Owner(reinterpret_cast<void*>(line));
  std::vector<CachedLine>& copies = owner.cached[line];
  const CachedLine copy = std::exchange(*FindCopy(copies, core.index), copies.back());
  copies.pop_back();
  if (copies.empty()) owner.cached.erase(line);
  CheckWriteBack(owner, line, copy);
  return copy;
}

inline void AccessThroughCache(Site site, Allocation& owner, uintptr_t begin, uintptr_t end,
                               bool write) {
  Core& core = *running_core;
  for (uintptr_t line = LineAt(begin); line < end; line += kLineBytes) {
    std::vector<CachedLine>& copies = owner.cached[line];
    CachedLine* own = FindCopy(copies, core.index);
    if (!own) {
      own = &copies.emplace_back(CachedLine{core.index});
      core.cached_lines.push_back(line);
    }
    AccessLine(site, owner, line, copies, *own, BytesWithin(line, begin, end), write);
    if (core.cached_lines.size() <= CacheCapacity(core)) continue;
    Evict(core, core.cached_lines.front());
    core.cached_lines.pop_front();
  }
}

// Other cores get a dirty line only now, so it counts as written now.
inline void Flush(Core& core, uintptr_t line) {
  const CachedLine copy = Evict(core, line);
  auto* bytes = reinterpret_cast<uint8_t*>(line);
  core.issuing = kScalar;
  for (int at = 0; at < kLineBytes; ++at) {
    if (copy.dirty >> at & 1)
      Record(copy.written_at, Owner(bytes), bytes + at, 1, Mode::kScalarWrite);
  }
}

OPVET_RARE OPVET_MODEL void FlushCache(Site site, const void* address, bool whole) {
  const Inside inside;
  Core& core = CoreAt(site);
  std::deque<uintptr_t>& lines = core.cached_lines;
  for (auto each = lines.begin(); each != lines.end();) {
    const bool is_chosen = whole || *each == LineAt(uintptr_t(address));
    if (is_chosen) Flush(core, *each);
    each = is_chosen ? lines.erase(each) : each + 1;
  }
}

// The compiler flushes the cache as a kernel ends. Other cores may be at any point by then, so a
// core's dirty lines stay until the whole launch ends.
inline void DropCleanLines(const Core& core) {
  for (uintptr_t line : core.cached_lines) {
    auto& copies = Owner(reinterpret_cast<void*>(line)).cached[line];
    if (!FindCopy(copies, core.index)->dirty) Evict(core, line);
  }
}

inline void EmptyCaches() {
  ForEachAllocation([](Allocation& owner) {
    for (const auto& [line, copies] : owner.cached) {
      for (const CachedLine& copy : copies) CheckWriteBack(owner, line, copy);
    }
    owner.cached.clear();
  });
}

}  // namespace opvet::ascend
