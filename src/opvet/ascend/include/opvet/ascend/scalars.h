// Scalar arithmetic, type traits, assertions and printing.
#pragma once

#include <algorithm>
#include <tuple>

#include "opvet/ascend/tensors.h"

namespace opvet::ascend {

OPVET_CALL inline void Require(bool holds, const char* text) {
  if (!holds) Stop(OPVET_SITE("The kernel's assertion"), "assertion", text);
}

// What GET_TPL_TILING_KEY gives in a test. A kernel that is a template has no use for its key.
constexpr uint64_t kTemplateKey = ~uint64_t{0};

OPVET_CALL inline uint64_t KnownTilingKey() {
  if (TilingKey() == kTemplateKey)
    Stop(OPVET_SITE("The tiling key"), "unsupported", "from GET_TPL_TILING_KEY is not modelled");
  return TilingKey();
}

// launch_syntax.py puts this in the place of `kernel<<<blocks>>>`.
template <typename... Arguments>
OPVET_CALL void LaunchOnDevice(const Arguments&...) {
  Stop(OPVET_SITE("A launch with <<<...>>>"), "unsupported", "is not modelled; use ICPU_RUN_KF");
}

}  // namespace opvet::ascend

#define ASSERT(condition) opvet::ascend::Require(bool(condition), "fails: " #condition)
#define ASCENDC_ASSERT(condition, ...) ASSERT(condition)
#define ascendc_assert(condition, ...) ASSERT(condition)

// The compiler for the device has these built in. The empty pack lets any other definition win.
namespace opvet::builtins {

template <typename T, typename U, typename... None>
constexpr std::common_type_t<T, U> min(const T& a, const U& b, None...) {
  return b < a ? b : a;
}
template <typename T, typename U, typename... None>
constexpr std::common_type_t<T, U> max(const T& a, const U& b, None...) {
  return a < b ? b : a;
}

}  // namespace opvet::builtins

using namespace opvet::builtins;

namespace AscendC {

using ::printf;
template <typename... Values>
void PRINTF(const char* format, Values... values) {
  printf(format, values...);
}
template <typename Tensor, typename... Rest>
void DumpTensor(const Tensor&, uint32_t, uint32_t, const Rest&...) {}
OPVET_CALL inline void Trap() { opvet::ascend::Stop(OPVET_HERE, "crash", "stops the kernel"); }

template <typename T, typename U>
struct IsSameType : std::is_same<T, U> {};
template <typename T, typename... Options>
constexpr bool SupportType() {
  return (std::is_same_v<T, Options> || ...);
}

namespace Std {

using std::bool_constant;
using std::conditional;
using std::conditional_t;
using std::enable_if;
using std::enable_if_t;
using std::false_type;
using std::get;
using std::integral_constant;
using std::is_base_of;
using std::is_convertible;
using std::is_integral;
using std::is_integral_v;
using std::is_same;
using std::is_same_v;
using std::make_tuple;
using std::true_type;
using std::tuple;

template <typename T, typename U>
constexpr T min(const T& a, const U& b) {
  return b < a ? T(b) : a;
}
template <typename T, typename U>
constexpr T max(const T& a, const U& b) {
  return a < b ? T(b) : a;
}

}  // namespace Std

template <typename T>
constexpr float ToFloat(const T& value) {
  return value;
}
constexpr bfloat16_t ToBfloat16(const float& value) { return value; }
constexpr float Cast(const bfloat16_t& value) { return value; }
constexpr bfloat16_t Cast(const float& value) { return value; }

template <typename T, typename U, RoundMode mode>
OPVET_CALL U Cast(T value) {
  U result;
  opvet::ascend::ConvertScalar(OPVET_HERE, opvet::ascend::kType<U>, &result, value, mode);
  return result;
}
template <typename T, typename U, RoundMode mode>
OPVET_CALL U ScalarCast(T value) {
  U result;
  opvet::ascend::ConvertScalar(OPVET_HERE, opvet::ascend::kType<U>, &result, value, mode);
  return result;
}

template <typename T>
uint64_t GetScalarBitcodeValue(T value) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

template <int bit>
constexpr int64_t GetBitCount(uint64_t value) {
  return __builtin_popcountll(bit ? value : ~value);
}
template <int bit>
constexpr int64_t GetSFFValue(uint64_t value) {
  return __builtin_ffsll(bit ? value : ~value) - 1;
}
constexpr int64_t CountLeadingZero(uint64_t value) { return value ? __builtin_clzll(value) : 64; }
template <int bit>
constexpr int64_t ScalarGetCountOfValue(uint64_t value) {
  return GetBitCount<bit>(value);
}
template <int bit>
constexpr int64_t ScalarGetSFFValue(uint64_t value) {
  return GetSFFValue<bit>(value);
}
constexpr int64_t ScalarCountLeadingZero(uint64_t value) { return CountLeadingZero(value); }

constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return Ceil(a, b); }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return Ceil(a, b) * b; }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }

}  // namespace AscendC
