// Gathers, broadcasts, transposes and sequences.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

OPVET_MODEL void Enumerate(Site site, Extent extent, Operand to, const void* first,
                           const void* step) {
  const Inside inside;
  static Block result;
  const Lanes lanes = Begin(site, extent, SizeOf(to.type));
  RequireType(site, to.type, kSigned);
  const Spans target = SpansOf(to, lanes);
  const auto count_in = [&](auto values) {
    const auto start = *Decode(to.type, first, 1, values),
               stride = *Decode(to.type, step, 1, values);
    values.clear();
    lanes.ForEach([&](int64_t repeat, int lane, int64_t) {
      values.push_back(start + (repeat * lanes.width + lane) * stride);
    });
    Encode(to.type, values.data(), values.size(), result.Resize(target.bytes).bytes.data());
  };
  IsFloating(to.type) ? count_in(Numbers()) : count_in(Integers());
  WriteLocal(site, kVector, to.at, target, result);
}

// Pieces of `size` bytes move from `source` to `target`, in order. One that stays where it is
// changes nothing, so only the others must keep off the source.
inline void RequireSourceKept(Site site, Local to, const Spans& target, Local from,
                              const Spans& source, int size) {
  if (!Overlap(to, target, from, source)) return;
  Spans changed;
  const Span* read = source.begin();
  int64_t done = 0;
  for (const Span& span : target) {
    for (int64_t at = span.offset; at < span.offset + span.bytes; at += size, done += size) {
      if (done == read->bytes) ++read, done = 0;
      if (to.address + at != from.address + read->offset + done) changed.Add(at, size);
    }
  }
  RequireApart(site, to, changed, from, source);
}

// Writes one piece of `size` bytes from `from` for each byte offset at `listed` in `offsets`.
inline void GatherPieces(Site site, Local to, const Spans& target, Local from, Local offsets,
                         const Spans& listed, int size) {
  static Block places, result;
  RequireChip(site, !chip.Is(Chip::k910));
  ReadLocal(site, kVector, offsets, listed, places);
  Spans source;
  for (int64_t at = 0; at < listed.bytes / 4; ++at) {
    int32_t offset = 0;
    if (!places.OfElement(at, 4)) memcpy(&offset, &places.bytes[at * 4], 4);
    if (offset % size) {
      Report(site, "alignment", "is given the byte offset ", offset, ", which splits ",
             size == kBlockBytes ? "a block" : "an element");
    }
    source.Add(offset, size);
  }
  ReadLocal(site, kVector, from, source, result, size);
  RequireSourceKept(site, to, target, from, source, size);
  for (int64_t at = 0; !places.defined && at < listed.bytes / 4; ++at) {
    if (const Shadow why = places.OfElement(at, 4)) result.Mark(at * size, size, why);
  }
  WriteLocal(site, kVector, to, target, result);
}

OPVET_MODEL void GatherLanes(Site site, Extent extent, Operand to, Local from, Local offsets) {
  const Inside inside;
  const Lanes lanes = Begin(site, extent, SizeOf(to.type));
  RequireType(site, to.type, kMovable);
  Spans listed;
  lanes.ForEach(
      [&](int64_t repeat, int lane, int64_t) { listed.Add((repeat * lanes.width + lane) * 4, 4); });
  GatherPieces(site, to.at, SpansOf(to, lanes), from, offsets, listed, SizeOf(to.type));
}

// Returns the 8 whole blocks of each repeat. These instructions take no mask, and they treat a
// stride of 0 as 1.
inline Spans WholeBlocks(Site site, const Operand& to, int64_t repeats) {
  Spans spans;
  repeats = CheckedRepeats(site, repeats, kMostRepeats);
  for (int64_t at = 0; at < repeats * kRepeatBlocks; ++at) {
    const int64_t block = at % kRepeatBlocks * std::max<int64_t>(to.block_stride, 1);
    spans.Add((at / kRepeatBlocks * to.repeat_stride + block) * kBlockBytes, kBlockBytes);
  }
  return spans;
}

