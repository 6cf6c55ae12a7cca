// Cast: the pairs of types that exist, and each rounding mode.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

// Returns a bit for each rounding mode of this pair of types, or 0 if the chip lacks the pair.
inline int ModesOf(Type from, Type to) {
  constexpr int kNone = 1, kRounding = 0b111110, kOdd = 1 << int(RoundMode::CAST_ODD);
  using T = Type;
  constexpr struct {
    Type from;
    Types to;
    int modes;
  } kPairs[] = {
      {T::kInt8, kTypes<half>, kNone},
      {T::kUint8, kTypes<half>, kNone},
      {T::kInt16, kTypes<half>, kNone | kRounding},
      {T::kInt16, kTypes<float>, kNone},
      {T::kInt32, kTypes<int16_t, int64_t>, kNone},
      {T::kInt32, kTypes<half>, kNone | kRounding | kOdd},
      {T::kInt32, kTypes<float>, kNone | kRounding},
      {T::kInt64, kTypes<int32_t>, kNone},
      {T::kInt64, kTypes<float>, kRounding},
      {T::kHalf, kTypes<int8_t, uint8_t>, kNone | kRounding},
      {T::kHalf, kTypes<int16_t, int32_t>, kRounding},
      {T::kHalf, kTypes<float>, kNone},
      {T::kBfloat16, kTypes<int32_t>, kRounding},
      {T::kBfloat16, kTypes<float>, kNone},
      {T::kFloat, kTypes<half>, kNone | kRounding | kOdd},
      {T::kFloat, kTypes<int16_t, int32_t, int64_t, bfloat16_t, float>, kRounding},
  };
  for (const auto& pair : kPairs) {
    if (pair.from == from && pair.to >> int(to) & 1) return pair.modes;
  }
  return 0;
}

inline void ReportCast(Site site, Type from, Type to, RoundMode mode, bool has_pair) {
  constexpr const char* kModes[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};
  ReportType(site,
             Text("from ", NameOf(from), " to ", NameOf(to),
                  has_pair ? Text(" with CAST_", kModes[int(mode) % 7]) : "", " does not exist"));
}

inline double ToWhole(double value, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR:
      return std::floor(value);
    case RoundMode::CAST_CEIL:
      return std::ceil(value);
    case RoundMode::CAST_ROUND:
      return std::round(value);
    case RoundMode::CAST_TRUNC:
      return std::trunc(value);
    default:
      return std::nearbyint(value);
  }
}

// Overflow gives infinity, unless the mode rounds that number towards zero.
template <int E, int M>
uint32_t Narrowed(double value, RoundMode mode) {
  const uint32_t bits = numbers::Narrow<E, M>(value, mode), infinity = ((1u << E) - 1) << M;
  const bool inward = mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ODD ||
                      mode == (value > 0 ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
  return bits - (inward && (bits & infinity) == infinity && std::isfinite(value));
}

template <typename To>
To Converted(double value, RoundMode mode, bool same_type) {
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    value = ToWhole(value, mode);
    return value != value                   ? 0
           : value >= double(Limits::max()) ? Limits::max()
           : value <= double(Limits::min()) ? Limits::min()
                                            : To(value);
  } else if constexpr (sizeof(To) == 2) {
    const uint16_t bits =
        std::is_same_v<To, half> ? Narrowed<5, 10>(value, mode) : Narrowed<8, 7>(value, mode);
    return __builtin_bit_cast(To, bits);
  } else {
    if (same_type) return value ? ToWhole(value, mode) : 0;  // The 910B's table gives 0 for -0.
    return float(value) == value ? float(value)
                                 : __builtin_bit_cast(float, Narrowed<8, 23>(value, mode));
  }
}

OPVET_MODEL void ConvertScalar(Site site, Type type, void* to, float from, RoundMode mode) {
  const bool rounds = mode >= RoundMode::CAST_RINT && mode <= RoundMode::CAST_ROUND;
  if (type == Type::kHalf ? mode != RoundMode::CAST_ODD : type != Type::kInt32 || !rounds)
    ReportCast(site, Type::kFloat, type, mode, true);
  WithType(type, [&](auto value) {
    *static_cast<decltype(value)*>(to) = Converted<decltype(value)>(from, mode, false);
  });
}

OPVET_MODEL void SetDequantizationScale(double scale) {
  CoreAt({"SetDeqScale", nullptr}).dequantization_scale = scale;
}

