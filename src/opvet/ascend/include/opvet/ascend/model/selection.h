// Compare and Select. Definedness follows each bit of a mask, and only the lane that is chosen.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

inline bool Holds(CMPMODE mode, double a, double b) {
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
    default:
      return a != b;
  }
}

OPVET_MODEL void CompareLanes(Site site, Extent extent, Local to, Operand a, Operand b,
                              CMPMODE mode) {
  const Inside inside;
  static Block first, second, bits;
  static Numbers as, bs;
  const int size = SizeOf(a.type);
  // The hardware ignores the mask, and works in whole repeats.
  Lanes lanes = Begin(site, extent, size);
  const int64_t skipped = std::max<int64_t>(lanes.count, 0) % lanes.width;
  lanes.last -= skipped > 0;
  lanes.count = lanes.last * lanes.width;
  if (!lanes.count && !skipped) return;
  RequireType(site, a.type, mode == CMPMODE::EQ ? kReals | kTypes<int32_t> : kReals);
  const bool mutated = mutant.Strikes("instruction", site);
  Decode(a.type, Load(site, a, lanes, first), as);
  Decode(a.type, Load(site, b, lanes, second), bs);
  bits.Resize(lanes.count / 8).bytes.assign(lanes.count / 8, 0);
  for (int64_t at = 0; at < lanes.count; ++at) {
    bits.bytes[at / 8] |= (Holds(mode, as[at], bs[at]) != mutated) << at % 8;
    if (const Shadow why = Either(first.OfElement(at, size), second.OfElement(at, size))) {
      Shadow& shadow = bits.Shadows()[at / 8];
      shadow = Either(shadow, (why & 0xFF00) | 1 << at % 8);
    }
  }
  if (mutated) mutant.Taint(bits);
  WriteLocal(site, kVector, to, Spans(lanes.count / 8), bits);
  if (!skipped) return;
  const std::string text =
      Text("skips the last ", skipped, " of its ", lanes.count + skipped,
           " elements, since the hardware compares whole repeats of 256 bytes");
  Report(site, "note", text);
  const int64_t begin = to.address + lanes.count / 8,
                end = std::min(begin + (skipped + 7) / 8,
                               CheckOperand(site, to, 0, 0, true, kBlockBytes));
  for (int64_t at = begin; at < end; ++at)
    machine().core->memory->shadow[at] = Undefined(OriginAt(site, "alignment", text));
}

OPVET_MODEL void SelectLanes(Site site, Extent extent, Operand to, Local mask, Operand a, Operand b,
                             SELMODE mode) {
  const Inside inside;
  static Block first, second, bits, result;
  const int size = SizeOf(to.type);
  const Lanes lanes = Begin(site, extent, size);
  if (!lanes.last) return;
  RequireType(site, to.type, kReals);
  FeedsBack(site, lanes, to, a, false), FeedsBack(site, lanes, to, b, false);
  const bool mutated = mutant.Strikes("operands", site);
  // In this mode every repeat uses the mask's first bits again.
  const int64_t step = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : lanes.width;
  const Core& core = *machine().core;
  if (step && core.reserve_taken_at.api && IsNew("capacity", site.address)) {
    Announce("capacity", Text("Select needs the last 8 KiB of the unified buffer, which leaves ",
                              chip.buffer_bytes - chip.SelectBytes(),
                              " bytes, and the kernel's buffers take ", core.used_bytes, At(site),
                              "\n  they pass the limit at ", LineOf(core.reserve_taken_at)));
  }
  const int64_t used = !step ? lanes.width : lanes.count >= 0 ? lanes.count : lanes.last * step;
  ReadLocal(site, kVector, mask, Spans((used + 7) / 8), bits);
  result.Resize(Load(site, a, lanes, first).bytes.size());
  Load(site, b, lanes, second);
  lanes.ForEach([&](int64_t repeat, int lane, int64_t index) {
    const int64_t bit = repeat * step + lane;
    result.Take(index * size, bits.Bit(bit) != mutated ? first : second, index * size, size);
    if (const Shadow why = bits.OfBit(bit)) result.Mark(index * size, size, why);
  });
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to.at, SpansOf(to, lanes), result);
}

}  // namespace opvet::ascend
