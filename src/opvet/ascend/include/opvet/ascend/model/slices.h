// Sliced copies, the copy out of the NZ format, and the shapes that tensors point to.
#pragma once

#include "opvet/ascend/model/copies.h"
#include "opvet/ascend/slices.h"

namespace opvet::ascend {

OPVET_RARE OPVET_MODEL const AscendC::ShapeInfo* KeepShape(const AscendC::ShapeInfo& shape) {
  const Inside inside;
  static std::map<std::string, AscendC::ShapeInfo> kept;
  std::string key = Text(shape.shapeDim, " ", shape.originalShapeDim, " ", int(shape.dataFormat));
  key.append(reinterpret_cast<const char*>(shape.shape), sizeof shape.shape);
  key.append(reinterpret_cast<const char*>(shape.originalShape), sizeof shape.originalShape);
  return &kept.try_emplace(key, shape).first->second;
}

// Returns where each piece starts, in elements.
OPVET_RARE inline Integers PiecesOf(Site site, Sliced tensor, int axes, int size) {
  Integers starts = {0};
  for (int64_t axis = 0, pitch = 1; axis < axes; ++axis) {
    const AscendC::SliceInfo& slice = tensor.axes[axis];
    const int64_t length =
        slice.shapeValue || !tensor.shape ? slice.shapeValue : tensor.shape->shape[axis];
    const int64_t piece = axis ? 1 : int64_t{slice.burstLen} * kBlockBytes / size;
    const int64_t step = piece + slice.stride,
                  span = int64_t{slice.endIndex} - slice.startIndex + 1;
    if (axis && slice.burstLen != 1) Fail(site, "capacity", "takes a burstLen of 1 beyond axis 0");
    if (!piece || span < piece || (span - piece) % step || slice.endIndex > length) {
      Fail(site, "capacity", "is given a slice of axis ", axis,
           " that is no whole number of pieces, or that passes the axis's end");
    }
    Integers more;
    for (int64_t at = slice.startIndex; at <= slice.endIndex; at += step) {
      for (int64_t start : starts) more.push_back(start + at * pitch);
    }
    starts = std::move(more);
    pitch *= length;
  }
  return starts;
}

OPVET_RARE OPVET_MODEL void CopySlices(Site site, Operand local, Global global, Sliced to,
                                       Sliced from, int axes, bool inward) {
  const Inside inside;
  RequireType(site, local.type, kMovable | kTypes<int8_t, uint8_t>);
  if (axes < 1 || axes > AscendC::K_MAX_DIM) Fail(site, "capacity", "takes 1 to 8 axes");
  const int size = SizeOf(local.type);
  const Integers targets = PiecesOf(site, to, axes, size),
                 sources = PiecesOf(site, from, axes, size);
  if (targets.size() != sources.size() || to.axes->burstLen != from.axes->burstLen)
    Fail(site, "capacity", "is given other pieces for its destination than for its source");
  for (size_t at = 0; at < targets.size(); ++at) {
    Local near = local.at;
    Global far = global;
    near.address += (inward ? targets : sources)[at] * size;
    far.address += (inward ? sources : targets)[at] * size;
    Transfer piece = {local.type, size, 1, int64_t{to.axes->burstLen} * kBlockBytes, 0, 0};
    inward ? CopyIn(site, near, far, std::move(piece)) : CopyOut(site, far, near, std::move(piece));
  }
}

// The source is made of strips, each 16 elements wide and as high as the matrix.
OPVET_RARE OPVET_MODEL void CopyFractalsOut(Site site, Global to, Operand from,
                                            const AscendC::Nz2NdParamsFull& copy) {
  constexpr int64_t kWidth = 16;
  RequireType(site, from.type, kMovable);
  if (copy.dValue % kWidth) Fail(site, "alignment", "takes only a dValue that is a multiple of 16");
  const int64_t size = SizeOf(from.type), gap = (copy.dstDStride - kWidth) * size;
  for (int64_t matrix = 0; matrix < copy.ndNum; ++matrix) {
    for (int64_t strip = 0; strip < copy.dValue / kWidth; ++strip) {
      Local near = from.at;
      Global far = to;
      near.address +=
          (matrix * copy.srcNdMatrixStride * kWidth + strip * copy.srcNStride) * kWidth * size;
      far.address += (matrix * copy.dstNdMatrixStride + strip * kWidth) * size;
      CopyOut(site, far, near, {from.type, size, copy.nValue, kWidth * size, 0, gap});
    }
  }
}

}  // namespace opvet::ascend
