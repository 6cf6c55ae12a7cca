// Bytes on their way through an instruction, with what is known of them.
#pragma once

#include <algorithm>
#include <vector>

#include "opvet/ascend/interface.h"

// These control inlining. OPVET_RARE marks code that seldom runs, OPVET_APART code that is too
// large to inline, and OPVET_OFTEN code that runs for every instruction.
#ifdef OPVET_LINKED_MODEL
#define OPVET_RARE __attribute__((cold, noinline))
#else  // g++ warns of noinline on a function that was declared inline.
#define OPVET_RARE __attribute__((cold))
#endif
#define OPVET_APART __attribute__((noinline)) inline
#define OPVET_OFTEN __attribute__((always_inline)) inline

namespace opvet::ascend {

// A few whole blocks are moved in line. A call to the C library would cost more than the work.
typedef uint64_t Chunk __attribute__((vector_size(32), aligned(1), may_alias));

OPVET_OFTEN bool IsFewChunks(uint64_t bytes) { return !(bytes & ~uint64_t{0x3E0}); }

OPVET_OFTEN void CopyBytes(void* to, const void* from, int64_t bytes) {
  if (!IsFewChunks(bytes)) return void(memcpy(to, from, bytes));
  for (size_t at = 0; at < bytes / sizeof(Chunk); ++at)
    static_cast<volatile Chunk*>(to)[at] = static_cast<const Chunk*>(from)[at];
}

OPVET_OFTEN void FillBytes(void* to, uint8_t value, int64_t bytes) {
  if (!IsFewChunks(bytes)) return void(memset(to, value, bytes));
  for (size_t at = 0; at < bytes / sizeof(Chunk); ++at)
    static_cast<volatile Chunk*>(to)[at] = Chunk{} + value * (UINT64_MAX / 0xFF);
}

OPVET_OFTEN bool AllEqual(const void* bytes, uint8_t value, int64_t size) {
  Chunk other = {};
  const size_t whole = size / sizeof(Chunk);
  for (size_t at = 0; at < whole; ++at)
    other |= static_cast<const Chunk*>(bytes)[at] ^ value * (UINT64_MAX / 0xFF);
  const auto* rest = static_cast<const uint8_t*>(bytes);
  return !(other[0] | other[1] | other[2] | other[3]) &&
         std::all_of(rest + whole * sizeof(Chunk), rest + size,
                     [=](uint8_t each) { return each == value; });
}

// This byte makes a large number in every type. It is no NaN, which many comparisons let through.
constexpr uint8_t kGarbage = 0x6B;

// What is known of one byte. The low half has a bit set for each undefined bit, and the high half
// is the number of the origin that made them undefined.
using Shadow = uint16_t;

inline Shadow Undefined(int origin) { return origin << 8 | 0xFF; }
inline Shadow Either(Shadow a, Shadow b) { return a ? a | (b & 0xFF) : b; }

struct Block {
  std::vector<uint8_t> bytes;
  std::vector<Shadow> shadow;  // It is out of date while every byte is defined.
  bool defined = true;