OPVET_MODEL void GatherBlocks(Site site, Operand to, Local from, Local offsets, int64_t repeats) {
  const Inside inside;
  Issue(site, kVector);
  RequireChip(site, !chip.Is(Chip::k310P));
  RequireType(site, to.type, kTypes<uint16_t, uint32_t>);
  const Spans target = WholeBlocks(site, to, repeats);
  GatherPieces(site, to.at, target, from, offsets, Spans(target.bytes / kBlockBytes * 4),
               kBlockBytes);
}

// Brcb takes 8 elements in each repeat, and fills one block with each.
OPVET_MODEL void Spread(Site site, Operand to, Local from, int64_t repeats) {
  const Inside inside;
  static Block source, result;
  Issue(site, kVector);
  RequireChip(site, !chip.Is(Chip::k910, Chip::k310B));
  RequireType(site, to.type, kMovable);
  const int size = SizeOf(to.type);
  const Spans target = WholeBlocks(site, to, repeats), elements(target.bytes / kBlockBytes * size);
  ReadLocal(site, kVector, from, elements, source);
  RequireApart(site, to.at, target, from, elements);
  result.Resize(target.bytes);
  for (int64_t at = 0; at < target.bytes; at += size)
    result.Take(at, source, at / kBlockBytes * size, size);
  WriteLocal(site, kVector, to.at, target, result);
}

