// DataCopy and DataCopyPad.
#pragma once

#include "opvet/ascend/cube_interface.h"
#include "opvet/ascend/model/blocks.h"
#include "opvet/ascend/model/mutants.h"
#include "opvet/ascend/model/queues.h"
#include "opvet/ascend/model/races.h"

namespace opvet::ascend {

// These are the documented limits of blockCount and blockLen.
constexpr int64_t kMostRows = 4095, kMostRowBytes = 2097151;

// Returns whether there is anything to copy.
inline bool Validate(Site site, Transfer& copy, const uint8_t* global = nullptr) {
  if (copy.exact) RequireChip(site, !chip.Is(Chip::k910, Chip::k310P));
  if (!copy.exact && uintptr_t(global) & (copy.element_bytes - 1))
    Report(site, "alignment", "is given a global address that splits an element of ",
           copy.element_bytes, " bytes");
  if (const int64_t lost = copy.exact ? 0 : copy.row_bytes % kBlockBytes) {
    Report(site, "alignment", "is asked for ", copy.row_bytes,
           " bytes, and the hardware moves only ", copy.row_bytes - lost,
           ": whole blocks of 32. DataCopyPad takes any length");
    copy.row_bytes -= lost;
  }
  if (copy.row_bytes & (copy.element_bytes - 1))
    Report(site, "alignment", "is given blockLen ", copy.row_bytes, ", which splits an element of ",
           copy.element_bytes, " bytes");
  if (copy.rows > kMostRows)
    Report(site, "capacity", "is given blockCount ", copy.rows, "; the most is ", kMostRows);
  if (copy.rows && copy.row_bytes > kMostRowBytes)
    Fail(site, "capacity", "is asked for ", copy.row_bytes, " bytes at once; the most is ",
         kMostRowBytes);
  if (copy.rows * copy.row_bytes > 2 * kMostRowBytes)
    Fail(site, "out-of-bounds", "is asked for ", copy.rows * copy.row_bytes,
         " bytes, far more than local memory holds");
  return copy.rows > 0 && copy.row_bytes > 0;
}

// Lays the rows out as they arrive in local memory, each padded to whole blocks.
OPVET_APART const Block& Padded(Site site, const Transfer& copy, const Block& rows, int64_t width) {
  const int64_t size = copy.element_bytes, left = copy.left * size;
  const std::vector<uint8_t>& preset = running_core->padding;
  const void* value = copy.padding                     ? copy.padding
                      : int64_t(preset.size()) == size ? preset.data()
                                                       : nullptr;
  if (std::max(copy.left, copy.right) * size > kBlockBytes)
    Report(site, "capacity", "pads ", std::max(copy.left, copy.right) * size,
           " bytes on one side; the most is 32");
  if (size == 8 && copy.padding && *static_cast<const uint64_t*>(copy.padding))
    Report(site, "capacity", "pads a 64-bit type with a value other than 0");
  static Block padded;
  padded.Resize(copy.rows * width);
  const bool asked = copy.left || copy.right;
  const Shadow garbage =
      asked && !value
          ? Undefined(OriginAt(site, "uninitialized", "pads with garbage, since isPad is false"))
          : 0;
  for (int64_t row = 0; row < copy.rows; ++row) {
    const int64_t start = row * width, source = row * copy.row_bytes;
    const auto pad = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at + size <= end; at += size) {
        if (!asked && copy.row_bytes >= size) {
          padded.Take(at, rows, source, size);
        } else {
          value ? memcpy(&padded.bytes[at], value, size) : memset(&padded.bytes[at], 0xFF, size);
          padded.Mark(at, size, garbage);
        }
      }
    };
    pad(start, start + left);
    padded.Take(start + left, rows, source, copy.row_bytes);
    pad(start + left + copy.row_bytes, start + width);
  }
  return padded;
}

// Cores run in turn, so one that copies a flag in until it changes would never stop.
OPVET_OFTEN void NoteCopyIn(Site site, Core& core, const void* address) {
  const decltype(core.last_copy_in) now = {address, core.issued[kVector], core.issued[kOutbound]};
  core.polls = std::exchange(core.last_copy_in, now) == now ? core.polls + 1 : 0;
  if (core.polls > kMostPolls) Fail(site, "unsupported", kPolling);
}

