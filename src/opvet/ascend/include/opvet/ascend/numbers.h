// half and bfloat16_t, rounded exactly in every mode.
#pragma once

#include "opvet/ascend/keywords.h"

namespace opvet::numbers {

using AscendC::RoundMode;

// The bits of the float nearest to ±mantissa·2^exponent, in a format with E and M bits.
template <int E, int M>
constexpr uint32_t Pack(bool negative, uint64_t mantissa, int exponent, RoundMode mode) {
  constexpr int kBias = (1 << (E - 1)) - 1;
  constexpr uint64_t kInfinity = ((uint64_t{1} << E) - 1) << M;
  const uint32_t sign = uint32_t{negative} << (E + M);
  if (!mantissa) return sign;
  const int top = 63 - __builtin_clzll(mantissa) + exponent + kBias;
  const int field = top > 1 ? top : 1, drop = field - kBias - M - exponent;
  uint64_t kept = drop <= 0 ? mantissa << -drop : drop < 64 ? mantissa >> drop : 0;
  // What was dropped, as a fraction of 2^64.
  const uint64_t rest = drop <= 0 ? 0 : drop <= 64 ? mantissa << (64 - drop) : 1;
  constexpr uint64_t kTie = uint64_t{1} << 63;
  switch (mode) {
    case RoundMode::CAST_FLOOR:
      kept += rest && negative;
      break;
    case RoundMode::CAST_CEIL:
      kept += rest && !negative;
      break;
    case RoundMode::CAST_ROUND:
      kept += rest >= kTie;
      break;
    case RoundMode::CAST_ODD:
      kept |= rest != 0;
      break;
    case RoundMode::CAST_TRUNC:
      break;
    default:
      kept += (rest > kTie) | ((rest == kTie) & kept);
  }
  const uint64_t bits = (uint64_t(field - 1) << M) + kept;
  return sign | uint32_t(bits < kInfinity ? bits : kInfinity);
}

template <int E, int M>
constexpr uint32_t Narrow(double value, RoundMode mode = RoundMode::CAST_RINT) {
  const auto bits = __builtin_bit_cast(uint64_t, value);
  const int field = bits >> 52 & 0x7FF;
  const uint64_t fraction = bits & ((uint64_t{1} << 52) - 1);
  if (field == 0x7FF) {
    return uint32_t(bits >> 63) << (E + M) | ((1u << E) - 1) << M |
           uint32_t{fraction != 0} << (M - 1);
  }
  return Pack<E, M>(bits >> 63, fraction | uint64_t{field != 0} << 52, (field ? field : 1) - 1075,
                    mode);
}

template <int E, int M>
struct Float16 {
  uint16_t val;

  Float16() = default;
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>, int> = 0>
  constexpr Float16(T value) : val(Narrow<E, M>(static_cast<double>(value))) {}
  template <int OtherE, int OtherM>
  constexpr explicit Float16(Float16<OtherE, OtherM> other) : Float16(float(other)) {}

  constexpr operator float() const {
    const uint32_t sign = uint32_t(val >> 15) << 31, rest = uint32_t(val & 0x7FFF) << (23 - M);
    if (E == 8) return __builtin_bit_cast(float, sign | rest);
    if (rest >= 0x0F800000) return __builtin_bit_cast(float, sign | rest | 0x7F800000);
    return __builtin_bit_cast(float, sign | rest) * 0x1p112f;
  }
  constexpr float ToFloat() const { return *this; }
  constexpr Float16 operator-() const { return -float(*this); }
  constexpr Float16& operator+=(float other) { return *this = float(*this) + other; }
  constexpr Float16& operator-=(float other) { return *this = float(*this) - other; }
  constexpr Float16& operator*=(float other) { return *this = float(*this) * other; }
  constexpr Float16& operator/=(float other) { return *this = float(*this) / other; }
  constexpr Float16& operator++() { return *this += 1; }
  constexpr Float16 operator++(int) {
    const Float16 before = *this;
    return ++*this, before;
  }
};

// Templates, so that only two of a kind round their result; a mixed pair is computed as floats.
#define OPVET_OPERATOR(sign)                                                \
  template <int E, int M>                                                   \
  constexpr Float16<E, M> operator sign(Float16<E, M> a, Float16<E, M> b) { \
    return float(a) sign float(b);                                          \
  }
OPVET_OPERATOR(+)
OPVET_OPERATOR(-)
OPVET_OPERATOR(*)
OPVET_OPERATOR(/)
#undef OPVET_OPERATOR

}  // namespace opvet::numbers

using half = opvet::numbers::Float16<5, 10>;
using bfloat16_t = opvet::numbers::Float16<8, 7>;
#ifndef float16_t  // Some tests are built with it as a macro.
using float16_t = half;
#endif
using float32_t = float;

namespace AscendC {
// Kernels can copy these and compare types with them. The only instruction is a Cast of int4b_t.
struct int4b_t {
  uint8_t bits;
};
struct complex32 {
  half real, imag;
};
struct complex64 {
  float real, imag;
};
using ::bfloat16_t;
using ::half;
}  // namespace AscendC
