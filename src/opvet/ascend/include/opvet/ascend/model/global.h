// Global memory: allocations, their bounds, and which of their bytes have been written.
#pragma once

#include <sys/mman.h>

#include "opvet/ascend/model/local.h"

// The linker puts these at the two ends of the program.
extern "C" __attribute__((weak)) uint8_t __executable_start, _end;

namespace opvet::ascend {

// One range of addresses holds all that a kernel may point into, so that a plain load or store is
// told apart from the program's others by one comparison. Local memories come first.
constexpr uintptr_t kArenaBytes = uintptr_t{1} << 38, kLocalArenaBytes = uintptr_t{1} << 32;
// The gap between allocations is so wide that a stray address has one clear owner, even past the 16
// MiB system workspace.
constexpr uintptr_t kGapBytes = 64 << 20;
constexpr int64_t kPageBytes = 64 << 10, kHugePageBytes = 2 << 20;
inline uintptr_t arena = ~uintptr_t{0} - kArenaBytes;

inline uint8_t* Commit(uintptr_t offset, int64_t bytes) {
  static void* const reserved = mmap(nullptr, 2 * kArenaBytes + kHugePageBytes, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved != MAP_FAILED)
    arena = RoundUp(reinterpret_cast<uintptr_t>(reserved), kHugePageBytes);
  auto* memory = reinterpret_cast<uint8_t*>(arena + offset);
  if (reserved == MAP_FAILED || offset % kArenaBytes + bytes > kArenaBytes ||
      mprotect(memory, RoundUp(bytes + 1, kPageBytes), PROT_READ | PROT_WRITE)) {
    Fail({"GmAlloc", nullptr}, "unsupported", "cannot map ", bytes, " more bytes");
  }
  // Local memories are touched only here and there.
  if (bytes >= kHugePageBytes && offset >= kLocalArenaBytes) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

// Memory starts as zeros, as tests written for the vendor's library may assume.
OPVET_MODEL void* Allocate(size_t bytes) {
  static uintptr_t next = kLocalArenaBytes + kGapBytes;
  bytes = std::min<size_t>(bytes, kArenaBytes);
  Allocation& made = machine().allocations.emplace_back();
  made.data = Commit(next, bytes);
  made.states = Commit(next + kArenaBytes, bytes);
  made.bytes = bytes;
  made.serial = machine().allocations.size() - 1;
  made.name = Text("allocation ", made.serial + 1);
  made.trusted = !kWatched;
  next += RoundUp(bytes, kHugePageBytes) + kGapBytes;
  return made.data;
}

inline bool Owns(const Allocation& each, const void* pointer) {
  return uintptr_t(pointer) - uintptr_t(each.data) + kGapBytes / 4 < each.bytes + kGapBytes;
}

OPVET_RARE inline Allocation* FindOwner(const void* pointer) {
  auto& all = machine().allocations;
  const auto after = std::partition_point(all.begin(), all.end(), [=](const Allocation& each) {
    return uintptr_t(each.data) - kGapBytes / 4 <= uintptr_t(pointer);
  });
  return after != all.begin() && Owns(after[-1], pointer) ? &after[-1] : nullptr;
}

inline Allocation& Owner(const void* pointer) {
  static std::array<Allocation*, 64> recent;
  Allocation*& owner = recent[uintptr_t(pointer) / kGapBytes % recent.size()];
  if (!owner || !Owns(*owner, pointer)) owner = FindOwner(pointer);
  return owner ? *owner : machine().foreign;
}

OPVET_MODEL void Label(void* memory, const char* name, int element_bytes, bool input,
                       bool workspace) {
  Allocation& owner = Owner(memory);
  owner.name = name;
  owner.element_bytes = element_bytes;
  owner.input = input;
  owner.workspace = workspace;
  if (workspace) machine().workspace = owner.data;
}

OPVET_MODEL const char* WrittenBytes(void* memory) {
  return reinterpret_cast<const char*>(Owner(memory).states);
}

OPVET_MODEL void PadTensors() { machine().padded = true; }

// The memory stays, so that a later use is a finding and not a crash.
OPVET_MODEL void Release(void* memory) {
  Allocation& allocation = Owner(memory);
  if (allocation.data == memory && memory) allocation.freed = true;
}

// Where a program launches its own kernel, a pointer to the host's memory may reach it inside a
// struct. The program's static data is allowed, since that may be a __gm__ table of the kernel's.
OPVET_RARE inline void RequireOnDevice(Site site, const Allocation& owner, const uint8_t* at) {
  if (!owner.data && &__executable_start <= at && at < &_end) return;
  Report(site, "usage", "is given the host's memory. Copy the data to memory from aclrtMalloc");
}

// Checks [begin, end) from `at`, and returns how many bytes of it lie past the allocation's end.
// A read may run on to the end of its last block, which is how DataCopy takes a tail.
inline int64_t CheckGlobal(Site site, const Allocation& owner, const uint8_t* at, int64_t begin,
                           int64_t end, bool write, int slack) {
  const char* verb = write ? "writes " : "reads ";
  if (uintptr_t(at + begin) < kGapBytes / 16 && !owner.data)
    Fail(site, "out-of-bounds", verb, "through a null pointer; is a SetGlobalBuffer missing?");
  if (machine().kernel_watcher && owner.side != Side::kDevice) RequireOnDevice(site, owner, at);
  if (!owner.data) return 0;
  const char* release = owner.side == Side::kBoth ? " after its GmFree" : " after it was freed";
  if (owner.freed) Report(site, "out-of-bounds", verb, owner.name, release);
  const int64_t before = owner.data - (at + begin), after = at + end - (owner.data + owner.bytes);
  if (before <= 0 && after <= slack) return std::max<int64_t>(after, 0);
  // The vendor's guide to tails rounds a copy up to whole blocks, and the runtime leaves that room.
  const int64_t padding = RoundUp(owner.bytes, kBlockBytes) - owner.bytes;
  const bool rounded = after == padding && end - begin >= kBlockBytes;
  if (write && before <= 0 && (rounded || (machine().padded && after <= padding))) {
    Report(site, "note", "writes ", after, " bytes past the end of ", owner.name,
           ", within its last 32-byte block. That is safe only where the tensor is padded");
  } else {
    Report(site, "out-of-bounds", verb, before > 0 ? before : after,
           before > 0 ? " bytes before the start of " : " bytes past the end of ", owner.name, " (",
           owner.bytes, " bytes)");
  }
  return std::max<int64_t>(after, 0);
}

// Returns whether these bytes all hold defined values.
inline bool AllWritten(const Allocation& owner, uintptr_t begin, int64_t size) {
  if (!owner.data) return true;
  return AllEqual(owner.states + (begin - uintptr_t(owner.data)), kWritten, size);
}

// Returns the part of a span that lies inside its allocation.
inline Span Clipped(const Allocation& owner, const uint8_t* at, Span span) {
  if (!owner.data) return span;
  const int64_t begin = std::clamp<int64_t>(owner.data - at, span.offset, span.offset + span.bytes);
  const int64_t end =
      std::clamp<int64_t>(owner.data + owner.bytes - at, begin, span.offset + span.bytes);
  return {begin, end - begin};
}

// Returns whether one of two accesses is known to have ended before the other began.
inline bool AreOrdered(const Access& one, const Access& other) {
  const auto precedes = [](const Access& first, const Access& second) {
    const Knowledge& known = machine().views[second.view];
    const auto clock = known.find(first.core);
    return clock != known.end() && first.tick <= clock->second[first.pipe];
  };
  return one.core == other.core || precedes(one, other) || precedes(other, one);
}

// Keeps what earlier cores wrote where `access` is about to write.
OPVET_RARE inline void KeepRewritten(Allocation& owner, const Access& access) {
  ForEachOverlap(owner.claimed, access.begin, access.end, [&](const Access& earlier) {
    if (AreOrdered(earlier, access)) return;
    const uintptr_t begin = std::max(access.begin, earlier.begin);
    const int64_t size = std::min(access.end, earlier.end) - begin;
    const auto* first = reinterpret_cast<const uint8_t*>(begin);
    owner.rewrites.push_back(
        {earlier, access, begin, {first, first + size}, AllWritten(owner, begin, size)});
  });
}

// A write is recorded before it takes place.
OPVET_OFTEN void Record(Site site, Allocation& owner, const uint8_t* at, int64_t bytes, Mode mode) {
  const uintptr_t begin = uintptr_t(at), end = begin + bytes;
  const Core& core = *running_core;
  const auto access = [&] {
    return Access{begin, end, site, core.index, mode, core.issuing, last_tick, core.view};
  };
  if (mode != Mode::kRead && owner.input)
    Report(site, "input-modified", "writes ", Describe(owner, begin),
           ", which is an input. If it is meant to, pass that as InOut");
  if (mode == Mode::kRead) {
    owner.read = true;
  } else if (!owner.written.empty() && owner.written.back().second == begin) {
    owner.written.back().second = end;
  } else {
    owner.written.emplace_back(begin, end);
  }
  if (Overwrites(mode) && begin < owner.claimed_end) KeepRewritten(owner, access());
  // A loop's accesses mostly continue one of the last few. Where cube and vector cores hand work to
  // each other, each instruction keeps its own tick.
  auto& all = owner.accesses;
  for (auto each = all.rbegin(); each != all.rend() && each - all.rbegin() < 4; ++each) {
    if (each->site.address == site.address && each->core == core.index && each->mode == mode &&
        each->begin <= begin && begin <= each->end && each->view == core.view &&
        (!machine().mix.cubes || each->tick == last_tick)) {
      each->end = std::max(each->end, end);
      return;
    }
  }
  all.push_back(access());
}

// Returns whether the test has filled the allocation in a way that the model cannot see. One
// nonzero byte that was never seen being written shows that, and then its zeros may be data too.
inline bool FilledUnseen(Allocation& owner) {
  owner.searched |= owner.side == Side::kDevice;  // Only the runtime fills that.
  for (int64_t at = 0; !owner.searched && at < std::min<int64_t>(owner.bytes, kGapBytes); ++at) {
    owner.trusted |= owner.data[at] && owner.states[at] == kUnwritten;
  }
  owner.searched = true;
  return owner.trusted;
}

// Returns the origin of one byte's value if that is undefined, and 0 otherwise.
inline int OriginOf(Site site, Allocation& owner, int64_t offset) {
  const int state = owner.states[offset];
  if (state != kUnwritten) return state == kWritten ? 0 : state;
  if (FilledUnseen(owner)) return 0;
  static const void* last_place;
  static int last_origin;
  if (last_place != site.address || !last_origin) {
    last_place = site.address;
    last_origin =
        OriginAt(site, "unfilled", "reads ", Describe(owner, uintptr_t(owner.data + offset)),
                 ", which neither the test nor the kernel has written");
  }
  return last_origin;
}

// data_cache.h defines these two, which check a copy against the lines that cores have cached.
inline void ReadPastCaches(Site site, Allocation& owner, uintptr_t begin, uintptr_t end);
inline void WritePastCaches(Site site, Allocation& owner, uintptr_t begin, uintptr_t end,
                            const uint8_t* values);

OPVET_APART Block& ReadSpans(Site site, Allocation& owner, Global at, const Spans& spans,
                             Block& into, Mode mode) {
  const bool atomic = mode == Mode::kAtomic;
  const int64_t past = CheckGlobal(site, owner, at.address, spans.low, spans.high, atomic,
                                   atomic ? 0 : kBlockBytes - 1);
  int64_t done = 0;
  for (const Span& span : spans) {
    const Span part = Clipped(owner, at.address, span);
    if (part.bytes < span.bytes) {
      memset(&into.bytes[done], 0, span.bytes);
      if (past && past < kBlockBytes) {
        const int origin =
            OriginAt(site, "out-of-bounds", "reads ", past, " bytes past the end of ", owner.name,
                     " (", owner.bytes, " bytes)");
        into.Mark(done + part.bytes, span.bytes - part.bytes, Undefined(origin));
      }
    }
    const uint8_t* source = at.address + part.offset;
    const int64_t first = done + part.offset - span.offset;
    done += span.bytes;
    if (!part.bytes) continue;
    CopyBytes(&into.bytes[first], source, part.bytes);
    if (!atomic) Record(site, owner, source, part.bytes, mode);
    if (!owner.cached.empty())
      ReadPastCaches(site, owner, uintptr_t(source), uintptr_t(source + part.bytes));
    if (!owner.data || ((owner.trusted || owner.complete) && !owner.spoiled)) continue;
    if (AllWritten(owner, uintptr_t(source), part.bytes)) continue;
    const int64_t offset = source - owner.data;
    Shadow* shadow = into.Shadows() + first;
    for (int64_t byte = 0; byte < part.bytes; ++byte) {
      if (const int origin = OriginOf(site, owner, offset + byte)) shadow[byte] = Undefined(origin);
    }
  }
  return into;
}

OPVET_APART void WriteSpans(Site site, Allocation& owner, Global at, const Spans& spans,
                            const Block& from, Mode mode) {
  CheckGlobal(site, owner, at.address, spans.low, spans.high, true, 0);
  owner.spoiled |= !from.defined;
  int64_t done = 0;
  for (const Span& span : spans) {
    const Span part = Clipped(owner, at.address, span);
    uint8_t* target = at.address + part.offset;
    const int64_t first = done + part.offset - span.offset;
    done += span.bytes;
    if (!part.bytes) continue;
    Record(site, owner, target, part.bytes, mode);
    if (!owner.cached.empty()) {
      WritePastCaches(site, owner, uintptr_t(target), uintptr_t(target + part.bytes),
                      &from.bytes[first]);
    }
    CopyBytes(target, &from.bytes[first], part.bytes);
    if (!owner.data) continue;
    uint8_t* states = owner.states + (target - owner.data);
    FillBytes(states, kWritten, part.bytes);
    for (int64_t byte = 0; !from.defined && byte < part.bytes; ++byte) {
      if (const Shadow shadow = from.shadow[first + byte]) states[byte] = shadow >> 8;
    }
  }
}

// The usual copy is of one short span, inside its allocation and defined. It takes a short cut.
inline bool IsUsual(const Allocation& owner, Global at, const Spans& spans) {
  const uint8_t* begin = at.address + spans.low;
  return spans.IsOneShort() && !owner.freed && owner.cached.empty() && begin >= owner.data &&
         begin + spans.bytes <= owner.data + owner.bytes;
}

OPVET_OFTEN Block& ReadGlobal(Site site, Global at, const Spans& spans, Block& into,
                              Mode mode = Mode::kRead) {
  Allocation& owner = Owner(at.base);
  into.Resize(spans.bytes);
  if (!IsUsual(owner, at, spans) || !owner.complete || owner.spoiled || mode != Mode::kRead)
    return ReadSpans(site, owner, at, spans, into, mode);
  CopyBytes(into.bytes.data(), at.address + spans.low, spans.bytes);
  Record(site, owner, at.address + spans.low, spans.bytes, Mode::kRead);
  return into;
}

OPVET_OFTEN void WriteGlobal(Site site, Global at, const Spans& spans, const Block& from, Type type,
                             Mode mode) {
  Allocation& owner = Owner(at.base);
  owner.type = type;
  if (!IsUsual(owner, at, spans) || !from.defined)
    return WriteSpans(site, owner, at, spans, from, mode);
  uint8_t* target = at.address + spans.low;
  Record(site, owner, target, spans.bytes, mode);
  CopyBytes(target, from.bytes.data(), spans.bytes);
  FillBytes(owner.states + (target - owner.data), kWritten, spans.bytes);
}

// The runtime allocates in units of this, so a test may round its outputs up by less.
constexpr int64_t kAllocationBytes = 512;

// Returns where the unwritten bytes at an allocation's end start, if they may be such padding.
// Otherwise it returns the allocation's size.
inline int64_t UnwrittenTail(const Allocation& owner) {
  int64_t start = owner.bytes;
  while (start > 0 && owner.states[start - 1] == kUnwritten) {
    if (owner.bytes - --start == kAllocationBytes) return owner.bytes;
  }
  return start;
}

template <typename Visitor>
void ForEachAllocation(Visitor visit) {
  for (Allocation& each : machine().allocations) visit(each);
  visit(machine().foreign);
}

// Returns the ranges of an allocation that this launch has written, sorted and merged.
inline auto& Written(Allocation& allocation) {
  auto& ranges = allocation.written;
  std::sort(ranges.begin(), ranges.end());
  size_t kept = 0;
  for (const auto& range : ranges) {
    if (kept && range.first <= ranges[kept - 1].second) {
      ranges[kept - 1].second = std::max(ranges[kept - 1].second, range.second);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
  return ranges;
}

}  // namespace opvet::ascend
