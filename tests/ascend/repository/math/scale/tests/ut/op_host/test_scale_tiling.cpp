#include "gtest/gtest.h"
#include "tiling_executor.h"

static TilingInfo info;

static bool Tile(const TilingContextPara& wanted) { return ExecuteTiling(wanted, info); }

TEST(Tiling, ChecksTheKey) {
  ASSERT_TRUE(Tile({64, ge::DT_BF16}));
  EXPECT_EQ(info.key, 2);
}

TEST(Tiling, ChecksTheBlocks) {
  ASSERT_TRUE(Tile({64}));
  EXPECT_EQ(info.blocks, 4);
}

TEST(Tiling, ChecksTheData) {
  ASSERT_TRUE(Tile({64}));
  EXPECT_EQ(info.data[8], 16);
}

TEST(Tiling, ChecksARefusal) { EXPECT_FALSE(Tile({7})); }
TEST(Tiling, ChecksOnlySuccess) { EXPECT_TRUE(Tile({64})); }
TEST(Tiling, CallsNothing) { EXPECT_EQ(info.key, 0); }
TEST(Tiling, IsRefused) { EXPECT_TRUE(Tile({7})); }
TEST(Tiling, Crashes) { EXPECT_TRUE(Tile({64, ge::DT_FLOAT, "crash"})); }
TEST(Tiling, NeedsTheLibrary) { EXPECT_FALSE(Tile({7, ge::DT_FLOAT, "library"})); }

TEST(Tiling, IsForAnotherChip) {
  EXPECT_FALSE(Tile({7, ge::DT_FLOAT, "", R"({"arch": "3510", "cores": [4]})"}));
}
