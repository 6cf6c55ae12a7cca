// One source for libtorch and for Paddle's ATen layer. Run `opvet diff .` in this folder.
#include <ATen/ATen.h>
#include <ATen/ops/sum.h>
#include <gtest/gtest.h>
#include <torch/all.h>

namespace {

at::Tensor Grid() { return at::arange(12, at::kFloat).reshape({3, 4}); }

TEST(Slice, Rows) { OPVET_RECORD(Grid().slice(0, 1, 3)); }

TEST(Slice, EveryOtherElement) {
  at::Tensor line = at::arange(10, at::kFloat);
  OPVET_RECORD(line.slice(0, 0, 10, 2));
}

TEST(Reshape, InfersOneSize) {
  const at::Tensor column = Grid().reshape({-1, 1});
  EXPECT_EQ(column.dim(), 2);
  OPVET_RECORD(column.sizes());
  OPVET_RECORD(column.scalar_type());
  OPVET_RECORD(column.device().type());
}

TEST(Reshape, RefusesAnotherCount) { OPVET_RECORD_MAY_THROW(Grid().reshape({5})); }

TEST(Sum, OfFloats) { OPVET_RECORD(at::sum(at::full({1000}, 0.1, at::kFloat))); }

TEST(Sum, OfDoubles) { OPVET_RECORD(at::sum(at::ones({4}, at::kDouble))); }

TEST(Narrow, Columns) { OPVET_RECORD(Grid().narrow(1, 1, 2)); }

}  // namespace
