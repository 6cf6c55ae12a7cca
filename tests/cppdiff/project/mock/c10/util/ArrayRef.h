#pragma once

#include <cstddef>

namespace c10 {
template <typename T>
struct ArrayRef {
  const T* items;
  size_t length;

  size_t size() const { return length; }
  const T* data() const { return items; }
  const T* begin() const { return items; }
  const T* end() const { return items + length; }
  const T& operator[](size_t index) const { return items[index]; }
};
}  // namespace c10
