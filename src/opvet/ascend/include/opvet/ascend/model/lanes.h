// Which bytes a vector instruction touches, from its count or its mask, repeats and strides.
#pragma once

#include "opvet/ascend/model/mutants.h"

namespace opvet::ascend {

struct Lanes {
  int width = 0;                // The number of lanes in one repeat.
  int64_t first = 0, last = 0;  // The range of repeats.
  int64_t count = -1;           // The active lanes from repeat 0 on. If negative, `bits` has them.
  uint64_t bits[2] = {};

  bool Has(int64_t repeat, int lane) const {
    return count >= 0 ? repeat * width + lane < count : bits[lane / 64] >> lane % 64 & 1;
  }
  // The lanes lie in one block, so there are at most 32 of them.
  bool HasAll(int64_t repeat, int lane, int many) const {
    if (count >= 0) return Has(repeat, lane + many - 1);
    return !(~bits[lane / 64] >> lane % 64 & ((uint64_t{1} << many) - 1));
  }
  Lanes Only(int64_t repeat) const {
    return {width, repeat, repeat + 1, count, {bits[0], bits[1]}};
  }

  // Calls `visit` with each lane's repeat, its place in that, and its place among those visited.
  template <typename Visitor>
  void ForEach(Visitor visit) const {
    int64_t index = 0;
    for (int64_t repeat = first; repeat < last; ++repeat) {
      for (int lane = 0; lane < width; ++lane) {
        if (Has(repeat, lane)) visit(repeat, lane, index++);
      }
    }
  }
};

OPVET_MODEL void SetMask(Extent mask) { CoreAt({"SetVectorMask", nullptr}).mask = mask; }
OPVET_MODEL void SetCounterMode(bool on) { CoreAt({"SetMaskCount", nullptr}).counter_mode = on; }

inline int64_t CheckedRepeats(Site site, int64_t repeats, int64_t most) {
  if (repeats < 0 || repeats > most) {
    Report(site, "capacity", "is asked for ", repeats, " repeats; the most is ", most,
           ", and the hardware gets ", repeats & most);
  }
  return repeats & most;
}

// Returns the number of elements in a repeat, if the widest has `size` bytes. The mask has 128
// bits.
inline int WidthFor(int size) { return kRepeatBytes >> __builtin_ctz(std::max(size, 2)); }

inline Lanes Counted(Site site, int64_t count, int width) {
  if (count < 0 || count > kModelledBytes)
    Fail(site, "out-of-bounds", "is given a count of ", count, ", which no local buffer holds");
  return {width, 0, int(count + width - 1) / width, count};
}

inline int64_t CountIn(const Extent& mask) {
  return mask.form == Extent::kBits ? int64_t(mask.bits[0]) : mask.count;
}

// Starts a vector instruction whose widest element has `size` bytes.
inline Lanes Begin(Site site, const Extent& extent, int size, int64_t most_repeats = kMostRepeats) {
  Core& core = Issue(site, kVector);
  const int width = WidthFor(size);
  if (extent.form == Extent::kCount && extent.sets_mask) {
    core.mask = kFullMask;
    core.counter_mode = false;
    return Counted(site, extent.count, width);
  }
  if (extent.sets_mask) core.mask = extent;
  const Extent& mask = core.mask;
  if (extent.form == Extent::kCount || core.counter_mode)
    return Counted(site, CountIn(mask), width);
  const int64_t repeats = CheckedRepeats(site, extent.repeats, most_repeats);
  if (mask.form == Extent::kBits) return {width, 0, repeats, -1, {mask.bits[0], mask.bits[1]}};
  if (repeats && (mask.count < 0 || mask.count > width)) {
    Report(site, "capacity", "is given a mask of ", mask.count, "; a repeat has ", width,
           " elements of this type");
  }
  const auto ones = [](int64_t count) {
    return count >= 64 ? AscendC::FULL_MASK : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
  };
  return {width, 0, repeats, -1, {ones(mask.count), ones(mask.count - 64)}};
}

// Starts a vector instruction that neither uses the mask nor changes it.
inline Lanes BeginWithoutMask(Site site, const Extent& extent, int size) {
  Issue(site, kVector);
  const int width = WidthFor(size);
  if (extent.form == Extent::kCount) return Counted(site, extent.count, width);
  return Counted(site, CheckedRepeats(site, extent.repeats, kMostRepeats) * width, width);
}

// In counter mode Copy alone takes the mask for the length of each repeat, however long.
inline Lanes BeginCopy(Site site, const Extent& extent, int size) {
  const Lanes lanes = Begin(site, extent, size);
  if (lanes.count <= 0) return lanes;
  const int64_t repeats = CheckedRepeats(site, extent.repeats, kMostRepeats);
  return Counted(site, repeats * lanes.count, lanes.count);
}

// Returns the bytes that one repeat covers, counted from its start.
inline Spans PatternOf(const Operand& operand, const Lanes& lanes, int64_t repeat) {
  const int size = SizeOf(operand.type), per_block = kBlockBytes / size;
  Spans pattern;
  for (int first = 0; first < lanes.width; first += per_block) {
    const int64_t start = first * size * operand.block_stride;
    const int count = std::min(per_block, lanes.width - first);
    if (lanes.HasAll(repeat, first, count)) {
      pattern.Add(start, count * size);
      continue;
    }
    for (int lane = 0; lane < count; ++lane) {
      if (lanes.Has(repeat, first + lane)) pattern.Add(start + lane * size, size);
    }
  }
  return pattern;
}

inline Spans StridedSpans(const Operand& operand, const Lanes& lanes, int64_t step) {
  Spans spans, pattern;
  for (int64_t repeat = lanes.first; repeat < lanes.last; ++repeat) {
    if (repeat == lanes.first || (lanes.count >= 0 && repeat == lanes.last - 1))
      pattern = PatternOf(operand, lanes, repeat);
    for (const Span& span : pattern) spans.Add(repeat * step + span.offset, span.bytes);
  }
  return spans;
}

OPVET_OFTEN Spans SpansOf(const Operand& operand, const Lanes& lanes) {
  const int size = SizeOf(operand.type);
  const int64_t dense = lanes.width * size;
  const int64_t step = operand.repeat_stride < 0 ? dense : operand.repeat_stride * kBlockBytes;
  if (lanes.count >= 0 && step == dense && operand.block_stride == 1) {
    const int64_t start = lanes.first * dense;
    return Spans(std::min(lanes.count * size, lanes.last * dense) - start, start);
  }
  return StridedSpans(operand, lanes, step);
}

inline void CheckDestination(Site site, const Lanes& lanes, Operand to) {
  if (to.block_stride) return;
  to.block_stride = 1;
  const Spans pattern = PatternOf(to, lanes, 0);
  if (pattern.low / kBlockBytes < (pattern.high - 1) / kBlockBytes)
    Report(site, "capacity", "is given a dstBlkStride of 0, for which the result is undefined");
}

inline Block& Load(Site site, const Operand& operand, const Lanes& lanes, Block& into) {
  if (!operand.scalar) return ReadLocal(site, kVector, operand.at, SpansOf(operand, lanes), into);
  int64_t count = 0;
  if (lanes.count < 0)
    lanes.Only(0).ForEach([&](int64_t, int, int64_t) { count += lanes.last - lanes.first; });
  if (lanes.count >= 0)
    count = std::min(lanes.count, lanes.last * lanes.width) - lanes.first * lanes.width;
  WithType(operand.type, [&](auto value) {
    memcpy(&value, operand.scalar, sizeof value);
    std::fill_n(reinterpret_cast<decltype(value)*>(into.Resize(count * sizeof value).bytes.data()),
                count, value);
  });
  return into;
}

// Returns whether a repeat reads what an earlier repeat of the same instruction wrote. That is a
// fault unless `allowed`. A partial overlap within one repeat is always a fault.
inline bool FeedsBack(Site site, const Lanes& lanes, const Operand& to, const Operand& from,
                      bool allowed) {
  if (from.scalar || from.at.buffer != to.at.buffer || !to.at.buffer) return false;
  const int growth = SizeOf(to.type) - SizeOf(from.type);
  const bool same_size = !growth;
  if (same_size && to.at.address == from.at.address && to.repeat_stride < 0) return false;
  const Spans all_written = SpansOf(to, lanes), all_read = SpansOf(from, lanes);
  const int64_t shift = from.at.address - to.at.address;
  if (all_read.low + shift >= all_written.high || all_read.high + shift <= all_written.low ||
      all_written.high > kModelledBytes)
    return false;
  std::vector<int> writer(all_written.high / kBlockBytes + 1, -1);
  const auto blocks = [&](const Spans& spans, int64_t offset, auto visit) {
    for (const Span& span : spans) {
      const int64_t begin = std::max<int64_t>(span.offset + offset, 0),
                    end = std::min(span.offset + offset + span.bytes, all_written.high);
      for (int64_t block = begin / kBlockBytes; block * kBlockBytes < end; ++block)
        visit(writer[block]);
    }
  };
  bool feeds = false, partial = false;
  for (int repeat = lanes.first; repeat < lanes.last; ++repeat) {
    const Spans written = SpansOf(to, lanes.Only(repeat)), read = SpansOf(from, lanes.Only(repeat));
    blocks(read, shift, [&](int by) { feeds |= by >= 0; });
    blocks(written, 0, [&](int& by) { by = repeat; });
    const bool coincide = written.low == read.low + shift && written.high == read.high + shift;
    // A widening may end where its source ends: each block then covers only what has been read.
    const bool overtakes =
        growth > 0 && written.bytes > kBlockBytes && read.high + shift < written.high;
    if ((same_size && !coincide) || overtakes)
      blocks(read, shift, [&](int by) { partial |= by == repeat; });
  }
  if (feeds && !allowed)
    Report(
        site, "race",
        "reads in one repeat what it wrote in an earlier one, which the hardware does not order");
  if (partial)
    Report(site, "race",
           "has a source and a destination that overlap in part; within a repeat they must "
           "coincide or be disjoint");
  return feeds;
}

}  // namespace opvet::ascend
