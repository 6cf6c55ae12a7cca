// What the API's pages say, one behaviour to a case. A case must end with no finding, unless a
// comment in it names the one that is due. test_instructions.py has the boundary values.
#include <gtest/gtest.h>

#include "ascendc/host_api/tiling/template_argument.h"
#include "tikicpulib.h"

using namespace AscendC;
using opvet::ascend::Chip;
using Values = std::vector<double>;

// x holds 0, 1, 2 and so on, y holds ones, and z holds -1, which shows what was left alone.
template <typename T>
struct Bench {
  static constexpr int kLength = 1024, kBlock = 32 / sizeof(T), kRepeat = 8 * kBlock;

  Bench() {
    for (int at = 0; at < kLength; ++at) x.SetValue(at, at), y.SetValue(at, 1), z.SetValue(at, -1);
  }
  template <typename U>
  LocalTensor<U> Fresh() {
    TBuf<> buffer;
    pipe.InitBuffer(buffer, kLength * sizeof(U));
    return buffer.Get<U>();
  }
  template <typename U>
  LocalTensor<U> Holding(std::initializer_list<U> values) {
    LocalTensor<U> tensor = Fresh<U>();
    int at = 0;
    for (U value : values) tensor.SetValue(at++, value);
    return tensor;
  }
  template <typename U>
  static void Expect(LocalTensor<U> tensor, std::vector<int> places, Values expected) {
    Values found;
    for (int at : places) found.push_back(tensor.GetValue(at));
    EXPECT_EQ(found, expected);
  }
  template <typename U>
  static void ExpectNear(LocalTensor<U> tensor, std::vector<int> places, Values expected) {
    const double error = sizeof(U) == 2 ? 1e-3 : 1e-6;
    for (size_t at = 0; at < places.size(); ++at)
      EXPECT_NEAR(tensor.GetValue(places[at]), expected[at], error * std::abs(expected[at])) << at;
  }
  // Makes the first block of a tensor an output, so that undefined values in it are findings.
  template <typename U>
  static void Emit(LocalTensor<U> tensor) {
    GlobalTensor<U> output;
    output.SetGlobalBuffer(static_cast<U*>(GmAlloc(32)));
    PipeBarrier<PIPE_ALL>(), DataCopy(output, tensor, 32 / sizeof(U));
  }
  // Transposes the 16 blocks that start `pitch` elements apart in x.
  void Flip(int pitch, TransDataTo5HDParams shape) {
    LocalTensor<T> to[16], from[16];
    for (int at = 0; at < 16; ++at) to[at] = z[at * kBlock], from[at] = x[at * pitch];
    TransDataTo5HD(to, from, shape);
  }

  TPipe pipe;
  LocalTensor<T> x = Fresh<T>(), y = Fresh<T>(), z = Fresh<T>();
  LocalTensor<uint8_t> bits = Fresh<uint8_t>();
};

#define CASE_ON(architecture, Name, T)                                                   \
  struct Name : Bench<T> {                                                               \
    void Run();                                                                          \
  };                                                                                     \
  TEST(Page, Name) {                                                                     \
    const auto kernel = [](void*) { Name().Run(); };                                     \
    opvet::ascend::Launch({}, {Chip::architecture}, "", 1, nullptr, 0, kernel, nullptr); \
  }                                                                                      \
  void Name::Run()
#define CASE(Name, T) CASE_ON(k910B, Name, T)

