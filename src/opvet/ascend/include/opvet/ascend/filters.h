// The library's functions that keep, drop, add or move the elements of rows.
#pragma once

#include "opvet/ascend/rows.h"

namespace AscendC {

struct TopKInfo {
  int32_t outter = 1, inner, n;
};

struct PadParams {
  uint16_t leftPad = 0, rightPad = 0;
  int32_t padValue = 0;
};

struct UnPadParams {
  uint16_t leftPad = 0, rightPad = 0;
};

enum class TransposeType : uint8_t {
  TRANSPOSE_ND2ND_B16 = 10,
  TRANSPOSE_NCHW2NHWC,
  TRANSPOSE_NHWC2NCHW
};

struct TransposeParamsExt {
  uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
  TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct DropOutShapeInfo {
  uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};

}  // namespace AscendC

namespace opvet::ascend {

// An operand that is left empty takes no part.
struct Ranking {
  Operand values, indices, from, given_indices, finished;
  Local scratch;
  int64_t k;
  bool largest, is_small;
};

OPVET_MODEL void KeepFirst(Site site, RowShape shape, const Ranking& call);
// Each row of the result has `left` elements of `value`, the source's row, and `right` more.
OPVET_MODEL void RepadRows(Site site, RowShape shape, Operand to, Operand from, int64_t left,
                           int64_t right, int32_t value);
OPVET_MODEL void MoveChannels(Site site, Operand to, Operand from,
                              const AscendC::TransposeParamsExt& shape);
// `mode` is DropOut's: 0 to go by the shape, 1 or 2 for a byte an element, and 3 or 4 for a bit.
OPVET_MODEL void DropLanes(Site site, RowShape shape, Operand to, Operand from, Operand mask,
                           Local scratch, int64_t mask_pitch, int mode, float kept);

}  // namespace opvet::ascend

// Each function comes with and without a scratch buffer.
#define OPVET_FILTERS(place, ...)                                                                 \
  template <typename T, bool isInitIndex = false, bool isHasfinish = false,                       \
            bool isReuseSrc = false, TopKMode mode = TopKMode::TOPK_NORMAL>                       \
  OPVET_CALL void TopK(const LocalTensor<T>& values, const LocalTensor<int32_t>& indices,         \
                       const LocalTensor<T>& src, const LocalTensor<int32_t>& given,              \
                       const LocalTensor<bool>& finished, __VA_ARGS__ const int32_t k,            \
                       const TopkTiling&, const TopKInfo& shape, const bool isLargest = true) {   \
    using namespace opvet::ascend;                                                                \
    KeepFirst(OPVET_HERE, {shape.outter, shape.n, shape.inner},                                   \
              {Of(values), Of(indices), Of(src), isInitIndex ? Of(given) : Operand(),             \
               isHasfinish ? Of(finished) : Operand(), place, k, isLargest,                       \
               mode == TopKMode::TOPK_NSMALL});                                                   \
  }                                                                                               \
  template <typename T>                                                                           \
  OPVET_CALL void Pad(const LocalTensor<T>& dst, const LocalTensor<T>& src, const PadParams& pad, \
                      __VA_ARGS__ const PadTiling& tiling) {                                      \
    using namespace opvet::ascend;                                                                \
    RepadRows(OPVET_HERE, {tiling.srcHeight, tiling.srcOriWidth, tiling.srcWidth}, Of(dst),       \
              Of(src), pad.leftPad, pad.rightPad, pad.padValue);                                  \
  }                                                                                               \
  template <typename T>                                                                           \
  OPVET_CALL void UnPad(const LocalTensor<T>& dst, const LocalTensor<T>& src,                     \
                        const UnPadParams& pad, __VA_ARGS__ const UnPadTiling& tiling) {          \
    using namespace opvet::ascend;                                                                \
    if (!pad.rightPad || pad.rightPad * sizeof(T) >= ONE_BLK_SIZE)                                \
      Stop(OPVET_HERE, "capacity", "takes a rightPad above 0, and of less than 32 bytes");        \
    RepadRows(OPVET_HERE,                                                                         \
              {tiling.srcHeight, int64_t{tiling.srcWidth} - pad.rightPad, tiling.srcWidth},       \
              Of(dst), Of(src), 0, 0, 0);                                                         \
  }                                                                                               \
  template <typename T, bool isInitBitMode = false, uint32_t mode = 0>                            \
  OPVET_CALL void DropOut(const LocalTensor<T>& dst, const LocalTensor<T>& src,                   \
                          const LocalTensor<uint8_t>& mask, __VA_ARGS__ const float kept,         \
                          const DropOutShapeInfo& shape) {                                        \
    using namespace opvet::ascend;                                                                \
    DropLanes(OPVET_HERE, {shape.firstAxis, shape.srcLastAxis, shape.srcLastAxis}, Of(dst),       \
              Of(src), Of(mask), place, shape.maskLastAxis, mode, kept);                          \
  }

namespace AscendC {

OPVET_FILTERS({}, )
OPVET_FILTERS(scratch.opvet_place, [[maybe_unused]] const LocalTensor<uint8_t>& scratch, )

template <typename T>
OPVET_CALL void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                          const LocalTensor<uint8_t>&, const TransposeParamsExt& shape) {
  using namespace opvet::ascend;
  if (shape.transposeType == TransposeType::TRANSPOSE_ND2ND_B16)
    return TransposeSquare(OPVET_HERE, Of(dst), src.opvet_place);
  MoveChannels(OPVET_HERE, Of(dst), Of(src), shape);
}

}  // namespace AscendC

#undef OPVET_FILTERS
