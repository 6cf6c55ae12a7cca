#include "kernel_operator.h"
#include "kernel_operator_list_tensor_intf.h"

using namespace AscendC;

// It works element by element, so a sweep cannot afford its longest shapes.
extern "C" __global__ __aicore__ void add_lists(GM_ADDR x, GM_ADDR steps, GM_ADDR sums,
                                                GM_ADDR workspace, GM_ADDR tiling) {
  ListTensorDesc inputs(x), outputs(sums);
  GlobalTensor<float> step, sum;
  step.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(steps));
  for (uint32_t at = 0; at < inputs.GetSize(); ++at) {
    uint64_t shape[8], length = 1;
    TensorDesc<float> tensor;
    tensor.SetShapeAddr(shape);
    inputs.GetDesc(tensor, at);
    for (uint32_t axis = 0; axis < tensor.GetDim(); ++axis) length *= shape[axis];
    const GlobalTensor<float> values = tensor.GetDataObj();
    sum.SetGlobalBuffer(outputs.GetDataPtr<float>(at));
    const float amount = step.GetValue(at);
    for (uint64_t each = 0; each < length; ++each)
      sum.SetValue(each, values.GetValue(each) + amount);
  }
}