OPVET_MODEL void CopyIn(Site site, const Local& to, Global from, Transfer&& copy) {
  const Inside inside;
  static Block rows;
  if (!IsForThisCore(site, IsInCube(to))) return;
  Core& core = Issue(site, kInbound);
  if (!Validate(site, copy, from.address)) return;
  if (!IsInCube(to)) NoteCopyIn(site, core, from.address);
  uint8_t* start = Owner(from.base).data;
  const bool missing = mutant.Strikes("copy", site),
             stuck = start && from.address != start && mutant.Strikes("start", site);
  const bool shifted = copy.row_bytes > copy.element_bytes && mutant.Strikes("offset", site);
  if (stuck) from.address = start;
  const Spans source = Rows(copy.rows, copy.row_bytes, copy.source_gap);
  if (MayOvertakeStores(core, kInbound))
    CheckStores(site, kInbound, from.address, source, false, false);
  ReadGlobal(site, from, source, rows);
  Owner(from.base).read_type = copy.type;
  if (mutant.started()) mutant.Vary(from.address, copy.type, rows);
  if (missing) std::fill(rows.bytes.begin(), rows.bytes.end(), 0);
  // Rotated, since what lies past the end would give the fault away.
  if (shifted)
    std::rotate(rows.bytes.begin(), rows.bytes.begin() + copy.element_bytes, rows.bytes.end());
  if (missing || shifted || stuck) mutant.Taint(rows);
  const int64_t width =
      RoundUp(copy.row_bytes + (copy.left + copy.right) * copy.element_bytes, kBlockBytes);
  WriteLocal(site, kInbound, to, Rows(copy.rows, width, copy.destination_gap),
             width == copy.row_bytes ? rows : Padded(site, copy, rows, width));
}

OPVET_APART void CombineAtomically(Site site, Global to, const Spans& target, Block& rows) {
  static Block old;
  static Numbers ours, theirs;
  const Core& core = *running_core;
  const Type type = core.atomic_type;
  RequireType(site, type, kSigned | kTypes<int8_t, bfloat16_t>);
  RequireModelled(site, type, kIntegers64);
  double* a = Decode(type, rows, ours);
  const double* b = Decode(type, ReadGlobal(site, to, target, old, Mode::kAtomic), theirs);
  const bool adds = !strcmp(core.atomic, "Add"), is_max = !strcmp(core.atomic, "Max");
  const int size = SizeOf(type);
  for (size_t at = 0; at < ours.size(); ++at) {
    a[at] = adds ? a[at] + b[at] : is_max ? Larger(a[at], b[at]) : Smaller(a[at], b[at]);
    rows.Mark(at * size, size, Either(rows.OfElement(at, size), old.OfElement(at, size)));
  }
  Encode(type, a, ours.size(), rows.bytes.data());
}

// Writes to global memory from a pipe, in the core's atomic mode.
OPVET_OFTEN void StoreRows(Site site, Pipe pipe, Global to, Type type, const Spans& target,
                           Block& rows) {
  const Core& core = *running_core;
  if (core.atomic && core.atomic_type != type)
    Report(site, "dtype", "copies ", NameOf(type), " in the atomic mode for ",
           NameOf(core.atomic_type));
  CheckStores(site, pipe, to.address, target, core.atomic, true);
  if (core.atomic) CombineAtomically(site, to, target, rows);
  WriteGlobal(site, to, target, rows, type, core.atomic ? Mode::kAtomic : Mode::kWrite);
}

