#include <gtest/gtest.h>

#include <cstdlib>
#include <stdexcept>

static int runs = getenv("CRASH_EARLY") ? (abort(), 0) : 0;
static volatile int* volatile nowhere = nullptr;
static int Deeper(int depth) { return Deeper(depth + 1) + runs; }
static void Spin() { runs += 0; }

TEST(Mishap, SeesFreshState) { EXPECT_EQ(runs++, 0); }
TEST(Mishap, Fails) { EXPECT_EQ(++runs, 2); }
TEST(Mishap, Crashes) { *nowhere = ++runs; }
// clang-format off
TEST(Mishap, Hangs) { while (!nowhere) Spin(); }
// clang-format on
TEST(Mishap, Recurses) { Deeper(0); }
TEST(Mishap, Throws) { throw std::runtime_error("thrown here"); }
TEST(Mishap, Exits) { exit(0); }
TEST(Mishap, Skips) { GTEST_SKIP() << "no device"; }
TEST(Mishap, DISABLED_Off) { FAIL(); }

int main() { return 7; }
