// What each elementwise operation computes, and which types it takes.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

template <typename Number>
using Loop = void (*)(Number* __restrict old, const Number* a, const Number* b, int64_t count,
                      Type type);

struct Operation {
  const char* name;
  Types types;
  Loop<double> real = nullptr;
  Loop<float> single = nullptr;     // The same formula, on floats that need no decoding.
  Loop<int64_t> integer = nullptr;  // With no loop, the first source is copied.
  const char* mistake = nullptr;    // The operation that a mutant puts in its place.
  enum Traits {
    kNone,
    kReadsDestination = 1,
    kAccumulates = 2,
    kOrdered = 4,
    kBitwise = 8,
    kShifts = 16,
    kLibrary = 32,    // The documentation forbids it to work in place.
    kNoScratch = 64,  // It has only its destination to work in, so work in place goes wrong.
    kBounded = 128,   // Its result is invalid beyond the largest half.
    kMultiplies = 256
  };
  int traits = kNone;
};

#define OPVET_LOOP(Stored, Number, formula)                                     \
  [](Stored* __restrict out, const Stored* as, const Stored* bs, int64_t count, \
     [[maybe_unused]] Type type) {                                              \
    for (int64_t at = 0; at < count; ++at) {                                    \
      [[maybe_unused]] const Number old = out[at], a = as[at], b = bs[at];      \
      out[at] = formula;                                                        \
    }                                                                           \
  }
#define OPVET_REAL_LOOPS(formula) \
  OPVET_LOOP(double, double, formula), OPVET_LOOP(float, double, formula)
#define OPVET_REAL(formula) OPVET_REAL_LOOPS(formula), nullptr
#define OPVET_INTEGER(formula) nullptr, nullptr, OPVET_LOOP(int64_t, int64_t, formula)
#define OPVET_BOTH(real, integer) OPVET_REAL_LOOPS(real), OPVET_LOOP(int64_t, int64_t, integer)
#define OPVET_WRAPPING(sign) OPVET_BOTH(a sign b, uint64_t(a) sign b)
#define OPVET_FUNCTION(Name, formula, ...) {#Name, kReals, OPVET_REAL(formula), "Copy", __VA_ARGS__}

// A signed type keeps its sign bit, and loses the one below it.
inline int64_t ShiftedLeft(Type type, int64_t value, int64_t bits) {
  const int width = 8 * SizeOf(type);
  if (uint64_t(bits) > uint64_t(width)) return 0;
  const uint64_t shifted = bits < 64 ? uint64_t(value) << bits : 0;
  const uint64_t sign =
      IsAmong(type, kTypes<int8_t, int16_t, int32_t, int64_t>) ? uint64_t{1} << (width - 1) : 0;
  return (shifted & ~sign) | (value & sign);
}

inline int64_t ShiftedRight(int64_t value, int64_t bits) {
  return value >> std::clamp<int64_t>(bits, 0, 63);
}

inline uint64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent; exponent /= 2, square *= square)
    result *= exponent % 2 ? square : 1;
  return result;
}

// The library's Gelu is the approximation by tanh, whose slope here is 2 * sqrt(2 / pi). Its
// FasterGelu is the one by a sigmoid.
constexpr double kGeluSlope = 1.5957691216057308, kGeluCubic = 0.044715, kFasterGeluSlope = 1.702;

inline double Gated(double value, double gate) { return value / (1 + std::exp(-gate)); }