OPVET_MODEL void CopyOut(Site site, Global to, const Local& from, Transfer&& copy) {
  const Inside inside;
  static Block rows;
  if (!IsForThisCore(site, IsInCube(from))) return;
  const Core& core = Issue(site, kOutbound);
  if (copy.exact && mutant.Strikes("remainder", site)) {
    copy.source_gap +=
        RoundUp(copy.row_bytes, kBlockBytes) - copy.row_bytes / kBlockBytes * kBlockBytes;
    copy.destination_gap += copy.row_bytes % kBlockBytes;
    copy.row_bytes -= copy.row_bytes % kBlockBytes;
    mutant.reached = true;
  }
  if (!Validate(site, copy, to.address)) return;
  if (mutant.is_baseline) mutant.busy_cores.insert(core.index);
  const Allocation& owner = Owner(to.base);
  const uint64_t to_middle = owner.data + owner.bytes / 2 - to.address;
  if (to_middle < uint64_t(copy.rows * (copy.row_bytes + copy.destination_gap)) &&
      mutant.Strikes("tile", site))
    return void(mutant.reached = true);
  const int64_t slack = RoundUp(copy.row_bytes, kBlockBytes) - copy.row_bytes;
  ReadLocal(site, kOutbound, from, Rows(copy.rows, copy.row_bytes, slack + copy.source_gap), rows);
  StoreRows(site, kOutbound, to, copy.type, Rows(copy.rows, copy.row_bytes, copy.destination_gap),
            rows);
}

OPVET_MODEL void CopyAcross(Site site, const Local& to, const Local& from, Transfer&& copy) {
  const Inside inside;
  static Block rows;
  if (IsInCube(to) || IsInCube(from)) return CopyToTable(site, copy.type, to, from, copy);
  Issue(site, kVector);
  if (!Validate(site, copy)) return;
  ReadLocal(site, kVector, from, Rows(copy.rows, copy.row_bytes, copy.source_gap), rows);
  WriteLocal(site, kVector, to, Rows(copy.rows, copy.row_bytes, copy.destination_gap), rows);
}

// Fill writes the value to the local memory after the kernel's buffers, and copies it out of there.
// It waits neither for earlier uses of that memory, nor for its copy to end.
inline void StageFill(Site site, Global to, int size, const void* value, int64_t count) {
  static Block staged;
  Core& core = Issue(site, kVector);
  const Local stage = AddBuffer(core, core.used_bytes[kUnified], kBlockBytes);
  staged.Resize(kBlockBytes);
  for (int at = 0; at < kBlockBytes; at += size) memcpy(&staged.bytes[at], value, size);
  WriteLocal(site, kVector, stage, Spans(kBlockBytes), staged, kBlockBytes, true);
  Learn(core.seen[kOutbound], Drained(core, kVector));
  Issue(site, kOutbound);
  ReadLocal(site, kOutbound, stage, Spans(kBlockBytes), staged);
  CheckStores(site, kOutbound, to.address, Spans(count * size), false, true);
  Barrier(site, PIPE_MTE3);
}

OPVET_MODEL void FillGlobal(Site site, Global to, Type type, const void* value, int64_t count,
                            bool waits) {
  const Inside inside;
  static Block part;
  const int64_t size = SizeOf(type), step = kModelledBytes / size;
  CheckGlobal(site, Owner(to.base), to.address, 0, count * size, true, 0);
  if (type == Type::kOther) Fail(site, "unsupported", "of this type is not modelled");
  if (count <= 0 || !IsForThisCore(site, false)) return;
  waits ? Barrier(site, PIPE_ALL) : StageFill(site, to, size, value, count);
  if (waits) running_core->issuing = kScalar;
  for (int64_t done = 0; done < count && uint64_t(done * size) < kArenaBytes;
       done += step, to.address += step * size) {
    part.Resize(std::min(step, count - done) * size);
    if (!Clipped(Owner(to.base), to.address, {0, int64_t(part.bytes.size())}).bytes) break;
    for (size_t at = 0; at < part.bytes.size(); at += size) memcpy(&part.bytes[at], value, size);
    WriteGlobal(site, to, Spans(part.bytes.size()), part, type, Mode::kWrite);
  }
}

OPVET_MODEL void SetAtomic(const char* operation, Type type) {
  Core& core = CoreAt({"SetAtomic", nullptr});
  core.atomic = operation;
  core.atomic_type = type;
}

OPVET_MODEL void SetPadding(const void* value, int bytes) {
  const auto* first = static_cast<const uint8_t*>(value);
  CoreAt({"SetPadValue", nullptr}).padding.assign(first, first + bytes);
}

}  // namespace opvet::ascend
