// Makes inputs without the library's factories, and records all that one call does.
//
// OPVET_RECORD_CALL(call, tensors...) records the call's result or its exception, which of the
// tensors share memory with the result, and what has become of them and of the memory around them.
#pragma once

#include <ATen/ATen.h>

#include <optional>
#include <vector>

#include "opvet/record.h"

#define OPVET_RECORD_CALL(call, ...) OPVET_RECORD_CALL_AS_("exception", call, __VA_ARGS__)
#define OPVET_RECORD_CALL_MAY_THROW(call, ...) OPVET_RECORD_CALL_AS_("refusal", call, __VA_ARGS__)
#define OPVET_RECORD_CALL_AS_(thrown, call, ...)           \
  do {                                                     \
    ::opvet::Call opvet_call(#__VA_ARGS__, {__VA_ARGS__}); \
    try {                                                  \
      (opvet_call, (call));                                \
    } catch (...) {                                        \
      ::opvet::RecordException(::opvet::kResult, thrown);  \
    }                                                      \
    opvet_call.Finish();                                   \
  } while (false)

namespace opvet {

inline constexpr const char* kResult = "the result";

using Sizes = std::vector<std::int64_t>;

// Counts the elements from a tensor's first to its last.
inline std::int64_t SpanOf(at::IntArrayRef sizes, at::IntArrayRef strides) {
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    span += (sizes[axis] - 1) * strides[axis];
  }
  return span;
}

// Makes a tensor of `values`, or of small values of both signs. It is contiguous by default.
inline at::Tensor Input(at::ScalarType dtype, const Sizes& sizes, Sizes strides = {},
                        const Sizes& values = {}) {
  if (strides.empty()) {
    strides.assign(sizes.size(), 1);
    for (std::size_t axis = sizes.size(); axis > 1; --axis) {
      strides[axis - 2] = strides[axis - 1] * (sizes[axis - 1] ? sizes[axis - 1] : 1);
    }
  }
  void* data = NewMemory(NameOf(dtype), SpanOf(sizes, strides), values.data(), values.size());
  try {
    at::Tensor made = at::from_blob(data, sizes, strides, at::TensorOptions().dtype(dtype));
    if (made.scalar_type() == dtype && made.sizes().vec() == sizes &&
        (!made.numel() || made.strides().vec() == strides)) {
      return made;
    }
  } catch (...) {
  }
  Skip("from_blob cannot make an input of this case.");
}

inline at::Tensor Indices(at::ScalarType dtype, const Sizes& values) {
  return Input(dtype, {static_cast<std::int64_t>(values.size())}, {}, values);
}

// Marks a result whose values are random or undefined, so that only its form is recorded.
struct WithoutValues {
  explicit WithoutValues(const at::Tensor& tensor) : tensor(tensor) {}
  at::Tensor tensor;
};

class Call {
 public:
  struct Argument {
    Argument(const at::Tensor& tensor) : tensor(&tensor), memory(DataOf(tensor)) {}
    const at::Tensor* tensor;
    const char* memory;
  };

  Call(const char* names, std::initializer_list<Argument> arguments) : arguments_(arguments) {
    std::istringstream list(names);
    for (std::string name; std::getline(list >> std::ws, name, ',');) names_.push_back(name);
  }

  // The built-in comma takes over for a call that returns nothing.
  void operator,(const at::Tensor& result) {
    Record(kResult, result);
    NoteSharing(result);
  }

  template <typename T>
  void operator,(const T& result) {
    if constexpr (std::is_same_v<T, WithoutValues>) {
      const at::Tensor& tensor = result.tensor;
      RecordTensor(kResult, NameOf(tensor.scalar_type()), nullptr, 0, tensor.sizes().size(),
                   tensor.sizes().data(), tensor.strides().data());
    } else if constexpr (std::is_pointer_v<T>) {
      RecordValue(kResult, "name", "", "", AddressOf(result));
    } else if constexpr (std::is_same_v<T, at::TensorOptions>) {
      Record("the result's dtype()", result.dtype());
      Record("the result's device()", result.device());
    } else if constexpr (!TensorLike<T> && requires { result.stride(0), result[0]; }) {
      std::vector<double> elements;
      ReadAccessor(result, elements);
      Record(kResult, elements);
    } else {
      Record(kResult, result);
      NoteSharing(result);
    }
  }

  void Finish() const {
    RecordValue("what shares memory with the result", "name", "", "",
                sharing_.empty() ? "no argument" : sharing_);
    for (std::size_t at = 0; at < arguments_.size(); ++at) {
      Record(names_[at] + " afterwards", *arguments_[at].tensor);
      RecordMemory("the memory under " + names_[at], arguments_[at].memory);
    }
  }

 private:
  static const char* DataOf(const at::Tensor& tensor) {
    const bool has_data = tensor.defined() && tensor.numel() > 0;
    return has_data ? static_cast<const char*>(tensor.data_ptr()) : nullptr;
  }

  std::string AddressOf(const void* address) const {
    for (std::size_t at = 0; address && at < arguments_.size(); ++at) {
      const at::Tensor& tensor = *arguments_[at].tensor;
      const char* data = DataOf(tensor);
      const std::int64_t offset = static_cast<const char*>(address) - data;
      if (data && offset >= 0 &&
          offset < SpanOf(tensor.sizes(), tensor.strides()) * tensor.element_size()) {
        return "byte " + std::to_string(offset) + " of " + names_[at];
      }
    }
    return address ? "other memory" : "a null pointer";
  }

  template <typename T>
  void NoteSharing(const T& result) {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      if (const std::string place = AddressOf(DataOf(result)); place.starts_with("byte")) {
        sharing_ += (sharing_.empty() ? "" : ", ") + place;
      }
    } else if constexpr (std::is_same_v<T, std::vector<at::Tensor>>) {
      for (const at::Tensor& each : result) NoteSharing(each);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](const auto&... each) { (NoteSharing(each), ...); }, result);
    }
  }

  template <typename T>
  static void ReadAccessor(const T& part, std::vector<double>& elements) {
    if constexpr (std::is_arithmetic_v<T>) {
      elements.push_back(part);
    } else {
      for (std::int64_t at = 0; at < part.size(0); ++at) ReadAccessor(part[at], elements);
    }
  }

  std::vector<Argument> arguments_;
  std::vector<std::string> names_;
  std::string sharing_;
};

}  // namespace opvet
