// What the runtime of a direct launch asks of the model. There, host and device have memories of
// their own, while a gtest file and its kernel share one.
#pragma once

#include "opvet/ascend/interface.h"

namespace opvet::ascend {

enum class Side { kBoth, kHost, kDevice };

// An allocation. `data` is null for the program's ordinary memory, which is the host's.
struct Region {
  uint8_t* data;
  int64_t bytes;
  Side side;
  bool freed;
  const char* name;
};

// A watcher is told of the host's plain loads and stores, or of what a kernel has read and written.
using Watcher = void (*)(Site site, const uint8_t* at, int64_t bytes, bool write);

void Watch(Watcher of_host, Watcher of_kernels);
void* AllocateOn(Side side, size_t bytes);
Region RegionOf(const void* pointer);
// Both ranges must lie inside their allocations.
void CopyBetween(Site site, void* to, const void* from, int64_t bytes);
// `related` is another call, and its `api` says how it bears on this one.
void ReportOnHost(Site site, const char* kind, const char* text, Site related = {});

}  // namespace opvet::ascend
