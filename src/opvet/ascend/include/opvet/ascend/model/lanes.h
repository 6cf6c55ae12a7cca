// Which bytes a vector instruction touches, from its count or its mask, repeats and strides.
#pragma once

#include "opvet/ascend/model/mutants.h"

namespace opvet::ascend {

struct Lanes {
  int width = 0;                // Of one repeat.
  int64_t first = 0, last = 0;  // Repeats.
  int64_t count = -1;           // If not negative, lanes from the start of repeat 0; else `bits`.
  uint64_t bits[2] = {};

  bool Has(int64_t repeat, int lane) const {
    return count >= 0 ? repeat * width + lane < count : bits[lane / 64] >> lane % 64 & 1;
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

// Starts a vector instruction whose widest element has `size` bytes.
inline Lanes Begin(Site site, Extent extent, int size, int64_t most_repeats = kMostRepeats) {
  Core& core = Issue(site, kVector);
  const int width = kRepeatBytes / std::max(size, 2);
  const bool counted = extent.form == Extent::kCount;
  if (extent.sets_mask) core.mask = extent;
  const Extent mask = core.mask;
  if (counted || core.counter_mode) {
    const int64_t count = mask.form == Extent::kBits ? int64_t(mask.bits[0]) : mask.count;
    if (counted && extent.sets_mask) {  // These leave the mask full, and in its normal mode.
      core.mask = {Extent::kBits, true, 0, {AscendC::FULL_MASK, AscendC::FULL_MASK}, 0};
      core.counter_mode = false;
    }
    if (count < 0 || count > kModelledBytes)
      Fail(site, "out-of-bounds", "is given a count of ", count, ", which no local buffer holds");
    return {width, 0, (count + width - 1) / width, count};
  }
  if (extent.repeats < 0 || extent.repeats > most_repeats) {
    Report(site, "capacity", "is asked for ", extent.repeats, " repeats; the most is ",
           most_repeats, ", and the hardware gets ", extent.repeats & most_repeats);
    extent.repeats &= most_repeats;
  }
  Lanes lanes = {width, 0, extent.repeats, -1, {mask.bits[0], mask.bits[1]}};
  if (mask.form == Extent::kBits) return lanes;
  if (extent.repeats && (mask.count < 0 || mask.count > width)) {
    Report(site, "capacity", "is given a mask of ", mask.count, "; a repeat has ", width,
           " elements of this type");
  }
  for (int lane = 0; lane < std::min<int64_t>(mask.count, width); ++lane)
    lanes.bits[lane / 64] |= uint64_t{1} << lane % 64;
  return lanes;
}

inline Spans SpansOf(const Operand& operand, const Lanes& lanes) {
  const int size = SizeOf(operand.type), per_block = kBlockBytes / size;
  const int64_t dense = lanes.width * size;
  const int64_t step = operand.repeat_stride < 0 ? dense : operand.repeat_stride * kBlockBytes;
  Spans spans;
  if (lanes.count >= 0 && step == dense && operand.block_stride == 1) {
    spans.Add(lanes.first * dense,
              std::min(lanes.count * size, lanes.last * dense) - lanes.first * dense);
    return spans;
  }
  Spans pattern;
  for (int64_t repeat = lanes.first; repeat < lanes.last; ++repeat) {
    if (repeat == lanes.first || (lanes.count >= 0 && repeat == lanes.last - 1)) {
      pattern = {};
      lanes.Only(repeat).ForEach([&](int64_t, int lane, int64_t) {
        pattern.Add(lane / per_block * operand.block_stride * kBlockBytes + lane % per_block * size,
                    size);
      });
    }
    for (const Span& span : pattern) spans.Add(repeat * step + span.offset, span.bytes);
  }
  return spans;
}

inline Block& Load(Site site, const Operand& operand, const Lanes& lanes, Block& into) {
  const Spans spans = SpansOf(operand, lanes);
  if (!operand.scalar) return ReadLocal(site, kVector, operand.at, spans, into);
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

// Whether a repeat reads what an earlier one of the same instruction wrote. That is a fault unless
// `allowed`, as is a partial overlap within a repeat.
inline bool FeedsBack(Site site, const Lanes& lanes, const Operand& to, const Operand& from,
                      bool allowed) {
  if (from.scalar || from.at.buffer != to.at.buffer || !to.at.buffer) return false;
  const bool same_size = SizeOf(to.type) == SizeOf(from.type);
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
    if (same_size && !coincide) blocks(read, shift, [&](int by) { partial |= by == repeat; });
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
