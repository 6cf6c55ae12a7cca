// The cube unit. For each rule, a right kernel and the same kernel with one fault, as in rules.cpp.
// Every right kernel must leave the product of A and B in C, and so tests the model's values too.
#include <gtest/gtest.h>

#include "lib/matmul_intf.h"
#include "tikicpulib.h"

using namespace AscendC;

constexpr int kM = 32, kN = 48, kK = 32, kWork = 16384;

// Small whole numbers, whose products and sums are exact in every type.
int A(int row, int step) { return (row * 7 + step * 3 + row * step) % 7 - 3; }
int B(int step, int column) { return (step * 5 + column + step * column) % 5 - 2; }
int C(int row, int column) {
  int sum = 0;
  for (int step = 0; step < kK; ++step) sum += A(row, step) * B(step, column);
  return sum;
}

template <typename T, bool transposes = false, CubeFormat format = CubeFormat::ND>
using In = MatmulType<TPosition::GM, format, T, transposes>;
template <HardEvent event>
void Order() {
  SetFlag<event>(7), WaitFlag<event>(7);
}

struct Block {
  Block(GM_ADDR output, GM_ADDR workspace, bool wrong) : wrong(wrong) {
    c.SetGlobalBuffer((float*)output);
    work.SetGlobalBuffer((float*)workspace);
    tiling.M = tiling.singleCoreM = kM, tiling.N = tiling.singleCoreN = kN;
    tiling.Ka = tiling.Kb = tiling.singleCoreK = kK;
    tiling.baseM = tiling.baseK = 16, tiling.baseN = 32;
    tiling.stepM = tiling.stepN = tiling.stepKa = tiling.stepKb = tiling.depthA1 = tiling.depthB1 =
        1;
  }

  // Inputs are made before the launch, each of exactly its size.
  static inline uint8_t *halves[4], *floats[2], *bytes[2], *nz, *ones, *scales;
  template <typename T>
  static GlobalTensor<T> Tensor(uint8_t* data) {
    GlobalTensor<T> made;
    return made.SetGlobalBuffer((T*)data), made;
  }
  template <typename T>
  static LocalTensor<T> At(TPosition position, int address = 0, int bytes = 8192) {
    return {position, uint32_t(address), uint32_t(bytes / sizeof(T))};
  }

  // With the high-level API.
  template <typename Object>
  void Give(Object& object) {
    object.SetTensorA(a), object.SetTensorB(b);
  }
  void Multiply(GlobalTensor<float> to) { mm.Init(&tiling), Give(mm), mm.IterateAll<false>(to); }
  void CopyOut(LocalTensor<float> from) {
    PipeBarrier<PIPE_ALL>(), DataCopy(c, from, kM * kN), PipeBarrier<PIPE_ALL>();
  }

  // With the cube's own instructions. B is read transposed, which is how L0B holds it.
  void CopyIn() {
    DataCopy(a1, a, {1, kM, kK, 0, kK, kM, 1, 0});
    DataCopy(b1, bt, {1, kN, kK, 0, kK, kN, 1, 0});
    Order<HardEvent::MTE2_MTE1>();
  }
  void LoadA() {
    for (int row = 0; row < 2; ++row)
      LoadData(a2[row * 512], a1[row * 256], LoadData2DParams(0, 2, 2, 0, 0, false, 0));
  }
  void LoadB() { LoadData(b2, b1, LoadData2DParams(0, 6, 1, 0, 0, false, 0)); }
  void Load() { CopyIn(), LoadA(), LoadB(), Order<HardEvent::MTE1_M>(); }
  void Sum() { Mmad(sums, a2, b2, product), Order<HardEvent::M_FIX>(); }
  void Drain() { Fixpipe(c, sums, drain); }

