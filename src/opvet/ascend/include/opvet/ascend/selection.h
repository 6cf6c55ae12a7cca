// Comparisons into bit masks, and selection by them.
#pragma once

#include "opvet/ascend/arithmetic.h"
#include "opvet/ascend/rows.h"

#define OPVET_COMPARE_SCALAR(Name)                                                                 \
  template <typename T, typename U>                                                                \
  OPVET_CALL void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src,                       \
                       const opvet::ascend::Scalar<T> scalar, CMPMODE mode, uint32_t count) {      \
    using namespace opvet::ascend;                                                                 \
    CompareLanes(OPVET_HERE, Count(count), dst.opvet_place, Of(src), Of(scalar), mode);            \
  }                                                                                                \
  template <typename T, typename U, bool isSetMask = true, typename Mask, typename Times>          \
  OPVET_CALL void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src,                       \
                       const opvet::ascend::Scalar<T> scalar, CMPMODE mode, Mask mask,             \
                       Times times, const UnaryRepeatParams& strides) {                            \
    using namespace opvet::ascend;                                                                 \
    CompareLanes(OPVET_HERE, Repeats(mask, times, isSetMask), dst.opvet_place, OPVET_STRIDED(src), \
                 Of(scalar), mode);                                                                \
  }

#define OPVET_SELECT(Second)                                                                      \
  template <typename T, typename U>                                                               \
  OPVET_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits,                   \
                         const LocalTensor<T>& src0, Second src1, SELMODE mode, uint32_t count) { \
    using namespace opvet::ascend;                                                                \
    SelectLanes(OPVET_HERE, Count(count), Of(dst), &bits.opvet_place, Of(src0), Of(src1), mode);  \
  }                                                                                               \
  template <typename T, typename U, bool isSetMask = true, typename Mask, typename Times>         \
  OPVET_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits,                   \
                         const LocalTensor<T>& src0, Second src1, SELMODE mode, Mask mask,        \
                         Times times, const BinaryRepeatParams& strides) {                        \
    using namespace opvet::ascend;                                                                \
    SelectLanes(OPVET_HERE, Repeats(mask, times, true), OPVET_STRIDED(dst), &bits.opvet_place,    \
                OPVET_STRIDED(src0), OPVET_STRIDED(src1), mode);                                  \
  }

// The library's form, whose mask has an element for each lane. A zero chooses the first source.
#define OPVET_SELECT_BY_ELEMENTS_OF(Name, First, Second)                                           \
  template <typename T, typename U, bool isReuseMask = true>                                       \
  OPVET_CALL void Name(const LocalTensor<T>& dst, First src0, Second src1,                         \
                       const LocalTensor<U>& mask, const LocalTensor<uint8_t>&,                    \
                       const SelectWithBytesMaskShapeInfo& shape) {                                \
    using namespace opvet::ascend;                                                                 \
    SelectByElements(OPVET_HERE, {shape.firstAxis, shape.srcLastAxis, shape.srcLastAxis}, Of(dst), \
                     Of(src0), Of(src1), Of(mask), shape.maskLastAxis, isReuseMask);               \
  }
#define OPVET_SELECT_BY_ELEMENTS(Name)                                               \
  OPVET_SELECT_BY_ELEMENTS_OF(Name, const LocalTensor<T>&, opvet::ascend::Scalar<T>) \
  OPVET_SELECT_BY_ELEMENTS_OF(Name, opvet::ascend::Scalar<T>, const LocalTensor<T>&)

namespace AscendC {

struct SelectWithBytesMaskShapeInfo {
  uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};

template <typename T, typename U>
OPVET_CALL void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0,
                        const LocalTensor<T>& src1, CMPMODE mode, uint32_t count) {
  using namespace opvet::ascend;
  CompareLanes(OPVET_HERE, Count(count), dst.opvet_place, Of(src0), Of(src1), mode);
}
template <typename T, typename U, bool isSetMask = true, typename Mask, typename Times>
OPVET_CALL void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0,
                        const LocalTensor<T>& src1, CMPMODE mode, Mask mask, Times times,
                        const BinaryRepeatParams& strides) {
  using namespace opvet::ascend;
  CompareLanes(OPVET_HERE, Repeats(mask, times, isSetMask), dst.opvet_place, OPVET_STRIDED(src0),
               OPVET_STRIDED(src1), mode);
}

// These four use the register of 128 bits in place of a tensor of them.
template <typename T, bool isSetMask = true, typename Mask>
OPVET_CALL void Compare(const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE mode,
                        Mask mask, const BinaryRepeatParams& strides) {
  using namespace opvet::ascend;
  CompareIntoRegister(OPVET_HERE, Repeats(mask, 1, isSetMask), OPVET_STRIDED(src0),
                      OPVET_STRIDED(src1), mode);
}
template <typename T, SELMODE mode, typename Times>
OPVET_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                       const LocalTensor<T>& src1, Times times, const BinaryRepeatParams& strides) {
  using namespace opvet::ascend;
  SelectLanes(OPVET_HERE, Repeats(0, times, false), OPVET_STRIDED(dst), nullptr,
              OPVET_STRIDED(src0), OPVET_STRIDED(src1), mode);
}
template <typename T>
OPVET_CALL void GetCmpMask(const LocalTensor<T>& dst) {
  opvet::ascend::MoveRegister(OPVET_HERE, dst.opvet_place, false);
}
template <typename T>
OPVET_CALL void SetCmpMask(const LocalTensor<T>& src) {
  opvet::ascend::MoveRegister(OPVET_HERE, src.opvet_place, true);
}

OPVET_COMPARE_SCALAR(CompareScalar)
OPVET_COMPARE_SCALAR(Compares)
OPVET_SELECT(const LocalTensor<T>&)
OPVET_SELECT(opvet::ascend::Scalar<T>)
OPVET_SELECT_BY_ELEMENTS(Select)
OPVET_SELECT_BY_ELEMENTS(SelectWithBytesMask)

}  // namespace AscendC

#undef OPVET_COMPARE_SCALAR
#undef OPVET_SELECT
#undef OPVET_SELECT_BY_ELEMENTS_OF
#undef OPVET_SELECT_BY_ELEMENTS
