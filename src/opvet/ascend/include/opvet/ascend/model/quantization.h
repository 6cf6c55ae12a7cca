// Conversions to and from 8 bits. They follow the documented steps, and round after each.
#pragma once

#include "opvet/ascend/model/rows.h"
#include "opvet/ascend/quantization.h"

namespace opvet::ascend {

inline Cell In(Type type, Cell cell) { return {Rounded(type, cell.value), cell.why}; }

OPVET_RARE OPVET_MODEL void Quantize(Site site, Operand to, Operand from, Local scratch,
                                     Operand scale, Operand offset, int64_t channels,
                                     int64_t count) {
  if (!scale.scalar && (!channels || channels % kBlockBytes || count % channels))
    Fail(site, "capacity", "takes a multiple of 32 scales, and a whole number of rows of them");
  const int64_t columns = scale.scalar ? count : channels, rows = columns ? count / columns : 0;
  const RowCall call(site, {rows, columns, columns}, from.type, scratch);
  const Cells scales = call.ReadAlongRow(scale, 1), offsets = call.ReadAlongRow(offset, 0);
  Cells cells = call.Read(from);
  constexpr Type kHalf = Type::kHalf;
  for (int64_t at = 0; at < count; ++at) {
    const Cell scaled = In(kHalf, In(kHalf, cells[at]) * In(kHalf, scales[at % columns]));
    cells[at] = In(kHalf, scaled + In(kHalf, offsets[at % columns]));
    cells[at].value = std::clamp<double>(std::nearbyint(cells[at].value), INT8_MIN, INT8_MAX);
  }
  call.WritePerRow(to, cells, false);
}

OPVET_RARE OPVET_MODEL void Dequantize(Site site, Operand to, Operand from, Local scratch,
                                       Operand scale, RowShape shape, bool folds_one_row) {
  const int64_t in_block = kBlockBytes / SizeOf(to.type), used = shape.columns;
  if (folds_one_row && shape.rows == 1 && used && !(used % in_block) && !(shape.pitch % used))
    shape = {shape.pitch / used, used, used};
  const RowCall call(site, shape, Type::kFloat, scratch);
  const bool is_packed = to.type == Type::kHalf;
  RequireType(site, to.type,
              scale.scalar ? kTypes<float, bfloat16_t> : kReals | kTypes<bfloat16_t>);
  RequireType(site, scale.type, is_packed ? kUnsigned64 : kTypes<float, bfloat16_t>);
  const RowShape result = {shape.rows, used, RoundUp(shape.pitch, in_block)};
  call.RequireOutOfPlace(to, result.rows * result.pitch, from, shape.rows * shape.pitch);
  // The low half of each 64-bit scale is a float.
  if (is_packed) scale.type = Type::kFloat;
  const Cells scales = call.Read(scale, {used, 1, is_packed ? 2 : 1});
  Cells cells = call.Read(from);
  for (size_t at = 0; at < cells.size(); ++at)
    cells[at] = In(Type::kFloat, In(Type::kFloat, cells[at]) * scales[at % used]);
  call.Write(to, cells, result);
}

OPVET_RARE OPVET_MODEL void AntiQuantize(Site site, Operand to, Operand from, Local scratch,
                                         Operand scale, Operand offset, int64_t k, Matrix groups,
                                         bool transposed) {
  if (from.type == Type::kOther) Fail(site, "unsupported", "of this type is not modelled");
  RequireType(site, from.type, kTypes<int8_t>);
  RequireType(site, to.type, kTypes<half, bfloat16_t>);
  const int64_t count = from.at.bytes, parts = transposed ? groups.columns : groups.rows;
  const int64_t width = transposed ? groups.rows : groups.columns;
  if (!k || count % k || !parts || k % parts || (!scale.scalar && width != count / k))
    Fail(site, "capacity", "is given a k, or a shape of its scales, that does not fit its source");
  const RowCall call(site, {1, count, count}, Type::kHalf, scratch);
  call.RequireWholeBlocks(transposed ? k : count, from.type);
  call.RequireOutOfPlace(to, count, from, count);
  const RowShape all = {1, parts * width, parts * width};
  const Cells scales = call.Read(scale, all);
  const Cells offsets = offset.type == Type::kOther ? Cells(all.columns) : call.Read(offset, all);
  const Type steps = to.type == Type::kHalf ? Type::kHalf : Type::kFloat;
  Cells cells = call.Read(from);
  for (int64_t at = 0, group = k / parts; at < count; ++at) {
    const int64_t own = scale.scalar ? 0
                        : transposed ? at / group
                                     : at / width / group * width + at % width;
    cells[at] = In(steps, In(steps, cells[at] + offsets[own]) * scales[own]);
  }
  call.Write(to, cells);
}

}  // namespace opvet::ascend