  const bool wrong;
  GlobalTensor<half> a = Tensor<half>(halves[0]), b = Tensor<half>(halves[1]);
  GlobalTensor<half> at = Tensor<half>(halves[2]), bt = Tensor<half>(halves[3]);
  GlobalTensor<float> c, work;
  TPipe pipe;
  TCubeTiling tiling;
  Matmul<In<half>, In<half>, In<float>> mm;
  LocalTensor<float> t = At<float>(TPosition::VECIN), sums = At<float>(TPosition::CO1);
  LocalTensor<half> a1 = At<half>(TPosition::A1), b1 = At<half>(TPosition::B1, 8192);
  LocalTensor<half> a2 = At<half>(TPosition::A2), b2 = At<half>(TPosition::B2);
  MmadParams product = {kM, kN, kK, 0, false, true};
  FixpipeParamsV220 drain = {kN, kM, kM, kN, false};
};

template <typename T, typename Element>
uint8_t* Filled(int rows, int columns, Element element) {
  T* data = (T*)GmAlloc(rows * columns * sizeof(T));
  for (int at = 0; at < rows * columns; ++at) data[at] = element(at / columns, at % columns);
  return (uint8_t*)data;
}

template <typename Rule>
void Try(bool wrong, KernelMode mode, int blocks) {
  Block::halves[0] = Filled<half>(kM, kK, A), Block::halves[1] = Filled<half>(kK, kN, B);
  Block::halves[2] = Filled<half>(kK, kM, [](int step, int row) { return A(row, step); });
  Block::halves[3] = Filled<half>(kN, kK, [](int column, int step) { return B(step, column); });
  Block::floats[0] = Filled<float>(kM, kK, A), Block::floats[1] = Filled<float>(kK, kN, B);
  Block::bytes[0] = Filled<int8_t>(kM, kK, A), Block::bytes[1] = Filled<int8_t>(kK, kN, B);
  Block::nz = Filled<half>(3 * kK, 16,
                           [](int row, int column) { return B(row % kK, row / kK * 16 + column); });
  Block::ones = Filled<float>(1, kN, [](int, int column) { return column; });
  // A scale of 2 or 4, and low bits that the hardware drops.
  Block::scales =
      Filled<uint64_t>(1, kN, [](int, int column) { return column % 2 ? 0x40801FFF : 0x40001FFF; });
  auto *c = (float*)GmAlloc(kM * kN * 4), *workspace = (float*)GmAlloc(kWork * 4);
  auto kernel = [=](GM_ADDR c, GM_ADDR workspace) { Rule{{c, workspace, wrong}}.Run(); };
  SetKernelMode(mode);
  ICPU_RUN_KF(kernel, blocks, (uint8_t*)c, (uint8_t*)workspace);
  for (int at = 0; at < kM * kN; ++at) ASSERT_EQ(c[at], C(at / kN, at % kN)) << at;
}

