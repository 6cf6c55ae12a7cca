// Copies between global and local memory, and the atomic modes of those that go out.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

struct DataCopyParams {
  constexpr DataCopyParams() = default;
  constexpr DataCopyParams(uint16_t count, uint16_t length, uint16_t source, uint16_t destination)
      : blockCount(count), blockLen(length), srcStride(source), dstStride(destination) {}
  uint16_t blockCount = 1, blockLen = 0;
  union {
    uint16_t srcStride = 0, srcGap;
  };
  union {
    uint16_t dstStride = 0, dstGap;
  };
};

struct DataCopyExtParams {
#if __NPU_ARCH__ == 3510
  using Stride = int64_t;  // A negative one reads the same bytes again.
#else
  using Stride = uint32_t;
#endif
  constexpr DataCopyExtParams() = default;
  constexpr DataCopyExtParams(uint16_t count, uint32_t length, Stride source, Stride destination,
                              uint32_t reserved)
      : blockCount(count),
        blockLen(length),
        srcStride(source),
        dstStride(destination),
        rsv(reserved) {}
  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  Stride srcStride = 0, dstStride = 0;
  uint32_t rsv = 0;
};

struct DataCopyPadParams {
  constexpr DataCopyPadParams() = default;
  constexpr DataCopyPadParams(bool pad, uint8_t left, uint8_t right, uint64_t value)
      : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  uint64_t paddingValue = 0;
};

template <typename T>
struct DataCopyPadExtParams {
  constexpr DataCopyPadExtParams() = default;
  constexpr DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
      : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  T paddingValue{};
};

}  // namespace AscendC

namespace opvet::ascend {

template <typename T>
OPVET_PART Transfer Whole(uint32_t count) {
  return {kType<T>, sizeof(T), 1, BytesOf<T>(count), 0, 0};
}

template <typename T>
OPVET_PART Transfer Blocks(const AscendC::DataCopyParams& rows) {
  return {kType<T>,
          sizeof(T),
          rows.blockCount,
          rows.blockLen * 32,
          rows.srcStride * 32,
          rows.dstStride * 32,
          false,
          0,
          0,
          nullptr,
          true};
}

template <typename T, typename Rows, typename Pad>
OPVET_PART Transfer PaddedIn(const Rows& rows, const Pad& pad) {
  return {kType<T>,
          sizeof(T),
          rows.blockCount,
          rows.blockLen,
          rows.srcStride,
          int64_t{rows.dstStride} * 32,
          true,
          pad.leftPadding,
          pad.rightPadding,
          pad.isPad ? &pad.paddingValue : nullptr};
}

template <typename T, typename Rows>
OPVET_PART Transfer ExactOut(const Rows& rows) {
  return {kType<T>,       sizeof(T), rows.blockCount, rows.blockLen, int64_t{rows.srcStride} * 32,
          rows.dstStride, true};
}

}  // namespace opvet::ascend

#define OPVET_COPY(To, From, Move)                                                             \
  template <typename T>                                                                        \
  OPVET_CALL void DataCopy(const To<T>& dst, const From<T>& src, const uint32_t count) {       \
    Move(OPVET_HERE, dst.opvet_place, src.opvet_place, opvet::ascend::Whole<T>(count));        \
  }                                                                                            \
  template <typename T>                                                                        \
  OPVET_CALL void DataCopy(const To<T>& dst, const From<T>& src, const DataCopyParams& rows) { \
    Move(OPVET_HERE, dst.opvet_place, src.opvet_place, opvet::ascend::Blocks<T>(rows));        \
  }

namespace AscendC {

OPVET_COPY(LocalTensor, GlobalTensor, opvet::ascend::CopyIn)
OPVET_COPY(GlobalTensor, LocalTensor, opvet::ascend::CopyOut)
OPVET_COPY(LocalTensor, LocalTensor, opvet::ascend::CopyAcross)

template <typename T>
OPVET_CALL void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                            const DataCopyExtParams& rows, const DataCopyPadExtParams<T>& pad) {
  opvet::ascend::CopyIn(OPVET_HERE, dst.opvet_place, src.opvet_place,
                        opvet::ascend::PaddedIn<T>(rows, pad));
}
template <typename T>
OPVET_CALL void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                            const DataCopyParams& rows, const DataCopyPadParams& pad) {
  opvet::ascend::CopyIn(OPVET_HERE, dst.opvet_place, src.opvet_place,
                        opvet::ascend::PaddedIn<T>(rows, pad));
}
template <typename T>
OPVET_CALL void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                            const DataCopyExtParams& rows) {
  opvet::ascend::CopyOut(OPVET_HERE, dst.opvet_place, src.opvet_place,
                         opvet::ascend::ExactOut<T>(rows));
}
template <typename T>
OPVET_CALL void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                            const DataCopyParams& rows) {
  opvet::ascend::CopyOut(OPVET_HERE, dst.opvet_place, src.opvet_place,
                         opvet::ascend::ExactOut<T>(rows));
}

// Released kernels call these with addresses in place of tensors.
template <typename T>
OPVET_CALL void DataCopyPadGm2UBImpl(T* dst, T* src, const DataCopyExtParams& rows,
                                     const DataCopyPadExtParams<T>& pad) {
  using namespace opvet::ascend;
  CopyIn(OPVET_HERE, TensorAt(OPVET_HERE, uintptr_t(dst)), {(uint8_t*)src, (uint8_t*)src},
         PaddedIn<T>(rows, pad));
}
template <typename T>
OPVET_CALL void DataCopyUB2GMImpl(T* dst, T* src, const DataCopyParams& rows) {
  using namespace opvet::ascend;
  CopyOut(OPVET_HERE, {(uint8_t*)dst, (uint8_t*)dst}, TensorAt(OPVET_HERE, uintptr_t(src)),
          Blocks<T>(rows));
}

template <typename T, TPosition position = TPosition::MAX>
void SetPadValue(T value) {
  opvet::ascend::SetPadding(&value, sizeof value);
}

template <typename T>
OPVET_CALL void InitGlobalMemory(const GlobalTensor<T>& dst, uint64_t count,
                                 opvet::ascend::Scalar<T> value) {
  opvet::ascend::FillGlobal(OPVET_HERE, dst.opvet_place, opvet::ascend::kType<T>, &value, count,
                            false);
}
template <typename T>
OPVET_CALL void Fill(const GlobalTensor<T>& dst, uint64_t count, opvet::ascend::Scalar<T> value) {
  opvet::ascend::FillGlobal(OPVET_HERE, dst.opvet_place, opvet::ascend::kType<T>, &value, count,
                            false);
}
// This function is undocumented, so it is taken to order everything.
template <typename T>
OPVET_CALL void InitOutput(const GlobalTensor<T>& dst, uint64_t count,
                           opvet::ascend::Scalar<T> value = {}) {
  opvet::ascend::FillGlobal(OPVET_HERE, dst.opvet_place, opvet::ascend::kType<T>, &value, count,
                            true);
}

template <typename T>
void SetAtomicAdd() {
  opvet::ascend::SetAtomic("Add", opvet::ascend::kType<T>);
}
template <typename T>
void SetAtomicMax() {
  opvet::ascend::SetAtomic("Max", opvet::ascend::kType<T>);
}
template <typename T>
void SetAtomicMin() {
  opvet::ascend::SetAtomic("Min", opvet::ascend::kType<T>);
}
inline void SetAtomicNone() { opvet::ascend::SetAtomic(nullptr, opvet::ascend::Type::kOther); }
inline void DisableDmaAtomic() { SetAtomicNone(); }

}  // namespace AscendC

#undef OPVET_COPY
