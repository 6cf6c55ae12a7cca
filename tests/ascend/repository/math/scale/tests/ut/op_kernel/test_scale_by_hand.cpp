// It includes the host's headers, and yet fills the kernel's plain struct. Nothing defines DTYPE_X.
#include "../../../op_host/scale_tiling.h"
#include "gtest/gtest.h"
#include "log/log.h"
#include "tikicpulib.h"

extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, GM_ADDR tiling);

TEST(Scale, IsTiledByHand) {
  auto* x = (DTYPE_X*)AscendC::GmAlloc(8 * sizeof(float));
  auto* y = (float*)AscendC::GmAlloc(8 * sizeof(float));
  auto* tiling = (ScaleTiling*)AscendC::GmAlloc(sizeof(ScaleTiling));
  tiling->split.share = 8, tiling->factor = 3;
  for (int at = 0; at < 8; ++at) x[at] = at;
  ICPU_SET_TILING_KEY(1);
  ICPU_RUN_KF(scale, 1, (uint8_t*)x, (uint8_t*)y, (uint8_t*)tiling);
  EXPECT_EQ(y[7], 21);
}
