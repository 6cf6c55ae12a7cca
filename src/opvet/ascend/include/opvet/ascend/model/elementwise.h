// What each elementwise operation computes, and which types it takes.
#pragma once

#include <unordered_map>

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

using Loop = void (*)(double* __restrict old, const double* a, const double* b, int64_t count);

struct Operation {
  const char* name;
  Types types;
  Loop real = nullptr, integer = nullptr;  // With neither, the first source is copied.
  const char* mistake = nullptr;           // What a slip would put in its place.
  enum Traits { kNone, kReadsDestination = 1, kAccumulates = 2, kOrdered = 4, kBitwise = 8 };
  int traits = kNone;
};

#define OPVET_LOOP(Number, formula)                                               \
  [](double* __restrict out, const double* as, const double* bs, int64_t count) { \
    for (int64_t at = 0; at < count; ++at) {                                      \
      [[maybe_unused]] const Number old = out[at], a = as[at], b = bs[at];        \
      out[at] = formula;                                                          \
    }                                                                             \
  }
#define OPVET_REAL(formula) OPVET_LOOP(double, formula), nullptr
#define OPVET_INTEGER(formula) OPVET_LOOP(int64_t, uint32_t(formula))
#define OPVET_FUNCTION(Name, formula) \
  { #Name, kReals, OPVET_REAL(formula), "Copy" }

inline uint64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent; exponent /= 2, square *= square)
    result *= exponent % 2 ? square : 1;
  return result;
}

