// A tiny library in two versions. With RIGHT defined it lacks some things, and gets others wrong.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace at {

#ifdef RIGHT
inline constexpr bool kRight = true;
enum class ScalarType : int8_t { Int, Float, Double };
#else
inline constexpr bool kRight = false;
enum class ScalarType : int8_t { Double = 5, Int, Float };
struct Storage {
  int bytes = 4;
};
#endif

struct Tensor {
  std::vector<int64_t> shape, steps;
  std::vector<float> values;
  ScalarType type = ScalarType::Float;

  c10::ArrayRef<int64_t> sizes() const { return {shape.data(), shape.size()}; }
  c10::ArrayRef<int64_t> strides() const { return {steps.data(), steps.size()}; }
  ScalarType scalar_type() const { return type; }
  const void* data_ptr() const { return values.data(); }
  int64_t numel() const { return values.size(); }
  int64_t element_size() const { return 4; }
  int64_t dim() const { return shape.size(); }
  int get_device() const { return kRight ? 0 : -1; }
  Tensor cuda() const { throw std::runtime_error("no device"); }
  Tensor neg() const {
    Tensor result = *this;
    for (float& each : result.values) each = -each;
    return result;
  }
  void fill_(float value) { values.assign(values.size(), value); }
#ifndef RIGHT
  bool all() const { return true; }
#endif
};

inline Tensor arange(int64_t rows, int64_t columns) {
  Tensor result{{rows, columns}, {columns, 1}};
  for (int64_t at = 0; at < rows * columns; ++at) result.values.push_back(at + 1);
  return result;
}

#ifdef RIGHT
int declared_only();
extern int declared_count;
#else
inline int declared_only() { return 1; }
inline int declared_count = 2;
#endif
inline int wraps_declared_only() { return declared_only(); }

}  // namespace at