// clang-format off
CASE(CopyInCounterModeMovesTheCountInEachRepeat, float) {
  SetMaskCount(), SetVectorMask<float, MaskMode::COUNTER>(70);
  Copy<float, false>(z, x, MASK_PLACEHOLDER, 2, CopyRepeatParams(1, 1, 9, 16));
  Expect(z, {69, 70, 72, 141, 142}, {69, -1, 128, 197, -1});
}
CASE(OtherInstructionsInCounterModeIgnoreTheRepeats, float) {
  SetMaskCount(), SetVectorMask<float, MaskMode::COUNTER>(70);
  Add<float, false>(z, x, y, MASK_PLACEHOLDER, 5, {});
  Expect(z, {69, 70}, {70, -1});
}
CASE(CopyHasBlockStridesOfZeroByDefault, float) {
  CopyRepeatParams strides;
  strides.dstStride = 1;
  Copy(z, x, 64, 1, strides);
  Expect(z, {7, 8, 63}, {7, 0, 7});
}
CASE(BrcbTakesNoMaskEvenInCounterMode, float) {
  SetMaskCount(), SetVectorMask<float, MaskMode::COUNTER>(3);
  Brcb(z, x, 3, {0, 8});
  Adds<float, false>(z, z, 5, MASK_PLACEHOLDER, 1, {});
  Expect(z, {2, 3, 191, 192}, {5, 0, 23, -1});
}
CASE(QuantizingRoundsEachStepToHalfAndSaturates, float) {
  LocalTensor<int8_t> q = Fresh<int8_t>();
  AscendQuant(q, x, 0.5f, -1.0f, 512), Expect(q, {0, 3, 5, 7, 511}, {-1, 0, 2, 2, 127});
  AscendQuant(q, Holding<float>({2049, 0, 0, 0, 0, 0, 0, 0}), 1.0f, -2000.0f, 8), Expect(q, {0}, {48});
  AscendQuant(q, y, bits, x, x, 32, 32, 64), Expect(q, {1, 31, 33}, {2, 62, 2});
  AscendQuant(q, y, x, 0, 32, 48);  // capacity: a whole number of rows
}
CASE(DequantizingScalesTheFirstColumnsOfEachRow, int32_t) {
  LocalTensor<float> real = Fresh<float>(), scales = Holding<float>({1, 2, 3, 4, 5, 6, 7, 8});
  AscendDequant(real, x, scales, {1, 16, 8}), Expect(real, {1, 9}, {2, 18});
  LocalTensor<half> narrow = Fresh<half>();
  AscendDequant(narrow, x, scales.ReinterpretCast<uint64_t>(), {2, 8, 2}), Expect(narrow, {1, 17}, {3, 27});
  AscendDequant(real, x, 0.5f, bits, {2, 8, 4}), Expect(real, {3, 11}, {1.5, 5.5});
  AscendDequant(x.ReinterpretCast<float>(), x, 0.5f, {1, 8, 8});  // race: writes over its own source
}
CASE(AntiQuantizingAddsThenScalesByGroups, half) {
  LocalTensor<int8_t> q = Fresh<int8_t>();
  q.SetSize(128);
  for (int at = 0; at < 128; ++at) q.SetValue(at, at);
  const uint32_t shape[] = {2, 32};
  y.SetShapeInfo({2, shape});
  AscendAntiQuant<int8_t, half, false>(z, q, y, x, bits, 4), Expect(z, {2, 34, 64}, {6, 70, 2080});
  AscendAntiQuant<int8_t, half, true>(z, q, x, bits, 64, {0, 0, 2, 2}), Expect(z, {31, 32, 96}, {0, 32, 288});
  AscendAntiQuant<int8_t, half, false>(z, q, 1, 2, bits, 4), Expect(z, {0, 127}, {2, 256});
  AscendAntiQuant<int8_t, half, false>(z, q, y, x, bits, 2);  // capacity: does not fit its source
}
CASE(TopKPutsNanFirstAndLeavesThePaddingAlone, float) {
  LocalTensor<int32_t> places = Fresh<int32_t>();
  x.SetValue(3, NAN), x.SetValue(40, 61);
  TopK(z, places, x, {}, {}, 3, {}, {2, 32, 30});
  Expect(z, {1, 2, 3, 8, 10}, {29, 28, -1, 61, 60}), Expect(places, {0, 1, 8, 9}, {3, 29, 8, 29});
  TopK<float, false, false, false, TopKMode::TOPK_NSMALL>(z, places, x, {}, {}, bits, 2, {}, {2, 32, 32}, false);
  Expect(places, {0, 1, 2, 3}, {3, 0, 0, 1});
  TopK<float, false, true>(z, places, x, {}, Holding<bool>({false, true}), 1, {}, {2, 32, 30}), Expect(places, {0, 8}, {3, 30});
  TopK(z, places, x, {}, {}, 31, {}, {2, 32, 30});  // capacity: is asked for 31 of 30
}
CASE(PadBringsRowsToWholeBlocks, float) {
  Pad(z, x, {1, 1, 7}, {4, 6, 6}), Expect(z, {0, 1, 6, 7, 9, 32}, {7, 0, 5, 7, 6, -1});
  Pad(z, x, {0, 2, 9}, bits, {2, 8, 6}), Expect(z, {5, 6, 8}, {5, 9, 8});
  Pad(z, x, {1, 2, 7}, {4, 6, 6});  // capacity: must bring rows of 6 elements to whole blocks
}
CASE(UnPadDropsTheLastColumns, float) {
  UnPad(z, x, {0, 3}, {2, 8}), Expect(z, {4, 5, 9, 10}, {4, 8, 12, -1});
  UnPad(z, x, {0, 1}, {2, 7});  // alignment: not made of whole blocks
}
CASE(DropOutTakesBytesOrBits, float) {
  DropOut(z, x, Holding<uint8_t>({0, 1, 0, 1, 1, 1, 1, 0}), 0.5, {1, 8, 8}), Expect(z, {1, 2, 7}, {2, 0, 0});
  DropOut(z, x, Holding<uint8_t>({0b110, 0, 0b1, 0}), bits, 0.25, {2, 8, 2}), Expect(z, {2, 3, 8, 9}, {8, 0, 32, 0});
  DropOut(z, x, Holding<uint8_t>({1}), 0, {1, 8, 1});  // capacity: keepProb
}
CASE(GatedUnitsActivateTheirSecondSource, float) {
  LocalTensor<float> gates = Holding<float>({0, -1, 0.5});
  ReGlu(z, x, gates, 3), Expect(z, {1, 2, 3}, {0, 1, -1});
  SwiGLU(z, x, gates, 1, 3), ExpectNear(z, {2}, {0.6224593});
  GeGLU(z, x, gates, bits, 3), ExpectNear(z, {1, 2}, {-0.158808, 0.691428});
  GeGLU(x, x, gates, 3);  // race: writes over its own source
}
CASE(LogSoftMaxIsToBaseTen, float) {
  LogSoftMax(z, Fresh<float>(), Fresh<float>(), y, bits, {}, {1, 104, 1, 100}), ExpectNear(z, {99}, {-2});
  LogSoftMax(y, z, z[8], y, bits, {}, {1, 8, 1, 8});  // race: writes over its own source
}
CASE(DeepNormGivesTheMeanAndVarianceOfItsSum, float) {
  LocalTensor<float> mean = Fresh<float>(), variance = Fresh<float>();
  DeepNorm(z, mean, variance, x, y, y, y, 2, 4, {1, 2, 8, 8});
  Expect(mean, {0, 1}, {8, 24}), Expect(variance, {1}, {21}), ExpectNear(z, {0, 15}, {-0.4, 2.4});
  DeepNorm(x, mean, variance, x, y, y, y, 2, 4, {1, 2, 8, 8});  // race: writes over its own source
}
CASE(LayerNormGradIsTheGradientOfLayerNorm, float) {
  LocalTensor<float> normalized = Fresh<float>(), dy = Holding<float>({1, 0, 0, 0, 0, 0, 0, 0});
  LayerNormGrad(z, normalized, dy, x, Holding<float>({5.25}), Holding<float>({3.5}), y, 1, {0, 1, 1, 8, 8});
  ExpectNear(z, {0, 7}, {0.252, 0.048}), ExpectNear(normalized, {0}, {-1.4});
  LayerNormGradBeta(z, z[8], x, x, {0, 1, 2, 8, 8}), Expect(z, {1, 9}, {82, 10});
  LayerNormGrad(z, normalized, y, x, y, y, y, 1, {0, 1, 1, 6, 6});  // alignment: rows of 24 bytes
  LayerNormGradBeta(z, z[8], x, x, {0, 1, 2, 6, 6});  // alignment: rows of 24 bytes
}
CASE(SlicedCopiesGoByPiecesOfEachAxis, float) {
  GlobalTensor<float> far;
  far.SetGlobalBuffer(static_cast<float*>(GmAlloc(4096)));
  for (int at = 0; at < 261; ++at) far.SetValue(at, at);
  DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(far);
  const SliceInfo from[] = {{16, 70, 7, 3, 87}, {0, 2, 1, 1, 3}}, to[] = {{0, 47, 0, 3, 48}, {0, 1, 0, 1, 2}};
  DataCopy(z, far, to, from, 2), Expect(z, {0, 23, 24, 48, 95, 96}, {16, 39, 47, 190, 244, -1});
  DataCopy(far[512], x, from, to, 2);
  EXPECT_EQ(far.GetValue(512 + 190), 48);
  const SliceInfo ragged[] = {{16, 71, 7, 3, 87}};
  DataCopy(z, far, to, ragged);  // capacity: no whole number of pieces
}
CASE(ACopyOutOfNzJoinsStripsOfSixteen, float) {
  GlobalTensor<float> far;
  far.SetGlobalBuffer(static_cast<float*>(GmAlloc(4096)));
  DataCopy(far, x, Nz2NdParamsFull{2, 4, 32, 1, 4, 144, 40});
  EXPECT_EQ((Values{far(15), far(16), far(144), far(40)}), (Values{15, 64, 16, 256}));
  DataCopy(far, x, Nz2NdParamsFull{1, 4, 24, 1, 4, 144, 40});  // alignment: a multiple of 16
}
CASE(AdjustSoftMaxResFillsTheRowsWhoseMaximumMatches, float) {
  EXPECT_TRUE((AdjustSoftMaxRes<float, float>(z, x, 0x41000000, 5, {3, 8, 3, 8})));
  EXPECT_FALSE((AdjustSoftMaxRes<float, float, false, 1>(z, x, 0x41000000, 6, {3, 8, 3, 8})));
  Expect(z, {7, 8, 15, 16}, {-1, 5, 5, -1});
  AdjustSoftMaxRes<float, float>(z, x, 1, 5, {1, 6, 1, 6});  // alignment: rows of 24 bytes
}
CASE(TheLibrarysAxpyAddsToItsDestination, float) {
  Axpy(z, x, 2, bits, 8), Expect(z, {3, 8}, {5, -1});
  Axpy(z[1], x, 2, bits, 8);  // alignment: starts 4 bytes into its buffer
}
CASE(ChannelsMoveToTheLastAxisAndBack, float) {
  Transpose(z, x, bits, {2, 3, 2, 4, TransposeType::TRANSPOSE_NCHW2NHWC}), Expect(z, {1, 3, 26, 48}, {8, 1, 40, -1});
  Transpose(y, z, bits, {2, 3, 2, 4, TransposeType::TRANSPOSE_NHWC2NCHW}), Expect(y, {1, 9, 47}, {1, 9, 47});
  Transpose(x, x, bits, {2, 3, 2, 4, TransposeType::TRANSPOSE_NCHW2NHWC});  // race: writes over its own source
}
CASE(ACoreThatPollsForEverIsUnsupported, float) {
  auto* flag = static_cast<int32_t*>(GmAlloc(4));
  WriteGmByPassDCache(flag, 0);
  while (!ReadGmByPassDCache(flag)) continue;  // unsupported: polls global memory
}
CASE(TheCounterOfCyclesOnlyRises, float) {
  int64_t cycles[2];
  for (int64_t& each : cycles) each = GetSystemCycle();  // note: keeps no time
  EXPECT_LT(cycles[0], cycles[1]);
}
CASE(OnlyIntegersBypassTheCache, float) {
  auto* word = static_cast<int32_t*>(GmAlloc(4));
  WriteGmByPassDCache(word, 7);
  EXPECT_EQ(ReadGmByPassDCache(word), 7);
  ReadGmByPassDCache(word + 1);  // out-of-bounds: reads 4 bytes past the end
  WriteGmByPassDCache((float*)word, 1);  // dtype: does not take float
}
CASE(CompareAndTransposeLeaveTheMaskAlone, half) {
  SetVectorMask<half>(3);
  Compare(bits, x, y, CMPMODE::LT, 128), Compare(bits, x, y, CMPMODE::LT, 128, 1, {}), Transpose(y, x);
  Adds<half, false>(z, y, 0, MASK_PLACEHOLDER, 1, {});
  Expect(z, {2, 3}, {32, -1});
}
CASE(CompareIgnoresItsMask, float) {
  Compare(bits, x, y, CMPMODE::GE, 128, 1, {}), Compare(bits[32], x, y, CMPMODE::GE, 1, 1, {});
  Expect(bits, {0, 7, 32, 39}, {254, 255, 254, 255});
}
CASE(ACountResetsTheMask, float) {
  SetMaskCount(), SetVectorMask<float, MaskMode::COUNTER>(3);
  Abs(y, y, 1), Adds<float, false>(z, x, 0, MASK_PLACEHOLDER, 1, {});
  Expect(z, {63, 64}, {63, -1});
}
CASE(GatherMaskCountsEachRepeatAndEndsInNormalMode, float) {
  uint64_t kept;
  SetMaskCount(), GatherMask(z, x, 1, true, 6, GatherMaskParams(1, 2, 8, 0), kept);
  Expect(z, {2, 3, int(kept)}, {4, 64, -1});
  Duplicate(z, 9, 2, 2, 1, 8), Expect(z, {65}, {9});
}
CASE(PairsAndBlocksOutsideTheMaskAreLeftAlone, float) {
  PairReduceSum(z, x, 1, 3, 1, 1, 8), Expect(z, {0, 1, 2}, {1, 2, -1});
  ReduceDataBlock<ReduceType::MAX>(z[64], x, 9, 1, 1, 1, 8), Expect(z, {64, 65, 66}, {7, 8, -1});
}
CASE(TheCurrentNamesOfReductionsTakeTheMaskFirst, float) {
  ReducePairElem<ReduceType::SUM>(z, x, 4, 1, 1, 1, 8), Expect(z, {1, 2}, {5, -1});
  ReduceRepeat<ReduceType::MAX>(z, x, 5, 2, 1, 1, 8);
  Expect(z, {0, 2}, {4, 68}), Expect(z.ReinterpretCast<int32_t>(), {1, 3}, {4, 4});
}
CASE(TheAccumulatorHoldsTheLastSum, float) {
  ReduceSum(z, x, y, 100);
  EXPECT_EQ(GetAccVal<float>(), 4950);
  EXPECT_EQ(GetReduceRepeatSumSpr<float>(), 4950);
  EXPECT_EQ(opvet::ascend::FromBits<float>(GetAccVal()), 4950);
}
CASE(AMatrixIsReducedAlongEitherAxisOfItsPaddedRows, float) {
  const uint32_t shape[] = {3, 5};
  ReduceSum<float, Pattern::Reduce::AR>(z, x, shape, true), Expect(z, {0, 2, 3}, {10, 90, -1});
  ReduceMax<float, Pattern::Reduce::RA>(z, x, bits, shape, true), Expect(z, {0, 4, 5}, {16, 20, -1});
}
constexpr CumSumConfig kDownColumns = {false, false, true};
CASE(CumSumRunsAlongEitherAxis, float) {
  CumSum(z, y, x, {2, 8}), Expect(z, {3, 8, 9}, {6, 8, 17});
  CumSum<float, kDownColumns>(z, y, x, bits, {3, 8}), Expect(z, {1, 17}, {1, 27}), Expect(y, {1}, {27});
}
CASE(AndOf32BitsCountsInHalves, int32_t) {
  And(z, x, y, 8), Expect(z, {2, 3, 4}, {0, 1, -1});
  Or(z, x, y, 16), Expect(z, {6, 8}, {7, -1});
}
CASE(ASignedShiftLeftKeepsTheSignBit, int16_t) {
  const auto values = Holding<int16_t>({-0x7000, 0x4001, 3});
  ShiftLeft(z, values, 1, 3);  // note: keeps the sign bit
  Expect(z, {0, 1, 2}, {-0x6000, 2, 6});
  ShiftLeft(z.ReinterpretCast<uint16_t>(), values.ReinterpretCast<uint16_t>(), 1, 3);
  Expect(z, {0, 1}, {0x2000, -0x7FFE});
}
CASE(UndefinedBitsMoveWithAShift, int32_t) {
  LocalTensor<uint32_t> half_set = Fresh<uint32_t>(), moved = z.ReinterpretCast<uint32_t>();
  for (int at = 0; at < 16; at += 2) half_set.ReinterpretCast<uint16_t>().SetValue(at, 3);
  ShiftLeft(moved, half_set, 16u, 8), Adds(z, z, 1, 8), Emit(z), PipeBarrier<PIPE_ALL>();
  ShiftRight(moved, half_set, 16u, 8), Adds(z, z, 1, 8), Emit(z);  // uninitialized: ShiftRight reads
}
CASE(AShiftRightCanRound, int32_t) {
  ShiftRight(z, x, 2, 8, 1, {}, true), Expect(z, {1, 2, 5, 6}, {0, 1, 1, 2});
  ShiftRight(z, x, 2, 8, 1, {}, false), Expect(z, {6}, {1});
}
CASE(AScalarsTypeMayBeNamed, float) {
  Adds<float, float, true>(z, x, 2.0f, 8), Expect(z, {7, 8}, {9, -1});
}
CASE(AMaskedSequenceNumbersEveryLane, int32_t) {
  CreateVecIndex(z, 10, 3, 2, 1, 1), Expect(z, {2, 3, 8}, {12, -1, 74});
}
CASE(AnIntegerCastToHalfIsScaled, int32_t) {
  const auto result = Fresh<half>();
  SetDeqScale(half(4096)), Cast(result, x, RoundMode::CAST_NONE, 32);
  Expect(result, {3, 16}, {12288, INFINITY});
}
CASE(AWideningMayEndWhereItsSourceEnds, half) {
  const auto wide = x.ReinterpretCast<float>();
  Cast(wide, x[256], RoundMode::CAST_NONE, 256), Expect(wide, {0, 255}, {256, 511});
}
CASE(AScalarCastRoundsInItsMode, float) {
  EXPECT_EQ((ScalarCast<float, int32_t, RoundMode::CAST_ROUND>(2.5f)), 3);
  EXPECT_EQ((Cast<float, int32_t, RoundMode::CAST_RINT>(2.5f)), 2);
  EXPECT_EQ(float(Cast<float, half, RoundMode::CAST_ODD>(2048.5f)), 2050);
}
CASE(BitsOfAScalarAreCountedAndFound, float) {
  EXPECT_EQ((Values{1. * GetBitCount<0>(6), 1. * GetSFFValue<1>(8), 1. * GetSFFValue<1>(0), 1. * CountLeadingZero(1)}),
            (Values{62, 3, -1, 63}));
}
CASE(SixteenBlocksOfHalfBecomeSixteenRows, half) {
  Flip(32, {false, false, 2, 16, 1}), Expect(z, {1, 16, 255, 256, 512}, {32, 1, 495, 16, -1});
}
CASE(SixteenBlocksOfFloatBecomeRowsOfTwoBlocks, float) {
  Flip(8, {}), Expect(z, {1, 8, 16, 127, 128}, {8, 64, 1, 127, -1});
}
CASE(SixteenBlocksOfBytesBecomeHalfBlocks, uint8_t) {
  Flip(32, {false, true, 1, 0, 0}), Expect(z, {0, 1, 16, 32}, {16, 48, 255, 17});
  Flip(32, {true, false, 1, 0, 0}), Expect(z, {0, 17, 48}, {16, 32, 1});
}
CASE(ALoneRepeatOfATransposeStartsOneStrideOn, half) {
  Flip(16, {false, false, 1, 16, 2}), Expect(z, {0, 256, 257}, {-1, 32, 48});
}
CASE(BlocksMayBeListedByAddress, half) {
  uint64_t to[16], from[16];
  const auto list = Fresh<uint64_t>();
  for (int at = 0; at < 16; ++at) {
    to[at] = uint64_t(z[16 * at].GetPhyAddr()), from[at] = uint64_t(x.GetPhyAddr()) + 32 * at;
    list.SetValue(at, uint64_t(y.GetPhyAddr(16 * at))), list.SetValue(16 + at, to[at]);
  }
  TransDataTo5HD<half>(to, from, {}), Expect(z, {1, 16}, {16, 1});
  TransDataTo5HD<half>(list, list[16], {}), Expect(y, {1, 16}, {1, 16});
  TransDataTo5HDImpl((half**)to, (half**)from, {false, false, 1, 0, 1}), Expect(z, {0, 1}, {16, 32});
}
CASE(GatherbTakesWholeBlocks, uint32_t) {
  Gatherb(z, x, Holding<uint32_t>({64, 0, 0, 0, 0, 0, 0, 32}), 1, {1, 8}), Expect(z, {1, 8, 63}, {17, 0, 15});
}
CASE(BroadcastRepeatsARowOrAColumn, float) {
  const uint32_t to[] = {3, 8}, row[] = {1, 8}, column[] = {3, 1};
  Broadcast<float, 2, 0>(z, x, to, row), Expect(z, {9, 23, 24}, {1, 7, -1});
  Broadcast<float, 2, 1>(z, x, to, column), Expect(z, {7, 8, 23}, {0, 1, 2});
}
CASE(TheRegisterCarriesAComparisonToASelection, float) {
  Compare(x, y, CMPMODE::GT, 64, {}), GetCmpMask(bits), Expect(bits, {0, 7}, {252, 255});
  SetCmpMask(Holding<uint64_t>({0b101, 0}));
  Select<float, SELMODE::VSEL_CMPMASK_SPR>(z, x, y, 2, {}), Expect(z, {0, 3, 66}, {0, 1, 66});
}
CASE(ASortIsDescendingAndStable, float) {
  const auto indices = Fresh<uint32_t>(), order = Fresh<uint32_t>();
  const auto pairs = Fresh<float>();
  CreateVecIndex(indices.ReinterpretCast<int32_t>(), 0, 64), Mins(x, x, 40, 64);
  Sort32(pairs, x, indices, 2), Extract(z, order, pairs, 2);
  Expect(z, {0, 32, 63, 64}, {31, 40, 32, -1}), Expect(order, {0, 32, 33}, {31, 40, 41});
  LocalTensor<float> scores;
  Concat(scores, x, y, 4), Sort<float, true>(pairs, scores, indices, y, 2), Extract(z, order, pairs, 2);
  Expect(order, {0, 23, 24, 63}, {40, 63, 39, 0});
}
CASE(AMergeCanStopWhenAListRunsOut, float) {
  const auto lists = Holding<float>({9, 0, 5, 1, 7, 2, 5, 3, 1, 4});
  const uint16_t lengths[] = {2, 3, 0, 0};
  uint32_t taken[4];
  MrgSort<float, true>(z, {lists, lists[4], {}, {}}, lengths, taken, 0b11, 1);
  Expect(z, {1, 3, 5, 6}, {0, 2, 1, -1});
  EXPECT_EQ(10 * taken[0] + taken[1], 21u);
  MrgSort(z, {lists, lists[4], {}, {}}, {lengths, false, 0b11, 1}), Expect(z, {6, 7, 8, 10}, {5, 3, 1, -1});
}
CASE(AMergeRepeatsOverRegularLists, float) {
  const uint16_t lengths[] = {1, 1, 1, 1};
  MrgSort(z, {x, x[2], x[4], x[6]}, {lengths, false, 0b1111, 2}), Expect(z, {0, 6, 8, 16}, {6, 0, 14, -1});
}
CASE(AQueueOfDepthZeroWaitsForTheTensorThatItIsGiven, float) {
  TQue<TPosition::VECIN, 0> queue;
  LocalTensor<float> first, second;
  pipe.InitBuffer(queue, 2, 32), queue.AllocTensor(first), queue.AllocTensor(second);
  first.SetValue(0, 1), second.SetValue(0, 2), queue.EnQue(first), queue.EnQue(second);
  queue.DeQue(second), Expect(second, {0}, {2});
  queue.DeQue(), queue.FreeTensor(first), queue.FreeTensor(second);
}
CASE(QueuesTakeTheLowestEventIds, float) {
  TQue<TPosition::VECIN, 1> queue;
  pipe.InitBuffer(queue, 1, 32), queue.EnQue(queue.AllocTensor<float>());
  EXPECT_EQ(pipe.FetchEventID(HardEvent::MTE2_V), 1);
  queue.FreeTensor(queue.DeQue<float>());
  EXPECT_EQ(pipe.FetchEventID(HardEvent::MTE2_V), 0);
}
CASE(TheSpareBufferIsAllThatIsLeft, float) {
  LocalTensor<uint8_t> spare;
  PopStackBuffer<uint8_t, TPosition::LCM>(spare);
  EXPECT_EQ(spare.GetSize(), (184 - 13) * 1024u);
}
CASE(AnAllocatorHandsOutWholeBlocksInTurn, float) {
  LocalMemAllocator<Hardware::UB> allocator;
  SetMaskCount(), InitSocState(), allocator.Alloc<float, 3>();
  Duplicate(allocator.Alloc<float>(128), 7, 1, 2, 1, 8), Expect(x, {7, 8, 9, 72}, {7, 7, 9, 7});
}
CASE(TheMathLibraryInPlaceIsANote, float) {
  Floor(x, x, 8);  // note: works in place
}
CASE(GeluIsTheFormWithTanhAndItsKinUseASigmoid, float) {
  const auto values = Holding<float>({-2, 1});
  Gelu(z, values, 2), ExpectNear(z, {0, 1, 2}, {-0.04540231, 0.8411920, -1});
  FasterGelu(z, values, bits, 2), ExpectNear(z, {0, 1}, {-0.06434138, 0.8457958});
  Swish(z, values, 2, 0.5), ExpectNear(z, {0, 1}, {-0.5378828, 0.6224593});
}
CASE(TheseActivationsTakeNoIntegersAndSwishNoSharedTensor, int32_t) {
  Gelu(z, x, 8);  // dtype: Gelu does not take int32_t
  FasterGelu(z, x, 8);  // dtype: FasterGelu does not take int32_t
  Swish(x.ReinterpretCast<float>(), x.ReinterpretCast<float>(), 8, 1);  // race: over its own source
}

