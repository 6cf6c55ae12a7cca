// Scalar accesses that bypass the cache, and the counter of cycles.
#pragma once

#include "opvet/ascend/model/scalars.h"
#include "opvet/ascend/system.h"

namespace opvet::ascend {

// Stops a core that polls for another's write. Cores run in turn, so that write would never come.
OPVET_RARE OPVET_MODEL void NotePoll(Site site, const void* address) {
  const Inside inside;
  static std::map<const void*, int> polls;
  static uint32_t tick;
  if (std::exchange(tick, last_tick) != last_tick) polls.clear();
  if (++polls[address] > kMostPolls) Fail(site, "unsupported", kPolling);
}

OPVET_RARE OPVET_MODEL void BypassCache(Site site, void* address, Type type, void* value,
                                        bool write) {
  const Inside inside;
  static Block element;
  RequireType(site, type,
              kIntegers64 | kTypes<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t>);
  const Global at = {static_cast<uint8_t*>(address), static_cast<uint8_t*>(address)};
  const int size = SizeOf(type);
  if (!write) NotePoll(site, address);
  if (!write) return void(memcpy(value, AccessGlobal(site, at, 0, type, size, false, false), size));
  AwaitStores(site, address, size);
  memcpy(element.Resize(size).bytes.data(), value, size);
  running_core->issuing = kScalar;
  WriteGlobal(site, at, Spans(size), element, type, Mode::kWrite);
}

OPVET_RARE OPVET_MODEL int64_t Cycle(Site site) {
  const Inside inside;
  Report(site, "note", "counts calls of the API here, since the model keeps no time");
  return steps;
}

}  // namespace opvet::ascend
