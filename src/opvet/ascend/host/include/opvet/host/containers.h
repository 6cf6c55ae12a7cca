// The buffers that a context holds: lists, tiling data and attributes.
#pragma once

#include <cstring>
#include <memory>
#include <new>

#include "opvet/host/types.h"

namespace opvet::host {

// Makes a zeroed block that starts with a `Header`, and has `bytes` more.
template <typename Header>
std::unique_ptr<uint8_t[]> BlockWithHeader(size_t capacity, size_t bytes) {
  auto block = std::make_unique<uint8_t[]>(sizeof(Header) + bytes);
  new (block.get()) Header(capacity);
  return block;
}

}  // namespace opvet::host

namespace gert {

// Its elements lie directly after it.
class ContinuousVector {
 public:
  explicit ContinuousVector(size_t capacity = 0) : capacity_(capacity) {}
  template <typename T>
  static std::unique_ptr<uint8_t[]> Create(size_t capacity) {
    return opvet::host::BlockWithHeader<ContinuousVector>(capacity, capacity * sizeof(T));
  }

  size_t GetCapacity() const { return capacity_; }
  size_t GetSize() const { return size_; }
  ge::graphStatus SetSize(size_t size) {
    if (size > capacity_) return ge::GRAPH_FAILED;
    size_ = size;
    return ge::GRAPH_SUCCESS;
  }
  const void* GetData() const { return this + 1; }
  void* MutableData() { return this + 1; }

 private:
  size_t capacity_, size_ = 0;
};

template <typename T>
class TypedContinuousVector : public ContinuousVector {
 public:
  const T* GetData() const { return static_cast<const T*>(ContinuousVector::GetData()); }
  T* MutableData() { return static_cast<T*>(ContinuousVector::MutableData()); }
};

class ContinuousVectorVector {
 public:
  size_t GetSize() const { return rows.size(); }
  const ContinuousVector* Get(size_t at) const {
    return static_cast<const ContinuousVector*>(rows[at].get());
  }

  std::vector<std::shared_ptr<void>> rows;
};

// Its bytes lie directly after it.
class alignas(16) TilingData {
 public:
  explicit TilingData(size_t capacity) : capacity_(capacity) {}
  static std::unique_ptr<uint8_t[]> CreateCap(size_t capacity);

  size_t GetCapacity() const { return capacity_; }
  size_t GetDataSize() const { return size_; }
  void SetDataSize(size_t size) { size_ = size; }
  void* GetData() { return this + 1; }
  const void* GetData() const { return this + 1; }
  // Returns the start of the new bytes, or null if there is no room for them.
  void* Expand(size_t bytes);
  template <typename T>
  ge::graphStatus Append(const T* values, size_t count) {
    void* place = Expand(count * sizeof(T));
    if (place) memcpy(place, values, count * sizeof(T));
    return place ? ge::GRAPH_SUCCESS : ge::GRAPH_FAILED;
  }
  template <typename T>
  ge::graphStatus Append(const T& value) {
    return Append(&value, 1);
  }

 private:
  size_t capacity_, size_ = 0;
};

class RuntimeAttrs {
 public:
  size_t GetAttrNum() const;
  template <typename T>
  const T* GetAttrPointer(size_t at) const {
    return static_cast<const T*>(Find(at));
  }
  const bool* GetBool(size_t at) const { return GetAttrPointer<bool>(at); }
  const int64_t* GetInt(size_t at) const { return GetAttrPointer<int64_t>(at); }
  const float* GetFloat(size_t at) const { return GetAttrPointer<float>(at); }
  const char* GetStr(size_t at) const { return GetAttrPointer<char>(at); }
  auto GetListInt(size_t at) const { return GetAttrPointer<TypedContinuousVector<int64_t>>(at); }
  auto GetListFloat(size_t at) const { return GetAttrPointer<TypedContinuousVector<float>>(at); }
  auto GetListListInt(size_t at) const { return GetAttrPointer<ContinuousVectorVector>(at); }

  void Append(bool value);
  void Append(int64_t value);
  void Append(float value);
  void Append(const ge::AscendString& value);
  void Append(const std::vector<bool>& values);
  void Append(const std::vector<int64_t>& values);
  void Append(const std::vector<float>& values);
  void Append(const std::vector<ge::AscendString>& values);
  void Append(const std::vector<std::vector<int64_t>>& rows);
  void Append(const RuntimeAttrs& others);

 private:
  const void* Find(size_t at) const;

  std::vector<std::shared_ptr<void>> values_;
};

}  // namespace gert