OPVET_RARE inline const Operation& FindOperation(const char* name) {
  using O = Operation;
  constexpr Types kShorts = kTypes<int16_t, uint16_t>,
                  kIntegers = kShorts | kTypes<int32_t, uint32_t>;
  static const Operation kAll[] = {
      {"Add", kSigned, OPVET_WRAPPING(+), "Sub", O::kAccumulates},
      {"Sub", kSigned, OPVET_WRAPPING(-), "Add", O::kAccumulates | O::kOrdered},
      {"Mul", kSigned, OPVET_WRAPPING(*), "Add", O::kAccumulates | O::kMultiplies},
      {"Div", kReals, OPVET_REAL(a / b), "Mul", O::kOrdered},
      {"Max", kSigned, OPVET_BOTH(Larger(a, b), std::max(a, b)), "Min", O::kAccumulates},
      {"Min", kSigned, OPVET_BOTH(Smaller(a, b), std::min(a, b)), "Max", O::kAccumulates},
      {"AddRelu", kReals | kTypes<int16_t>, OPVET_REAL(Larger(a + b, 0)), "Add", O::kAccumulates},
      {"SubRelu", kReals | kTypes<int16_t>, OPVET_REAL(Larger(a - b, 0)), "Sub",
       O::kAccumulates | O::kOrdered},
      {"Adds", kSigned, OPVET_WRAPPING(+), "Muls"},
      {"Muls", kSigned, OPVET_WRAPPING(*), "Adds", O::kMultiplies},
      {"Maxs", kSigned, OPVET_BOTH(Larger(a, b), std::max(a, b)), "Mins"},
      {"Mins", kSigned, OPVET_BOTH(Smaller(a, b), std::min(a, b)), "Maxs"},
      {"ClampMax", kReals, OPVET_REAL(Smaller(a, b)), "ClampMin", O::kLibrary},
      {"ClampMin", kReals, OPVET_REAL(Larger(a, b)), "ClampMax", O::kLibrary},
      {"LeakyRelu", kReals, OPVET_REAL(std::signbit(a) ? a * b : a), "Relu"},
      // None of these three is fused: the product is rounded, and may overflow.
      {"Axpy", kReals, OPVET_REAL(Rounded(type, a * b) + old), "Muls", O::kReadsDestination},
      {"MulAddDst", kReals, OPVET_REAL(Rounded(type, a * b) + old), "Mul", O::kReadsDestination},
      {"FusedMulAdd", kReals, OPVET_REAL(Rounded(type, a * old) + b), "MulAddDst",
       O::kReadsDestination},
      {"And", kShorts, OPVET_INTEGER(a & b), "Or", O::kBitwise},
      {"Or", kShorts, OPVET_INTEGER(a | b), "And", O::kBitwise},
      {"Xor", kShorts, OPVET_INTEGER(a ^ b), "Or", O::kBitwise | O::kLibrary},
      {"Not", kShorts, OPVET_INTEGER(~a), "Copy", O::kBitwise},
      {"ShiftLeft", kIntegers, OPVET_INTEGER(ShiftedLeft(type, a, b)), "ShiftRight", O::kShifts},
      {"ShiftRight", kIntegers, OPVET_INTEGER(ShiftedRight(a, b)), "ShiftLeft", O::kShifts},
      {"RoundingShiftRight", kIntegers,
       OPVET_INTEGER(ShiftedRight(a, b) + (b > 0 && ShiftedRight(a, b - 1) & 1)), "ShiftLeft",
       O::kShifts},
      {"Power", kReals | kTypes<int32_t>, OPVET_BOTH(std::pow(a, b), IntegerPower(a, b)), "Mul",
       O::kOrdered | O::kLibrary},
      {"Fmod", kReals, OPVET_REAL(std::fmod(a, b)), "Div", O::kOrdered | O::kLibrary},
      {"Relu", kReals | kTypes<int32_t>, OPVET_BOTH(Larger(a, 0), a > 0 ? a : 0), "Copy"},
      {"Abs", kReals, OPVET_BOTH(std::abs(a), a < 0 ? -uint64_t(a) : a), "Copy"},
      {"Duplicate", kMovable},
      {"Copy", kMovable},
      OPVET_FUNCTION(Exp, std::exp(a), O::kNone),
      OPVET_FUNCTION(Ln, std::log(a), O::kNone),
      OPVET_FUNCTION(Reciprocal, 1 / a, O::kNone),
      OPVET_FUNCTION(Rsqrt, 1 / std::sqrt(a), O::kNone),
      OPVET_FUNCTION(Sqrt, std::sqrt(a), O::kNone),
      OPVET_FUNCTION(Acos, std::acos(a), O::kLibrary),
      OPVET_FUNCTION(Acosh, std::acosh(a), O::kLibrary | O::kBounded),
      OPVET_FUNCTION(Asin, std::asin(a), O::kLibrary),
      OPVET_FUNCTION(Asinh, std::asinh(a), O::kLibrary | O::kBounded),
      OPVET_FUNCTION(Atan, std::atan(a), O::kLibrary),
      OPVET_FUNCTION(Atanh, std::atanh(a), O::kLibrary),
      OPVET_FUNCTION(Ceil, std::ceil(a), O::kLibrary),
      OPVET_FUNCTION(Cos, std::cos(a), O::kLibrary | O::kBounded),
      OPVET_FUNCTION(Cosh, std::cosh(a), O::kLibrary),
      OPVET_FUNCTION(Erf, std::erf(a), O::kLibrary),
      OPVET_FUNCTION(Erfc, std::erfc(a), O::kLibrary),
      OPVET_FUNCTION(FasterGelu, Gated(a, kFasterGeluSlope * a), O::kNone),
      OPVET_FUNCTION(Floor, std::floor(a), O::kLibrary),
      OPVET_FUNCTION(Frac, a - std::trunc(a), O::kLibrary),
      OPVET_FUNCTION(Gelu, Gated(a, kGeluSlope * (a + kGeluCubic * a * a * a)), O::kNone),
      OPVET_FUNCTION(Lgamma, std::lgamma(a), O::kLibrary),
      OPVET_FUNCTION(Log, std::log(a), O::kLibrary),
      OPVET_FUNCTION(Log10, std::log10(a), O::kLibrary),
      OPVET_FUNCTION(Log2, std::log2(a), O::kLibrary),
      OPVET_FUNCTION(Round, std::nearbyint(a), O::kNone),
      OPVET_FUNCTION(Sigmoid, 1 / (1 + std::exp(-a)), O::kLibrary),
      OPVET_FUNCTION(Sign, (a > 0) - (a < 0), O::kLibrary),
      OPVET_FUNCTION(Silu, Gated(a, a), O::kNoScratch),
      OPVET_FUNCTION(Sin, std::sin(a), O::kLibrary | O::kBounded),
      OPVET_FUNCTION(Sinh, std::sinh(a), O::kLibrary),
      OPVET_FUNCTION(Swish, Gated(a, b * a), O::kNoScratch),
      OPVET_FUNCTION(Tan, std::tan(a), O::kLibrary | O::kBounded),
      OPVET_FUNCTION(Tanh, std::tanh(a), O::kLibrary),
      OPVET_FUNCTION(Trunc, std::trunc(a), O::kNone),
  };
  for (const Operation& each : kAll) {
    if (!strcmp(each.name, name)) return each;
  }
  Fail({name, nullptr}, "unsupported", "is not modelled");
}