// e^-2 + e^-1 + 1, which is the sum for any row of three numbers that follow one another.
constexpr double kSum = 1.5032147;
constexpr SoftMaxTiling kAny;  // The library works out another when this does not fit.
CASE(SoftMaxLeavesOutThePaddingAndFillsABlockForEachSum, float) {
  const auto sum = Fresh<float>(), max = Fresh<float>();
  SoftMax(z, sum, max, x, bits, kAny, {2, 8, 2, 3});
  ExpectNear(z, {0, 2, 10, 16}, {0.1353353 / kSum, 1 / kSum, 1 / kSum, -1});
  ExpectNear(sum, {0, 15}, {kSum, kSum}), Expect(max, {7, 8}, {2, 10});
  SimpleSoftMax(y, sum, max, x, kAny, {2, 8, 2, 4}), ExpectNear(y, {10, 11}, {1 / kSum, M_E / kSum});
  SoftMax(x, x, kAny, {1, 8, 1, 3}), ExpectNear(x, {2}, {1 / kSum});
}
CASE(SoftMaxOfHalfMayKeepItsSumsAsFloats, half) {
  const auto sum = Fresh<float>(), max = Fresh<float>();
  SoftMax<half>(z, sum, max, x, kAny, {1, 16, 1, 3});
  ExpectNear(z, {2}, {1 / kSum}), ExpectNear(sum, {7}, {kSum});
}
CASE(FlashSoftmaxRescalesTheSumOfEarlierParts, float) {
  const auto sum = Fresh<float>(), max = Fresh<float>(), factor = Fresh<float>();
  SoftmaxFlashV2<float, false>(z, sum, max, x, factor, sum, max, kAny, {1, 8, 1, 3});
  ExpectNear(z, {1, 2}, {1 / M_E, 1}), ExpectNear(sum, {0}, {kSum});
  SoftmaxFlashV2<float, true>(z, sum, max, x[8], factor, sum, max, kAny, {1, 8, 1, 3});
  ExpectNear(sum, {7}, {kSum * (1 + std::exp(-8))}), ExpectNear(factor, {7}, {std::exp(-8)});
  Expect(max, {7}, {10});
}
CASE(SoftmaxGradSubtractsEachRowsSumOfProducts, float) {
  Duplicate(y, 0.5, 16), SoftmaxGrad(z, x, y, kAny, false, {2, 8, 2, 4});
  Expect(z, {0, 3, 8}, {-1.5, 0, -5.5});
  SoftmaxGradFront(z, x, y, bits, kAny, {2, 8, 2, 4}), Expect(z, {0, 7, 15, 16}, {3, 3, 19, -1});
}
inline constexpr SoftmaxConfig kTrusting = {false};
CASE(TheSoftmaxFamilyKeepsItsRules, float) {
  SoftMax(z, x, kAny, {2, 12, 2, 12});  // alignment: rows of 48 bytes
  SoftMax<float, false, true>(z, x, kAny, {4, 64, 4, 64});  // capacity: basic block
  SimpleSoftMax(z, y, y, x, x.ReinterpretCast<uint8_t>(), kAny, {1, 8, 1, 8});  // race: scratch buffer
  SoftmaxFlashV2(z, y[1016], y, x, y, y, y, kAny, {2, 8, 2, 8});  // out-of-bounds: 32 bytes past the end
  SoftmaxGrad(z[4], x, y, kAny, false, {1, 8, 1, 8});  // alignment: 16 bytes into its buffer
  SoftmaxGradFront(z[1016], x, y, kAny, {2, 8, 2, 8});  // out-of-bounds: 32 bytes past the end
  SoftMax<float, false, false, kTrusting>(z, x, kAny, {1, 8, 1, 8});  // capacity: another shape
}
CASE(OneUndefinedScoreSpoilsItsWholeRow, float) {
  SoftMax(z, Holding<float>({1, 2, 3, 4, 5, 6, 7}), kAny, {1, 8, 1, 8});  // uninitialized: nothing has written
  Emit(z);
}
CASE(SoftMaxLeavesItsPaddingUndefined, float) {
  SoftMax(z, x, kAny, {1, 16, 1, 8}), Emit(z[8]);  // uninitialized: padding undefined
}
CASE(SoftMaxInFractalsIsNotModelled, float) {
  SoftMax<float, false, false, true>(z, y, y, x, kAny, {16, 16, 16, 16});  // unsupported: NZ format
}
CASE(RmsNormDividesByTheRootOfTheMeanSquare, float) {
  RmsNorm(z, x, x, 0, {1, 2, 8, 4});
  ExpectNear(z, {1, 3, 9, 16}, {1 / std::sqrt(3.5), 9 / std::sqrt(3.5), 9 / std::sqrt(91.5), -1});
}
CASE(LayerNormGivesTheVarianceOrItsReciprocalRoot, float) {
  const auto mean = Fresh<float>(), spread = Fresh<float>();
  LayerNorm(z, mean, spread, x, x, y, bits, 3.75, {2, 1, 8, 8});
  Expect(mean, {0, 1}, {3.5, 11.5}), Expect(spread, {1}, {5.25});
  ExpectNear(z, {0, 15}, {1, 1 + 7 * 3.5 / 3});
  LayerNorm(z, mean, spread, x, x, y, 2.75, {2, 4, 8}, {2, 4});
  Expect(mean, {1}, {9.5}), Expect(spread, {1}, {0.5}), Expect(z, {11}, {1 + 3 * 1.5 / 2});
}
CASE(TheNormsKeepTheirRules, float) {
  RmsNorm(y, x, y, 0, {1, 1, 8, 8});  // race: over its own source
  LayerNorm(x, z, z[8], x, y, y, 1, {1, 8, 8}, {1, 8});  // race: over its own source
  Mean(z, x, {1, 12, 12});  // alignment: rows of 48 bytes
  LayerNorm<float, true>(z, z[8], z[16], x, y, y, 1, {1, 1, 8, 8}), Emit(x);  // uninitialized: may spoil its source
}
CASE(MeanOverflowsInHalfUnlessItSumsInFloat, half) {
  Mean(z, x, {2, 16, 3}), Expect(z, {0, 1, 2}, {1, 17, -1});
  Duplicate(y, 60000, 16), Mean<half, float>(z, y, {1, 16, 2}), Expect(z, {0}, {60000});
  Mean(z, y, bits, {1, 16, 2}), Expect(z, {0}, {INFINITY});
}
CASE(SelectByElementsTakesItsFirstSourceAtZero, float) {
  const auto mask = Fresh<int16_t>();
  Duplicate(mask, 0, 32), mask.SetValue(1, 256), mask.SetValue(16, 1);
  SelectWithBytesMask<float, int16_t, false>(z, x, 99, mask, bits, {2, 8, 16});
  Expect(z, {0, 1, 8, 9, 16}, {0, 99, 99, 9, -1});
  Select(z, 99, x, mask, bits, {2, 8, 16}), Expect(z, {0, 1}, {99, 1});
  Emit(mask);  // uninitialized: may spoil its source
}
CASE(SelectByElementsNeedsAMaskAsWideAsItsSource, float) {
  Select(z, x, 0, bits, bits, {1, 64, 32});  // capacity: mask rows of 32
}
CASE(FourBitIntegersSaturateAndPackLowFirst, half) {
  const auto packed = bits.ReinterpretCast<int4b_t>();
  Cast(packed[64], Holding<half>({1.5, -2, 100, -100}), RoundMode::CAST_RINT, 4);
  Expect(bits, {32, 33}, {0xE2, 0x87});
  Cast(z, packed[64], RoundMode::CAST_NONE, 4), Expect(z, {0, 1, 2, 3, 4}, {2, -2, 7, -8, -1});
  Cast(packed, x, RoundMode::CAST_FLOOR, 2, 2, {1, 1, 2, 8}), Expect(bits, {0, 64}, {0x10, 0x77});
  EXPECT_EQ(packed.GetSize(), 2 * kLength);
}
CASE(FourBitIntegersComeInPairs, half) {
  Cast(z, bits.ReinterpretCast<int4b_t>(), RoundMode::CAST_RINT, 2);  // dtype: rounding mode
  Cast(bits.ReinterpretCast<int4b_t>(), x, RoundMode::CAST_RINT, 3);  // alignment: splits one
}
CASE(AnIntegerZeroSettlesAProductWithGarbage, int32_t) {
  Duplicate(y, 0, 8), Mul(z, Fresh<int32_t>(), y, 8), Emit(z);
  Mul(z[8], Fresh<int32_t>(), x[8], 8), Emit(z[8]);  // uninitialized: nothing has written
  Muls(x.ReinterpretCast<float>(), Fresh<float>(), 0, 8), Emit(x);  // uninitialized: Muls reads
}
CASE(AKeyMadeOfTemplateArgumentsHasNoKnownNumber, float) {
  ICPU_SET_TILING_KEY(GET_TPL_TILING_KEY(1, 2));
  EXPECT_FALSE(TILING_KEY_IS(0));  // unsupported: from GET_TPL_TILING_KEY
}
CASE(OperatorsCoverWholeTensors, float) {
  z = x + y, Expect(z, {0, 1023}, {1, 1024});
  z = x - y, z = z * x, Expect(z, {3}, {6});
  z.SetSize(8), z = y / x, Expect(z, {4, 8}, {0.25, 56});
  bits = x > y, Expect(bits, {0, 127}, {252, 255});
  bits = x == y, Expect(bits, {0, 127}, {2, 0});
}
CASE(AnOperatorCountsItsDestination, float) {
  z = x[512] + y, Emit(z);  // out-of-bounds: Add reads 2048 bytes past the end
}

