// z = x + y in Ascend C. Each core takes an equal share, and works through it in tiles.
#pragma once

#include "kernel_operator.h"

struct AddTiling {
  uint32_t totalLength;
  uint32_t tileNum;  // For each core.
};

extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR workspace,
                                          GM_ADDR tiling);
