// Compare and Select. Definedness follows each bit of a mask, and only the lane that is chosen.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

template <typename Number>
bool Holds(CMPMODE mode, Number a, Number b) {
  switch (mode) {
    case CMPMODE::LT:
      return a < b;
    case CMPMODE::GT:
      return a > b;
    case CMPMODE::EQ:
      return a == b;
    case CMPMODE::LE:
      return a <= b;
    case CMPMODE::GE:
      return a >= b;
    default:  // On the 910B every comparison with NaN is false, even this one.
      return chip.Is(Chip::k910B) ? a < b || a > b : a != b;
  }
}

// Returns a bit for each lane. The bits of lanes that the mask leaves out have no documented value.
inline Block& Compared(Site site, const Lanes& lanes, const Operand& a, const Operand& b,
                       CMPMODE mode) {
  static Block first, second, bits;
  const int size = SizeOf(a.type);
  RequireType(site, a.type, mode == CMPMODE::EQ ? kReals | kTypes<int32_t> : kReals);
  RequireModelled(site, a.type, kUnsigned64);
  const bool mutated = mutant.Strikes("instruction", site);
  Load(site, a, lanes, first), Load(site, b, lanes, second);
  const int64_t bytes = lanes.last * lanes.width / 8;
  bits.Resize(bytes).bytes.assign(bytes, 0);
  const auto spoil = [&](int64_t bit, Shadow why) {
    Shadow& shadow = bits.Shadows()[bit / 8];
    shadow = Either(shadow, (why & 0xFF00) | 1 << bit % 8);
  };
  const auto compare = [&](auto& as, auto& bs) {
    Decode(a.type, first, as), Decode(a.type, second, bs);
    lanes.ForEach([&](int64_t repeat, int lane, int64_t at) {
      const int64_t bit = repeat * lanes.width + lane;
      bits.bytes[bit / 8] |= (Holds(mode, as[at], bs[at]) != mutated) << bit % 8;
      if (const Shadow why = Either(first.OfElement(at, size), second.OfElement(at, size)))
        spoil(bit, why);
    });
  };
  static Numbers reals[2];
  static Integers integers[2];
  IsFloating(a.type) ? compare(reals[0], reals[1]) : compare(integers[0], integers[1]);
  if (int64_t(first.bytes.size()) < 8 * bytes * size) {
    const Shadow why =
        Undefined(OriginAt(site, "unsupported", "gives bits for lanes that its mask leaves out"));
    for (int64_t bit = 0; bit < 8 * bytes; ++bit) {
      if (!lanes.Has(bit / lanes.width, bit % lanes.width)) spoil(bit, why);
    }
  }
  if (mutated) mutant.Taint(bits);
  return bits;
}

OPVET_MODEL void CompareLanes(Site site, Extent extent, Local to, Operand a, Operand b,
                              CMPMODE mode) {
  const Inside inside;
  const bool counted = extent.form == Extent::kCount;
  // Most chips compare whole repeats, and neither use the mask nor change it.
  Lanes lanes = chip.Is(Chip::k310B, Chip::k950) && !counted
                    ? Begin(site, extent, SizeOf(a.type))
                    : BeginWithoutMask(site, extent, SizeOf(a.type));
  const int64_t skipped = counted ? lanes.count % lanes.width : 0;
  if (skipped) --lanes.last, lanes.count -= skipped;
  if (!lanes.last && !skipped) return;
  const Block& bits = Compared(site, lanes, a, b, mode);
  WriteLocal(site, kVector, to, Spans(bits.bytes.size()), bits);
  if (!skipped) return;
  const std::string text =
      Text("skips the last ", skipped, " of its ", lanes.count + skipped,
           " elements, since the hardware compares whole repeats of 256 bytes");
  Report(site, "note", text);
  const int64_t begin = to.address + lanes.count / 8,
                end = std::min(begin + (skipped + 7) / 8,
                               CheckOperand(site, to, 0, 0, true, kBlockBytes));
  for (int64_t at = begin; at < end; ++at)
    running_core->memory->shadow[at] = Undefined(OriginAt(site, "alignment", text));
}

