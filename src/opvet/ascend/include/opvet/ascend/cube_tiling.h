// TCubeTiling and its documented constraints. Kernels and host code both include this.
#pragma once

#include <cstdint>

// The fields are in the order that public tests use. The documentation leaves some of them out.
// clang-format off
#define OPVET_FIELDS_TCubeTiling(X)                                                                \
  X(usedCoreNum) X(M) X(N) X(Ka) X(Kb) X(singleCoreM) X(singleCoreN) X(singleCoreK) X(baseM)       \
  X(baseN) X(baseK) X(depthA1) X(depthB1) X(stepM) X(stepN) X(isBias) X(transLength)               \
  X(iterateOrder) X(shareMode) X(shareL1Size) X(shareL0CSize) X(shareUbSize) X(batchM) X(batchN)   \
  X(singleBatchM) X(singleBatchN) X(stepKa) X(stepKb) X(depthAL1CacheUB) X(depthBL1CacheUB)        \
  X(dbL0A) X(dbL0B) X(dbL0C) X(ALayoutInfoB) X(ALayoutInfoS) X(ALayoutInfoN) X(ALayoutInfoG)       \
  X(ALayoutInfoD) X(BLayoutInfoB) X(BLayoutInfoS) X(BLayoutInfoN) X(BLayoutInfoG) X(BLayoutInfoD)  \
  X(CLayoutInfoB) X(CLayoutInfoS1) X(CLayoutInfoN) X(CLayoutInfoG) X(CLayoutInfoS2) X(BatchNum)    \
  X(mxTypePara)
// clang-format on

namespace AscendC::tiling {

struct TCubeTiling {
#define OPVET_MEMBER(name) int32_t name = 0;
  OPVET_FIELDS_TCubeTiling(OPVET_MEMBER)
#undef OPVET_MEMBER
};

}  // namespace AscendC::tiling

namespace opvet::ascend {

// The cube works on fractals of 16 rows of 32 bytes, and sums in four bytes.
constexpr int kFractalRows = 16, kFractalBytes = 512, kSumBytes = 4;

// The sizes of the cube's memories on the 910B, in bytes.
struct CubeRoom {
  int64_t l1 = 512 << 10, l0a = 64 << 10, l0b = 64 << 10, l0c = 128 << 10, bias_table = 1 << 10;
};

// Returns what a tiling needs of each memory. A double buffer that is left at zero counts as one.
constexpr CubeRoom RoomFor(const AscendC::tiling::TCubeTiling& tiling, int input_bytes,
                           int bias_bytes) {
  const auto buffers = [](int given) { return given == 2 ? 2 : 1; };
  const int64_t a = int64_t{tiling.baseM} * tiling.baseK * input_bytes;
  const int64_t b = int64_t{tiling.baseN} * tiling.baseK * input_bytes;
  const int64_t bias = tiling.isBias ? int64_t{tiling.baseN} * bias_bytes : 0;
  return {a * tiling.depthA1 + b * tiling.depthB1 + bias, a * buffers(tiling.dbL0A),
          b * buffers(tiling.dbL0B),
          int64_t{tiling.baseM} * tiling.baseN * kSumBytes * buffers(tiling.dbL0C), bias};
}

}  // namespace opvet::ascend
