// The vector unit's elementwise instructions, over a count of elements or over masked repeats.
//
// Kernels pass these as template arguments, so the parameter types are those of the documented
// API. The mask and the number of repeats are deduced, so that 256 repeats are seen before they
// become 0.
#pragma once

#include "opvet/ascend/tensors.h"

namespace opvet::ascend {

template <typename To, typename From>
OPVET_PART void ConvertAny(Site site, Extent extent, Operand to, Operand from, RoundMode mode) {
  if constexpr (kIsNibble<To> || kIsNibble<From>) {
    ConvertNibbles(site, extent, to, from, mode, kIsNibble<To>);
  } else {
    Convert(site, extent, to, from, mode);
  }
}

}  // namespace opvet::ascend

namespace AscendC {

struct UnaryRepeatParams {
  constexpr UnaryRepeatParams() = default;
  constexpr UnaryRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint8_t dstRepeat,
                              uint8_t srcRepeat)
      : dstBlkStride(dstBlock),
        srcBlkStride(srcBlock),
        dstRepStride(dstRepeat),
        srcRepStride(srcRepeat) {}
  uint16_t dstBlkStride = 1, srcBlkStride = 1;
  uint8_t dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
  constexpr BinaryRepeatParams() = default;
  constexpr BinaryRepeatParams(uint8_t dstBlock, uint8_t src0Block, uint8_t src1Block,
                               uint8_t dstRepeat, uint8_t src0Repeat, uint8_t src1Repeat)
      : dstBlkStride(dstBlock),
        src0BlkStride(src0Block),
        src1BlkStride(src1Block),
        dstRepStride(dstRepeat),
        src0RepStride(src0Repeat),
        src1RepStride(src1Repeat) {}
  uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};

enum class MaskMode { NORMAL, COUNTER };

inline void SetMaskCount() { opvet::ascend::SetCounterMode(true); }
inline void SetMaskNorm() { opvet::ascend::SetCounterMode(false); }
template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
  opvet::ascend::SetMask({opvet::ascend::Extent::kBits, true, 0, {low, high}, 0});
}
template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t length) {
  opvet::ascend::SetMask(opvet::ascend::Repeats(length, 0, true));
}
inline void ResetMask() { SetVectorMask<half>(FULL_MASK, FULL_MASK); }

struct AscendCUtils {
  template <typename T>
  static void SetMask(int32_t length) {
    SetVectorMask<T>(length);
  }
  template <typename T>
  static void SetMask(uint64_t high, uint64_t low) {
    SetVectorMask<T>(high, low);
  }
  static constexpr int32_t GetC0Count(int32_t size) { return ONE_BLK_SIZE / size; }
};

#define OPVET_STRIDED(name) Of(name, strides.name##BlkStride, strides.name##RepStride)

#define OPVET_UNARY(Name)                                                                     \
  template <typename T>                                                                       \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                  \
                       const int32_t& count) {                                                \
    using namespace opvet::ascend;                                                            \
    Map(OPVET_HERE, Count(count), Of(dst), Of(src));                                          \
  }                                                                                           \
  template <typename T, bool isSetMask = true, typename Mask, typename Times>                 \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, Mask mask,       \
                       Times times, const UnaryRepeatParams& strides) {                       \
    using namespace opvet::ascend;                                                            \
    Map(OPVET_HERE, Repeats(mask, times, isSetMask), OPVET_STRIDED(dst), OPVET_STRIDED(src)); \
  }

// U is the type of the sources. The arguments after it are the template's type parameters.
#define OPVET_BINARY_OF(Name, U, ...)                                                         \
  template <__VA_ARGS__>                                                                      \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0,                 \
                       const LocalTensor<U>& src1, const int32_t& count) {                    \
    using namespace opvet::ascend;                                                            \
    Map(OPVET_HERE, Count(count), Of(dst), Of(src0), Of(src1));                               \
  }                                                                                           \
  template <__VA_ARGS__, bool isSetMask = true, typename Mask, typename Times>                \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0,                 \
                       const LocalTensor<U>& src1, Mask mask, Times times,                    \
                       const BinaryRepeatParams& strides) {                                   \
    using namespace opvet::ascend;                                                            \
    Map(OPVET_HERE, Repeats(mask, times, isSetMask), OPVET_STRIDED(dst), OPVET_STRIDED(src0), \
        OPVET_STRIDED(src1));                                                                 \
  }
#define OPVET_BINARY(Name) OPVET_BINARY_OF(Name, T, typename T)