// The register of 128 bits that Compare can fill, and Select can use.
constexpr int kRegisterBytes = 16;

inline Block& RegisterOf(Site site, Core& core) {
  if (core.compare_register.bytes.empty()) {
    const int origin = OriginAt(site, "uninitialized", "reads a register that nothing has set");
    core.compare_register.Resize(kRegisterBytes).Mark(0, kRegisterBytes, Undefined(origin));
  }
  return core.compare_register;
}

OPVET_MODEL void CompareIntoRegister(Site site, Extent extent, Operand a, Operand b, CMPMODE mode) {
  const Inside inside;
  const Lanes lanes = Begin(site, extent, SizeOf(a.type));
  RequireType(site, a.type, kReals);
  if (lanes.last > 1) Fail(site, "capacity", "takes one repeat, and the count asks for more");
  if (!lanes.last) return;
  const Block& bits = Compared(site, lanes, a, b, mode);
  RegisterOf(site, *running_core).Take(0, bits, 0, bits.bytes.size());
}

OPVET_MODEL void MoveRegister(Site site, Local tensor, bool sets) {
  const Inside inside;
  Core& core = Issue(site, kVector);
  const Spans all(kRegisterBytes);
  sets ? void(ReadLocal(site, kVector, tensor, all, core.compare_register, kRegisterBytes))
       : WriteLocal(site, kVector, tensor, all, RegisterOf(site, core), kRegisterBytes);
}

// A kernel may take the whole unified buffer as one TBuf, and leave the end of that alone.
inline void RequireSelectsReserve(Site site, const Core& core) {
  if (!core.reserve_taken_at.api) return;
  const Shadow *first = core.memory->shadow + chip.buffer_bytes - chip.SelectBytes(),
               *last = core.memory->shadow + std::min(core.used_bytes[kUnified], chip.buffer_bytes);
  if (std::count(first, last, Undefined(0)) == last - first) return;
  if (!IsNew("capacity", site.address)) return;
  Announce("capacity", Text("Select needs the last 8 KiB of the unified buffer, which leaves ",
                            chip.buffer_bytes - chip.SelectBytes(),
                            " bytes, and the kernel's buffers take ", core.used_bytes[kUnified],
                            At(site), "\n  it keeps data there; its buffers pass the limit at ",
                            LineOf(core.reserve_taken_at)));
}

OPVET_MODEL void SelectLanes(Site site, Extent extent, Operand to, const Local* mask, Operand a,
                             Operand b, SELMODE mode) {
  const Inside inside;
  static Block first, second, read, result;
  const int size = SizeOf(to.type);
  const Lanes lanes = Begin(site, extent, size);
  if (!lanes.last) return;
  Core& core = *running_core;
  RequireType(site, to.type, kReals);
  CheckDestination(site, lanes, to);
  FeedsBack(site, lanes, to, a, false), FeedsBack(site, lanes, to, b, false);
  const bool mutated = mutant.Strikes("operands", site);
  // In this mode every repeat uses the mask's first bits again.
  const int64_t step = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : lanes.width;
  if (step && !mask) Fail(site, "unsupported", "by an address in the register is not modelled");
  if (step) RequireChip(site, !chip.Is(Chip::k910));
  const int64_t used = !step ? lanes.width : lanes.count >= 0 ? lanes.count : lanes.last * step;
  const Block& bits =
      mask ? ReadLocal(site, kVector, *mask, Spans((used + 7) / 8), read) : RegisterOf(site, core);
  result.Resize(Load(site, a, lanes, first).bytes.size());
  Load(site, b, lanes, second);
  lanes.ForEach([&](int64_t repeat, int lane, int64_t index) {
    const int64_t bit = repeat * step + lane;
    result.Take(index * size, bits.Bit(bit) != mutated ? first : second, index * size, size);
    if (const Shadow why = bits.OfBit(bit)) result.Mark(index * size, size, why);
  });
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to.at, SpansOf(to, lanes), result);
  if (step) RequireSelectsReserve(site, core);
}

}  // namespace opvet::ascend
