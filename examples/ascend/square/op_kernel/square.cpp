// y = x * x. Each core works through its tiles, and stops at the end of the tensor.
#include "kernel_operator.h"
#include "square_tiling.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void square(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                             GM_ADDR tiling) {
  GET_TILING_DATA_WITH_STRUCT(SquareTiling, plan, tiling);
  GlobalTensor<DTYPE_X> xs, ys;
  xs.SetGlobalBuffer(reinterpret_cast<__gm__ DTYPE_X*>(x), plan.length);
  ys.SetGlobalBuffer(reinterpret_cast<__gm__ DTYPE_X*>(y), plan.length);

  TPipe pipe;
  TQue<TPosition::VECIN, 1> inputs;
  TQue<TPosition::VECOUT, 1> outputs;
  pipe.InitBuffer(inputs, 2, plan.tileLength * sizeof(DTYPE_X));
  pipe.InitBuffer(outputs, 2, plan.tileLength * sizeof(DTYPE_X));

  for (uint32_t tile = 0; tile < plan.tilesPerCore; ++tile) {
    const uint32_t start = (GetBlockIdx() * plan.tilesPerCore + tile) * plan.tileLength;
    if (start >= plan.length) break;
    const uint32_t left = plan.length - start;
    const uint32_t count = left < plan.tileLength ? left : plan.tileLength;
    const DataCopyExtParams exactly{1, uint32_t(count * sizeof(DTYPE_X)), 0, 0, 0};

    LocalTensor<DTYPE_X> input = inputs.AllocTensor<DTYPE_X>();
    DataCopyPad(input, xs[start], exactly, DataCopyPadExtParams<DTYPE_X>{});
    inputs.EnQue(input);

    input = inputs.DeQue<DTYPE_X>();
    LocalTensor<DTYPE_X> output = outputs.AllocTensor<DTYPE_X>();
    Mul(output, input, input, count);
    outputs.EnQue(output);
    inputs.FreeTensor(input);

    output = outputs.DeQue<DTYPE_X>();
    DataCopyPad(ys[start], output, exactly);
    outputs.FreeTensor(output);
  }
}