#define RULE_ON(Name, mode, blocks)                                       \
  struct Name##Rule : Block {                                             \
    void Run();                                                           \
  };                                                                      \
  TEST(Name, Right) { Try<Name##Rule>(false, KernelMode::mode, blocks); } \
  TEST(Name, Wrong) { Try<Name##Rule>(true, KernelMode::mode, blocks); }  \
  void Name##Rule::Run()
#define RULE(Name) RULE_ON(Name, AIC_MODE, 1)

// clang-format off
RULE(TailPastTheEnd) {
  mm.Init(&tiling), Give(mm), mm.SetTail(20), mm.IterateAll(c);
  mm.SetTensorA(a[20 * kK]), mm.SetTail(12 + wrong);
  mm.IterateAll(c[20 * kN]);  // out-of-bounds: reads 64 bytes past the end
}
RULE(TransposedWithoutLeave) {
  Matmul<In<half, true>, In<half, true>, In<float>> both;
  both.Init(&tiling), both.SetTensorA(at, true), both.SetTensorB(bt, true), both.IterateAll(c), both.End();
  mm.Init(&tiling), mm.SetTensorA(a), mm.SetTensorB(bt, wrong);
  mm.IterateAll(work);  // capacity: MatmulType does not allow
}
RULE(BaseTooLargeForL0C) {
  Matmul<In<half>, In<half, false, CubeFormat::NZ>, In<float>> packed;
  tiling.baseM = 128, tiling.baseN = 256, tiling.dbL0C = 1 + wrong;
  packed.Init(&tiling), packed.SetTensorA(a), packed.SetTensorB(Tensor<half>(nz));
  packed.IterateAll(c);  // capacity: needs 262144 bytes of L0C
}
RULE(BaseOffTheFractals) {
  tiling.baseM = 16 + 8 * wrong, tiling.iterateOrder = 1;
  mm.Init(&tiling), Give(mm);
  while (mm.Iterate()) mm.GetTensorC(c);  // alignment: 24 by 32 by 16
}
RULE(TilingLeftAtZero) {
  static constexpr auto fixed = GetMatmulApiTiling<In<half>, In<half>, In<float>, In<float>>(
      GetMMConfig<MatmulConfigMode::CONFIG_MDL>(MatmulShapeParams{kM, kN, kK, 16, 16, 16}));
  Matmul<In<half>, In<half>, In<float>, In<float>, fixed> constant;
  constant.Init(nullptr), Give(constant), constant.IterateAll(c), constant.End();
  tiling.stepKa -= wrong, mm.Init(&tiling), Give(mm);
  mm.IterateAll(work);  // capacity: stepKa is 0
}
RULE(DepthThatDoesNotMatchItsSteps) {
  tiling.stepKb = 2, tiling.depthB1 = wrong ? 1 : 4, mm.Init(&tiling), Give(mm);
  mm.IterateAll(c);  // capacity: depthB1 is 1
}
RULE(DepthWithRoomForMoreBlocks) {
  tiling.depthA1 = wrong ? 8 : 2, mm.Init(&tiling), Give(mm);
  mm.IterateAll(c);  // note: depthA1 is 8
}
RULE(SecondObjectBeforeTheFirstEnds) {
  Matmul<In<half>, In<half>, In<float>> second;
  Multiply(work), Multiply(work);
  if (!wrong) mm.End();
  second.Init(&tiling), Give(second);
  second.IterateAll(c);  // note: with no End between
}
RULE_ON(FlagThatMatmulUsesToo, MIX_AIC_1_1, 1) {
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);
  Give(mm), mm.IterateAll(c);
  CrossCoreSetFlag<0, PIPE_MTE3>(2 - wrong);  // unsupported: Matmul uses flags 0 to 1
  CrossCoreWaitFlag(2 - wrong);
}
RULE(BiasThatTheTilingLacks) {
  tiling.isBias = !wrong, mm.Init(&tiling), Give(mm), mm.SetBias(Tensor<float>(ones));
  mm.IterateAll(work);  // capacity: isBias is 0
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, work.GetValue(at) - at % kN);
}
RULE(PartialSumOfManyTiles) {
  tiling.baseM = wrong ? 16 : kM, tiling.baseN = kN, tiling.singleCoreK = 16;
  mm.Init(&tiling), Give(mm), mm.Iterate();
  mm.SetTensorA(a[16]), mm.SetTensorB(b[16 * kN]);
  mm.Iterate(true);  // capacity: one base tile
  mm.GetTensorC(c);
}
RULE(IntegersWithNoScale) {
  Matmul<In<int8_t>, In<int8_t>, In<half>, In<int32_t>> narrow;
  const auto scaled = work.ReinterpretCast<half>();
  narrow.Init(&tiling), narrow.SetTensorA(Tensor<int8_t>(bytes[0])), narrow.SetTensorB(Tensor<int8_t>(bytes[1]));
  if (!wrong) narrow.SetQuantVector(Tensor<uint64_t>(scales));
  while (narrow.Iterate()) narrow.GetTensorC(scaled);  // uninitialized: no scale
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, float(scaled.GetValue(at)) / (at % 2 ? 4 : 2));
}
RULE(GarbageFactor) {
  const auto factor = work.ReinterpretCast<half>();
  for (int at = wrong; at < kM * kK; ++at) factor.SetValue(at, a.GetValue(at));
  DataCacheCleanAndInvalid<half, CacheLine::ENTIRE_DATA_CACHE>(factor);
  mm.Init(&tiling), mm.SetTensorA(factor), mm.SetTensorB(b);
  mm.IterateAll(c);  // uninitialized: reaches byte 0 of c
}
// The two halves of A are a batch, and both are multiplied by B.
RULE(BatchesThatDoNotDivide) {
  using Halves = MatmulType<TPosition::GM, CubeFormat::ND, half, false, LayoutMode::NORMAL>;
  Matmul<Halves, Halves, MatmulType<TPosition::GM, CubeFormat::ND, float, false, LayoutMode::NORMAL>> batched;
  tiling.singleCoreM = kM / 2, batched.Init(&tiling), Give(batched);
  batched.IterateBatch(c, 2, wrong ? 3 : 1, false);  // capacity: batches of 2 and 3
}
RULE(ReducedPrecision) {
  Matmul<In<float>, In<float>, In<float>> wide;
  wide.Init(&tiling), wide.SetTensorA(Tensor<float>(floats[0])), wide.SetTensorB(Tensor<float>(floats[1])), wide.SetHF32(wrong);
  wide.IterateAll(c);  // unsupported: HF32
}
// Each of the four vector cores takes a quarter of K.
RULE_ON(SplitDepthWithoutAtomics, MIX_MODE, 2) {
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);
  if (GetBlockIdx() == 0) InitOutput(c, kM * kN);
  SyncAll();
  mm.SetSingleShape(kM, kN, 8), mm.SetTensorA(a[8 * GetBlockIdx()]), mm.SetTensorB(b[8 * kN * GetBlockIdx()]);
  mm.IterateAll(c, !wrong);  // race: writes too
}
RULE_ON(ResultReadWithoutWaiting, MIX_AIC_1_1, 1) {
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);
  Give(mm), mm.IterateAll<false>(work, 0, false, true);
  if (!wrong) mm.WaitIterateAll();
  DataCopy(t, work, kM * kN);  // race: an earlier IterateAll may still be writing
  CopyOut(t);
}
RULE_ON(TileTooLargeForItsTensor, MIX_AIC_1_1, 1) {
  Matmul<In<half>, In<half>, MatmulType<TPosition::VECIN, CubeFormat::ND, float>> local;
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), local, &tiling);
  const auto tile = At<float>(TPosition::VECIN, 0, 16 * 32 * 4 - 32 * wrong);
  Give(local), local.Iterate<false>();
  for (int at = 0; at < 4; ++at) {
    local.GetTensorC<false>(tile, 0, true);  // out-of-bounds: writes 32 bytes past the end
    const uint16_t blocks = at < 2 ? 4 : 2;
    DataCopy(c[at % 2 * 16 * kN + at / 2 * 32], tile, {16, blocks, 0, uint16_t(6 - blocks)});
  }
}
RULE_ON(MatmulWithNoCubeCore, MIX_MODE, 1) {
  if (wrong) { KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY); }
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);
  Give(mm);
  if (GetSubBlockIdx() == 0) mm.IterateAll(c);  // race: the launch has none
}

