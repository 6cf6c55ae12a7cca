#include "kernel_operator.h"

using namespace AscendC;

// With fault 1 it rounds rows down to whole blocks. With fault 2 it loses its place after row 255.
// Variant 3 is right, and takes its weights from the last row of a matrix of three.
// With fault 4 it does nothing, and its output starts as zeros.
extern "C" __global__ __aicore__ void weigh_rows(GM_ADDR x, GM_ADDR weight, GM_ADDR order,
                                                 GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {
  GET_TILING_DATA(plan, tiling);
  if (plan.fault == 4) return;
  GlobalTensor<float> xs, weights, ys;
  GlobalTensor<int32_t> orders;
  xs.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(x));
  weights.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(weight));
  orders.SetGlobalBuffer(reinterpret_cast<__gm__ int32_t*>(order));
  ys.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(y));
  TPipe pipe;
  TBuf<TPosition::VECCALC> first, second;
  pipe.InitBuffer(first, plan.columns * sizeof(float));
  pipe.InitBuffer(second, plan.columns * sizeof(float));
  const LocalTensor<float> row = first.Get<float>(), scales = second.Get<float>();

  const uint32_t bytes = plan.columns * sizeof(float);
  const DataCopyExtParams whole{1, bytes, 0, 0, 0}, blocks{1, bytes / 32 * 32, 0, 0, 0};
  const uint32_t offset = plan.fault == 3 ? 2 * plan.columns : 0;
  DataCopyPad(scales, weights[offset], whole, DataCopyPadExtParams<float>{});
  for (uint32_t at = GetBlockIdx(); at < plan.rows; at += GetBlockNum()) {
    uint32_t source = TILING_KEY_IS(1) ? orders.GetValue(at) : at;
    if (plan.fault == 2) source %= 256;
    DataCopyPad(row, xs[source * plan.columns], whole, DataCopyPadExtParams<float>{});
    PipeBarrier<PIPE_ALL>();
    Mul(row, row, scales, plan.columns);
    Muls(row, row, plan.factor, plan.columns);
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(ys[at * plan.columns], row, plan.fault == 1 && bytes > 32 ? blocks : whole);
    PipeBarrier<PIPE_ALL>();
  }
}