// Names are string constants, so their addresses serve as keys.
inline const Operation& OperationNamed(const char* name) {
  static std::array<std::pair<const char*, const Operation*>, 509> known;
  auto& [key, operation] = known[uintptr_t(name) % known.size()];
  if (key != name) key = name, operation = &FindOperation(name);
  return *operation;
}

#undef OPVET_LOOP
#undef OPVET_REAL_LOOPS
#undef OPVET_REAL
#undef OPVET_INTEGER
#undef OPVET_BOTH
#undef OPVET_WRAPPING
#undef OPVET_FUNCTION

// A bit of And is defined if either source has a defined 0 there, and a bit of Or if it has a 1.
inline void SpreadBitwise(const Operation& operation, Block& a, Block& b, Block& result) {
  const Shadow *as = a.Shadows(), *bs = b.Shadows();
  Shadow* out = result.Shadows();
  const int settling = !strcmp(operation.name, "And")  ? 0
                       : !strcmp(operation.name, "Or") ? 0xFF
                                                       : -1;
  for (size_t at = 0; at < result.bytes.size(); ++at) {
    out[at] = Either(as[at], bs[at]);
    if (settling >= 0)
      out[at] &=
          0xFF00 | ((as[at] | (a.bytes[at] ^ settling)) & (bs[at] | (b.bytes[at] ^ settling)));
    if (!(out[at] & 0xFF)) out[at] = 0;
  }
}

struct Sources {
  Type type;
  const Block& a;
  const Block* b;    // Null for an operation of one source.
  const Block* old;  // Null unless the destination is read.
};

