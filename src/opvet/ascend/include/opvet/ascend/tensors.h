// LocalTensor and GlobalTensor.
#pragma once

#include "opvet/ascend/shapes.h"

namespace opvet::ascend {

template <typename T>
struct Formula;

}  // namespace opvet::ascend

namespace AscendC {

enum class CacheMode {
  CACHE_MODE_DISABLE,
  CACHE_MODE_NORMAL,
  CACHE_MODE_LAST,
  CACHE_MODE_PERSISTENT
};

template <typename T>
using PrimT = T;

template <typename T>
class LocalTensor {
 public:
  using PrimType = T;
#ifdef ASCENDC_CPU_DEBUG
  using Address = T*;
#else
  using Address = uint64_t;
#endif

  LocalTensor() = default;
  OPVET_CALL LocalTensor(TPosition position, uint32_t address, uint32_t size)
      : opvet_place(opvet::ascend::PlaceBuffer(OPVET_HERE, address, size * sizeof(T), position)) {}
  OPVET_PART explicit LocalTensor(const opvet::ascend::Local& place) : opvet_place(place) {}

  OPVET_UNWATCHED LocalTensor operator[](int64_t offset) const {
    LocalTensor rest = *this;
    rest.opvet_place.address += opvet::ascend::BytesOf<T>(offset);
    rest.opvet_place.bytes -= opvet::ascend::BytesOf<T>(offset);
    return rest;
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(opvet_place);
  }

  // `dst = a + b` computes into this tensor. formulas.h has the operators.
  template <typename U>
  OPVET_CALL void operator=(const opvet::ascend::Formula<U>& formula) const {
    formula.Into(OPVET_SITE(formula.name), *this);
  }

  OPVET_CALL T GetValue(int64_t index) const {
    using namespace opvet::ascend;
    T value;
    MoveBytes(&value, AccessLocal(OPVET_HERE, opvet_place, index * sizeof(T), sizeof(T), false),
              sizeof(T));
    return value;
  }
  template <typename U>
  OPVET_CALL void SetValue(int64_t index, const U given) const {
    using namespace opvet::ascend;
    const T value = static_cast<T>(given);
    MoveBytes(AccessLocal(OPVET_HERE, opvet_place, index * sizeof(T), sizeof(T), true), &value,
              sizeof(T));
  }
  OPVET_CALL T& operator()(int64_t index) const {
    return *static_cast<T*>(
        opvet::ascend::LocalReference(OPVET_HERE, (*this)[index].opvet_place, sizeof(T)));
  }
  OPVET_CALL Address GetPhyAddr(int64_t offset = 0) const {
    return reinterpret_cast<Address>(
        opvet::ascend::LocalPointer(OPVET_HERE, (*this)[offset].opvet_place));
  }

  uint32_t GetSize() const { return opvet_place.bytes * 2 / opvet::ascend::BytesOf<T>(2); }
  uint32_t GetLength() const { return opvet_place.bytes; }
  void SetSize(uint32_t size) { opvet_place.bytes = opvet::ascend::BytesOf<T>(size); }
  void SetShapeInfo(const ShapeInfo& shape) { opvet_shape = opvet::ascend::KeepShape(shape); }
  ShapeInfo GetShapeInfo() const { return opvet_shape ? *opvet_shape : ShapeInfo(); }

  opvet::ascend::Local opvet_place;
  const ShapeInfo* opvet_shape = nullptr;
};

template <typename T>
class GlobalTensor {
 public:
  using PrimType = T;

  void SetGlobalBuffer(T* buffer, uint64_t size = 0) {
    opvet_place.base = opvet_place.address = (uint8_t*)buffer;
    size_ = size;
  }
  OPVET_UNWATCHED GlobalTensor operator[](int64_t offset) const {
    GlobalTensor rest = *this;
    rest.opvet_place.address += opvet::ascend::BytesOf<T>(offset);
    rest.size_ -= offset;
    return rest;
  }
  template <typename U>
  GlobalTensor<U> ReinterpretCast() const {
    GlobalTensor<U> same;
    same.SetGlobalBuffer(nullptr, size_ * sizeof(T) / sizeof(U));
    same.opvet_place = opvet_place;
    return same;
  }

  OPVET_CALL T GetValue(int64_t index) const {
    using namespace opvet::ascend;
    std::remove_const_t<T> value;
    MoveBytes(&value,
              AccessGlobal(OPVET_HERE, opvet_place, index * sizeof(T), kType<T>, sizeof(T), false),
              sizeof(T));
    return value;
  }
  OPVET_CALL void SetValue(int64_t index, T value) const {
    using namespace opvet::ascend;
    MoveBytes(AccessGlobal(OPVET_HERE, opvet_place, index * sizeof(T), kType<T>, sizeof(T), true),
              &value, sizeof(T));
  }
  OPVET_CALL T& operator()(int64_t index) const {
    opvet::ascend::AwaitStores(OPVET_HERE, GetPhyAddr(index), sizeof(T));
    return *GetPhyAddr(index);
  }
  T* GetPhyAddr(int64_t offset = 0) const { return (T*)opvet_place.address + offset; }

  uint64_t GetSize() const { return size_; }
  // A hint about speed, with no effect on results.
  template <auto... Modes>
  void SetL2CacheHint(CacheMode) {}
  void SetShapeInfo(const ShapeInfo& shape) { opvet_shape = opvet::ascend::KeepShape(shape); }
  ShapeInfo GetShapeInfo() const { return opvet_shape ? *opvet_shape : ShapeInfo(); }

  opvet::ascend::Global opvet_place;
  const ShapeInfo* opvet_shape = nullptr;

 private:
  uint64_t size_ = 0;
};

}  // namespace AscendC

namespace opvet::ascend {

template <typename T>
OPVET_PART Operand Of(const AscendC::LocalTensor<T>& tensor, int64_t block_stride = 1,
                      int64_t repeat_stride = -1) {
  return {tensor.opvet_place, kType<T>, block_stride, repeat_stride};
}

template <typename T>
OPVET_PART Operand Of(const T& scalar, int64_t = 0, int64_t = 0) {
  return {{}, kType<T>, 0, 0, &scalar};
}

}  // namespace opvet::ascend
