// The shape that a kernel may attach to a tensor.
#pragma once

#include "opvet/ascend/interface.h"

namespace AscendC {

enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC };
constexpr int K_MAX_DIM = 8;

struct ShapeInfo {
  ShapeInfo() = default;
  ShapeInfo(uint8_t axes, const uint32_t lengths[], DataFormat format = DataFormat::ND)
      : ShapeInfo(axes, lengths, axes, lengths, format) {}
  ShapeInfo(uint8_t axes, const uint32_t lengths[], uint8_t real_axes,
            const uint32_t real_lengths[], DataFormat format)
      : shapeDim(axes), originalShapeDim(real_axes), dataFormat(format) {
    for (int at = 0; at < axes && at < K_MAX_DIM; ++at) shape[at] = lengths[at];
    for (int at = 0; at < real_axes && at < K_MAX_DIM; ++at) originalShape[at] = real_lengths[at];
  }

  uint8_t shapeDim = 0, originalShapeDim = 0;
  uint32_t shape[K_MAX_DIM] = {}, originalShape[K_MAX_DIM] = {};
  DataFormat dataFormat = DataFormat::ND;
};

inline int GetShapeSize(const ShapeInfo& info) {
  int size = 1;
  for (int at = 0; at < info.shapeDim; ++at) size *= info.shape[at];
  return size;
}

}  // namespace AscendC

namespace opvet::ascend {

// Tensors are copied often, so each only points to its shape. This keeps one for good.
OPVET_MODEL const AscendC::ShapeInfo* KeepShape(const AscendC::ShapeInfo& shape);

}  // namespace opvet::ascend
