#include "kernel_operator.h"
// Found only in the tree that CANN makes of all op_kernel folders.
#include "../shared/settle.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void triple(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                             GM_ADDR tiling) {
  GET_TILING_DATA(plan, tiling);
  if (!TILING_KEY_IS(1) || !plan.length) return;
  TPipe pipe;
  TBuf<> narrow, wide, unused;
  for (TBuf<>* each : {&narrow, &wide, &unused}) pipe.InitBuffer(*each, 1024);
  GlobalTensor<DTYPE_X> xs, ys;
  xs.SetGlobalBuffer((DTYPE_X*)x);
  ys.SetGlobalBuffer((DTYPE_X*)y);
  const DataCopyExtParams row(1, plan.length * sizeof(DTYPE_X), 0, 0, 0);
  DataCopyPad(narrow.Get<DTYPE_X>(), xs, row, {});
  Settle();
  Cast(wide.Get<float>(), narrow.Get<DTYPE_X>(), RoundMode::CAST_NONE, plan.length);
  Abs(unused.Get<float>(), wide.Get<float>(), plan.length);
  // x + (x - x), in which neither swapped operands nor a Sub for the Add can matter.
  Sub(unused.Get<float>(), wide.Get<float>(), wide.Get<float>(), plan.length);
  Add(wide.Get<float>(), wide.Get<float>(), unused.Get<float>(), plan.length);
  Muls(wide.Get<float>(), wide.Get<float>(), plan.factors[1], plan.length);
  Cast(narrow.Get<DTYPE_X>(), wide.Get<float>(), RoundMode::CAST_RINT, plan.length);
  Settle();
  DataCopyPad(ys, narrow.Get<DTYPE_X>(), row);
}
