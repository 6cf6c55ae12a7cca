#include "add.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR workspace,
                                          GM_ADDR tiling) {
  GET_TILING_DATA_WITH_STRUCT(AddTiling, plan, tiling);
  const uint32_t share = plan.totalLength / GetBlockNum(), tile = share / plan.tileNum;
  const uint32_t start = share * GetBlockIdx();
  GlobalTensor<float> xs, ys, zs;
  xs.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(x) + start, share);
  ys.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(y) + start, share);
  zs.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(z) + start, share);

  TPipe pipe;
  TQue<TPosition::VECIN, 1> inputs;
  TQue<TPosition::VECOUT, 1> sums;
  pipe.InitBuffer(inputs, 2, 2 * tile * sizeof(float));
  pipe.InitBuffer(sums, 2, tile * sizeof(float));

  for (uint32_t done = 0; done < share; done += tile) {
    LocalTensor<float> both = inputs.AllocTensor<float>();
    DataCopy(both, xs[done], tile);
    DataCopy(both[tile], ys[done], tile);
    inputs.EnQue(both);

    both = inputs.DeQue<float>();
    LocalTensor<float> sum = sums.AllocTensor<float>();
    Add(sum, both, both[tile], tile);
    sums.EnQue(sum);
    inputs.FreeTensor(both);

    sum = sums.DeQue<float>();
    DataCopy(zs[done], sum, tile);
    sums.FreeTensor(sum);
  }
}
