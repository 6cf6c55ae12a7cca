#include "kernel_operator.h"
#include "planted_tiling.h"

using namespace AscendC;

// Mode 0 has one tile on each core, and the others have several.
template <uint32_t kMode>
__global__ __aicore__ void planted(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR workspace,
                                   GM_ADDR tiling) {
  GET_TILING_DATA_WITH_STRUCT(PlantedTiling, plan, tiling);
  if (kMode == 2 && plan.fault == kEmptyBranch) return;
  GlobalTensor<float> xs, ys, zs;
  xs.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(x));
  ys.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(y));
  zs.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(z));
  TPipe pipe;
  TBuf<TPosition::VECCALC> first, second;
  pipe.InitBuffer(first, plan.tile * sizeof(float));
  pipe.InitBuffer(second, plan.tile * sizeof(float));
  const LocalTensor<float> a = first.Get<float>(), b = second.Get<float>();

  const uint32_t begin = GetBlockIdx() * plan.share;
  const uint32_t end = begin + plan.share < plan.length ? begin + plan.share : plan.length;
  for (uint32_t at = begin; at < (kMode ? end : begin + 1); at += plan.tile) {
    const uint32_t count = end - at < plan.tile ? end - at : plan.tile;
    const auto floats = [](uint32_t count) { return DataCopyExtParams{1, 4 * count, 0, 0, 0}; };
    while (plan.fault == kHangs && count == 1) xs.GetValue(0);
    DataCopyPad(a, xs[at], floats(count), DataCopyPadExtParams<float>{});
    DataCopyPad(b, ys[plan.fault == kWrongOffset ? begin : at], floats(count),
                DataCopyPadExtParams<float>{});
    PipeBarrier<PIPE_ALL>();
    plan.fault == kWrongFormula ? Sub(a, a, b, count) : Add(a, a, b, count);
    PipeBarrier<PIPE_ALL>();
    uint32_t written = plan.fault == kRoundedTail ? (count + 7) / 8 * 8 : count;
    if (plan.fault == kWholeTile) written = plan.tile;
    if (plan.fault != kNoOutput) DataCopyPad(zs[at], a, floats(written));
    if (plan.fault == kWritesInput) DataCopyPad(ys[at], a, floats(count));
    PipeBarrier<PIPE_ALL>();
  }
}
