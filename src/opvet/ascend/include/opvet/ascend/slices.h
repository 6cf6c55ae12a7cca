// The forms of DataCopy that the library makes of several plain copies.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

// A slice of one axis. The first axis is the innermost, and its pieces are `burstLen` blocks long.
struct SliceInfo {
  uint32_t startIndex = 0, endIndex = 0, stride = 0, burstLen = 1, shapeValue = 0;
};

// It is no aggregate, or a DataCopyParams in braces could be taken for one.
struct Nz2NdParamsFull {
  Nz2NdParamsFull() = default;
  Nz2NdParamsFull(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t source_matrix,
                  uint16_t source_strip, uint16_t pitch, uint16_t matrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(source_matrix),
        srcNStride(source_strip),
        dstDStride(pitch),
        dstNdMatrixStride(matrix) {}

  uint16_t ndNum = 1, nValue = 0, dValue = 0, srcNdMatrixStride = 1, srcNStride = 0;
  uint16_t dstDStride = 0, dstNdMatrixStride = 1;
};

}  // namespace AscendC

namespace opvet::ascend {

// One of the two tensors of a sliced copy.
struct Sliced {
  const AscendC::SliceInfo* axes;
  const AscendC::ShapeInfo* shape;  // It gives any length that the slices leave at 0.
};

OPVET_MODEL void CopySlices(Site site, Operand local, Global global, Sliced to, Sliced from,
                            int axes, bool inward);
OPVET_MODEL void CopyFractalsOut(Site site, Global to, Operand from,
                                 const AscendC::Nz2NdParamsFull& copy);

}  // namespace opvet::ascend

namespace AscendC {

template <typename T>
OPVET_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                         const SliceInfo to[], const SliceInfo from[], uint32_t axes = 1) {
  using namespace opvet::ascend;
  CopySlices(OPVET_HERE, Of(dst), src.opvet_place, {to, dst.opvet_shape}, {from, src.opvet_shape},
             axes, true);
}
template <typename T>
OPVET_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                         const SliceInfo to[], const SliceInfo from[], uint32_t axes = 1) {
  using namespace opvet::ascend;
  CopySlices(OPVET_HERE, Of(src), dst.opvet_place, {to, dst.opvet_shape}, {from, src.opvet_shape},
             axes, false);
}
template <typename T>
OPVET_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                         const Nz2NdParamsFull& copy) {
  using namespace opvet::ascend;
  CopyFractalsOut(OPVET_HERE, dst.opvet_place, Of(src), copy);
}

}  // namespace AscendC
