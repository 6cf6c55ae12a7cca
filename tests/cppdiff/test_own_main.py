"""A test file is loaded as a module, and its own main is called all the same."""

TESTS = """
#include <gtest/gtest.h>
TEST(A, Dies) { EXPECT_DEATH(abort(), ""); }
TEST(A, Survives) { EXPECT_DEATH(getpid(), ""); }
TEST(A, SpoilsTearDown) { OPVET_RECORD(setenv("SPOILED", "1", 1)); }
TEST(A, SpoilsMain) { OPVET_RECORD(setenv("STATUS", "1", 1)); }
struct Surroundings : testing::Environment {
  void TearDown() override { ASSERT_FALSE(getenv("SPOILED")); }
};
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  testing::AddGlobalTestEnvironment(new Surroundings);
  return RUN_ALL_TESTS() || getenv("STATUS");
}
"""


def test_what_main_sets_up_or_returns_decides_a_case(opvet, project):
    (project / "own.cpp").write_text(TESTS)
    result = opvet("diff", "own.cpp", cwd=project)
    assert result.status("A.Dies") == "passed"
    assert result.kinds("A.Survives") == result.kinds("A.SpoilsTearDown") == {"assertion"}
    assert "main fails (exit status 1)" in result.said("A.SpoilsMain")