  OPVET_OFTEN Block& Resize(int64_t size) {
    if (size != int64_t(bytes.size())) bytes.resize(size);
    defined = true;
    return *this;
  }
  Shadow* Shadows() {
    if (defined) shadow.assign(bytes.size(), 0);
    defined = false;
    return shadow.data();
  }
  void Mark(int64_t begin, int64_t size, Shadow why) {
    if (why || !defined) std::fill_n(Shadows() + begin, size, why);
  }
  // One undefined bit spoils a whole number.
  Shadow OfElement(int64_t index, int size) const {
    Shadow all = 0;
    for (int at = 0; !defined && at < size; ++at) all = Either(all, shadow[index * size + at]);
    return all ? all | 0xFF : 0;
  }
  Shadow OfBit(int64_t index) const {
    return !defined && shadow[index / 8] >> index % 8 & 1 ? shadow[index / 8] | 0xFF : 0;
  }
  bool Bit(int64_t index) const { return bytes[index / 8] >> index % 8 & 1; }
  void Take(int64_t to, const Block& other, int64_t from, int64_t size) {
    // One element is the usual size, and a copy of a constant size needs no call.
    size == 2   ? memcpy(&bytes[to], &other.bytes[from], 2)
    : size == 4 ? memcpy(&bytes[to], &other.bytes[from], 4)
    : size == 1 ? memcpy(&bytes[to], &other.bytes[from], 1)
                : memcpy(&bytes[to], &other.bytes[from], size);
    if (other.defined) return Mark(to, size, 0);
    std::copy_n(&other.shadow[from], size, Shadows() + to);
  }
};

// Calls `visit` with a value of the C++ type that `type` stands for.
template <typename Visitor>
auto WithType(Type type, Visitor visit) {
  switch (type) {
    case Type::kInt8:
      return visit(int8_t{});
    case Type::kInt16:
      return visit(int16_t{});
    case Type::kUint16:
      return visit(uint16_t{});
    case Type::kInt32:
      return visit(int32_t{});
    case Type::kUint32:
      return visit(uint32_t{});
    case Type::kInt64:
      return visit(int64_t{});
    case Type::kUint64:
      return visit(uint64_t{});
    case Type::kHalf:
      return visit(half{});
    case Type::kBfloat16:
      return visit(bfloat16_t{});
    case Type::kFloat:
      return visit(float{});
    case Type::kDouble:
      return visit(double{});
    default:
      return visit(uint8_t{});
  }
}

inline int SizeOf(Type type) {
  constexpr int kSizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
  return kSizes[int(type)];
}
inline bool IsFloating(Type type) { return type >= Type::kHalf && type <= Type::kDouble; }
inline const char* NameOf(Type type) {
  constexpr const char* kNames[] = {"int8_t",   "uint8_t", "int16_t",  "uint16_t", "int32_t",
                                    "uint32_t", "int64_t", "uint64_t", "half",     "bfloat16_t",
                                    "float",    "double",  "bool",     "this type"};
  return kNames[int(type)];
}

// Arithmetic is done in double. Rounding that again gives the right sum, product, quotient and
// root in any format of up to 24 bits.
using Numbers = std::vector<double>;
using Integers = std::vector<int64_t>;

constexpr double kLargestHalf = 65504;

inline double Rounded(Type type, double value) {
  return type == Type::kHalf       ? float(half(value))
         : type == Type::kBfloat16 ? float(bfloat16_t(value))
         : type == Type::kFloat    ? float(value)
                                   : value;
}

template <typename Number>
Number* Decode(Type type, const void* bytes, int64_t count, std::vector<Number>& into) {
  into.resize(count);
  WithType(type, [&](auto value) {
    std::copy_n(static_cast<const decltype(value)*>(bytes), count, into.data());
  });
  return into.data();
}

template <typename Number>
Number* Decode(Type type, const Block& block, std::vector<Number>& into) {
  return Decode(type, block.bytes.data(), block.bytes.size() / SizeOf(type), into);
}

// Stores numbers in the given type. Integers that do not fit wrap around.
template <typename Number>
void Encode(Type type, const Number* numbers, int64_t count, void* bytes) {
  WithType(type, [=](auto value) {
    using T = decltype(value);
    std::transform(numbers, numbers + count, static_cast<T*>(bytes), [](Number number) -> T {
      if constexpr (std::is_integral_v<T> && !std::is_integral_v<Number>)
        return std::abs(number) < 0x1p63 ? int64_t(number) : 0;
      return number;
    });
  });
}

inline double NumberAt(Type type, const void* bytes) {
  static Numbers one;
  return *Decode(type, bytes, 1, one);
}

// The maximum as the chip computes it: NaN propagates, and -0 is less than 0.
inline double Larger(double a, double b) {
  return a > b || a != a || (a == b && std::signbit(b)) ? a : b;
}
inline double Smaller(double a, double b) { return -Larger(-a, -b); }

}  // namespace opvet::ascend
