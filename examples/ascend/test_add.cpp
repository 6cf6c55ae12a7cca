// The same test twice: as kernel tests are often written, and as it should be.
#include <gtest/gtest.h>

#include "add.h"
#include "tikicpulib.h"

class Add : public testing::Test {
 protected:
  static constexpr uint32_t kLength = 2048, kBlocks = 8, kTiles = 8;

  static float* Floats() { return static_cast<float*>(AscendC::GmAlloc(kLength * sizeof(float))); }

  void Launch() {
    auto* tiling = static_cast<AddTiling*>(AscendC::GmAlloc(sizeof(AddTiling)));
    *tiling = {kLength, kTiles};
    AscendC::SetKernelMode(KernelMode::AIV_MODE);
    ICPU_RUN_KF(add, kBlocks, (uint8_t*)x, (uint8_t*)y, (uint8_t*)z, nullptr, (uint8_t*)tiling);
    AscendC::GmFree(tiling);
  }

  void TearDown() override {
    for (float* each : {x, y, z}) AscendC::GmFree(each);
  }

  float *x = Floats(), *y = Floats(), *z = Floats();
};

// Fills nothing and reads nothing. GoogleTest passes it, whatever the kernel computes.
TEST_F(Add, BeforeReview) { Launch(); }

TEST_F(Add, AfterReview) {
  for (uint32_t at = 0; at < kLength; ++at) {
    x[at] = at;
    y[at] = 2.0f * at;
  }
  Launch();
  for (uint32_t at = 0; at < kLength; ++at) EXPECT_EQ(z[at], x[at] + y[at]) << "element " << at;
}