template <typename Number>
void Apply(Loop<Number> loop, const Sources& from, Type type, Block& result) {
  static std::vector<Number> as, bs, out;
  Decode(from.type, from.a, as);
  if (from.b) Decode(from.type, *from.b, bs);
  from.old ? void(Decode(type, *from.old, out)) : out.resize(as.size());
  loop(out.data(), as.data(), (from.b ? bs : as).data(), as.size(), type);
  Encode(type, out.data(), out.size(), result.bytes.data());
}

inline void SpreadUndefined(const Sources& from, int size, Block& result) {
  const int source_size = SizeOf(from.type);
  for (size_t at = 0; at * size < result.bytes.size(); ++at) {
    Shadow why = from.a.OfElement(at, source_size);
    if (from.b) why = Either(why, from.b->OfElement(at, source_size));
    if (from.old) why = Either(why, from.old->OfElement(at, size));
    result.Mark(at * size, size, why);
  }
}

// Undefined bits move with the others, as when a kernel shifts a mask whose end is padding.
OPVET_RARE inline void SpreadShifted(const Operation& operation, const Sources& from,
                                     Block& result) {
  static Block bits, moved;
  const int size = SizeOf(from.type);
  bits.Resize(result.bytes.size()), moved.Resize(result.bytes.size());
  std::copy_n(from.a.shadow.begin(), bits.bytes.size(), bits.bytes.begin());
  Apply(operation.integer, {from.type, bits, from.b, nullptr}, from.type, moved);
  for (size_t at = 0; at < moved.bytes.size(); ++at) {
    const Shadow origin = from.a.OfElement(at / size, size) & 0xFF00;
    result.Mark(at, 1, moved.bytes[at] ? origin | moved.bytes[at] : 0);
  }
}

// A product of integers is defined if a factor is a defined 0. Among floats, the other factor could
// be NaN or infinite.
OPVET_RARE inline void SettleZeroProducts(const Sources& from, Block& result) {
  const int size = SizeOf(from.type);
  for (size_t at = 0; at * size < result.bytes.size(); ++at) {
    for (const Block* factor : {&from.a, from.b}) {
      if (!factor->OfElement(at, size) && AllEqual(&factor->bytes[at * size], 0, size))
        result.Mark(at * size, size, 0);
    }
  }
}

inline void MarkBeyondBounds(Site site, Type type, const Block& source, Block& result) {
  static Numbers values;
  const int size = SizeOf(type);
  Decode(type, source, values);
  for (size_t at = 0; at < values.size(); ++at) {
    if (!std::isfinite(values[at]) || std::abs(values[at]) <= kLargestHalf) continue;
    if (result.OfElement(at, size)) continue;
    const int origin = OriginAt(site, "capacity",
                                "is given a number beyond 65504, and its result there is invalid");
    result.Mark(at * size, size, Undefined(origin));
  }
}

// Some released kernels shift a bit into the sign, which the documentation says cannot happen.
inline void NoteKeptSign(Site site, Type type, const Block& source, const void* bits) {
  static Integers values;
  const int64_t count = NumberAt(type, bits);
  const int top = 8 * SizeOf(type) - 1;
  if (!IsAmong(type, kSigned) || count < 0 || count > top) return;
  Decode(type, source, values);
  for (size_t at = 0; at < values.size(); ++at) {
    if ((values[at] >> (top - count) & 1) == (values[at] < 0) || source.OfElement(at, SizeOf(type)))
      continue;
    return Report(
        site, "note",
        "keeps the sign bit of a signed type, as documented, and so differs from << here");
  }
}

