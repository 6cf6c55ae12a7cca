#include "gtest/gtest.h"
#include "tikicpulib.h"
#include "tiling_executor.h"

extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, GM_ADDR tiling);

// The preprocessor must still tell the types apart, beside the host's enumerators.
#if DT_FLOAT == DT_BF16 || DT_BF16 != 27
#error
#endif
static_assert(static_cast<int>(ge::DT_BF16) == 27 && (int)ge::DT_INT8 == 2);

static float* Launch(int length) {
  TilingInfo info;
  EXPECT_TRUE(ExecuteTiling({length, ge::DT_FLOAT}, info));
  auto *x = (float*)AscendC::GmAlloc(4 * length), *y = (float*)AscendC::GmAlloc(4 * length);
  auto* tiling = (uint8_t*)AscendC::GmAlloc(info.data.size());
  memcpy(tiling, info.data.data(), info.data.size());
  for (int at = 0; at < length; ++at) x[at] = at, y[at] = 0;
  ICPU_SET_TILING_KEY(info.key);
  ICPU_RUN_KF(scale, info.blocks, (uint8_t*)x, (uint8_t*)y, tiling);
  return y;
}

TEST(Scale, IsRightWhereCoresShareEvenly) { EXPECT_EQ(Launch(64)[63], 3 * 63); }
TEST(Scale, LosesItsTail) { EXPECT_EQ(Launch(40)[39], 3 * 39); }
TEST(Scale, ChecksOnlyTheTiling) { Launch(64); }
