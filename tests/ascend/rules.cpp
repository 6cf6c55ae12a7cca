// For each rule, a right kernel and the same kernel with one fault. test_rules.py reads the
// comments: the kind of finding that is due, on the line that it must name.
#include <gtest/gtest.h>

#include "tikicpulib.h"

using namespace AscendC;

constexpr int kLength = 100, kChecked = 64;

// A right kernel leaves z[i] == x[i] for the first 64 elements.
struct Core {
  Core(GM_ADDR input, GM_ADDR output, GM_ADDR workspace, bool wrong) : wrong(wrong) {
    x.SetGlobalBuffer((float*)input);
    z.SetGlobalBuffer((float*)output);
    work.SetGlobalBuffer((float*)workspace);
    pipe.InitBuffer(in, 1, 512);
    pipe.InitBuffer(out, 1, 512);
    pipe.InitBuffer(spare, 1024);
    t = spare.Get<float>();
  }
  LocalTensor<float> Load() {
    LocalTensor<float> a = in.AllocTensor<float>();
    DataCopy(a, x, kChecked);
    in.EnQue(a);
    return in.DeQue<float>();
  }
  void Store(LocalTensor<float> b, int count = kChecked, int offset = 0) {
    out.EnQue(b);
    b = out.DeQue<float>();
    DataCopyPad(z[offset], b, {1, uint32_t(count * 4), 0, 0, 0});
    out.FreeTensor(b);
  }
  // `step` fills its second tensor from its first.
  template <typename Step>
  void Through(Step step) {
    LocalTensor<float> a = Load(), b = out.AllocTensor<float>();
    step(a, b);
    in.FreeTensor(a);
    Store(b);
  }
  void Plain() {
    if (core == 0) Through([](auto a, auto b) { Adds(b, a, 0, kChecked); });
  }
  template <CacheLine line = CacheLine::SINGLE_CACHE_LINE>
  static void Flush(const GlobalTensor<float>& at) {
    DataCacheCleanAndInvalid<float, line>(at);
  }
  static void Wait() { PipeBarrier<PIPE_ALL>(); }

  const bool wrong;
  const int core = GetBlockIdx();
  TPipe pipe;
  TQue<TPosition::VECIN, 1> in;
  TQue<TPosition::VECOUT, 1> out;
  TBuf<> spare;
  LocalTensor<float> t;
  GlobalTensor<float> x, z, work;
};

template <typename Rule>
void Try(bool wrong, int blocks) {
  auto *x = (float*)GmAlloc(kLength * 4), *z = (float*)GmAlloc(kLength * 4);
  auto* workspace = (uint8_t*)GmAlloc(8192);
  for (int at = 0; at < kLength; ++at) x[at] = at;
  memset(workspace, 0, 4096);
  auto kernel = [=](GM_ADDR x, GM_ADDR z, GM_ADDR workspace) {
    Rule{{x, z, workspace, wrong}}.Run();
  };
  ICPU_RUN_KF(kernel, blocks, (uint8_t*)x, (uint8_t*)z, workspace);
  for (int at = 0; at < kChecked; ++at) ASSERT_EQ(z[at], x[at]);
}