inline const Operation& OperationNamed(const char* name) {
  using O = Operation;
  constexpr Types kShorts = kTypes<int16_t, uint16_t>,
                  kIntegers = kShorts | kTypes<int32_t, uint32_t>;
  static const Operation kAll[] = {
      {"Add", kSigned, OPVET_REAL(a + b), "Sub", O::kAccumulates},
      {"Sub", kSigned, OPVET_REAL(a - b), "Add", O::kAccumulates | O::kOrdered},
      {"Mul", kSigned, OPVET_LOOP(double, a* b), OPVET_INTEGER(uint64_t(a) * b), "Add",
       O::kAccumulates},
      {"Div", kReals, OPVET_REAL(a / b), "Mul", O::kOrdered},
      {"Max", kSigned, OPVET_REAL(Larger(a, b)), "Min", O::kAccumulates},
      {"Min", kSigned, OPVET_REAL(Smaller(a, b)), "Max", O::kAccumulates},
      {"AddRelu", kReals | kTypes<int16_t>, OPVET_REAL(Larger(a + b, 0)), "Add", O::kAccumulates},
      {"SubRelu", kReals | kTypes<int16_t>, OPVET_REAL(Larger(a - b, 0)), "Sub",
       O::kAccumulates | O::kOrdered},
      {"Adds", kSigned, OPVET_REAL(a + b), "Muls"},
      {"Muls", kSigned, OPVET_LOOP(double, a* b), OPVET_INTEGER(uint64_t(a) * b), "Adds"},
      {"Maxs", kSigned, OPVET_REAL(Larger(a, b)), "Mins"},
      {"Mins", kSigned, OPVET_REAL(Smaller(a, b)), "Maxs"},
      {"ClampMax", kReals, OPVET_REAL(Smaller(a, b)), "ClampMin"},
      {"ClampMin", kReals, OPVET_REAL(Larger(a, b)), "ClampMax"},
      {"LeakyRelu", kReals, OPVET_REAL(a < 0 ? a * b : a), "Relu"},
      {"Axpy", kReals, OPVET_REAL(a * b + old), "Muls", O::kReadsDestination},
      {"MulAddDst", kReals, OPVET_REAL(a * b + old), "Mul", O::kReadsDestination},
      {"FusedMulAdd", kReals, OPVET_REAL(a * old + b), "MulAddDst", O::kReadsDestination},
      {"And", kShorts, nullptr, OPVET_INTEGER(a & b), "Or", O::kBitwise},
      {"Or", kShorts, nullptr, OPVET_INTEGER(a | b), "And", O::kBitwise},
      {"Xor", kShorts, nullptr, OPVET_INTEGER(a ^ b), "Or", O::kBitwise},
      {"Not", kShorts, nullptr, OPVET_INTEGER(~a), "Copy", O::kBitwise},
      {"ShiftLeft", kIntegers, nullptr, OPVET_INTEGER(uint64_t(a) << std::clamp<int64_t>(b, 0, 32)),
       "ShiftRight"},
      {"ShiftRight", kIntegers, nullptr, OPVET_INTEGER(a >> std::clamp<int64_t>(b, 0, 32)),
       "ShiftLeft"},
      {"Power", kReals | kTypes<int32_t>, OPVET_LOOP(double, std::pow(a, b)),
       OPVET_INTEGER(IntegerPower(a, b)), "Mul", O::kOrdered},
      {"Fmod", kReals, OPVET_REAL(std::fmod(a, b)), "Div", O::kOrdered},
      {"Relu", kReals | kTypes<int32_t>, OPVET_REAL(Larger(a, 0)), "Copy"},
      {"Duplicate", kMovable},
      {"Copy", kMovable},
      OPVET_FUNCTION(Abs, std::abs(a)),
      OPVET_FUNCTION(Acos, std::acos(a)),
      OPVET_FUNCTION(Acosh, std::acosh(a)),
      OPVET_FUNCTION(Asin, std::asin(a)),
      OPVET_FUNCTION(Asinh, std::asinh(a)),
      OPVET_FUNCTION(Atan, std::atan(a)),
      OPVET_FUNCTION(Atanh, std::atanh(a)),
      OPVET_FUNCTION(Ceil, std::ceil(a)),
      OPVET_FUNCTION(Cos, std::cos(a)),
      OPVET_FUNCTION(Cosh, std::cosh(a)),
      OPVET_FUNCTION(Erf, std::erf(a)),
      OPVET_FUNCTION(Erfc, std::erfc(a)),
      OPVET_FUNCTION(Exp, std::exp(a)),
      OPVET_FUNCTION(Floor, std::floor(a)),
      OPVET_FUNCTION(Frac, a - std::trunc(a)),
      OPVET_FUNCTION(Lgamma, std::lgamma(a)),
      OPVET_FUNCTION(Ln, std::log(a)),
      OPVET_FUNCTION(Log, std::log(a)),
      OPVET_FUNCTION(Log10, std::log10(a)),
      OPVET_FUNCTION(Log2, std::log2(a)),
      OPVET_FUNCTION(Reciprocal, 1 / a),
      OPVET_FUNCTION(Round, std::nearbyint(a)),
      OPVET_FUNCTION(Rsqrt, 1 / std::sqrt(a)),
      OPVET_FUNCTION(Sigmoid, 1 / (1 + std::exp(-a))),
      OPVET_FUNCTION(Sign, (a > 0) - (a < 0)),
      OPVET_FUNCTION(Silu, a / (1 + std::exp(-a))),
      OPVET_FUNCTION(Sin, std::sin(a)),
      OPVET_FUNCTION(Sinh, std::sinh(a)),
      OPVET_FUNCTION(Sqrt, std::sqrt(a)),
      OPVET_FUNCTION(Tan, std::tan(a)),
      OPVET_FUNCTION(Tanh, std::tanh(a)),
      OPVET_FUNCTION(Trunc, std::trunc(a)),
  };
  static std::unordered_map<const char*, const Operation*> known;
  const Operation*& found = known[name];
  if (!found)
    found = std::find_if(std::begin(kAll), std::end(kAll),
                         [=](const Operation& each) { return !strcmp(each.name, name); });
  if (found == std::end(kAll)) Fail({name, nullptr}, "unsupported", "is not modelled");
  return *found;
}

#undef OPVET_LOOP
#undef OPVET_REAL
#undef OPVET_INTEGER
#undef OPVET_FUNCTION

