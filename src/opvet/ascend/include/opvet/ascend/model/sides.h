// The memories of host and device, and what a copy between them does to undefined bytes.
#pragma once

#include "opvet/ascend/model/mutants.h"

namespace opvet::ascend {

void Watch(Watcher of_host, Watcher of_kernels) {
  machine().host_watcher = of_host;
  machine().kernel_watcher = of_kernels;
  PadTensors();
  atexit([] { mutant.TellReads(); });
}

void* AllocateOn(Side side, size_t bytes) {
  const Inside inside;
  Allocation& made = Owner(Allocate(bytes));
  made.side = side;
  made.name = side == Side::kHost ? "host memory" : "device memory";
  if (side == Side::kDevice) memset(made.data, kGarbage, std::min<int64_t>(made.bytes, kGapBytes));
  return made.data;
}

Region RegionOf(const void* pointer) {
  const Allocation& owner = Owner(pointer);
  return {owner.data, owner.bytes, owner.data ? owner.side : Side::kHost, owner.freed,
          owner.name.c_str()};
}

// The host's line is sought on its stack, since a library may have made the access for it.
OPVET_RARE void ReportOnHost(Site site, const char* kind, const char* text, Site related) {
  if (!IsNew(kind, site.address)) return;
  const std::string more = related.address ? Text("\n  ", related.api, " ", LineOf(related)) : "";
  Announce(kind, Text(site.api, " ", text, "\n  at \x01", Stack(), "\x02", more));
}

// A program often copies a whole buffer, and looks at only a part. So undefined bytes arrive as
// garbage, with a "doubt" event that becomes a finding if the program's check then fails.
OPVET_RARE inline void CastDoubt(Site site, const Allocation& owner, int64_t first, int64_t bytes,
                                 uint8_t* copy) {
  int64_t unwritten = 0, first_unwritten = 0;
  for (int64_t at = first, last = kWritten; at < first + bytes; ++at) {
    const int state = owner.states[at];
    if (state == kWritten || state == mutant.origin) continue;
    copy[at - first] = kGarbage;
    if (state == kUnwritten && !unwritten++) first_unwritten = at;
    if (state == kUnwritten || std::exchange(last, state) == state || !IsNewOrigin(state)) continue;
    Tell({"doubt", machine().origins[state].kind, ReachOf(owner, at)});
  }
  if (!unwritten || machine().abandoned || !IsNew("unwritten", &owner)) return;
  Tell({"doubt", "unwritten",
        Text(site.api, " copies ", unwritten, " bytes that nothing has written, from ",
             Describe(owner, uintptr_t(owner.data + first_unwritten)), " on", At(site))});
}

OPVET_RARE void CopyBetween(Site site, void* to, const void* from, int64_t bytes) {
  const Inside inside;
  Allocation &target = Owner(to), &source = Owner(from);
  const int64_t first = static_cast<const uint8_t*>(from) - source.data;
  const bool is_result = source.side == Side::kDevice && target.side != Side::kDevice;
  const bool is_defined = AllWritten(source, uintptr_t(from), bytes) ||
                          (source.side == Side::kHost && FilledUnseen(source));
  memmove(to, from, bytes);
  if (is_result && mutant.is_baseline) mutant.NoteRead(source, first, bytes);
  if (is_result && !is_defined) CastDoubt(site, source, first, bytes, static_cast<uint8_t*>(to));
  if (!target.data) return;
  uint8_t* states = target.states + (static_cast<uint8_t*>(to) - target.data);
  if (is_defined || is_result) return void(memset(states, kWritten, bytes));
  memmove(states, source.states + first, bytes);
  target.spoiled |= source.spoiled;
  target.complete = false;
}

}  // namespace opvet::ascend
