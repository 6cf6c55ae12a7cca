// The scalar unit's counter and caches, and the marks for a profiler.
#pragma once

#include "opvet/ascend/tensors.h"

namespace opvet::ascend {

// A scalar access that does not go by whole cache lines.
OPVET_MODEL void BypassCache(Site site, void* address, Type type, void* value, bool write);
OPVET_MODEL int64_t Cycle(Site site);

}  // namespace opvet::ascend

namespace AscendC {

template <typename T>
OPVET_CALL T ReadGmByPassDCache(T* address) {
  std::remove_const_t<T> value;
  opvet::ascend::BypassCache(OPVET_HERE, (void*)address, opvet::ascend::kType<T>, &value, false);
  return value;
}
template <typename T>
OPVET_CALL void WriteGmByPassDCache(T* address, opvet::ascend::Scalar<T> value) {
  opvet::ascend::BypassCache(OPVET_HERE, address, opvet::ascend::kType<T>, &value, true);
}

OPVET_CALL inline int64_t GetSystemCycle() { return opvet::ascend::Cycle(OPVET_HERE); }

enum class MemDsbT { ALL, DDR, UB, SEQ };

// It orders scalar accesses among themselves, and here those take place at once.
template <MemDsbT memory>
void DataSyncBarrier() {}

// These affect only the speed, or a profile.
inline void ICachePreLoad(int64_t) {}
template <typename T>
void DataCachePreload(const GlobalTensor<uint64_t>&, T) {}
inline void PrintTimeStamp(uint32_t) {}
inline void MetricsProfStart() {}
inline void MetricsProfStop() {}

}  // namespace AscendC

// Released kernels give the same hint as ICachePreLoad by this name, which is undocumented.
#define PRELOAD(length) AscendC::ICachePreLoad(length)
