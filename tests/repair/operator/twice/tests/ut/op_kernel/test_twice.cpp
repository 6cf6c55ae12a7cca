// One case for each way in which a test checks nothing.
#include <gtest/gtest.h>

#include "../../../op_kernel/twice.h"
#include "data_utils.h"
#include "tikicpulib.h"

class Twice : public testing::Test {
 protected:
  void SetUp() override { system("cp -r ../../../../tests/ut/op_kernel/data ."); }

  void Launch(int key = 0) {
    ICPU_SET_TILING_KEY(key);
    ICPU_RUN_KF(twice, 1, x, y, nullptr, nullptr);
  }

  void RunWithData(int key = 0) {
    int32_t wanted[kLength];
    for (int at = 0; at < kLength; ++at) wanted[at] = 2 * (((int32_t*)x)[at] = at + 1);
    WriteFile("data/wanted.bin", wanted, kBytes);
    Launch(key);
    WriteFile("data/y.bin", y, kBytes);
  }

  uint8_t *x = (uint8_t*)AscendC::GmAlloc(kBytes), *y = (uint8_t*)AscendC::GmAlloc(kBytes);
};

TEST_F(Twice, IgnoresTheStatus) {
  RunWithData();
  system("cd data && cmp y.bin wanted.bin");
  system("cd data && echo compare y.bin");
}

TEST_F(Twice, OnlyPrints) {
  system("cd data && python3 check_inputs.py");
  ReadFile("data/x.bin", kBytes, x, kBytes);
  Launch();
  WriteFile("data/y.bin", y, kBytes);
  int status = system("cd data && python3 prints.py");
}

TEST_F(Twice, CutsItsDataToZeros) {
  system("cd data && python3 narrow_data.py");
  ReadFile("data/x.bin", kBytes, x, kBytes);
  Launch();
  WriteFile("data/y.bin", y, kBytes);
  system("cd data && python3 prints.py");
}

TEST_F(Twice, HidesAFault) {
  RunWithData(1);
  system("cd data && python3 prints.py");
}

TEST_F(Twice, ComparesAFileWithItself) {
  RunWithData();
  system("cd data && python3 with_itself.py");
}

TEST_F(Twice, HasABrokenScript) {
  RunWithData();
  system("cd data && python3 breaks.py");
}

TEST_F(Twice, LacksAPackage) {
  RunWithData();
  system("python3 -c 'import a_lacking_module'");
}

TEST_F(Twice, NeverCallsItsScript) { RunWithData(); }

TEST_F(Twice, NeverLoadsItsData) {
  system("cd data && python3 random_data.py");
  Launch();
}

TEST_F(Twice, HasNothing) { Launch(); }

TEST_F(Twice, HasNothingAndAFault) { Launch(1); }

TEST_F(Twice, Checks) {
  for (int at = 0; at < kLength; ++at) ((int32_t*)x)[at] = at;
  Launch();
  for (int at = 0; at < kLength; ++at) EXPECT_EQ(((int32_t*)y)[at], 2 * at);
}
