// Scalar accesses, through a tensor or a plain pointer.
#pragma once

#include "opvet/ascend/model/data_cache.h"
#include "opvet/ascend/model/mutants.h"
#include "opvet/ascend/model/races.h"
#include "opvet/ascend/model/undefined_reads.h"

namespace opvet::ascend {

OPVET_MODEL void MoveBytes(void* to, const void* from, int bytes) {
  const Inside inside;
  memcpy(to, from, bytes);
}

inline void TakeUndefined(uint8_t* bytes, int size, int origin) {
  if (origin == mutant.origin) {
    mutant.reached = true;
  } else {
    undefined_reads.Vary(bytes, size, origin);
  }
}

inline uint8_t* TouchLocal(Site site, Core& core, int64_t address, int64_t size, bool write,
                           Manner manner) {
  Occupy(site, core, kScalar, write, address, address + size, manner);
  uint8_t* bytes = core.memory->bytes + address;
  Shadow* shadow = core.memory->shadow + address;
  for (int64_t byte = 0; byte < size; ++byte) {
    if (write) shadow[byte] = 0;
    if (!shadow[byte]) continue;
    const uint8_t before = bytes[byte], unknown = shadow[byte];
    TakeUndefined(bytes + byte, 1, Named(site, shadow[byte]) >> 8);
    bytes[byte] = (bytes[byte] & unknown) | (before & ~unknown);
  }
  return bytes;
}

OPVET_MODEL void* AccessLocal(Site site, Local at, int64_t offset, int bytes, bool write) {
  const Inside inside;
  CheckOperand(site, at, offset, offset + bytes, write, 1);
  // The flag that the compiler sets after a SetValue covers all earlier scalar writes.
  if (write) running_core->seen[kScalar].Advance(kScalar, running_core->issued[kScalar]);
  return TouchLocal(site, *running_core, at.address + offset, bytes, write, Manner::kWaiting);
}

OPVET_MODEL void* LocalPointer(Site site, Local at) {
  const Inside inside;
  Core& core = CoreAt(site);
  Buffer& buffer = LeasedBuffer(site, at, "reads ");
  buffer.pointed_at = true;
  core.pointers[at.address] = at;
  if (!kWatched) TouchLocal(site, core, buffer.address, buffer.bytes, true, Manner::kWaiting);
  return core.memory->bytes + at.address;
}

// A reference may be read or written, so it waits as a write does.
OPVET_MODEL void* LocalReference(Site site, Local at, int bytes) {
  const Inside inside;
  CheckOperand(site, at, 0, bytes, false, 1);
  Core& core = *running_core;
  Occupy(site, core, kScalar, true, at.address, at.address + bytes, Manner::kWaiting);
  core.buffers[at.buffer].pointed_at = core.buffers[at.buffer].referenced = true;
  return kWatched ? core.memory->bytes + at.address : LocalPointer(site, at);
}

OPVET_MODEL Local TensorAt(Site site, uintptr_t pointer) {
  Core& core = CoreAt(site);
  const int64_t address = pointer - uintptr_t(core.memory->bytes);
  const auto after = core.pointers.upper_bound(address);
  if (after == core.pointers.begin() || address >= kModelledBytes)
    Fail(site, "unsupported", "of an address that is not from GetPhyAddr is not modelled");
  Local place = std::prev(after)->second;
  place.bytes -= address - place.address;
  place.address = address;
  // An address outlives the tensor that gave it.
  place.lease = core.buffers[place.buffer].lease;
  return place;
}

// The compiler makes a scalar access through a tensor wait for a copy to the same place.
OPVET_MODEL void AwaitStores(Site site, const void* at, int bytes) {
  Core& core = CoreAt(site);
  core.stores.ForEachAt(uintptr_t(at), uintptr_t(at) + bytes,
                        [&](const Store& store) { AwaitPipe(core, store.pipe); });
}

// Returns whether the access lies inside its allocation. With `lenient`, unwritten bytes may be
// read.
inline bool TouchGlobal(Site site, Allocation& owner, uint8_t* at, int64_t size, bool write,
                        bool lenient, bool cached = true) {
  CheckGlobal(site, owner, at, 0, size, write, 0);
  const Span part = Clipped(owner, at, {0, size});
  running_core->issuing = kScalar;
  if (part.bytes)
    Record(site, owner, at + part.offset, part.bytes, write ? Mode::kScalarWrite : Mode::kRead);
  // The 910 has no call that flushes the cache, and no page says what it needs instead.
  if (part.bytes && owner.data && !owner.input && !chip.Is(Chip::k910)) {
    const uintptr_t begin = uintptr_t(at + part.offset), end = begin + part.bytes;
    cached ? AccessThroughCache(site, owner, begin, end, write)
           : ReadPastCaches(site, owner, begin, end);
  }
  for (int64_t byte = part.offset; owner.data && byte < part.offset + part.bytes; ++byte) {
    const int64_t offset = at + byte - owner.data;
    if (write) owner.states[offset] = kWritten;
    if (lenient || owner.states[offset] == kWritten) continue;
    if (const int origin = OriginOf(site, owner, offset)) TakeUndefined(at + byte, 1, origin);
  }
  return part.bytes == size;
}

OPVET_MODEL void* AccessGlobal(Site site, Global at, int64_t offset, Type type, int bytes,
                               bool write, bool cached) {
  const Inside inside;
  static std::vector<uint8_t> nowhere;
  AwaitStores(site, at.address + offset, bytes);
  Allocation& owner = Owner(at.base);
  (write ? owner.type : owner.read_type) = type;
  if (TouchGlobal(site, owner, at.address + offset, bytes, write, false, cached))
    return at.address + offset;
  nowhere.assign(bytes, 0);
  return nowhere.data();
}

// Checks a test's read of an output that the kernel wrote in part. launcher.py checks the
// allocations that it has labelled.
inline void CheckUnwritten(Site site, Allocation& owner, int64_t first, int64_t size) {
  if (owner.written.empty() || owner.trusted || owner.workspace || owner.element_bytes) return;
  const void* found = memchr(owner.states + first, kUnwritten, size);
  if (!found || machine().abandoned) return;
  const int64_t offset = static_cast<const uint8_t*>(found) - owner.states;
  const int64_t rest = owner.bytes - offset;
  const uint8_t* end = owner.states + owner.bytes;
  if (FilledUnseen(owner)) return;
  if (offset >= UnwrittenTail(owner)) {
    if (IsNew("tail", &owner)) {
      Tell({"tail", "unchecked",
            Text("The test reads the last ", rest, " bytes of ", owner.name,
                 ", which nothing has written", At(site))});
    }
    return;
  }
  if (!IsNew("unwritten", &owner)) return;
  Announce("unwritten", Text("The test reads ", Describe(owner, uintptr_t(owner.data + offset)),
                             ", which neither it nor the kernel has written. ",
                             std::count(end - owner.bytes, end, kUnwritten), " of the ",
                             owner.bytes, " bytes are unwritten", At(site)));
}

inline void NotePointerWrite(Site site, Core& core, uintptr_t begin, uintptr_t end) {
  Issue(site, kScalar);
  Overlay(core.pointer_writes, Store{begin, end, last_tick, kScalar, false});
}

// Checks a plain load or store in the arena. model.cpp passes these on.
inline void TouchPlainly(const void* place, uint8_t* at, int64_t size, bool write) {
  const Inside inside;
  const Site site = {"A plain pointer", place};
  Core* core = running_core;
  if (uintptr_t(at) - arena < kLocalArenaBytes) {
    if (!core) return;
    const int64_t address = at - core->memory->bytes;
    const auto holds = [=](const Buffer& each) {
      return each.pointed_at && each.address <= address &&
             address + size <= each.address + each.bytes;
    };
    const auto buffer = std::find_if(core->buffers.rbegin(), core->buffers.rend(), holds);
    if (buffer == core->buffers.rend()) {
      Fail(site, "out-of-bounds", write ? "writes" : "reads",
           " outside the local buffers that GetPhyAddr was called on");
    }
    TouchLocal(site, *core, address, size, write, Manner::kUsual);
    // A store through a reference from operator() looks the same, and the compiler orders that.
    if (write && !buffer->referenced) NotePointerWrite(site, *core, address, address + size);
    return;
  }
  Allocation& owner = Owner(at);
  if (!owner.data) return;
  if (core) {
    CheckStores(site, kScalar, at, Spans(size), false, write);
    // Fields of the tiling data that a test leaves at zero are read on purpose.
    if (TouchGlobal(site, owner, at, size, write, owner.tiling)) return;
    if (at < owner.data || at + size > owner.data + RoundUp(owner.bytes + 1, kPageBytes)) Abandon();
    return;
  }
  if (machine().host_watcher) machine().host_watcher(site, at, size, write);
  const Span part = Clipped(owner, at, {0, size});
  const int64_t first = at + part.offset - owner.data;
  if (write) return void(memset(owner.states + first, kWritten, part.bytes));
  CheckUnwritten(site, owner, first, part.bytes);
  if (mutant.is_baseline) mutant.NoteRead(owner, first, part.bytes);
  for (int64_t offset = first; owner.spoiled && offset < first + part.bytes; ++offset) {
    if (owner.states[offset] > kWritten &&
        (offset == first || owner.states[offset] != owner.states[offset - 1]))
      ReportReach(owner, offset);
  }
}

}  // namespace opvet::ascend
