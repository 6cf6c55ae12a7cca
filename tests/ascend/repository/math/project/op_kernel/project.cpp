#include "lib/matmul_intf.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void project(GM_ADDR x, GM_ADDR weight, GM_ADDR y,
                                              GM_ADDR workspace, GM_ADDR tiling) {
  GET_TILING_DATA(plan, tiling);
  const TCubeTiling& cube = plan.cube;
  using Floats = MatmulType<TPosition::GM, CubeFormat::ND, float>;
  TPipe pipe;
  Matmul<Floats, Floats, Floats> mm;
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &cube);
  if (GetBlockIdx() >= cube.usedCoreNum) return;
  const int row = GetBlockIdx() / plan.across * cube.singleCoreM;
  const int column = GetBlockIdx() % plan.across * cube.singleCoreN;
  GlobalTensor<float> a, b, c;
  a.SetGlobalBuffer((float*)x + row * cube.Ka);
  b.SetGlobalBuffer((float*)weight + column);
  c.SetGlobalBuffer((float*)y + row * cube.N + column);
  mm.SetTail(Std::min(cube.singleCoreM, cube.M - row), Std::min(cube.singleCoreN, cube.N - column));
  mm.SetTensorA(a), mm.SetTensorB(b);
  if constexpr (TILING_KEY_IS(0)) {
    while (mm.Iterate()) mm.GetTensorC(c);
  }
  mm.End();
}
