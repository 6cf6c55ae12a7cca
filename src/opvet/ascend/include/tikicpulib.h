// The host side of a kernel test: global memory, and the launch.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "kernel_operator.h"

#ifndef OPVET_CHIP
#define OPVET_CHIP
#endif

// The vendor's headers have a global `dec`, which tests name to settle a clash with this one.
using std::dec;

enum class KernelMode { MIX_MODE, AIC_MODE, AIV_MODE, MIX_AIC_1_1 };

namespace opvet::ascend {

template <typename T>
const void* AsPointer(const T& argument) {
  if constexpr (std::is_convertible_v<T, const void*>) return argument;
  return nullptr;
}

template <typename Kernel, typename... Arguments>
OPVET_PART void RunKernelAt(Site site, const char* text, Kernel& kernel, int64_t blocks,
                            Arguments&... arguments) {
  auto body = [&] { kernel(arguments...); };
  const void* pointers[] = {AsPointer(arguments)..., nullptr};
  Launch(
      site, Chip{OPVET_CHIP}, text, blocks, pointers, sizeof...(arguments),
      [](void* closure) { (*static_cast<decltype(body)*>(closure))(); }, &body);
}

template <typename Kernel, typename... Arguments>
OPVET_CALL void RunKernel(const char* text, Kernel&& kernel, int64_t blocks,
                          Arguments... arguments) {
  RunKernelAt(OPVET_SITE("ICPU_RUN_KF"), text, kernel, blocks, arguments...);
}

}  // namespace opvet::ascend

namespace AscendC {

using ::KernelMode;

inline void* GmAlloc(size_t bytes) { return opvet::ascend::Allocate(bytes); }
inline void GmFree(void* memory) { opvet::ascend::Release(memory); }
inline void SetKernelMode(KernelMode mode) {
  constexpr opvet::ascend::Mix kMixes[] = {{1, 2}, {1, 0}, {0, 1}, {1, 1}};
  opvet::ascend::AskForMix(kMixes[int(mode)]);
}

}  // namespace AscendC

#define ICPU_SET_TILING_KEY(key) (opvet::ascend::TilingKey() = (key))
#define ICPU_RUN_KF(...) opvet::ascend::RunKernel(#__VA_ARGS__, __VA_ARGS__);
