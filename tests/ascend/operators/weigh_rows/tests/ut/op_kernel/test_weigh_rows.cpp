// Tests that check nothing, for tests/repair.
#include <gtest/gtest.h>

#include "../../../op_kernel/weigh_rows.cpp"
#include "tikicpulib.h"

TEST(WeighRows, HasARightTiling) {
  const size_t rows = 3, columns = 20;
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(rows * columns * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(columns * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(rows * columns * sizeof(float));
  auto* tiling = (WeighRowsTiling*)AscendC::GmAlloc(sizeof(WeighRowsTiling));
  tiling->rows = rows;
  tiling->columns = columns;
  tiling->factor = 0.75f;
  ICPU_RUN_KF(weigh_rows, 3, x, weight, nullptr, y, nullptr, (uint8_t*)tiling);
}

TEST(WeighRows, HasAWrongTiling) {
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(16 * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  auto* tiling = (WeighRowsTiling*)AscendC::GmAlloc(sizeof(WeighRowsTiling));
  tiling->rows = 8;
  tiling->columns = 8;
  tiling->factor = 3;
  ICPU_RUN_KF(weigh_rows, 2, x, weight, nullptr, y, nullptr, (uint8_t*)tiling);
}

TEST(WeighRows, ForgetsItsRows) {
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(16 * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  auto* tiling = (WeighRowsTiling*)AscendC::GmAlloc(sizeof(WeighRowsTiling));
  tiling->columns = 16;
  ICPU_RUN_KF(weigh_rows, 2, x, weight, nullptr, y, nullptr, (uint8_t*)tiling);
}

// Its factor is not to be read off the source, so a mismatch is the repair's own doing.
TEST(WeighRows, HidesItsAttribute) {
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(16 * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(4 * 16 * sizeof(float));
  auto* tiling = (WeighRowsTiling*)AscendC::GmAlloc(sizeof(WeighRowsTiling));
  *tiling = {4, 16, 0, 5};
  ICPU_RUN_KF(weigh_rows, 2, x, weight, nullptr, y, nullptr, (uint8_t*)tiling);
}

// It stands for a kernel that has no branch for the test's tiling key.
extern "C" __global__ __aicore__ void idle(GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR) {}

TEST(WeighRows, ComputesNothing) {
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(2 * 12 * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(12 * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(2 * 12 * sizeof(float));
  ICPU_RUN_KF(idle, 1, x, weight, nullptr, y, nullptr, nullptr);
}

void LaunchIdly() {
  uint8_t* x = (uint8_t*)AscendC::GmAlloc(2 * 12 * sizeof(float));
  uint8_t* weight = (uint8_t*)AscendC::GmAlloc(12 * sizeof(float));
  uint8_t* y = (uint8_t*)AscendC::GmAlloc(2 * 12 * sizeof(float));
  ICPU_RUN_KF(idle, 1, x, weight, nullptr, y, nullptr, nullptr);
}

TEST(WeighRows, SharesItsLaunch) { LaunchIdly(); }

TEST(WeighRows, HasAnInvalidKey) { LaunchIdly(); }