#define RULE_ON(Name, right_blocks, wrong_blocks)             \
  struct Name##Rule : Core {                                  \
    void Run();                                               \
  };                                                          \
  TEST(Name, Right) { Try<Name##Rule>(false, right_blocks); } \
  TEST(Name, Wrong) { Try<Name##Rule>(true, wrong_blocks); }  \
  void Name##Rule::Run()
#define RULE(Name) RULE_ON(Name, 1, 1)

// clang-format off
RULE(GlobalWritePastTheEnd) {
  Plain();
  Duplicate(t, 1, 64), Wait();
  DataCopyPad(z[64], t, {1, 4u * (36 + wrong), 0, 0, 0});  // out-of-bounds: writes 4 bytes past the end of z
}
RULE(GlobalReadBeforeTheStart) {
  Plain();
  DataCopy(t, x[-wrong], 8);  // out-of-bounds: reads 4 bytes before the start of x
}
RULE_ON(ReadOfAnotherCoreBeforeItsIBSet, 2, 2) {
  LocalTensor<int32_t> scratch = t[128].ReinterpretCast<int32_t>();
  GlobalTensor<int32_t> flags = work.ReinterpretCast<int32_t>();
  if (core == 1 && wrong) IBSet(flags, scratch, 1, 0);
  if (core == 1) DataCopy(t, x, 64), Wait(), DataCopy(work[256], t, 64);  // race: which core 0 reads
  if (core == 1 && !wrong) IBSet(flags, scratch, 1, 0);
  if (core == 0) IBWait(flags, scratch, 1, 0), DataCopy(t, work[256], 64), Wait(), DataCopy(z, t, 64);
}
RULE_ON(IBWaitForAnotherEvent, 2, 2) {
  Plain();
  if (core == 0) IBSet(work.ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>(), 0, 0);
  if (core == 1) IBWait(work.ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>(), 0, wrong);  // race: would hang
}
RULE(IBSetInAWorkspaceThatIsNotZeroed) {
  Plain();
  IBSet(work[1024 * wrong].ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>(), 0, 0);  // uninitialized: needs 32 bytes of zeros
}
RULE_ON(CoresThatDoNotWaitForTheirTurn, 3, 3) {
  LocalTensor<int32_t> scratch = t[128].ReinterpretCast<int32_t>();
  GlobalTensor<int32_t> turns = work[1024].ReinterpretCast<int32_t>();
  InitDetermineComputeWorkspace(turns, scratch);
  for (int round = 1; round >= 0; --round) {
    DataCopy(t, x, 64), Wait(), Adds(t, t, 2 - core + 3 * round, 64), Wait();
    if (!wrong || core != 1) WaitPreBlock(turns, scratch);
    DataCopy(z, t, 64);  // race: writes too
    NotifyNextBlock(turns, scratch);
  }
}
RULE_ON(GroupBarrierThatWaitsForTooFew, 3, 3) {
  GroupBarrier<PipeMode::MTE3_MODE> barrier((uint8_t*)work.GetPhyAddr(), 2 - wrong, 1);
  if (core) DataCopy(t, x[32 * (core - 1)], 32), Wait(), DataCopy(work[480 + 32 * core], t, 32);  // race: which core 0 reads
  if (core && core <= 2 - wrong) barrier.Arrive(core - 1);
  if (!core) barrier.Wait(0), DataCopy(t, work[512], 64), Wait(), DataCopy(z, t, 64);
}
RULE_ON(ACopyInAndOutWithNoWaitForItsTurn, 1, 1) {
  LocalTensor<int32_t> scratch = t[128].ReinterpretCast<int32_t>();
  InitDetermineComputeWorkspace(work.ReinterpretCast<int32_t>(), scratch);
  DataCopy(t, x, 64);
  if (!wrong) WaitPreBlock(work.ReinterpretCast<int32_t>(), scratch);
  DataCopy(z, t, 64);  // race: may still be writing
}
RULE_ON(ScalarWritesToOneLineThroughTheCache, 2, 2) {
  Plain();
  GlobalTensor<int32_t> words = work.ReinterpretCast<int32_t>();
  wrong ? words.SetValue(core, 1) : WriteGmByPassDCache(words.GetPhyAddr(core), 1);  // race: 64-byte cache line
}
RULE(PaddingReadPastTheEndThatIsUsed) {
  DataCopy(t, x[96], 8), Wait();  // out-of-bounds: reads 16 bytes past the end of x
  Through([&](auto a, auto b) { ReduceMin(t[8], t, t[16], 4 + wrong), Mins(b, a, 99, 64), Min(b, b, t[8], 1); });
}
RULE(ScalarPastTheEnd) {
  Plain();
  z.SetValue(99 + wrong, 1);  // out-of-bounds: 4 bytes past the end of z
}
RULE(PointerPastTheEnd) {
  Plain();
  t.SetValue(0, x.GetPhyAddr()[99 + wrong]);  // out-of-bounds: reads 4 bytes past the end of x
}
RULE(MissingGlobalBuffer) {
  Plain();
  DataCopy(t, wrong ? GlobalTensor<float>() : x, 8);  // out-of-bounds: null pointer
}
RULE(LocalWritePastTheEnd) {
  Plain();
  Duplicate(t, 0, 256 + wrong);  // out-of-bounds: 4 bytes past the end of a local buffer of 1024
}
RULE(StridesPastTheEnd) {
  Plain();
  Duplicate(t, 0, 64, 2, 1, 24 + wrong);  // out-of-bounds: 32 bytes past the end
}
RULE(PlacedTensorPastItsEnd) {
  Plain();
  Duplicate(LocalTensor<float>(TPosition::VECCALC, 4096, 8), 0, 8 + wrong);  // out-of-bounds: buffer of 32
}
RULE(UserWorkspaceTooSmall) {
  Plain();
  GetUserWorkspace((uint8_t*)work.GetPhyAddr())[8191 + wrong] = 1;  // out-of-bounds: past the end of workspace
}
RULE(LocalOperandOffABlock) {
  Plain();
  Duplicate(t[wrong ? 4 : 8], 0, 8);  // alignment: 16 bytes into its buffer
}
RULE(CopyOfPartOfABlock) {
  Plain();
  DataCopy(t, x[1], wrong ? 20 : 16);  // alignment: 80 bytes, and the hardware moves only 64
}
RULE(CompareOfPartOfARepeat) {
  Through([&](auto a, auto b) {
    CompareScalar(t.ReinterpretCast<uint8_t>(), a, -1, CMPMODE::GT, wrong ? 56 : 64);  // alignment: skips the last 56
    Select(b, t.ReinterpretCast<uint8_t>(), a, 0, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64);
  });
}
RULE(UnifiedBufferFull) {
  Plain();
  TBuf<> large;
  pipe.InitBuffer(large, 192 * 1024 - 2048 + wrong);  // capacity: take 196640 bytes
}
RULE(SelectWithoutItsReserve) {
  TBuf<> large;
  pipe.InitBuffer(large, 190 * 1024);
  Duplicate(large.Get<half>(), 0, 91 * 1024 + wrong);
  Through([&](auto a, auto b) {
    Duplicate(t.ReinterpretCast<int16_t>(), -1, 16);
    Select(b, t.ReinterpretCast<uint8_t>(), a, 0, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64);  // capacity: last 8 KiB
  });
}
RULE(TooManyBuffers) {
  Plain();
  TBuf<> many[62];
  for (int at = 0; at < 61 + wrong; ++at) pipe.InitBuffer(many[at], 32);  // capacity: more than 64
}
RULE(TooManyQueueBuffers) {
  Plain();
  TQue<TPosition::VECIN, 1> more;
  pipe.InitBuffer(more, 7 + wrong, 32);  // capacity: one position to 9
}
RULE(SecondPipe) {
  Plain();
  if (!wrong) pipe.Destroy();
  TPipe second;  // capacity: only one
}
RULE(TooManyRepeats) {
  Plain();
  Duplicate(t, 0, 64, 255 + wrong, 1, 0);  // capacity: 256 repeats; the most is 255, and the hardware gets 0
}
RULE(MaskWiderThanARepeat) {
  Plain();
  Duplicate(t, 0, 64 + wrong, 1, 1, 8);  // capacity: mask of 65
}
RULE(TooMuchPadding) {
  Plain();
  DataCopyPad(t, x, DataCopyExtParams{1, 4, 0, 0, 0}, {true, 0, uint8_t(8 + wrong), 0});  // capacity: pads 36 bytes
}
RULE(TooMuchPaddingThatFillsBlocks) {
  Plain();
  DataCopyPad(t, x, DataCopyExtParams{1, 32, 0, 0, 0}, {true, uint8_t(8 << wrong), 0, 0});  // capacity: pads 64 bytes
}
RULE(TooManyRows) {
  Plain();
  DataCopyPad(t, x, DataCopyExtParams{uint16_t(4095 + wrong), 0, 0, 0, 0}, {});  // capacity: blockCount 4096
}
RULE(EventIdOutOfRange) {
  Plain();
  SetFlag<HardEvent::V_S>(7 + wrong), WaitFlag<HardEvent::V_S>(7 + wrong);  // capacity: id 8
}
RULE_ON(MoreBlocksThanCores, 50, 51) {
  Plain();
  SyncAll();  // capacity: 51 blocks
}
RULE(EmptyQueue) {
  Plain();
  if (wrong) in.DeQue<float>();  // queue: empty
}
RULE(QueueDeeperThanDeclared) {
  Plain();
  TQue<TPosition::VECIN, 1> shallow;
  pipe.InitBuffer(shallow, 2, 32);
  for (int round = 0; round < 2; ++round) {
    shallow.EnQue(shallow.AllocTensor<float>());  // queue: depth is 1
    if (!wrong) shallow.FreeTensor(shallow.DeQue<float>());
  }
}
RULE(NoFreeBuffer) {
  Plain();
  auto a = in.AllocTensor<float>();
  if (!wrong) in.FreeTensor(a);
  in.FreeTensor(in.AllocTensor<float>());  // queue: FreeTensor missing
}
RULE(Leak) {
  Plain();
  auto a = in.AllocTensor<float>();  // queue: never freed
  if (!wrong) in.FreeTensor(a);
}
RULE(DoubleFree) {
  Plain();
  auto a = in.AllocTensor<float>();
  for (int at = 0; at <= wrong; ++at) in.FreeTensor(a);  // queue: already freed
}
RULE(FreeToAnotherQueue) {
  Plain();
  auto a = in.AllocTensor<float>();
  wrong ? out.FreeTensor(a) : in.FreeTensor(a);  // queue: not from this queue
}
RULE(UseAfterFree) {
  auto a = Load(), b = out.AllocTensor<float>();
  if (wrong) in.FreeTensor(a);
  Adds(b, a, 0, 64);  // queue: after its FreeTensor
  if (!wrong) in.FreeTensor(a);
  Store(b);
}
RULE(UseAfterItsBufferIsGivenAgain) {
  Plain();
  auto old = in.AllocTensor<float>();
  in.FreeTensor(old);
  auto fresh = in.AllocTensor<float>();
  Duplicate(wrong ? old : fresh, 0, 8);  // queue: given its buffer to another
  in.FreeTensor(fresh);
}
RULE(PointerIntoTheNextBuffer) {
  Plain();
  t.GetPhyAddr()[-wrong] = 1;  // out-of-bounds: outside the local buffers
}
RULE(ScratchTooSmall) {
  Plain(), Duplicate(t, 0, 256);
  ReduceMax(t, t, t[248], 64, 4 + wrong, 0);  // out-of-bounds: 8 bytes past the end
}
RULE(ShiftTooFar) {
  Plain(), Duplicate(t, 0, 8);
  ShiftLeft(t.ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>(), 32 + wrong, 8);  // capacity: shifts by 33
}
RULE(GlobalAddressInsideAnElement) {
  Plain();
  DataCopy(t, x.ReinterpretCast<uint8_t>()[4 - wrong].ReinterpretCast<float>(), 8);  // alignment: splits an element
}
RULE(AtomicModeOfAnotherType) {
  Plain(), Duplicate(t, 0, min(8, 9u)), Wait();
  wrong ? SetAtomicAdd<half>() : SetAtomicAdd<float>();
  DataCopy(work, t, 8), SetAtomicNone();  // dtype: atomic mode for half
}
RULE(VectorBeforeItsCopyIn) {
  auto b = out.AllocTensor<float>();
  DataCopy(t, x, 64);
  if (!wrong) SetFlag<HardEvent::MTE2_V>(0), WaitFlag<HardEvent::MTE2_V>(0);
  Adds(b, t, 0, 64);  // race: HardEvent::MTE2_V
  Store(b);
}
RULE(CopyOutBeforeItsVector) {
  auto a = Load();
  Adds(t, a, 0, 64);
  if (wrong) PipeBarrier<PIPE_V>(); else SetFlag<HardEvent::V_MTE3>(0), WaitFlag<HardEvent::V_MTE3>(0);
  DataCopy(z, t, 64);  // race: HardEvent::V_MTE3
  in.FreeTensor(a);
}
RULE(ReuseWhileCopyingOut) {
  DataCopy(t, x, 64), Wait(), DataCopy(z, t, 64);
  if (!wrong) SetFlag<HardEvent::MTE3_S>(0), WaitFlag<HardEvent::MTE3_S>(0);
  DataCopy(t, x[8], 64);  // race: HardEvent::MTE3_MTE2
}
RULE(OverlappingCopiesIn) {
  Plain();
  DataCopy(t, x, 16);
  if (!wrong) PipeBarrier<PIPE_MTE2>();
  DataCopy(t[8], x, 16);  // race: PipeBarrier<PIPE_MTE2>
}
RULE(OverlappingCopiesOut) {
  DataCopy(t, x, 64), Wait(), DataCopy(z[8], t, 16);
  if (!wrong) PipeBarrier<PIPE_MTE3>();
  DataCopy(z, t, 64);  // race: PipeBarrier<PIPE_MTE3>
}
RULE(ReadBackOfTheMiddleOfThreeCopies) {
  Plain(), Duplicate(t, 0, 64), Wait();
  DataCopy(work, t, 64), SetFlag<HardEvent::MTE3_MTE2>(0), WaitFlag<HardEvent::MTE3_MTE2>(0);
  PipeBarrier<PIPE_MTE3>(), DataCopy(work[24], t, 8);
  DataCopy(t[64], work, 24), DataCopy(t[128], work[32 - wrong], 32);  // race: reads global memory
}
RULE(ReadBackWhileCopyingOut) {
  DataCopy(t, x, 64), Wait(), DataCopy(z, t, 64);
  if (!wrong) Wait();
  DataCopy(t[64], z, 8);  // race: reads global memory
}
RULE(WaitWithoutSet) {
  Plain();
  SetFlag<HardEvent::V_S>(0), WaitFlag<HardEvent::V_S>(wrong);  // race: no SetFlag
}
RULE(SetTwice) {
  Plain();
  SetFlag<HardEvent::V_S>(0);
  SetFlag<HardEvent::V_S>(!wrong);  // race: again before any WaitFlag
  for (int id = 0; id <= !wrong; ++id) WaitFlag<HardEvent::V_S>(id);
}
RULE(OperandsOverlapInPart) {
  Plain(), Duplicate(t, 1, 256);
  Adds(t, t[wrong ? 8 : 64], 1, 64);  // race: overlap in part
}
RULE(WideningCastOverItsSource) {
  Plain(), Duplicate(t, 0, 256);
  Cast(t, t.ReinterpretCast<half>()[wrong ? 0 : 256], RoundMode::CAST_NONE, 256);  // race: earlier one
}
RULE_ON(CoresWriteOtherValuesToTheSameBytes, 2, 2) {
  DataCopy(t, x[core * 32], 40), Wait();
  if (wrong && core == 0) t.SetValue(35, 0);
  DataCopy(z[core * 32], t, 40);  // race: byte 142 of z
}
RULE_ON(CoresAgreeOnlyByTheLuckOfGarbage, 2, 2) {
  Plain();
  Duplicate(t.ReinterpretCast<int32_t>(), -1, 8), Wait();
  DataCopy(work, t[wrong && core == 0 ? 8 : 0], 8);  // race: byte 0 of workspace
}
RULE_ON(CoresSetOneScalarToOtherValues, 3, 3) {
  Plain();
  work.SetValue(3, wrong && core == 2);  // race: writes too
}
RULE_ON(OneOfTwoAgreeingCoresSetsMoreOfTheLine, 2, 2) {
  Plain();
  work.SetValue(3, 1);  // race: cache line
  if (!wrong || core == 0) work.SetValue(5, 1);
}
template <typename Step>
__aicore__ void OnTheDevice(Step step) {
#ifndef __CCE_KT_TEST__
  step();
#endif
}
RULE_ON(SyncAllThatOnlyTheDeviceCompiles, 2, 2) {
  Duplicate(t, core, 8), Wait(), Plain();
  if (core == 0) DataCopy(work, t, 8);
  if (!wrong) OnTheDevice([] { SyncAll(); });
  if (core == 1) DataCopy(work, t, 8);  // race: writes too
}
RULE(TailRoundedPastItsBlock) {
  Plain(), Duplicate(t, 1, 64), Wait();
  DataCopy(z[64], t, wrong ? 48 : 40);  // out-of-bounds: writes 48 bytes past the end of z
}
RULE(WritePastThePadding) {
  Plain(), opvet::ascend::PadTensors();
  z.SetValue(103 + wrong, 1);  // out-of-bounds: 20 bytes past the end of z
}
RULE_ON(CoresAddWithoutAtomics, 2, 2) {
  if (core == 0) InitGlobalMemory(z, 64, 0);
  SyncAll();
  DataCopy(t, x, 64), Wait(), Muls(t, t, core ? 0.25f : 0.75f, 64), Wait();
  if (!wrong) SetAtomicAdd<float>();
  DataCopy(z, t, 64);  // race: writes too
  SetAtomicNone();
}
RULE_ON(ReadOfAnotherCoresResult, 2, 2) {
  if (core == 0) DataCopy(t, x, 64), Wait(), DataCopy(work, t, 64);  // race: which core 1 reads
  if (!wrong) SyncAll();
  if (core == 1) DataCopy(t, work, 64), Wait(), DataCopy(z, t, 64);
}
RULE_ON(ScalarsInOneCacheLine, 2, 2) {
  Plain();
  work.SetValue(core * (wrong ? 8 : 16), 1);  // race: cache line
}
RULE_ON(ScalarForAnotherCoreThatIsNotFlushed, 2, 2) {
  if (core == 0) work.SetValue(20, 63), Flush(work[wrong ? 0 : 16]);
  SyncAll(), Plain();
  if (core == 1) t.SetValue(0, work.GetValue(20));  // race: still be in the data cache of core 0
}
RULE_ON(ScalarThatIsFlushedAfterTheCoresMeet, 2, 2) {
  Plain();
  if (core == 0) work.SetValue(0, 1);  // race: which core 1 reads
  if (core == 0 && !wrong) Flush(work);
  SyncAll();
  core == 0 ? Flush(work) : DataCopy(t, work, 8);
}
RULE(CopyOfScalarsThatAreNotFlushed) {
  for (int at = 0; at < 64; ++at) work.GetPhyAddr()[at] = at;
  wrong ? Flush(work) : Flush<CacheLine::ENTIRE_DATA_CACHE>(x);
  DataCopy(t, work, 64);  // race: reads byte 64 of workspace, whose new value may still be
  Wait(), DataCopy(z, t, 64);
}
RULE_ON(ScalarReadOfALineFromBeforeAnotherCoresCopy, 2, 2) {
  Plain(), Duplicate(t, 1, 8), Wait();
  if (core == 0) work.GetValue(0);
  SyncAll();
  if (core == 1) DataCopy(work[8], t, 8);
  SyncAll();
  if (!wrong) Flush(work);
  work.GetValue(0);
  work.GetValue(8);  // race: whose old value may still be
}
// A cache holds 512 lines, so the first pass has left none of those that the second reads.
RULE(SecondPassOverLinesThatAreStillCached) {
  GlobalTensor<float> large;
  large.SetGlobalBuffer((float*)GmAlloc(64 * 513));
  Plain(), Duplicate(t, 1, 8);
  for (int line = 0; line < 513 - wrong; ++line) large.GetValue(16 * line);
  Wait(), DataCopy(large, t, 8);
  large.GetValue(0);  // race: whose old value may still be
}
RULE(CopyIntoALineThatAScalarWriteHolds) {
  DataCopy(t, x, 64), Wait();
  z.SetValue(0, 0);  // race: may undo the write of a new one
  if (!wrong) Flush(z);
  DataCopy(z, t, 64);
}
RULE(VectorBeforeAWriteThroughAPointer) {
  Through([&](auto a, auto b) {
    std::fill_n(t.GetPhyAddr(), 64, 0);
    if (!wrong) SetFlag<HardEvent::S_V>(0), WaitFlag<HardEvent::S_V>(0);
    Add(b, a, t, 64);  // race: HardEvent::S_V
  });
}
RULE(CopyOutBeforeAWriteThroughAPointer) {
  for (int at = 0; at < 64; ++at) (wrong ? t.GetPhyAddr()[at] : t(at)) = at;
  DataCopy(z, t, 64);  // race: HardEvent::S_MTE3
}
RULE(DataKeptInAScratchBuffer) {
  Through([&](auto a, auto b) {
    Duplicate(t, 0, 256);
    Tanh(t[64], t, t[wrong ? 192 : 128].ReinterpretCast<uint8_t>(), 64);  // uninitialized: overwrites its scratch
    Add(b, a, t[192], 64);
  });
}
RULE(ResultInItsOwnScratchBuffer) {
  Through([&](auto a, auto b) {
    Floor(b, a, (wrong ? b : t).template ReinterpretCast<uint8_t>(), 64);  // uninitialized: overwrites its scratch
  });
}
RULE(DataKeptInTheScratchBufferOfAMean) {
  Through([&](auto a, auto b) {
    Duplicate(t, 0, 256);
    Mean(t, a, t[wrong ? 192 : 128].ReinterpretCast<uint8_t>(), {1, 64, 64});  // uninitialized: overwrites its scratch
    Add(b, a, t[192], 64);
  });
}
RULE(FlagThatSyncAllUsesToo) {
  Plain(), SetKernelMode(KernelMode::AIV_MODE), CrossCoreSetFlag<0, PIPE_MTE3>(10 + wrong);
  SyncAll();  // unsupported: uses flags 11 to 14
  CrossCoreWaitFlag(10 + wrong);
}
RULE(FlagSetMoreOftenThanItCounts) {
  Plain();
  for (int at = 0; at < 15 + wrong; ++at) CrossCoreSetFlag<0, PIPE_MTE3>(0);  // capacity: more than 15 times
  for (int at = 0; at < 15 + wrong; ++at) CrossCoreWaitFlag(0);
}
RULE_ON(CoreLeavesBeforeSyncAll, 3, 3) {
  Plain();
  if (core < 3 - wrong) SyncAll();  // race: waits for 3 cores, and 2 reach it
}
RULE_ON(SoftSyncWithoutZeros, 4, 4) {
  Plain();
  SyncAll(work[wrong * 1024].ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>());  // uninitialized: 128 bytes of zeros
}
RULE(OneLaneNeverComputed) {
  auto a = Load(), b = out.AllocTensor<float>();
  Duplicate(t, 0, 64 - wrong);
  Add(b, a, t, 128);  // uninitialized: reaches byte 252 of z
  in.FreeTensor(a), Store(b);
}
RULE(GarbageInASum) {
  Through([&](auto a, auto b) {
    Duplicate(t, 0, 60);
    ReduceSum(t[128], t, t[64], wrong ? 64 : 60);  // uninitialized: reaches byte 0 of z
    Adds(b, a, 0, 64), Add(b, b, t[128], 1);
  });
}
RULE(GarbageThatSelectChooses) {
  Through([&](auto a, auto b) {
    CompareScalar(t[128].ReinterpretCast<uint8_t>(), a, wrong, CMPMODE::GE, 128);
    Select(b, t[128].ReinterpretCast<uint8_t>(), a, t, SELMODE::VSEL_TENSOR_TENSOR_MODE, 128);  // uninitialized: byte 0 of z
  });
}
RULE(GarbageScalarThatIsUsed) {
  Through([&](auto a, auto b) {
    const float garbage = t.GetValue(0);  // uninitialized: reaches
    Adds(b, a, wrong && garbage > 0, 64);
  });
}
RULE(GlobalMemoryNeverFilled) {
  DataCopy(t, work[wrong * 1024], 64), Wait();  // uninitialized: byte 4096 of workspace
  Through([&](auto a, auto b) { Add(b, a, t, 64); });
}
RULE(AtomicSumOntoGarbage) {
  if (!wrong) InitOutput(z, 64, 0);
  DataCopy(t, x, 64), Wait(), SetAtomicAdd<float>();
  DataCopy(z, t, 64), SetAtomicNone();  // uninitialized: byte 0 of z
}
RULE(TypeThatTheChipLacks) {
  Plain(), Duplicate(t, 0, 64);
  auto brain = t.ReinterpretCast<bfloat16_t>();
  if (wrong) Add(brain, brain, brain, 8);  // dtype: does not take bfloat16_t
}
RULE(RoundingModeThatThePairLacks) {
  Plain(), Duplicate(t, 0, 64);
  Cast(t[64].ReinterpretCast<int32_t>(), t, wrong ? RoundMode::CAST_NONE : RoundMode::CAST_RINT, 8);  // dtype: CAST_NONE
}
RULE(PointerBeforeItsCopyIn) {
  Plain(), DataCopy(t, x, 8);
  work.SetValue(0, wrong ? t.GetPhyAddr()[3] : t(3));  // race: HardEvent::MTE2_S
}
RULE(PointerBeforeItsVector) {
  Plain(), Duplicate(t, 1, 8);
  if (!wrong) SetFlag<HardEvent::V_S>(0), WaitFlag<HardEvent::V_S>(0);
  t.GetPhyAddr()[3] = 2;  // race: HardEvent::V_S
}
RULE(PointerBeforeItsCopyOut) {
  Plain();
  t.SetValue(0, wrong ? z.GetPhyAddr()[3] : z(3));  // race: HardEvent::MTE3_S
}
RULE(PollingByCopies) {
  // As many copies of one place are no poll if the core works on them.
  for (int round = 0; wrong || round < 100100; ++round) {
    DataCopy(t, x, 8);  // unsupported: polls global memory
    Wait();
    if (wrong && t.GetValue(0) == 1) break;
    if (!wrong) Adds(t, t, 1.0f, 8), Wait();
  }
  Plain();
}
RULE(TheSecondOfTwoGarbageScalars) {
  Through([&](auto a, auto b) {
    t.GetValue(0);
    const float garbage = t.GetValue(1);  // uninitialized: reaches
    t.GetValue(2);
    Adds(b, a, wrong && garbage > 0, 64);
  });
}
RULE(OldContentsOfAQueueOfTwoBuffers) {
  TQue<TPosition::VECIN, 1> kept;
  pipe.InitBuffer(kept, 1 + wrong, 256);
  for (int round = 0; round < 2; ++round) t = kept.AllocTensor<float>(), Duplicate(t, 0, 64), kept.FreeTensor(t);
  t = kept.AllocTensor<float>();
  Through([&](auto a, auto b) { Add(b, a, t, 64); });  // uninitialized: reaches byte 0 of z
  kept.FreeTensor(t);
}
RULE(InPlaceDeQueOfAnotherTensor) {
  Plain();
  TQue<TPosition::VECIN, 0> queue;
  pipe.InitBuffer(queue, 2, 32);
  auto a = queue.AllocTensor<float>(), b = queue.AllocTensor<float>();
  queue.EnQue(a), queue.DeQue(wrong ? b : a);  // queue: no EnQue has queued
  queue.FreeTensor(a), queue.FreeTensor(b);
}
RULE(EventIdThatAQueueHolds) {
  Plain();
  const int id = wrong ? EVENT_ID0 : pipe.FetchEventID(HardEvent::V_MTE2);
  SetFlag<HardEvent::V_MTE2>(id), WaitFlag<HardEvent::V_MTE2>(id);  // race: a queue has set
}
RULE(BarrierOnTheScalarPipe) {
  Plain();
  wrong ? PipeBarrier<PIPE_S>() : PipeBarrier<PIPE_V>();  // capacity: PIPE_S
}
RULE(SyncAllWithCubeCores) {
  Plain(), SetKernelMode(KernelMode::AIV_MODE);
  wrong ? SyncAll<false>() : SyncAll<true>();  // race: cube cores
}
RULE_ON(WaitForCoresWithoutAFlag, 2, 2) {
  SetKernelMode(KernelMode::AIV_MODE);
  if (block_idx == 1) DataCopy(t, x, 64), Wait(), DataCopy(work, t, 64);
  CrossCoreSetFlag<0, PIPE_MTE3>(3), CrossCoreWaitFlag(3 + wrong);  // race: sets flag 4
  if (block_idx == 0) DataCopy(t, work, 64), Wait(), DataCopy(z, t, 64);
}
RULE(ReadBackWhileFilling) {
  Plain(), Fill(work, 64, 1);
  if (!wrong) SetFlag<HardEvent::MTE3_MTE2>(0), WaitFlag<HardEvent::MTE3_MTE2>(0);
  DataCopy(t, work, 8);  // race: HardEvent::MTE3_MTE2
}
RULE(TwoFillsOfOtherValues) {
  Plain(), InitGlobalMemory(work, 64, 1);
  InitGlobalMemory(work[64], 64, 1 + wrong);  // race: HardEvent::MTE3_V
}
RULE(GatherInPlace) {
  Plain(), Duplicate(t, 0, 256), t[128].ReinterpretCast<uint32_t>().SetValue(2, 4 * wrong);
  Gather(t, t, t[128].ReinterpretCast<uint32_t>(), 0, 8);  // race: its own source
}
RULE(BroadcastInPlace) {
  Plain(), Duplicate(t, 0, 256);
  const uint32_t to[] = {8, 8}, row[] = {1, 8}, column[] = {8, 1};
  wrong ? Broadcast<float, 2, 1>(t, t, to, column) : Broadcast<float, 2, 0>(t, t, to, row);  // race: its own source
}
RULE(BrcbInPlace) {
  Plain(), Duplicate(t, 0, 256);
  Brcb(t, t[64 - 8 * wrong], 1, {});  // race: its own source
}
RULE(SiluInPlace) {
  Plain(), Duplicate(t, 0, 256);
  Silu(t, t[wrong ? 0 : 64], 64);  // race: its own source
}
RULE(WideningCastInPlace) {
  Plain(), Duplicate(t, 0, 256);
  Cast(t, t.ReinterpretCast<half>()[wrong ? 0 : 64], RoundMode::CAST_NONE, 64);  // race: overlap in part
}
RULE(BroadcastAlongTheOtherAxis) {
  Plain(), Duplicate(t, 0, 256);
  const uint32_t to[] = {8, 8}, from[] = {wrong ? 8u : 1u, wrong ? 1u : 8u};
  Broadcast<float, 2, 0>(t[64], t, to, from);  // capacity: along axis 0
}
RULE(BroadcastOfARowOffABlock) {
  Plain(), Duplicate(t, 0, 256);
  const uint32_t to[] = {4, 8u - wrong}, from[] = {1, to[1]};
  Broadcast<float, 2, 0>(t[64], t, to, from);  // alignment: 28 bytes
}
RULE(ScratchTooSmallForTheIndex) {
  Plain(), Duplicate(t, 0, 256);
  const auto halves = t.ReinterpretCast<half>();
  ReduceMax(halves, halves, halves[512 - 176 + 16 * wrong], 128, 65, 0, true);  // out-of-bounds: past the end
}
RULE(CastToHalfWithoutAScale) {
  if (!wrong) SetDeqScale(half(1));
  Through([&](auto a, auto b) {
    Cast(t.ReinterpretCast<int32_t>(), a, RoundMode::CAST_RINT, 64);
    Cast(t[64].ReinterpretCast<half>(), t.ReinterpretCast<int32_t>(), RoundMode::CAST_NONE, 64);  // uninitialized: SetDeqScale
    Cast(b, t[64].ReinterpretCast<half>(), RoundMode::CAST_NONE, 64);
  });
}
RULE(DestinationBlocksOnTopOfEachOther) {
  Plain();
  Duplicate(t, 0, 8 + wrong, 1, 0, 8);  // capacity: dstBlkStride of 0
}
RULE(TransposeOfFloats) {
  Plain(), Duplicate(t, 0, 256);
  wrong ? Transpose(t, t) : Transpose(t.ReinterpretCast<half>(), t.ReinterpretCast<half>());  // dtype: does not take float
}
RULE(SineOfAHugeNumber) {
  Through([&](auto a, auto b) {
    Duplicate(t, 65504 + wrong, 64), Sin(t[64], t, 64);  // capacity: beyond 65504
    Muls(t, t[64], 0, 64), Add(b, a, t, 64);
  });
}
RULE(TransposedBlockOffItsBoundary) {
  Plain(), Duplicate(t, 0, 256);
  uint64_t to[16], from[16];
  for (int at = 0; at < 16; ++at) from[at] = uint64_t(t.GetPhyAddr(8 * at)), to[at] = from[at] + 512;
  from[5] += 4 * wrong, TransDataTo5HD<float>(to, from, {});  // alignment: 164 bytes into its buffer
}
RULE(TransposedRowFromPastTheEnd) {
  Through([&](auto a, auto b) {
    LocalTensor<float> to[16], from[16];
    for (int at = 0; at < 16; ++at) from[at] = a[at < 8 ? 8 * at : 512], to[at] = t[at / 2 * 8 + (at % 2 != wrong) * 64];
    TransDataTo5HD(to, from, {});  // out-of-bounds: reaches byte 0 of z
    Muls(t, t, 0, 64), Add(b, a, t, 64);
  });
}
RULE(BlockGatheredFromInsideABlock) {
  Plain(), Duplicate(t.ReinterpretCast<int32_t>(), 32 + 4 * wrong, 256);
  const auto words = t.ReinterpretCast<uint32_t>();
  Gatherb(words[128], words, words, 1, {});  // alignment: splits a block
}
RULE(AccumulatorBeforeAnySum) {
  Plain(), Duplicate(t, 0, 64);
  if (!wrong) ReduceSum(t, t, t, 64);
  GetAccVal<float>();  // uninitialized: follows no ReduceSum
}
RULE(GarbageInTheAccumulator) {
  Through([&](auto a, auto b) {
    Duplicate(t, 0, 60), ReduceSum(t[64], t, t[64], 60 + wrong);  // uninitialized: reaches
    Adds(b, a, GetAccVal<float>() > 0, 64);
  });
}
RULE(ScalarCastInAModeThatItLacks) {
  Plain();
  wrong ? ScalarCast<float, int32_t, RoundMode::CAST_TRUNC>(1) : ScalarCast<float, int32_t, RoundMode::CAST_CEIL>(1);  // dtype: CAST_TRUNC
}
RULE(SourceThatAReductionMaySpoil) {
  Through([&](auto a, auto b) {
    const uint32_t shape[] = {8, 8};
    wrong ? ReduceSum<float, Pattern::Reduce::RA, true>(t, a, shape, true) : ReduceSum<float, Pattern::Reduce::RA>(t, a, shape, true);  // uninitialized: isReuseSource
    Adds(b, a, 0, 64);
  });
}
RULE(RunningSumOfRowsOffABlock) {
  Plain(), Duplicate(t, 0, 256);
  CumSum(t[64], t[128], t, {2, 8u - wrong});  // alignment: rows of 28 bytes
}
RULE(SelectByARegisterNeverSet) {
  Through([&](auto a, auto b) {
    if (!wrong) Compare(a, a, CMPMODE::EQ, 64, {});
    Select<float, SELMODE::VSEL_CMPMASK_SPR>(b, a, a, 1, {});  // uninitialized: register
  });
}
RULE(GarbageScoreInASort) {
  Through([&](auto a, auto b) {
    Duplicate(t, 0, 32 - wrong);
    Sort32(t[64], t, a.template ReinterpretCast<uint32_t>(), 1);  // uninitialized: reaches
    Muls(t, t[64], 0, 64), Add(b, a, t, 64);
  });
}
RULE(MergeOverItsLists) {
  Plain(), Duplicate(t, 0, 256);
  const uint16_t lengths[] = {4, 4, 0, 0};
  MrgSort(t[16 - 8 * wrong], {t, t[8], t, t}, {lengths, false, 3, 1});  // race: its own source
}
RULE(MergedCountsOfAWholeMerge) {
  Plain(), Duplicate(t, 0, 256);
  uint16_t counts[] = {4, 4, 0, 0};
  MrgSort(t[16], {t, t[8], t, t}, {counts, !wrong, 3, 1});
  GetMrgSortResult(counts[0], counts[1], counts[2], counts[3]);  // uninitialized: ifExhaustedSuspension
}
RULE(AllocatorPastTheEnd) {
  Plain();
  LocalMemAllocator<Hardware::UB>().Alloc<uint8_t>(192 * 1024 + wrong);  // capacity: the chip has 196608
}
RULE(CubeBuffer) {
  Plain();
  TQue<TPosition::A2, 1> cube;
  pipe.InitBuffer(cube, 2, 32 * 1024 + wrong);  // capacity: buffers in L0A to 65600 bytes
}
// clang-format on

// The kernel leaves the last elements of z unwritten, and the test reads them all.
void ReadAllOfAnOutput(int unwritten, bool expects_zeros) {
  auto* z = static_cast<float*>(GmAlloc((8 + unwritten) * sizeof(float)));
  ICPU_RUN_KF([](float* z) { std::fill_n(z, 8, 1); }, 1, z);
  const std::vector<float> saved(z, z + 8 + unwritten);
  for (int at = 0; at < 8 + (expects_zeros ? unwritten : 0); ++at) ASSERT_EQ(saved[at], at < 8);
}
TEST(OutputWithSpareRoom, Little) { ReadAllOfAnOutput(127, false); }
TEST(OutputWithSpareRoom, TakenForZeros) { ReadAllOfAnOutput(127, true); }
TEST(OutputWithSpareRoom, Much) { ReadAllOfAnOutput(128, true); }