// Each vector core copies half of what the cube core has made.
RULE_ON(FlagOnTheWrongPipe, AIV_MODE, 1) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_1);
  KERNEL_TASK_TYPE(0, KERNEL_TYPE_MIX_AIC_1_2);
  KERNEL_TASK_TYPE(1, KERNEL_TYPE_AIC_ONLY);
  mm.Init(&tiling), Give(mm);
  mm.IterateAll<false>(work);  // race: which core 0 reads
  if ASCEND_IS_AIC return wrong ? CrossCoreSetFlag<2, PIPE_MTE2>(8) : CrossCoreSetFlag<2, PIPE_FIX>(8);
  const int share = kM * kN / 2, start = share * GetSubBlockIdx();
  CrossCoreWaitFlag(8), DataCopy(t, work[start], share), PipeBarrier<PIPE_ALL>(), DataCopy(c[start], t, share);
}
RULE_ON(WorkspaceReusedTooEarly, MIX_AIC_1_1, 1) {
  for (int round = 0; round < 2; ++round) {
    if ASCEND_IS_AIC {
      if (round && !wrong) CrossCoreWaitFlag(9);
      mm.Init(&tiling), Give(mm), mm.IterateAll(work);  // race: which core 0 reads
      CrossCoreSetFlag<2, PIPE_FIX>(8);
    } else {
      CrossCoreWaitFlag(8), DataCopy(t, work, kM * kN), CopyOut(t);
      if (!round && !wrong) CrossCoreSetFlag<2, PIPE_MTE2>(9);
    }
  }
}
RULE_ON(FlagFromOneVectorCoreOfTwo, MIX_MODE, 1) {
  if (g_coreType == AIV && !(wrong && GetSubBlockIdx())) CrossCoreSetFlag<2, PIPE_MTE3>(8);
  if ASCEND_IS_AIC CrossCoreWaitFlag(8), Multiply(c);  // race: would hang
}
// Nobody takes flag 4, which is only a note.
RULE_ON(VectorCoresThatMissEachOther, MIX_MODE, 1) {
  Multiply(c), CrossCoreSetFlag<1, PIPE_V>(3 + wrong * GetSubBlockIdx()), NotifyEvent<PIPE_FIX>(4);
  if (g_coreType == AIV) WaitEvent(3);  // race: sets flag 3
}
RULE_ON(SyncAllWithoutTheCubeCores, MIX_MODE, 2) {
  mm.Init(&tiling), Give(mm);
  if (GetBlockIdx() == 1) mm.IterateAll(work);  // race: on cube core 1 writes
  wrong ? SyncAll<true>() : SyncAll<false>();
  if (GetBlockIdx() == 0) DataCopy(t, work, kM * kN), CopyOut(t);
}
RULE(SyncAllWithNoVectorCores) {
  Multiply(c);
  wrong ? SyncAll<false>() : SyncAll<true>();  // unsupported: a launch that has none
}