inline void Compute(Site site, const Operation& operation, const Lanes& lanes, const Operand& to,
                    const Operand& a, const Operand& b, bool mutated) {
  static Block first, second, old, result;
  const Spans target = SpansOf(to, lanes);
  Load(site, a, lanes, first);
  if (!operation.real && !operation.integer) {
    if (mutated) mutant.Taint(first);
    return WriteLocal(site, kVector, to.at, target, first, kBlockBytes, a.scalar);
  }
  const bool binary = b.scalar || b.type != Type::kOther,
             reads_old = operation.traits & Operation::kReadsDestination;
  // A bitwise operation works on bytes, whatever type the kernel gives them.
  const bool bitwise = operation.traits & Operation::kBitwise;
  const Sources sources = {bitwise ? Type::kUint8 : a.type, first,
                           binary ? &Load(site, b, lanes, second) : nullptr,
                           reads_old ? &Load(site, to, lanes, old) : nullptr};
  const Type type = bitwise ? Type::kUint8 : to.type;
  result.Resize(target.bytes);
  if (operation.integer && (!operation.real || !IsFloating(type))) {
    RequireModelled(site, type, kUnsigned64);
    Apply(operation.integer, sources, type, result);
  } else if (type == Type::kFloat && a.type == Type::kFloat) {
    const auto floats = [](Block& block) { return reinterpret_cast<float*>(block.bytes.data()); };
    if (reads_old) result.bytes = old.bytes;
    operation.single(floats(result), floats(first), floats(binary ? second : first),
                     target.bytes / sizeof(float), type);
  } else {
    RequireModelled(site, type, ~(kReals | kTypes<bfloat16_t, double>)&~operation.types);
    Apply(operation.real, sources, type, result);
  }
  if (!first.defined || (binary && !second.defined) || (reads_old && !old.defined)) {
    bitwise ? SpreadBitwise(operation, first, binary ? second : first, result)
            : SpreadUndefined(sources, SizeOf(type), result);
    // A shift that rounds also adds, and a carry may reach any bit.
    if (operation.traits & Operation::kShifts && !strstr(operation.name, "Rounding") &&
        second.defined)
      SpreadShifted(operation, sources, result);
    if (operation.traits & Operation::kMultiplies && !IsFloating(type))
      SettleZeroProducts(sources, result);
  }
  if (operation.traits & Operation::kBounded) MarkBeyondBounds(site, type, first, result);
  if (operation.traits & Operation::kShifts && !strcmp(operation.name, "ShiftLeft"))
    NoteKeptSign(site, type, first, b.scalar);
  MarkSaturation(site, type, result);
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to.at, target, result);
}

inline void CheckShift(Site site, const Operand& bits) {
  RequireChip(site, !chip.Is(Chip::k910, Chip::k310P));
  const int64_t count = NumberAt(bits.type, bits.scalar), most = 8 * SizeOf(bits.type);
  if (count < 0 || (count > most && !chip.Is(Chip::k950)))
    Report(site, "capacity", "shifts by ", count, "; the range is 0 to ", most);
}

inline void CheckInPlace(Site site, int traits, const Lanes& lanes, const Operand& to,
                         const Operand& from) {
  if (from.scalar || !from.at.buffer) return;
  const Spans target = SpansOf(to, lanes), source = SpansOf(from, lanes);
  if (traits & Operation::kNoScratch) return RequireApart(site, to.at, target, from.at, source);
  if (from.at.address == to.at.address)
    Report(site, "note",
           "works in place. The documentation forbids that, though released kernels do it");
}

OPVET_MODEL void Map(Site site, const Extent& extent, Operand&& to, Operand&& a, Operand&& b,
                     const char* name) {
  const Inside inside;
  const Operation* operation = &OperationNamed(name ? name : site.api);
  const int traits = operation->traits;
  // Over a count, the 910B's And and Or take 32-bit integers, and count them in halves.
  if (traits == Operation::kBitwise && b.at.buffer && extent.form == Extent::kCount &&
      IsAmong(to.type, kTypes<int32_t, uint32_t>) && chip.Is(Chip::k910B)) {
    to.type = a.type = b.type = Type::kUint16;
  }
  const bool copies = !operation->mistake && !a.scalar;
  const Lanes lanes =
      copies ? BeginCopy(site, extent, SizeOf(to.type)) : Begin(site, extent, SizeOf(to.type));
  if (!lanes.last) return;
  RequireType(site, to.type, operation->types);
  copies ? RequireChip(site, !chip.Is(Chip::k910, Chip::k310P)) : CheckDestination(site, lanes, to);
  if (traits & Operation::kShifts) CheckShift(site, b);
  if (traits & (Operation::kLibrary | Operation::kNoScratch))
    CheckInPlace(site, traits, lanes, to, a), CheckInPlace(site, traits, lanes, to, b);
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
