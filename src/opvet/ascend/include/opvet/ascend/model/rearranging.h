// Gathers, broadcasts and sequences.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

OPVET_MODEL void Enumerate(Site site, Extent extent, Operand to, const void* first,
                           const void* step) {
  const Inside inside;
  static Block result;
  const Lanes lanes = Begin(site, extent, SizeOf(to.type));
  RequireType(site, to.type, kSigned);
  const double start = NumberAt(to.type, first), stride = NumberAt(to.type, step);
  Numbers values(lanes.count);
  for (int64_t at = 0; at < lanes.count; ++at) values[at] = start + at * stride;
  const Spans target = SpansOf(to, lanes);
  Encode(to.type, values.data(), lanes.count, result.Resize(target.bytes).bytes.data());
  WriteLocal(site, kVector, to.at, target, result);
}

OPVET_MODEL void GatherLanes(Site site, Extent extent, Operand to, Local from, Local offsets) {
  const Inside inside;
  static Block places, result;
  const int size = SizeOf(to.type);
  const Lanes lanes = Begin(site, extent, size);
  RequireType(site, to.type, kMovable);
  Spans listed, source;
  lanes.ForEach(
      [&](int64_t repeat, int lane, int64_t) { listed.Add((repeat * lanes.width + lane) * 4, 4); });
  ReadLocal(site, kVector, offsets, listed, places);
  for (int64_t at = 0; at < listed.bytes / 4; ++at) {
    int32_t offset = 0;
    if (!places.OfElement(at, 4)) memcpy(&offset, &places.bytes[at * 4], 4);
    if (offset % size)
      Report(site, "alignment", "is given the byte offset ", offset, ", which splits an element");
    source.Add(offset, size);
  }
  ReadLocal(site, kVector, from, source, result, size);
  for (int64_t at = 0; !places.defined && at < listed.bytes / 4; ++at) {
    if (const Shadow why = places.OfElement(at, 4)) result.Mark(at * size, size, why);
  }
  WriteLocal(site, kVector, to.at, SpansOf(to, lanes), result);
}

OPVET_MODEL uint64_t Compress(Site site, Local to, Operand from, Local pattern, int built_in,
                              int64_t pattern_stride, int64_t repeats, int64_t count) {
  const Inside inside;
  static Block bits, result;
  Issue(site, kVector);
  RequireType(site, from.type, kMovable);
  if (count > kModelledBytes || built_in > 7)
    Fail(site, "capacity", "is given a mask or a pattern that is out of range");
  const int size = SizeOf(from.type), per_block = kBlockBytes / size;
  Spans source;
  Shadow unsure = 0;  // Once a bit is undefined, so is the place of all that follows.
  int64_t sure_bytes = 0;
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    Spans row;
    row.Add(repeat * pattern_stride * kBlockBytes, built_in ? 0 : (count + 7) / 8);
    ReadLocal(site, kVector, pattern, row, bits);
    for (int64_t lane = 0; lane < count; ++lane) {
      if (!unsure) unsure = bits.OfBit(lane), sure_bytes = source.bytes;
      const bool kept = !built_in ? bits.Bit(lane)
                                  : built_in == 7 || (built_in < 3 ? lane % 2 == built_in - 1
                                                                   : lane % 4 == built_in - 3);
      if (kept)
        source.Add(
            (repeat * from.repeat_stride + lane / per_block * from.block_stride) * kBlockBytes +
                lane % per_block * size,
            size);
    }
  }
  ReadLocal(site, kVector, from.at, source, result);
  if (unsure) result.Mark(sure_bytes, source.bytes - sure_bytes, unsure);
  WriteLocal(site, kVector, to, Spans(source.bytes), result);
  return source.bytes / size;
}

// Each of 8 elements a repeat fills one block.
OPVET_MODEL void Spread(Site site, Operand to, Local from, int64_t repeats) {
  const Inside inside;
  static Block source, result;
  const int size = SizeOf(to.type);
  const Lanes lanes = Begin(site, Repeats(kRepeatBytes / size, repeats, true), size);
  RequireType(site, to.type, kMovable);
  to.block_stride = std::max<int64_t>(to.block_stride, 1);
  ReadLocal(site, kVector, from, Spans(lanes.last * 8 * size), source);
  const Spans target = SpansOf(to, lanes);
  result.Resize(target.bytes);
  for (int64_t at = 0; at < target.bytes; at += size)
    result.Take(at, source, at / kBlockBytes * size, size);
  WriteLocal(site, kVector, to.at, target, result);
}

OPVET_MODEL void Restride(Site site, Operand to, Local from, int64_t rows, int64_t columns,
                          int64_t row_step, int64_t column_step) {
  const Inside inside;
  static Block result;
  const int size = SizeOf(to.type);
  Begin(site, Count(rows * columns), size);
  Spans source;
  for (int64_t at = 0; at < rows * columns; ++at)
    source.Add((at / columns * row_step + at % columns * column_step) * size, size);
  WriteLocal(site, kVector, to.at, Spans(source.bytes),
             ReadLocal(site, kVector, from, source, result));
}

}  // namespace opvet::ascend