// A defined 0 settles a bit of And, and a defined 1 one of Or.
inline void SpreadBitwise(const Operation& operation, Block& a, Block& b, Block& result) {
  const Shadow *as = a.Shadows(), *bs = b.Shadows();
  Shadow* out = result.Shadows();
  const int settling = operation.name[0] == 'A' ? 0 : operation.name[0] == 'O' ? 0xFF : -1;
  for (size_t at = 0; at < result.bytes.size(); ++at) {
    out[at] = Either(as[at], bs[at]);
    if (settling >= 0)
      out[at] &=
          0xFF00 | ((as[at] | (a.bytes[at] ^ settling)) & (bs[at] | (b.bytes[at] ^ settling)));
    if (!(out[at] & 0xFF)) out[at] = 0;
  }
}

inline void Compute(Site site, const Operation& operation, const Lanes& lanes, const Operand& to,
                    const Operand& a, const Operand& b, bool mutated) {
  static Block first, second, old, result;
  static Numbers as, bs, out;
  const Spans target = SpansOf(to, lanes);
  Load(site, a, lanes, first);
  if (!operation.real && !operation.integer) {
    if (mutated) mutant.Taint(first);
    return WriteLocal(site, kVector, to.at, target, first, kBlockBytes, a.scalar);
  }
  const bool binary = b.scalar || b.type != Type::kOther,
             reads_old = operation.traits & Operation::kReadsDestination;
  const int size = SizeOf(to.type), source_size = SizeOf(a.type);
  const int64_t count = target.bytes / size;
  // Bits are bits, whatever type a kernel gives them.
  const bool bitwise = operation.traits & Operation::kBitwise;
  const Type type = bitwise ? Type::kUint8 : a.type;
  Block& other = binary ? Load(site, b, lanes, second) : first;
  Decode(type, first, as);
  if (binary) Decode(type, other, bs);
  reads_old ? void(Decode(to.type, Load(site, to, lanes, old), out)) : out.resize(as.size());
  const bool whole = operation.integer && (!operation.real || !IsFloating(type));
  (whole ? operation.integer : operation.real)(out.data(), as.data(), (binary ? bs : as).data(),
                                               as.size());
  Encode(bitwise ? type : to.type, out.data(), out.size(),
         result.Resize(target.bytes).bytes.data());
  if (!first.defined || !other.defined || (reads_old && !old.defined)) {
    if (bitwise) SpreadBitwise(operation, first, other, result);
    for (int64_t at = 0; !bitwise && at < count; ++at) {
      const Shadow sources =
          Either(first.OfElement(at, source_size), other.OfElement(at, source_size));
      result.Mark(at * size, size, Either(sources, reads_old ? old.OfElement(at, size) : 0));
    }
  }
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to.at, target, result);
}

OPVET_MODEL void Map(Site site, Extent extent, Operand to, Operand a, Operand b) {
  const Inside inside;
  const Operation* operation = &OperationNamed(site.api);
  const int traits = operation->traits;
  const Lanes lanes = Begin(site, extent, SizeOf(to.type));
  if (!lanes.last) return;
  RequireType(site, to.type, operation->types);
  if (const double bits = strncmp(site.api, "Shift", 5) ? 0 : NumberAt(b.type, b.scalar);
      bits < 0 || bits > 8 * SizeOf(b.type)) {
    Report(site, "capacity", "shifts by ", int64_t(bits), "; the range is 0 to ",
           8 * SizeOf(b.type));
  }
  const bool mistaken = operation->mistake && mutant.Strikes("instruction", site);
  const bool swapped = traits & Operation::kOrdered && mutant.Strikes("operands", site);
  if (mistaken) operation = &OperationNamed(operation->mistake);
  if (swapped) std::swap(a, b);
  const bool sums = traits & Operation::kAccumulates && (!to.repeat_stride || !b.repeat_stride);
  const bool in_turn =
      FeedsBack(site, lanes, to, a, false) || FeedsBack(site, lanes, to, b, sums) ||
      (traits & Operation::kReadsDestination && FeedsBack(site, lanes, to, to, true));
  if (!in_turn) return Compute(site, *operation, lanes, to, a, b, mistaken || swapped);
  for (int64_t repeat = 0; repeat < lanes.last; ++repeat) {
    Compute(site, *operation, lanes.Only(repeat), to, a, b, mistaken || swapped);
  }
}

}  // namespace opvet::ascend
