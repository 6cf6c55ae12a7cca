// A careful test: it has a tail, and checks every element. But its tiling is typed in.
#include <gtest/gtest.h>

#define DTYPE_X float
#include "../../../op_kernel/square.cpp"
#include "tikicpulib.h"

TEST(Square, GivesEveryElementItsSquare) {
  constexpr uint32_t kLength = 10'000, kBlocks = 3;
  auto* x = static_cast<float*>(GmAlloc(kLength * sizeof(float)));
  auto* y = static_cast<float*>(GmAlloc(kLength * sizeof(float)));
  auto* tiling = static_cast<SquareTiling*>(GmAlloc(sizeof(SquareTiling)));
  for (uint32_t at = 0; at < kLength; ++at) x[at] = 0.5f + at % 1000;
  *tiling = {kLength, 4096, 1};

  SetKernelMode(KernelMode::AIV_MODE);
  ICPU_RUN_KF(square, kBlocks, (uint8_t*)x, (uint8_t*)y, nullptr, (uint8_t*)tiling);

  for (uint32_t at = 0; at < kLength; ++at) EXPECT_EQ(y[at], x[at] * x[at]) << "element " << at;
  for (void* each : {(void*)x, (void*)y, (void*)tiling}) GmFree(each);
}
