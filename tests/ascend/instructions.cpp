// One instruction at a time, for test_instructions.py to hold against NumPy.
#include "kernel_operator.h"

using namespace AscendC;

constexpr int kBytes = 4096;

// Loads all of a, b and the old result, applies `step`, and stores the result again.
template <typename Step>
void Around(GM_ADDR a, GM_ADDR b, GM_ADDR result, Step step) {
  TPipe pipe;
  TBuf<> buffers[3];
  GlobalTensor<uint8_t> memory[3];
  GM_ADDR addresses[] = {a, b, result};
  for (int at = 0; at < 3; ++at) {
    pipe.InitBuffer(buffers[at], kBytes);
    memory[at].SetGlobalBuffer(addresses[at]);
    DataCopy(buffers[at].Get<uint8_t>(), memory[at], kBytes);
  }
  PipeBarrier<PIPE_ALL>();
  step(buffers[0], buffers[1], buffers[2], memory[0]);
  PipeBarrier<PIPE_ALL>();
  DataCopy(memory[2], buffers[2].Get<uint8_t>(), kBytes);
}

template <typename Visit>
void WithType(int type, Visit visit) {
  type == 0   ? visit(float{})
  : type == 1 ? visit(half{})
  : type == 2 ? visit(bfloat16_t{})
  : type == 3 ? visit(int32_t{})
  : type == 4 ? visit(int8_t{})
              : visit(int64_t{});
}

template <typename T>
void Apply(int op, int n, int m, LocalTensor<T> z, LocalTensor<T> x, LocalTensor<T> y,
           GlobalTensor<T> source) {
  const auto bits = y.template ReinterpretCast<uint8_t>();
  uint64_t kept, alternate[] = {0x5555555555555555, 0};
  const uint32_t from[] = {4, 1}, to[] = {4, 16};
  // clang-format off
  switch (op) {
    case 0: return Add(z, x, y, n);
    case 1: return Sub(z, x, y, n);
    case 2: return Mul(z, x, y, n);
    case 3: return Div(z, x, y, n);
    case 4: return Max(z, x, y, n);
    case 5: return Min(z, x, y, n);
    case 6: return Sqrt(z, x, n);
    case 7: return Abs(z, x, n);
    case 8: return Exp(z, x, n);
    case 9: return Tanh(z, x, n);
    case 10: return Muls(z, x, m, n);
    case 11: return Axpy(z, x, m, n);
    case 12: return Ln(z, x, n);
    case 13: return Reciprocal(z, x, n);
    case 14: return Rsqrt(z, x, n);
    case 15: return Relu(z, x, n);
    case 16: return LeakyRelu(z, x, y.GetValue(0), n);
    case 17: return MulAddDst(z, x, y, n);
    case 18: return FusedMulAdd(z, x, y, n);
    case 19: return Axpy(z, x, y.GetValue(0), n);
    case 20: return Add(z, x, y, n, m, {1, 2, 0, 8, 16, 1});
    case 21: return Duplicate(z, 7, alternate, 2, 1, 8);
    case 22: return Add(z, x, z, 64, m, {1, 1, 1, 0, 8, 0});
    case 23: return ReduceSum(z, x, y, n);
    case 24: return ReduceMax(z, x, y, n, true);
    case 25: return WholeReduceSum(z, x, n, m, 1, 1, 8);
    case 26: return BlockReduceMax(z, x, m, n, 1, 1, 8);
    case 27: return Compare(z.template ReinterpretCast<uint8_t>(), x, y, CMPMODE(m), n);
    case 28: return Select(z, bits, x, -1, SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
    case 29: return Select(z, bits, x, z, SELMODE::VSEL_CMPMASK_SPR, n);
    case 30: return Brcb(z, x, m, {1, 8});
    case 31: return Gather(z, x, y.template ReinterpretCast<uint32_t>(), 4, n);
    case 32: return GatherMask(z, x, 2, false, 0, {1, 2, 8, 0}, kept);
    case 33: return CreateVecIndex(z, m, n);
    case 34: return Broadcast<T, 2, 1>(z, x, to, from);
    case 35: return DataCopyPad(z, source, DataCopyExtParams{2, 12, 8, 1, 0}, {false, 0, 0, 0});
    case 36: return DataCopyPad(z, source, DataCopyExtParams{1, 12, 0, 0, 0}, {true, 1, 2, 9});
    case 37: return SetMaskCount(), SetVectorMask<T, MaskMode::COUNTER>(n), Add<T, false>(z, x, y, MASK_PLACEHOLDER, 1, {});
    case 38: return SoftMax(z, x, SoftMaxTiling(), SoftMaxShapeInfo(m, n, m, n));
    case 39: return RmsNorm(z, x, y, 1, RmsNormTiling{1, uint32_t(m), uint32_t(n), uint32_t(n)});
  }
  // clang-format on
}

__global__ __aicore__ void compute(GM_ADDR a, GM_ADDR b, GM_ADDR result, int type, int op, int n,
                                   int m) {
  Around(a, b, result, [=](TBuf<>& x, TBuf<>& y, TBuf<>& z, GlobalTensor<uint8_t> source) {
    if (op == 40) {  // From `type` to the type n / 1024, in the mode m.
      WithType(type, [&](auto from) {
        WithType(n / 1024, [&](auto to) {
          Cast(z.Get<decltype(to)>(), x.Get<decltype(from)>(), RoundMode(m), n % 1024);
        });
      });
    } else if (type == 0) {
      Apply(op, n, m, z.Get<float>(), x.Get<float>(), y.Get<float>(),
            source.ReinterpretCast<float>());
    } else if (type == 1) {
      Apply(op, n, m, z.Get<half>(), x.Get<half>(), y.Get<half>(), source.ReinterpretCast<half>());
    } else {
      Apply(op, n, m, z.Get<int32_t>(), x.Get<int32_t>(), y.Get<int32_t>(),
            source.ReinterpretCast<int32_t>());
    }
  });
}
