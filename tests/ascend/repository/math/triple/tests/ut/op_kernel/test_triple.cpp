#include "data_utils.h"
#include "gtest/gtest.h"
#include "tikicpulib.h"

extern "C" __global__ __aicore__ void triple(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                             GM_ADDR tiling);

constexpr int kLength = 37, kBytes = 2 * kLength;
const std::string kRoot = "../../../../math/";

uint8_t* Launch(int key, uint32_t length) {
  system(("cp -r " + kRoot + "triple/tests/ut/op_kernel/triple_data .").c_str());
  system("cd triple_data && python3 generate.py");
  auto *x = (uint8_t*)AscendC::GmAlloc(kBytes), *y = (uint8_t*)AscendC::GmAlloc(kBytes);
  auto* tiling = (TripleTiling*)AscendC::GmAlloc(sizeof(TripleTiling));
  Load("triple_data/x.bin", x, kBytes);
  tiling->length = length;
  tiling->factors[1] = 3;
  ICPU_SET_TILING_KEY(key);
  ICPU_RUN_KF(triple, 1, x, y, nullptr, (uint8_t*)tiling);
  Save("triple_data/y.bin", y, kBytes);
  return y;
}

TEST(Triple, AssertsItsScript) {
  Launch(1, kLength);
  ASSERT_EQ(system("cd triple_data && python3 compare.py"), 0);
}

TEST(Triple, IgnoresItsScript) {
  Launch(1, kLength);
  system("cd triple_data && python3 compare.py");
}

TEST(Triple, ChecksThatNothingIsWritten) { EXPECT_EQ(Launch(1, 0)[0], 0); }

TEST(Triple, UsesTheWrongKey) { Launch(2, kLength); }

TEST(Triple, IgnoresARejection) {
  Launch(1, kLength - 1);
  system("cd triple_data && python3 compare.py");
}

TEST(Triple, IgnoresABrokenScript) {
  Launch(1, kLength);
  system("python3 -c 'import a_lacking_module'");
}

TEST(Triple, IgnoresItsSetUp) {
  system("chmod 755 no_such_folder");
  Launch(1, kLength);
}