RULE(LoadBeforeItsCopyEnds) {
  DataCopy(b1, bt, {1, kN, kK, 0, kK, kN, 1, 0});
  if (!wrong) Order<HardEvent::MTE2_MTE1>();
  LoadData(b2, b1, LoadData2DParams(0, 6, 1, 0, 0, false, 0));  // race: HardEvent::MTE2_MTE1
  PipeBarrier<PIPE_ALL>(), Load(), Sum(), Drain();
}
RULE(FractalsPastTheEndOfL1) {
  DataCopy(At<half>(TPosition::A1, 16384, 2048), a, {1, kM, kK, 0, kK, uint16_t(kM + wrong), 1, 0});  // out-of-bounds: 32 bytes past the end
  Load(), Sum(), Drain();
}
RULE(LoadOffAFractal) {
  CopyIn(), LoadA(), DataCopy(b1[2048], b, {1, kK, kN, 0, kN, kK, 1, 0}), Order<HardEvent::MTE2_MTE1>();
  for (int step = 0; step < 2; ++step)
    LoadData(b2[step * 768 + 16 * wrong], b1[2048], LoadData2DParams(step, 3, 2, 0, 0, true, 0));  // alignment: multiple of 512
  Order<HardEvent::MTE1_M>(), Sum(), Drain();
}
RULE(FactorsInEachOthersMemory) {
  Load();
  Mmad(sums, wrong ? b2 : a2, wrong ? a2 : b2, product);  // capacity: A in L0B, and not in L0A
  Order<HardEvent::M_FIX>(), Drain();
}
RULE(VectorInstructionInL1) {
  Load(), Sum(), Drain();
  Duplicate(wrong ? a1 : t.ReinterpretCast<half>(), 0, 16);  // capacity: in L1, which PIPE_V cannot
}
RULE(FactorShorterThanItsShape) {
  Load();
  Mmad(sums, a2, At<half>(TPosition::B2, 0, 3072 - 32 * wrong), product);  // out-of-bounds: reaches byte 188 of c
  Order<HardEvent::M_FIX>(), Drain();
}
RULE(SumOntoGarbage) {
  Load(), product.cmatrixInitVal = !wrong;
  Mmad(sums, a2, b2, product);  // uninitialized: reaches byte 0 of c
  Order<HardEvent::M_FIX>(), Drain();
}
RULE(SmallSumsWithoutABarrier) {
  Load(), Fill(b2[2048], {1, 6, 0, 0}), Order<HardEvent::MTE1_M>(), Mmad(sums, a2, b2, product);
  if (!wrong) PipeBarrier<PIPE_M>();
  Mmad(sums, a2, b2[2048], {kM, kN, kK, 0, false, false});  // race: PipeBarrier<PIPE_M>
  Order<HardEvent::M_FIX>(), Drain();
}
RULE(FillPastTheEnd) {
  InitConstValue(b2, {2, 6, uint16_t(4 + wrong), 1});  // out-of-bounds: 512 bytes past the end
  PipeBarrier<PIPE_MTE1>(), Load(), Sum(), Drain();
}
RULE(UnitFlagThatKeepsTheSums) {
  Load(), product.unitFlag = 3 - wrong, drain.unitFlag = 3, Mmad(sums, a2, b2, product);
  Fixpipe(c, sums, drain);  // race: HardEvent::M_FIX
}
RULE(HalfOutputWithoutItsMode) {
  const auto packed = work.ReinterpretCast<half>();
  Load(), Sum(), drain.dstStride = kM, drain.quantPre = wrong ? NoQuant : F322F16;
  Fixpipe<half, float, CFG_NZ>(packed, sums, drain);  // dtype: does not turn float into half
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, packed.GetValue(at % kN / 16 * 16 * kM + at / kN * 16 + at % 16));
}
RULE(RowsOutWithoutTheirRegister) {
  Load(), Sum();
  if (!wrong) SetFixpipeNz2ndFlag(3, 2, 16);
  DataCopy(c, sums, DataCopyCO12DstParams(16, kM, kN, kM, NoQuant, 0, false, true));  // uninitialized: SetFixpipeNz2ndFlag
}
RULE(BiasTableTooShort) {
  const auto staged = At<float>(TPosition::C1, 16384), bias = At<float>(TPosition::C2, 0, 1024);
  DataCopy(staged, Tensor<float>(ones), kN), Load(), DataCopy(bias, staged, {1, uint16_t(3 - wrong), 0, 0}), Order<HardEvent::MTE1_M>();
  Mmad(sums, a2, b2, bias, product);  // uninitialized: reaches byte 128 of c
  Order<HardEvent::M_FIX>(), Fixpipe(work, sums, drain), Order<HardEvent::FIX_MTE2>();
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, work.GetValue(at) - at % kN);
}
// A goes through the load for images, and B through squares of two fractals.
RULE(WindowsOffABlock) {
  const auto left = a1.ReinterpretCast<float>(), right = b1.ReinterpretCast<float>();
  const auto left0 = a2.ReinterpretCast<float>(), right0 = b2.ReinterpretCast<float>();
  DataCopy(left, Tensor<float>(floats[0]), {1, kM, kK, 0, kK, kM, 1, 0});
  DataCopy(right, Tensor<float>(floats[1]), {2, 16, kN, 16 * kN, kN, 16, 1, 16 * kN}), Order<HardEvent::MTE2_MTE1>();
  LoadData3DParamsV2<float> image;
  image.l1H = 4, image.l1W = 8, image.channelSize = image.kExtension = kK, image.mExtension = kM, image.kStartPt = 4 * wrong;
  LoadData(left0, left, image);  // alignment: kStartPt 4
  for (int step = 0; step < 2; ++step) LoadDataWithTranspose(right0[step * 16 * kN], right, {uint16_t(3 * step), 3, 1, 0, 2});
  Order<HardEvent::MTE1_M>(), Mmad(sums, left0, right0, product), Order<HardEvent::M_FIX>(), Drain();
}
RULE(SquaresPastTheEnd) {
  CopyIn();
  LoadDataWithTranspose(a2, a1, {uint16_t(15 + wrong), 1, 1, 0, 0});  // out-of-bounds: reads 512 bytes past the end
  PipeBarrier<PIPE_ALL>(), Load(), Sum(), Drain();
}
RULE(SumsBackInL1) {
  Load(), Sum(), drain.dstStride = kM, drain.quantPre = F322F16;
  a1 = At<half>(TPosition::A1, 16384), Fixpipe<half, float, CFG_NZ>(a1, sums, drain);
  if (!wrong) Order<HardEvent::FIX_MTE3>();
  const auto packed = work.ReinterpretCast<half>();
  DataCopy(packed, a1, kM * kN);  // race: reads L1 that an earlier Fixpipe
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, packed.GetValue(at % kN / 16 * 16 * kM + at / kN * 16 + at % 16));
}
RULE(ScalesForTooFewColumns) {
  const auto left = a1.ReinterpretCast<int8_t>(), right = b1.ReinterpretCast<int8_t>();
  const auto left0 = a2.ReinterpretCast<int8_t>(), right0 = b2.ReinterpretCast<int8_t>();
  const auto staged = At<uint64_t>(TPosition::C1, 16384), table = At<uint64_t>(TPosition::C2PIPE2GM, 0, 384);
  const auto whole = sums.ReinterpretCast<int32_t>();
  const auto scaled = work.ReinterpretCast<half>();
  DataCopy(left, Tensor<int8_t>(bytes[0]), kM * kK), DataCopy(right, Tensor<int8_t>(bytes[1]), {1, kK, kN, 0, kN, kK, 1, 0});
  DataCopy(staged, Tensor<uint64_t>(scales), kN), PipeBarrier<PIPE_ALL>();
  LoadData(left0, left, LoadData2DParams(0, 2, 1, 0, 0, false, 0)), LoadDataWithTranspose(right0, right, {0, 2, 1, 1, 0});
  Order<HardEvent::MTE1_M>(), Mmad(whole, left0, right0, product), Order<HardEvent::M_FIX>();
  DataCopy(table, staged, {1, uint16_t(3 - wrong), 0, 0}), SetFixPipeConfig(table), SetFixpipeNz2ndFlag(1, 0, 0);
  DataCopy(scaled, whole, DataCopyCO12DstParams(kN, kM, kN, kM, VDEQF16, 0, false, true));  // uninitialized: reaches byte 129 of c
  for (int at = 0; at < kM * kN; ++at) c.SetValue(at, float(scaled.GetValue(at)) / (at % 2 ? 4 : 2));
}
// The second pool has the first one's bytes, so B is found there.
RULE(PoolTooSmall) {
  TBufPool<TPosition::A1> first, second;
  TBuf<TPosition::A1> of_a, of_b, of_both;
  pipe.InitBufPool(first, 5120), pipe.InitBufPool(second, 5120, first), first.InitBuffer(of_a, 2048);
  first.InitBuffer(of_b, 3072 + wrong);  // capacity: a pool of 5120 bytes to 5152
  second.InitBuffer(of_both, 5120), a1 = of_a.Get<half>(), b1 = of_b.Get<half>(), CopyIn(), LoadA(), first.Reset();
  b1 = of_both.Get<half>()[1024], LoadB(), Order<HardEvent::MTE1_M>(), Sum(), Drain();
}
RULE(SumsThatSkipTheirQueue) {
  TQue<TPosition::CO1, 1> queue;
  pipe.InitBuffer(queue, 1, kM * kN * 4), Load(), sums = queue.AllocTensor<float>(), Mmad(sums, a2, b2, product);
  if (!wrong) queue.EnQue(sums), queue.DeQue<float>();
  Fixpipe(c, sums, drain);  // race: reads L0C that an earlier Mmad
  queue.FreeTensor(sums);
}
// clang-format on