OPVET_MODEL void Convert(Site site, Extent extent, Operand to, Operand from, RoundMode mode) {
  const Inside inside;
  static Block source, result;
  static Numbers values;
  const int size = SizeOf(to.type), source_size = SizeOf(from.type),
            modes = ModesOf(from.type, to.type);
  const Lanes lanes = Begin(site, extent, std::max(size, source_size));
  if (!lanes.last) return;
  if (to.type == Type::kOther || from.type == Type::kOther)
    Fail(site, "unsupported", "of this type is not modelled");
  for (const Type type : {from.type, to.type})
    RequireModelled(site, type, kUnsigned64 | kTypes<double>);
  CheckDestination(site, lanes, to);
  if (!(modes >> int(mode) & 1)) ReportCast(site, from.type, to.type, mode, modes);
  const bool scaled = from.type == Type::kInt32 && to.type == Type::kHalf;
  const bool mutated = modes > 1 && !scaled && mutant.Strikes("rounding", site);
  if (mutated) mode = mode == RoundMode::CAST_FLOOR ? RoundMode::CAST_CEIL : RoundMode::CAST_FLOOR;
  FeedsBack(site, lanes, to, from, false);
  Decode(from.type, Load(site, from, lanes, source), values);
  const std::optional<double>& scale = running_core->dequantization_scale;
  if (scaled) {
    mode = RoundMode::CAST_RINT;
    for (double& value : values) value *= scale.value_or(1);
  }
  // Only the 950 and the 310B start with a scale of 1.
  if (scaled && !scale && !chip.Is(Chip::k310B, Chip::k950)) {
    const int origin =
        OriginAt(site, "uninitialized", "to half scales by a number that no SetDeqScale has set");
    source.Mark(0, source.bytes.size(), Undefined(origin));
  }
  for (size_t at = 0; from.type == Type::kInt64 && at < values.size(); ++at) {
    // Rounding to odd first keeps the second rounding exact, where 53 bits do not hold the number.
    int64_t exact;
    memcpy(&exact, &source.bytes[at * 8], 8);
    if (std::abs(values[at]) >= 0x1p53 && exact & 0x7FF)
      values[at] = (exact & ~int64_t{0x7FF}) | 0x800;
  }
  WithType(to.type, [&](auto value) {
    auto* out =
        reinterpret_cast<decltype(value)*>(result.Resize(values.size() * size).bytes.data());
    for (size_t at = 0; at < values.size(); ++at)
      out[at] = Converted<decltype(value)>(values[at], mode, to.type == from.type);
  });
  for (size_t at = 0; !source.defined && at < values.size(); ++at)
    result.Mark(at * size, size, source.OfElement(at, source_size));
  MarkSaturation(site, to.type, result);
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to.at, SpansOf(to, lanes), result);
}

// Returns the bytes that these lanes of int4b_t fill, as lanes of their own.
inline Lanes PairsOf(Site site, const Lanes& lanes) {
  Lanes pairs = {lanes.width / 2, lanes.first, lanes.last, lanes.count < 0 ? -1 : lanes.count / 2};
  bool splits = lanes.count > 0 && lanes.count % 2;
  for (int pair = 0; lanes.count < 0 && pair < pairs.width; ++pair) {
    pairs.bits[0] |= uint64_t{lanes.Has(0, 2 * pair)} << pair;
    splits |= lanes.Has(0, 2 * pair) != lanes.Has(0, 2 * pair + 1);
  }
  if (splits) Fail(site, "alignment", "takes int4b_t in pairs, and its count or mask splits one");
  return pairs;
}

// The first of each pair lies in the low half of its byte.
OPVET_RARE OPVET_MODEL void ConvertNibbles(Site site, Extent extent, Operand to, Operand from,
                                           RoundMode mode, bool packs) {
  const Inside inside;
  static Block source, result;
  static Numbers values;
  constexpr int kLeast = -8, kMost = 7, kSize = sizeof(half);
  const Lanes lanes = Begin(site, extent, kSize);
  if (!lanes.last) return;
  if (!chip.Is(Chip::k910B)) Fail(site, "unsupported", "of int4b_t is not modelled on this chip");
  if ((packs ? from : to).type != Type::kHalf)
    Fail(site, "dtype", "takes int4b_t only to and from half");
  if (packs ? mode == RoundMode::CAST_ODD : mode != RoundMode::CAST_NONE)
    Report(site, "dtype", "of int4b_t does not exist with this rounding mode");
  const Lanes pairs = PairsOf(site, lanes);
  (packs ? to : from).type = Type::kUint8;
  const Spans target = SpansOf(to, packs ? pairs : lanes);
  Load(site, from, packs ? lanes : pairs, source);
  if (!packs) RequireApart(site, to.at, target, from.at, SpansOf(from, pairs));
  result.Resize(target.bytes).bytes.assign(target.bytes, 0);
  if (packs) Decode(Type::kHalf, source, values);
  for (int64_t at = 0; at < (packs ? 2 * target.bytes : target.bytes / kSize); ++at) {
    const int shift = at % 2 * 4;
    if (packs) {
      const int whole = std::clamp<int>(Converted<int8_t>(values[at], mode, false), kLeast, kMost);
      result.bytes[at / 2] |= (whole & 0xF) << shift;
      if (const Shadow why = source.OfElement(at, kSize)) result.Mark(at / 2, 1, why);
    } else {
      const double value = int8_t(source.bytes[at / 2] >> shift << 4) >> 4;
      Encode(Type::kHalf, &value, 1, &result.bytes[at * kSize]);
      result.Mark(at * kSize, kSize, source.OfElement(at / 2, 1));
    }
  }
  WriteLocal(site, kVector, to.at, target, result);
}

}  // namespace opvet::ascend
