// y = 2 * x, on 64 integers. With tiling key 1 it has a fault.
#pragma once

#include "kernel_operator.h"

constexpr int kLength = 64, kBytes = kLength * sizeof(int32_t);

extern "C" __global__ __aicore__ void twice(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                            GM_ADDR tiling) {
  using namespace AscendC;
  TPipe pipe;
  TBuf<> buffer;
  pipe.InitBuffer(buffer, kBytes);
  GlobalTensor<int32_t> xs, ys;
  xs.SetGlobalBuffer((int32_t*)x);
  ys.SetGlobalBuffer((int32_t*)y);
  LocalTensor<int32_t> values = buffer.Get<int32_t>();
  DataCopy(values, xs, kLength);
  PipeBarrier<PIPE_ALL>();
  Muls(values, values, 2, TILING_KEY_IS(1) ? kLength - 8 : kLength);
  PipeBarrier<PIPE_ALL>();
  DataCopy(ys, values, kLength);
}
