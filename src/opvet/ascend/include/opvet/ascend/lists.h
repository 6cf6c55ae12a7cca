// Lists of tensors in global memory, as a dynamic input is passed.
//
// A list is 64-bit words: the byte offset of its pointers, then for each tensor its rank (in the
// low half of a word) and its shape, then the pointers.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

template <typename T>
class TensorDesc {
 public:
  void SetShapeAddr(uint64_t* shape) { shape_ = shape; }
  uint64_t GetDim() const { return rank_; }
  uint64_t GetIndex() const { return index_; }
  uint64_t GetShape(uint32_t axis) const { return shape_[axis]; }
  T* GetDataPtr() const { return data_; }
  GlobalTensor<T> GetDataObj() const {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(data_);
    return tensor;
  }

 private:
  friend class ListTensorDesc;
  uint64_t rank_ = 0, index_ = 0;
  uint64_t* shape_ = nullptr;
  T* data_ = nullptr;
};

class ListTensorDesc {
 public:
  ListTensorDesc() = default;
  ListTensorDesc(void* list, uint32_t = 0, uint32_t = 0) { Init(list); }
  void Init(void* list, uint32_t = 0, uint32_t = 0) { words_ = static_cast<uint64_t*>(list); }

  template <typename T>
  T* GetDataPtr(uint32_t index) const {
    return reinterpret_cast<T*>(words_[words_[0] / 8 + index]);
  }
  template <typename T>
  void GetDesc(TensorDesc<T>& tensor, uint32_t index) const {
    const uint64_t* entry = words_ + 1 + index * EntryWords();
    tensor.rank_ = uint32_t(*entry);
    tensor.index_ = *entry >> 32;
    tensor.data_ = GetDataPtr<T>(index);
    for (uint64_t axis = 0; axis < tensor.rank_; ++axis) tensor.shape_[axis] = entry[1 + axis];
  }
  uint32_t GetSize() const { return (words_[0] / 8 - 1) / EntryWords(); }

 private:
  uint64_t EntryWords() const { return uint32_t(words_[1]) ? 1 + uint32_t(words_[1]) : 2; }
  uint64_t* words_ = nullptr;
};

}  // namespace AscendC
