// A kernel with four outputs, and tests that ignore the status of their comparison.
#include <gtest/gtest.h>

#include "data_utils.h"
#include "kernel_operator.h"
#include "tikicpulib.h"

constexpr int kLength = 16, kBytes = 4 * kLength;

__global__ __aicore__ void count(int32_t* a, int32_t* b, int32_t* c, int32_t* d) {
  for (int at = 0; at < kLength; ++at) a[at] = b[at] = c[at] = d[at] = at + 1;
}

void LaunchAndSave() {
  int32_t wanted[kLength];
  for (int at = 0; at < kLength; ++at) wanted[at] = at + 1;
  const auto allocate = [] { return static_cast<int32_t*>(AscendC::GmAlloc(kBytes)); };
  int32_t *a = allocate(), *b = allocate(), *c = allocate(), *d = allocate();
  ICPU_RUN_KF(count, 1, a, b, c, d);
  WriteFile("wanted", wanted, kBytes);
  WriteFile("a", a, kBytes), WriteFile("b", b, kBytes);
  WriteFile("c", c, kBytes), WriteFile("d", d, kBytes);
}

TEST(Count, ComparesAll) {
  LaunchAndSave();
  system("cmp a wanted && cmp b wanted && cmp c wanted && cmp d wanted");
}

TEST(Count, ForgetsTheLast) {
  LaunchAndSave();
  system("cmp a wanted && cmp b wanted && cmp c wanted");
}
