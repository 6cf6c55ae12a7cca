// A Paddle custom operator for the CPU: x / (1 + |x|).
#include <cmath>
#include <vector>

#include "paddle/extension.h"

std::vector<paddle::Tensor> Forward(const paddle::Tensor& x) {
  paddle::Tensor y = paddle::empty_like(x);
  PD_DISPATCH_FLOATING_TYPES(x.type(), "softsign", ([&] {
                               const data_t* in = x.data<data_t>();
                               data_t* out = y.data<data_t>();
                               for (int64_t i = 0; i < x.numel(); ++i) {
                                 out[i] = in[i] / (1 + std::abs(in[i]));
                               }
                             }));
  return {y};
}

std::vector<paddle::Tensor> Backward(const paddle::Tensor& x, const paddle::Tensor& dy) {
  paddle::Tensor dx = paddle::empty_like(x);
  PD_DISPATCH_FLOATING_TYPES(x.type(), "softsign_grad", ([&] {
                               const data_t* in = x.data<data_t>();
                               const data_t* grad = dy.data<data_t>();
                               data_t* out = dx.data<data_t>();
                               for (int64_t i = 0; i < x.numel(); ++i) {
                                 const data_t below = 1 + std::abs(in[i]);
                                 out[i] = grad[i] / (below * below);
                               }
                             }));
  return {dx};
}

PD_BUILD_OP(example_softsign).Inputs({"X"}).Outputs({"Y"}).SetKernelFn(PD_KERNEL(Forward));

PD_BUILD_GRAD_OP(example_softsign)
    .Inputs({"X", paddle::Grad("Y")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(Backward));
