#include "pick_key.h"

template <typename T, int kRank, bool kIsWide>
__global__ __aicore__ void pick(GM_ADDR xs, GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {}
