// The variable FAIL_IN names the part around the cases that goes wrong.
#include <gtest/gtest.h>
#include <signal.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>

static bool FailsIn(const char* part) {
  return getenv("FAIL_IN") && !strcmp(getenv("FAIL_IN"), part);
}

static int runs = FailsIn("loading") ? (abort(), 0) : 0;
static volatile int* volatile nowhere = nullptr;
static int Deeper(int depth) { return Deeper(depth + 1) + runs; }
static void Spin() { runs += 0; }
static bool is_set_up = false;

TEST(One, SeesFreshState) { EXPECT_EQ(runs++, 0); }
TEST(One, Fails) { EXPECT_EQ(++runs, 2); }
TEST(One, Crashes) { *nowhere = ++runs; }
// clang-format off
TEST(One, Hangs) { while (!nowhere) Spin(); }
TEST(One, Babbles) { while (!nowhere) printf("%999d\n", runs); }
// clang-format on
TEST(One, Recurses) { Deeper(0); }
TEST(One, Throws) { throw std::runtime_error("thrown here"); }
TEST(One, Exits) { exit(0); }
TEST(One, Signals) { raise(SIGRTMIN + 1); }
TEST(One, Survives) { EXPECT_DEATH(runs++, ""); }
TEST(One, Dies) { EXPECT_DEATH(std::ifstream("data") ? abort() : exit(0), ""); }
TEST(One, Waits) { system(getenv("COMMAND")); }
TEST(One, Skips) { GTEST_SKIP() << "no device"; }
TEST(One, DISABLED_Off) { FAIL(); }

struct Never : testing::TestWithParam<int> {};
TEST_P(Never, Instantiated) {}

struct Suite : testing::Test {
  static void SetUpTestSuite() { ASSERT_FALSE(FailsIn("SetUpTestSuite")); }
  static void TearDownTestSuite() { ASSERT_FALSE(FailsIn("TearDownTestSuite")); }
};
TEST_F(Suite, Holds) { EXPECT_TRUE(is_set_up); }

struct Surroundings : testing::Environment {
  void SetUp() override { ASSERT_TRUE(is_set_up = !FailsIn("SetUp")); }
  void TearDown() override { ASSERT_FALSE(FailsIn("TearDown")); }
};

struct Registered : testing::Test {
  void TestBody() override { FAIL() << "it ran"; }
};

int main(int argc, char** argv) {
  if (FailsIn("start")) return 0;
  testing::InitGoogleTest(&argc, argv);
  testing::GTEST_FLAG(filter) = "One.*";
  testing::AddGlobalTestEnvironment(new Surroundings);
  testing::RegisterTest("Made", "in-main", nullptr, nullptr, __FILE__, __LINE__,
                        [] { return new Registered; });
  if (getenv("STYLE")) testing::GTEST_FLAG(death_test_style) = getenv("STYLE");
  if (FailsIn("flags")) testing::GTEST_FLAG(list_tests) = true;
  const int status = RUN_ALL_TESTS();
  if (FailsIn("end")) abort();
  exit(FailsIn("main") ? 7 : status);
}
