#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "writers.h"

TEST(Strong, Numel) { Write(at::arange(2, 3).numel()); }
TEST(Strong, Neg) { OPVET_RECORD(at::arange(2, 3).neg()); }
TEST(Strong, Asserts) { EXPECT_EQ(at::arange(2, 3).dim(), 2); }
TEST(Strong, Fill) {
  at::Tensor tensor = at::arange(2, 3);
  tensor.fill_(4);
  OPVET_RECORD(tensor);
}
TEST(Strong, ExpectsAnException) {
  try {
    at::arange(2, 3).cuda();
    Write("returned");
  } catch (const std::exception&) {
    Write("threw");
  }
}
TEST(Cuda, MayThrow) { OPVET_RECORD_MAY_THROW(at::arange(2, 3).cuda()); }
TEST(Strong, ReadsItsException) {
  try {
    Write(at::arange(2, 3).cuda().numel());
  } catch (const std::exception& error) {
    Write(error.what());
  }
}

TEST(Weak, Swallows) {
  int64_t count = 0;
  try {
    count = at::arange(2, 3).cuda().numel();
  } catch (const std::logic_error&) {
    count = 1;
  } catch (...) {  // swallows
    count = 0;
  }
  Write(count);
}
TEST(Weak, Fill) {
  at::Tensor tensor = at::arange(2, 3);
  tensor.fill_(4);
  Write(tensor.numel());
}
TEST(Weak, Neg) {
  const at::Tensor input = at::arange(2, 3), output = input.neg();
  OPVET_RECORD(input);
}
TEST(Weak, Literals) {
  paddle_api_test::FileManerger file("weak.txt");
  file.createFile();
  file << "fine";
}
TEST(Weak, Throws) { OPVET_RECORD(at::arange(2, 3).cuda().neg()); }
TEST(Weak, Nothing) { at::arange(2, 3).dim(); }

TEST(Untried, Constant) { OPVET_RECORD(at::ScalarType::Int); }

TEST(Broken, Fails) { EXPECT_EQ(at::arange(2, 3).dim(), 3); }
