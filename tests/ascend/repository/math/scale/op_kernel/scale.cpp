#include "kernel_operator.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, GM_ADDR tiling) {
  GET_TILING_DATA(plan, tiling);
  if (!TILING_KEY_IS(1)) return;
  const uint32_t share = plan.split.share;
  GlobalTensor<float> xs, ys;
  xs.SetGlobalBuffer((float*)x + GetBlockIdx() * share);
  ys.SetGlobalBuffer((float*)y + GetBlockIdx() * share);
  TPipe pipe;
  TBuf<> buffer;
  pipe.InitBuffer(buffer, share * sizeof(float));
  DataCopy(buffer.Get<float>(), xs, share);
  PipeBarrier<PIPE_ALL>();
  Muls(buffer.Get<float>(), buffer.Get<float>(), plan.factor, share);
  PipeBarrier<PIPE_ALL>();
  DataCopy(ys, buffer.Get<float>(), share);
}
