#include "gtest/gtest.h"
#include "tikicpulib.h"
#include "tiling/tiling_api.h"

extern "C" __global__ __aicore__ void project(GM_ADDR x, GM_ADDR weight, GM_ADDR y,
                                              GM_ADDR workspace, GM_ADDR tiling);

static matmul_tiling::MultiCoreMatmulTiling Library(int m, int n, int k, int cores) {
  matmul_tiling::MultiCoreMatmulTiling library;
  library.SetAType({}, {}, matmul_tiling::DataType::DT_FLOAT);
  library.SetOrgShape(m, n, k), library.SetDim(cores);
  return library;
}

// Without `across`, the cores go by the tiling's own split. The model checks the tiling's limits.
static void Project(matmul_tiling::MultiCoreMatmulTiling library, int across = 0) {
  auto* tiling = (ProjectTiling*)AscendC::GmAlloc(sizeof(ProjectTiling));
  ASSERT_EQ(library.GetTiling(tiling->cube), 0);
  int cores, down, parts;
  library.GetCoreNum(cores, down, parts);
  tiling->across = across ? across : parts;
  const int m = tiling->cube.M, n = tiling->cube.N, k = tiling->cube.Ka;
  const auto floats = [](int count) { return (float*)AscendC::GmAlloc(4 * count); };
  float *x = floats(m * k), *weight = floats(k * n), *y = floats(m * n);
  for (int at = 0; at < m * k; ++at) x[at] = at / k;
  for (int at = 0; at < k * n; ++at) weight[at] = at % n + 1;
  ICPU_RUN_KF(project, (cores + 1) / 2, (uint8_t*)x, (uint8_t*)weight, (uint8_t*)y, nullptr,
              (uint8_t*)tiling);
  for (int at = 0; at < m * n; ++at) ASSERT_EQ(y[at], at / n * (at % n + 1) * k);
}

TEST(Project, IsRightWithAnyShapeAndRoom) {
  std::mt19937 random(0);
  for (int round = 0; round < 12; ++round) {
    const int m = 1 + random() % 150, n = 1 + random() % 300, k = 1 + random() % 80,
              cores = 1 + random() % 9;
    const int l1 = 4096 << random() % 8, l0c = 1024 << random() % 8;
    auto library = Library(m, n, k, cores);
    library.SetBufferSpace(l1, l0c);
    TCubeTiling tiling;
    ASSERT_EQ(library.GetTiling(tiling), 0);
    EXPECT_LE(tiling.usedCoreNum, cores);
    EXPECT_LE(4 * tiling.baseM * tiling.baseN, l0c);
    EXPECT_LE(4 * (tiling.baseM + tiling.baseN) * tiling.baseK, l1);
    Project(library);
  }
}

TEST(Project, HasNoTilingForABaseThatCannotBe) {
  TCubeTiling tiling;
  for (const auto [m, n] : {std::pair(24, 16), {512, 16}, {256, 256}}) {
    auto library = Library(256, 256, 8, 1);
    library.SetFixSplit(m, n);
    EXPECT_EQ(library.GetTiling(tiling), -1);
  }
  Project(Library(3, 3, 3, 1));
}

TEST(Project, CountsOnASplitOfRows) { Project(Library(16, 64, 8, 2), 1); }

TEST(Project, IsWrongForTheSplitThatItAskedFor) {
  auto library = Library(16, 64, 8, 2);
  library.SetSingleShape(16, 32);
  Project(library, 1);
}
