// Shapes, formats and tensors, as tiling and shape inference see them.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "opvet/host/types.h"

namespace gert {

class Shape {
 public:
  static constexpr size_t kMaxDimNum = 25;
  static constexpr int64_t kInvalidDimValue = std::numeric_limits<int64_t>::min();

  Shape() = default;
  Shape(const std::initializer_list<int64_t>& axes) {
    for (int64_t length : axes) AppendDim(length);
  }

  size_t GetDimNum() const { return rank_; }
  void SetDimNum(size_t rank) { rank_ = rank; }
  bool IsScalar() const { return rank_ == 0; }
  void SetScalar() { rank_ = 0; }
  int64_t GetDim(size_t at) const { return at < kMaxDimNum ? axes_[at] : kInvalidDimValue; }
  void SetDim(size_t at, int64_t length);
  Shape& AppendDim(int64_t length);
  int64_t GetShapeSize() const;
  const int64_t& operator[](size_t at) const { return axes_[at]; }
  int64_t& operator[](size_t at) { return axes_[at]; }
  bool operator==(const Shape& other) const;
  bool operator!=(const Shape& other) const { return !(*this == other); }

 private:
  size_t rank_ = 0;
  int64_t axes_[kMaxDimNum] = {};
};

class StorageShape {
 public:
  StorageShape() = default;
  StorageShape(const std::initializer_list<int64_t>& origin,
               const std::initializer_list<int64_t>& storage)
      : origin_(origin), storage_(storage) {}

  const Shape& GetShape() const { return origin_; }
  const Shape& GetOriginShape() const { return origin_; }
  const Shape& GetStorageShape() const { return storage_; }
  Shape& MutableShape() { return origin_; }
  Shape& MutableOriginShape() { return origin_; }
  Shape& MutableStorageShape() { return storage_; }
  bool operator==(const StorageShape& other) const {
    return origin_ == other.origin_ && storage_ == other.storage_;
  }
  bool operator!=(const StorageShape& other) const { return !(*this == other); }

 private:
  Shape origin_, storage_;
};

struct ExpandDimsType {};

class StorageFormat {
 public:
  StorageFormat() = default;
  StorageFormat(ge::Format origin, ge::Format storage, const ExpandDimsType&)
      : origin_(origin), storage_(storage) {}

  ge::Format GetOriginFormat() const { return origin_; }
  ge::Format GetStorageFormat() const { return storage_; }
  void SetOriginFormat(ge::Format format) { origin_ = format; }
  void SetStorageFormat(ge::Format format) { storage_ = format; }

 private:
  ge::Format origin_ = ge::FORMAT_NCHW, storage_ = ge::FORMAT_NCHW;
};

class CompileTimeTensorDesc : public StorageFormat {
 public:
  CompileTimeTensorDesc() = default;
  CompileTimeTensorDesc(const StorageFormat& format, ge::DataType type)
      : StorageFormat(format), type_(type) {}

  const StorageFormat& GetFormat() const { return *this; }
  StorageFormat& MutableFormat() { return *this; }
  ge::DataType GetDataType() const { return type_; }
  void SetDataType(ge::DataType type) { type_ = type; }

 private:
  ge::DataType type_ = ge::DT_FLOAT;
};

// The data of a `kFollowing` tensor lies directly after the Tensor object.
enum TensorPlacement { kOnDeviceHbm, kOnHost, kFollowing, kOnDeviceP2p, kTensorPlacementEnd };
using TensorAddress = void*;

struct TensorData {
  explicit TensorData(TensorAddress address = nullptr, void* /*manager*/ = nullptr)
      : address(address) {}
  TensorAddress GetAddr() const { return address; }

  TensorAddress address;
};

// Tests pass a tensor where a shape is expected, so the shape comes first.
class Tensor : private StorageShape, public CompileTimeTensorDesc {
 public:
  Tensor() = default;
  Tensor(const StorageShape& shape, const StorageFormat& format, TensorPlacement placement,
         ge::DataType type, TensorAddress address);
  Tensor(const StorageShape& shape, const StorageFormat& format, ge::DataType type)
      : Tensor(shape, format, kTensorPlacementEnd, type, nullptr) {}
  static std::unique_ptr<uint8_t[]> CreateFollowing(ge::DataType type, size_t bytes, size_t& total);
  static std::unique_ptr<uint8_t[]> CreateFollowing(int64_t count, ge::DataType type,
                                                    size_t& total) {
    return CreateFollowing(type, ge::GetSizeInBytes(count, type), total);
  }

  using StorageShape::GetOriginShape;
  using StorageShape::GetStorageShape;
  using StorageShape::MutableOriginShape;
  using StorageShape::MutableStorageShape;
  const StorageShape& GetShape() const { return *this; }
  StorageShape& GetShape() { return *this; }
  int64_t GetShapeSize() const { return GetStorageShape().GetShapeSize(); }

  size_t GetSize() const { return bytes_; }
  void SetSize(size_t bytes) { bytes_ = bytes; }
  TensorPlacement GetPlacement() const { return placement_; }
  void SetPlacement(TensorPlacement placement) { placement_ = placement; }
  void SetData(TensorData&& data) { address_ = data.address, placement_ = kOnHost; }
  void* GetAddr() const {
    return placement_ == kFollowing ? const_cast<Tensor*>(this + 1) : address_;
  }
  template <typename T>
  T* GetData() const {
    return static_cast<T*>(GetAddr());
  }

 private:
  TensorPlacement placement_ = kTensorPlacementEnd;
  TensorAddress address_ = nullptr;
  size_t bytes_ = 0;
};

// Only contiguous tensors are modelled, so these two only let code build.
class TensorV2;

class Stride {
 public:
  size_t GetDimNum() const;
  int64_t GetStride(size_t at) const;
};

template <typename T>
class Range {
 public:
  Range(T* least = nullptr, T* greatest = nullptr) : least_(least), greatest_(greatest) {}
  T* GetMin() const { return least_; }
  T* GetMax() const { return greatest_; }
  void SetMin(T* least) { least_ = least; }
  void SetMax(T* greatest) { greatest_ = greatest; }

 private:
  T *least_, *greatest_;
};

using TensorRange = Range<Tensor>;

}  // namespace gert
