// Written as comparison tests were before opvet: results go through a FileManerger, as text.
// It opens with the same heavy headers as examples/diff, so that the two share their builds.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/all.h>

#include <string>

#include "../src/file_manager.h"

extern paddle_api_test::ThreadSafeParam g_custom_param;

namespace at {
namespace test {

class Written : public ::testing::Test {
 protected:
  void SetUp() override {
    board = at::full({5, 3}, 0.25, at::kFloat);
    results.openAppend();
  }
  void TearDown() override { results.saveFile(); }

  at::Tensor board;
  paddle_api_test::FileManerger results{g_custom_param.get()};
};

TEST_F(Written, Extents) {
  for (const int64_t extent : board.sizes()) results << std::to_string(extent) << " ";
}
TEST_F(Written, Element) { results << std::to_string(board.data_ptr<float>()[7]); }
TEST_F(Written, DeviceIndex) { results << std::to_string(board.get_device()); }
TEST_F(Written, ThirdExtent) { results << std::to_string(board.sizes()[2]); }
TEST_F(Written, Flipped) { results << std::to_string(board.flip({0}).numel()); }

TEST(Fresh, CopiesBeforeAnyOperatorHasRun) {
  float columns[] = {7, 8, 9, 10, 11, 12};
  OPVET_RECORD(at::from_blob(columns, {2, 3}, {1, 2}).contiguous());
}

}  // namespace test
}  // namespace at
