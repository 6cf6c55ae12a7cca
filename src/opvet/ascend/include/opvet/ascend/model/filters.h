// TopK, Pad, UnPad, DropOut, and the transposes between NCHW and NHWC.
#pragma once

#include <numeric>

#include "opvet/ascend/filters.h"
#include "opvet/ascend/model/rows.h"

namespace opvet::ascend {

// TopK's rows are whole groups of Sort32, and its documentation gives their greatest length.
constexpr int64_t kRankedGroup = 32, kLongestRanked = 4096;

OPVET_RARE OPVET_MODEL void KeepFirst(Site site, RowShape shape, const Ranking& asked) {
  const RowCall call(site, shape, asked.from.type, asked.scratch);
  const int64_t k = asked.k, n = shape.columns, count = shape.rows * shape.pitch;
  if (shape.pitch % kRankedGroup || shape.pitch > (asked.is_small ? kRankedGroup : kLongestRanked))
    Fail(site, "capacity", "takes an inner that is a multiple of 32: 32 alone, or up to 4096");
  if (k < 1 || k > n) Fail(site, "capacity", "is asked for ", k, " of ", n, " elements");
  call.RequireOutOfPlace(asked.values, shape.rows * k, asked.from, count);
  const bool is_given = asked.given_indices.type != Type::kOther;
  const Cells x = call.Read(asked.from);
  const Cells given = call.Read(is_given ? asked.given_indices : asked.from,
                                {is_given ? asked.is_small ? shape.rows : 1 : 0, n, shape.pitch});
  const Cells finished = asked.finished.type == Type::kOther
                             ? Cells(shape.rows)
                             : call.ReadPerRow(asked.finished, false);
  Cells values, indices;
  for (int64_t row = 0; row < shape.rows; ++row) {
    const Cell* xs = &x[row * n];
    Shadow why = finished[row].why;
    // NaN comes first either way, and then the earlier of two equals.
    std::vector<std::pair<std::pair<bool, double>, int64_t>> order;
    for (int64_t at = 0; at < n; ++at) {
      const double value = xs[at].value;
      order.push_back({{value == value, value != value ? 0 : asked.largest ? -value : value}, at});
      why = Either(why, xs[at].why);
    }
    std::sort(order.begin(), order.end());
    for (int64_t at = 0; at < k; ++at) {
      const int64_t own = order[at].second;
      const Cell index = is_given ? given[(row * n + own) % given.size()] : Cell{double(own)};
      values.push_back({xs[own].value, why});
      indices.push_back({finished[row].value ? n : index.value, Either(why, index.why)});
    }
  }
  const auto write = [&](Operand to, const Cells& cells) {
    if (asked.is_small) return call.WritePerRow(to, cells, false);
    // Each row starts on a block, and the rest of its last block is left alone.
    for (auto row = cells.begin(); row != cells.end(); row += k) {
      call.WritePerRow(to, {row, row + k}, false);
      to.at.address += RoundUp(k * SizeOf(to.type), kBlockBytes);
    }
  };
  write(asked.values, values), write(asked.indices, indices);
}

OPVET_RARE OPVET_MODEL void RepadRows(Site site, RowShape shape, Operand to, Operand from,
                                      int64_t left, int64_t right, int32_t value) {
  const Inside inside;
  static Block source, result;
  const int64_t size = SizeOf(from.type), width = left + shape.columns + right;
  Begin(site, Count(shape.rows * shape.pitch), size);
  RequireType(site, from.type, kMovable & ~kTypes<bfloat16_t>);
  const bool pads = left || right, is_aligned = !(shape.pitch * size % kBlockBytes);
  if (shape.columns < 0 || shape.columns > shape.pitch ||
      (pads && (width != RoundUp(shape.pitch, kBlockBytes / size) || (left && is_aligned)))) {
    Fail(site, "capacity", "must bring rows of ", shape.pitch,
         " elements to whole blocks, and pads aligned ones only on the right");
  }
  if (pads ? shape.rows * shape.pitch * size % kBlockBytes : !is_aligned)
    Report(site, "alignment", "is given a source that is not made of whole blocks");
  const int64_t bytes = shape.columns * size;
  ReadLocal(site, kVector, from.at, Rows(shape.rows, bytes, shape.pitch * size - bytes), source);
  const Numbers filling(shape.rows * width, value);
  Encode(to.type, filling.data(), filling.size(),
         result.Resize(filling.size() * size).bytes.data());
  for (int64_t row = 0; row < shape.rows; ++row)
    result.Take((row * width + left) * size, source, row * bytes, bytes);
  WriteLocal(site, kVector, to.at, Spans(result.bytes.size()), result);
}

OPVET_RARE OPVET_MODEL void MoveChannels(Site site, Operand to, Operand from,
                                         const AscendC::TransposeParamsExt& shape) {
  const Inside inside;
  static Block source, result;
  const int64_t size = SizeOf(from.type), area = int64_t{shape.hSize} * shape.wSize;
  const int64_t image = area * shape.cSize, count = shape.nSize * image;
  const bool to_last = shape.transposeType == AscendC::TransposeType::TRANSPOSE_NCHW2NHWC;
  const int64_t columns = to_last ? area : shape.cSize;
  Begin(site, Count(count), size);
  RequireType(site, from.type, (kMovable & ~kTypes<bfloat16_t>) | kTypes<int8_t, uint8_t>);
  if (area * size % kBlockBytes)
    Report(site, "alignment", "is given planes of ", area * size,
           " bytes, which is no multiple of 32");
  const Spans all(count * size);
  RequireApart(site, to.at, all, from.at, all);
  ReadLocal(site, kVector, from.at, all, source);
  result.Resize(all.bytes);
  for (int64_t at = 0; at < count; ++at) {
    const int64_t row = at % image / columns, column = at % columns;
    result.Take((at - at % image + column * (image / columns) + row) * size, source, at * size,
                size);
  }
  WriteLocal(site, kVector, to.at, all, result);
}

OPVET_RARE OPVET_MODEL void DropLanes(Site site, RowShape shape, Operand to, Operand from,
                                      Operand mask, Local scratch, int64_t mask_pitch, int mode,
                                      float kept) {
  const RowCall call(site, shape, from.type, scratch);
  const int64_t per_byte = (mode ? mode > 2 : mask_pitch < shape.columns) ? 8 : 1;
  const int64_t used = RoundUp(shape.columns, per_byte) / per_byte;
  if (used > mask_pitch) Fail(site, "capacity", "is given a mask that is narrower than its source");
  if (!(kept > 0 && kept <= 1)) Report(site, "capacity", "takes a keepProb between 0 and 1");
  Cells cells = call.Read(from);
  const Cells masks = call.Read(mask, {shape.rows, used, mask_pitch});
  for (int64_t at = 0; at < shape.rows * shape.columns; ++at) {
    const int64_t column = at % shape.columns;
    const Cell choice = masks[at / shape.columns * used + column / per_byte];
    const bool keeps = per_byte == 1 ? choice.value : int(choice.value) >> column % 8 & 1;
    cells[at] = (keeps ? cells[at] / Cell{kept} : Cell{}) + Cell{0, choice.why};
  }
  call.Write(to, cells);
}

}  // namespace opvet::ascend