#define OPVET_WITH_SCALAR_OF(Name, U, ...)                                                   \
  template <__VA_ARGS__, bool isSetMask = true>                                              \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src,                 \
                       const opvet::ascend::Scalar<U>& scalar, const int32_t& count) {       \
    using namespace opvet::ascend;                                                           \
    Map(OPVET_HERE, Count(count, isSetMask), Of(dst), Of(src), Of(scalar));                  \
  }                                                                                          \
  template <__VA_ARGS__, bool isSetMask = true, typename Mask, typename Times>               \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src,                 \
                       const opvet::ascend::Scalar<U>& scalar, Mask mask, Times times,       \
                       const UnaryRepeatParams& strides) {                                   \
    using namespace opvet::ascend;                                                           \
    Map(OPVET_HERE, Repeats(mask, times, isSetMask), OPVET_STRIDED(dst), OPVET_STRIDED(src), \
        Of(scalar));                                                                         \
  }
// The second set of forms is for calls that name the scalar's type too.
#define OPVET_WITH_SCALAR(Name)             \
  OPVET_WITH_SCALAR_OF(Name, T, typename T) \
  OPVET_WITH_SCALAR_OF(Name, T, typename T, typename U)

OPVET_UNARY(Abs)
OPVET_UNARY(Exp)
OPVET_UNARY(Ln)
OPVET_UNARY(Not)
OPVET_UNARY(Reciprocal)
OPVET_UNARY(Relu)
OPVET_UNARY(Rsqrt)
OPVET_UNARY(Sqrt)
OPVET_BINARY(Add)
OPVET_BINARY(AddRelu)
OPVET_BINARY(And)
OPVET_BINARY(Div)
OPVET_BINARY(FusedMulAdd)
OPVET_BINARY(Max)
OPVET_BINARY(Min)
OPVET_BINARY(Mul)
OPVET_BINARY(Or)
OPVET_BINARY(Sub)
OPVET_BINARY(SubRelu)
OPVET_WITH_SCALAR(Adds)
OPVET_WITH_SCALAR(LeakyRelu)
OPVET_WITH_SCALAR(Maxs)
OPVET_WITH_SCALAR(Mins)
OPVET_WITH_SCALAR(Muls)
OPVET_WITH_SCALAR(ShiftLeft)
OPVET_WITH_SCALAR(ShiftRight)
OPVET_WITH_SCALAR_OF(Axpy, U, typename T, typename U)
OPVET_BINARY_OF(MulAddDst, U, typename T, typename U)

template <typename T, bool isSetMask = true, typename Mask, typename Times>
OPVET_CALL void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const opvet::ascend::Scalar<T>& scalar, Mask mask, Times times,
                           const UnaryRepeatParams& strides, bool roundEn) {
  using namespace opvet::ascend;
  Map(OPVET_HERE, Repeats(mask, times, isSetMask), OPVET_STRIDED(dst), OPVET_STRIDED(src),
      Of(scalar), roundEn && std::is_signed_v<T> ? "RoundingShiftRight" : nullptr);
}

template <typename T, bool isSetMask = true>
OPVET_CALL void Duplicate(const LocalTensor<T>& dst, const opvet::ascend::Scalar<T>& scalar,
                          const int32_t& count) {
  using namespace opvet::ascend;
  Map(OPVET_HERE, Count(count, isSetMask), Of(dst), Of(scalar));
}
template <typename T, bool isSetMask = true, typename Mask, typename Times>
OPVET_CALL void Duplicate(const LocalTensor<T>& dst, const opvet::ascend::Scalar<T>& scalar,
                          Mask mask, Times times, uint16_t blockStride, uint8_t repeatStride) {
  using namespace opvet::ascend;
  Map(OPVET_HERE, Repeats(mask, times, isSetMask), Of(dst, blockStride, repeatStride), Of(scalar));
}

template <typename T, typename U>
OPVET_CALL void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
                     const uint32_t count) {
  using namespace opvet::ascend;
  ConvertAny<T, U>(OPVET_HERE, Count(count), Of(dst), Of(src), mode);
}
template <typename T, typename U, bool isSetMask = true, typename Mask, typename Times>
OPVET_CALL void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
                     Mask mask, Times times, const UnaryRepeatParams& strides) {
  using namespace opvet::ascend;
  ConvertAny<T, U>(OPVET_HERE, Repeats(mask, times, isSetMask), OPVET_STRIDED(dst),
                   OPVET_STRIDED(src), mode);
}
inline void SetDeqScale(half scale) { opvet::ascend::SetDequantizationScale(scale); }

}  // namespace AscendC

#undef OPVET_UNARY
#undef OPVET_BINARY
#undef OPVET_WITH_SCALAR