// Patterns 1 and 2 keep one of every two elements, 3 to 6 one of every four, and 7 all.
inline bool PatternKeeps(int pattern, int64_t lane) {
  return pattern == 7 || (pattern < 3 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
}

OPVET_MODEL uint64_t Compress(Site site, Local to, Operand from, Sieve sieve) {
  const Inside inside;
  static Block bits, result;
  Core& core = Issue(site, kVector);
  RequireChip(site, !chip.Is(Chip::k910));
  RequireType(site, from.type, kMovable);
  if (sieve.count > kModelledBytes || sieve.built_in > (chip.Is(Chip::k310P) ? 6 : 7))
    Fail(site, "capacity", "is given a mask or a pattern that is out of range");
  const int size = SizeOf(from.type), per_block = kBlockBytes / size;
  // On the 310P the count covers all elements. On other chips it is the count of each repeat.
  const bool of_all = sieve.count >= 0 && chip.Is(Chip::k310P);
  const int64_t width = sieve.count < 0 || of_all ? kRepeatBytes / size : sieve.count;
  const int64_t total = of_all ? sieve.count : width * sieve.repeats;
  Spans source;
  Shadow unsure = 0;  // Once a bit is undefined, so is the place of all that follows.
  int64_t sure_bytes = 0;
  for (int64_t repeat = 0; repeat * width < total; ++repeat) {
    const int64_t count = std::min(width, total - repeat * width);
    const Spans row(sieve.built_in ? 0 : (count + 7) / 8, repeat * sieve.stride * kBlockBytes);
    ReadLocal(site, kVector, sieve.pattern, row, bits);
    for (int64_t lane = 0; lane < count; ++lane) {
      if (!unsure) unsure = bits.OfBit(lane), sure_bytes = source.bytes;
      if (!(sieve.built_in ? PatternKeeps(sieve.built_in, lane) : bits.Bit(lane))) continue;
      const int64_t block = repeat * from.repeat_stride + lane / per_block * from.block_stride;
      source.Add(block * kBlockBytes + lane % per_block * size, size);
    }
  }
  ReadLocal(site, kVector, from.at, source, result);
  if (unsure) result.Mark(sure_bytes, source.bytes - sure_bytes, unsure);
  WriteLocal(site, kVector, to, Spans(source.bytes), result);
  core.counter_mode = false;
  if (sieve.count >= 0) core.mask = kFullMask;
  return source.bytes / size;
}

// Element (row, column) of the result is the one at row·row_step + column·column_step.
inline Spans Restrided(int64_t rows, int64_t columns, int64_t row_step, int64_t column_step,
                       int size) {
  Spans source;
  for (int64_t at = 0; at < rows * columns; ++at)
    source.Add((at / columns * row_step + at % columns * column_step) * size, size);
  return source;
}

OPVET_MODEL void BroadcastMatrix(Site site, Operand to, Matrix shape, Local from, Matrix given,
                                 int axis) {
  const Inside inside;
  static Block result;
  const int size = SizeOf(to.type);
  Begin(site, Count(shape.rows * shape.columns), size);
  RequireChip(site, !chip.Is(Chip::k910, Chip::k310B));
  const bool same_rows = given.rows == shape.rows, same_columns = given.columns == shape.columns;
  const bool trivial = given.rows * given.columns == 1 || (same_rows && same_columns);
  if (!trivial && !(axis ? same_rows && given.columns == 1 : same_columns && given.rows == 1)) {
    Report(site, "capacity", "cannot make [", shape.rows, ", ", shape.columns, "] of [", given.rows,
           ", ", given.columns, "] along axis ", axis);
  }
  const int64_t run = size * (!axis ? given.columns : chip.Is(Chip::k310P) ? given.rows : 0);
  if (!trivial && !chip.Is(Chip::k950) && run % kBlockBytes) {
    Report(site, "alignment", "along axis ", axis, " is given a source of ", run,
           " bytes, which is no multiple of ", kBlockBytes);
  }
  const Spans source = Restrided(shape.rows, shape.columns, given.rows == 1 ? 0 : given.columns,
                                 given.columns != 1, size);
  ReadLocal(site, kVector, from, source, result);
  RequireSourceKept(site, to.at, Spans(source.bytes), from, source, size);
  WriteLocal(site, kVector, to.at, Spans(source.bytes), result);
}

OPVET_MODEL void TransposeSquare(Site site, Operand to, Local from) {
  const Inside inside;
  static Block result;
  Issue(site, kVector);
  RequireType(site, to.type, kTypes<int16_t, uint16_t, half>);
  const Spans source = Restrided(kListedBlocks, kListedBlocks, 1, kListedBlocks, SizeOf(to.type));
  WriteLocal(site, kVector, to.at, Spans(source.bytes),
             ReadLocal(site, kVector, from, source, result));
}

// Element j of each of the 16 source blocks goes to row j of the result. A row of 16 elements is
// half a block, a block or two blocks.
OPVET_MODEL void TransposeBlocks(Site site, Type type, BlockList to, BlockList from,
                                 int64_t repeats) {
  const Inside inside;
  static Block sources[kListedBlocks], result;
  Issue(site, kVector);
  RequireType(site, type, kSigned | kTypes<int8_t, uint8_t, uint16_t, uint32_t>);
  const int size = SizeOf(type), bytes = size == 1 ? kBlockBytes / 2 : kBlockBytes;
  const int lanes = bytes / size;
  if (size == 8) Fail(site, "dtype", "does not take ", NameOf(type));
  repeats = CheckedRepeats(site, repeats, kMostRepeats);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    // A lone repeat starts one stride on.
    const auto part = [&](const BlockList& list) {
      return Spans(bytes, (repeat + (repeats == 1)) * list.repeat_stride * kBlockBytes +
                              (size == 1 && list.high_half) * bytes);
    };
    // It always takes 16 rows, so those past a buffer's end matter only if they are used.
    for (int block = 0; block < kListedBlocks; ++block)
      ReadLocal(site, kVector, from.blocks[block], part(from), sources[block], kBlockBytes,
                kModelledBytes);
    for (int block = 0; block < kListedBlocks; ++block) {
      result.Resize(bytes);
      for (int lane = 0; lane < lanes; ++lane) {
        const unsigned place = block * lanes + lane;
        result.Take(lane * size, sources[place % kListedBlocks], place / kListedBlocks * size,
                    size);
      }
      WriteLocal(site, kVector, to.blocks[block], part(to), result);
    }
  }
}

}  // namespace opvet::ascend
