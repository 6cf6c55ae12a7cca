// Times the example's kernel on a million floats, with every check on.
#include <gtest/gtest.h>

#include <ctime>

#include "add.h"
#include "tikicpulib.h"

void Time(uint32_t tile) {
  constexpr uint32_t kLength = 1 << 20, kBlocks = 8;
  double best = 1e9;
  for (int round = 0; round < 5; ++round) {
    uint8_t *x, *y, *z;
    for (uint8_t** each : {&x, &y, &z}) *each = (uint8_t*)AscendC::GmAlloc(kLength * sizeof(float));
    for (uint8_t* each : {x, y}) memset(each, 1, kLength * sizeof(float));
    auto* tiling = static_cast<AddTiling*>(AscendC::GmAlloc(sizeof(AddTiling)));
    *tiling = {kLength, kLength / kBlocks / tile};
    const clock_t start = clock();
    ICPU_RUN_KF(add, kBlocks, x, y, z, nullptr, (uint8_t*)tiling);
    best = std::min(best, 1e3 * (clock() - start) / CLOCKS_PER_SEC);
  }
  FAIL() << "tiles of " << tile << ": " << best << " ms";
}

TEST(Million, LargeTiles) { Time(4096); }
TEST(Million, MediumTiles) { Time(256); }
TEST(Million, SmallTiles) { Time(32); }
