// The floats of 16 bits, as host code reads them from a constant input.
#pragma once

#include <cmath>
#include <cstdint>

namespace Ops::Base {

struct fp16_t {
  fp16_t() = default;
  // Rounding to float16 is not modelled.
  fp16_t(float value);
  fp16_t(int value) { *this = value == 0 ? fp16_t() : fp16_t(static_cast<float>(value)); }

  operator float() const { return toFloat(); }
  float toFloat() const {
    const int exponent = val >> 10 & 31, fraction = val & 1023;
    float size = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return val >> 15 ? -size : size;
  }

  uint16_t val = 0;
};

struct bfloat16 {
  operator float() const { return __builtin_bit_cast(float, uint32_t{value} << 16); }

  uint16_t value = 0;
};

}  // namespace Ops::Base
