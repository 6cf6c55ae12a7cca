// The bounds of the program's ordinary allocations, so that a copy past the end of one is seen.
//
// These functions replace the C library's, through which `new` and std::vector allocate too.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "opvet/ascend/sides.h"

extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void __libc_free(void* memory);
}

namespace opvet::direct {

using HeapBlocks = std::map<uint8_t*, int64_t, std::less<>>;

inline std::mutex heap_lock;
inline thread_local bool holds_heap_lock = false;

// The map is never destroyed, since memory is still freed after static destructors have run.
inline HeapBlocks& LiveBlocks() {
  static auto* const blocks = new HeapBlocks;
  return *blocks;
}

// Calls `use` with the sizes of all live allocations. The map's own allocations are left out.
template <typename Use>
void WithHeap(Use use) {
  if (holds_heap_lock) return;
  const std::lock_guard<std::mutex> held(heap_lock);
  holds_heap_lock = true;
  use(LiveBlocks());
  holds_heap_lock = false;
}

inline void* Remembered(void* memory, size_t bytes) {
  if (memory) WithHeap([=](HeapBlocks& blocks) { blocks[static_cast<uint8_t*>(memory)] = bytes; });
  return memory;
}

inline void* Forgotten(void* memory) {
  if (memory) WithHeap([=](HeapBlocks& blocks) { blocks.erase(static_cast<uint8_t*>(memory)); });
  return memory;
}

// Returns the allocation that holds an address. Its `data` is null if there is none.
inline ascend::Region HeapRegionOf(const void* pointer) {
  ascend::Region region = {nullptr, 0, ascend::Side::kHost, false, "memory from malloc or new"};
  const auto* at = static_cast<const uint8_t*>(pointer);
  WithHeap([&](HeapBlocks& blocks) {
    const auto after = blocks.upper_bound(at);
    if (after == blocks.begin()) return;
    const auto [data, bytes] = *std::prev(after);
    if (at < data + bytes) region.data = data, region.bytes = bytes;
  });
  return region;
}

}  // namespace opvet::direct

// They are weak, since a program may have an allocator of its own.
extern "C" {
__attribute__((weak)) void* malloc(size_t bytes) noexcept {
  return opvet::direct::Remembered(__libc_malloc(bytes), bytes);
}
__attribute__((weak)) void* calloc(size_t count, size_t bytes) noexcept {
  return opvet::direct::Remembered(__libc_calloc(count, bytes), count * bytes);
}
__attribute__((weak)) void* realloc(void* memory, size_t bytes) noexcept {
  return opvet::direct::Remembered(__libc_realloc(opvet::direct::Forgotten(memory), bytes), bytes);
}
__attribute__((weak)) void free(void* memory) noexcept {
  __libc_free(opvet::direct::Forgotten(memory));
}
}
