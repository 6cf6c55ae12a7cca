#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <opvet/calls.h>

TEST(Calls, Copies) {
  at::Tensor self = opvet::Input(at::kFloat, {2, 3});
  OPVET_RECORD_CALL(self.toType(at::kFloat), self);
}

TEST(Calls, WritesAround) {
  at::Tensor self = opvet::Input(at::kFloat, {2, 3}, {8, 2});
  OPVET_RECORD_CALL(void(self.data_ptr<float>()[1] = USE_PADDLE_API), self);
}

TEST(Calls, IsRefused) {
  at::Tensor self = opvet::Input(at::kHalf, {2, 3});
  OPVET_RECORD_CALL_MAY_THROW(self.reshape({5}), self);
}

TEST(Calls, ThrowsUnasked) {
  at::Tensor self = opvet::Input(at::kFloat, {2, 3});
  OPVET_RECORD_CALL(self.reshape({5}), self);
}

TEST(Abs, OfTheFirstElement) {
  OPVET_RECORD(*at::abs(opvet::Input(at::kFloat, {5, 7})).data_ptr<float>());
}