CASE_ON(k950, SixtyFourBitsAreExact, int64_t) {
  const int64_t large = (int64_t{1} << 53) + 1;
  const auto values = Holding<int64_t>({100000, -2, large});
  Mul(z, values, Holding<int64_t>({100000, 3, 1}), 3), Expect(z, {0, 1}, {1e10, -6});
  EXPECT_EQ(z.GetValue(2), large);
  ShiftLeft(z, y, 40, 1), Expect(z, {0}, {0x1p40});
  Duplicate(y, large, 32), CompareScalar(bits, y, large - 1, CMPMODE::GT, 32), Expect(bits, {0}, {255});
}
CASE_ON(k950, UnsignedSixtyFourBitsAreUnsupported, uint64_t) {
  Max(z, x, y, 4);  // unsupported: uint64_t
}
CASE_ON(k950, ASumOfSixtyFourBitsIsUnsupported, int64_t) {
  ReduceSum(z, x, y, 4);  // unsupported: int64_t
}
CASE_ON(k950, ComplexNumbersAreUnsupported, float) {
  Duplicate(z.ReinterpretCast<complex64>(), {}, 4);  // unsupported: this type
}
CASE_ON(k950, AShiftMayPassTheWidth, int32_t) {
  ShiftRight(y, z, 40, 8), Expect(y, {0}, {-1}), ShiftLeft(y, z, 40, 8), Expect(y, {0}, {0});
}
CASE_ON(k950, BrcbTakesBytes, int8_t) {
  Brcb(z, x, 1, {}), Expect(z, {31, 32, 255, 256}, {0, 1, 7, -1});
}
CASE_ON(k950, NaNIsUnequalToItself, float) {
  Duplicate(x, NAN, 64), Compare(bits, x, x, CMPMODE::NE, 64), Expect(bits, {0}, {255});
}
CASE_ON(k950, PairsAndBlocksOutsideTheMaskAreFilled, float) {
  PairReduceSum(z, x, 1, 3, 1, 1, 8), Expect(z, {1, 2, 31, 32}, {2, 0, 0, -1});
  BlockReduceMax(z, x, 1, 8, 1, 1, 8), Expect(z, {0, 1}, {7, -INFINITY});
}
CASE_ON(k310B, AnEmptyBlockOfHalfGivesItsLargestNumber, half) {
  BlockReduceMin(z, x, 1, 16, 1, 1, 8), Expect(z, {1}, {65504});
}
CASE_ON(k310B, CompareObeysItsMask, float) {
  Compare(bits, x, y, CMPMODE::GE, 8, 4, {});  // unsupported: its mask leaves out
  Expect(bits, {0, 8}, {254, 255});
  Select(z, bits, x, 0, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64), Emit(z[32]);
}
CASE_ON(k310B, SelectNeedsNoReserve, float) {
  TBuf<> rest;
  pipe.InitBuffer(rest, (192 - 13) * 1024);
  Compare(bits, x, y, CMPMODE::GE, 64), Select(z, bits, x, 5, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64);
  Expect(z, {0, 1}, {5, 1});
}
CASE_ON(k310P, GatherMaskCountsAllElements, float) {
  uint64_t kept;
  GatherMask(z, x, 1, true, 70, {1, 0, 8, 0}, kept), Expect(z, {34, int(kept)}, {68, -1});
}
CASE_ON(k310P, ThereIsNoPaddedCopy, float) {
  DataCopyPad(z, GlobalTensor<float>(), DataCopyExtParams{}, {});  // dtype: does not exist on this chip
}
CASE_ON(k310P, AnOverflowIsUnsupported, half) {
  Muls(z, x[512], 512, 16);  // unsupported: saturates
  Emit(z);
}
CASE_ON(k310P, ATypeThatThe910BLacksIsUnsupported, int8_t) {
  Add(z, x, y, 32);  // unsupported: does not take int8_t
}
// clang-format on
