// The cube's own instructions: loads into its memories, Mmad, and Fixpipe.
#pragma once

#include "opvet/ascend/copies.h"
#include "opvet/ascend/cores.h"
#include "opvet/ascend/cube_interface.h"

namespace AscendC {

using ::QuantMode_t;

// These constants are undocumented, so their values follow from their names.
constexpr int32_t BLOCK_CUBE = opvet::ascend::kFractalRows, DEFAULT_C0_SIZE = ONE_BLK_SIZE;
constexpr uint8_t UFMode2 = 2, UFMode3 = 3;  // The values of unitFlag.
#if __NPU_ARCH__ == 2201
constexpr uint32_t TOTAL_UB_SIZE = opvet::ascend::Chip{}.buffer_bytes;
#endif

struct Nd2NzParams {
  Nd2NzParams() = default;
  Nd2NzParams(uint16_t matrices, uint16_t rows, uint32_t columns, uint64_t source_matrix,
              uint64_t source_row, uint16_t target_column, uint16_t target_row,
              uint32_t target_matrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(source_matrix),
        srcDValue(source_row),
        dstNzC0Stride(target_column),
        dstNzNStride(target_row),
        dstNzMatrixStride(target_matrix) {}
  uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0,
           dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
};

struct LoadData2DParams {
  LoadData2DParams() = default;
  LoadData2DParams(uint16_t start, uint8_t repeats, uint16_t stride, uint8_t unused, uint16_t gap,
                   bool transposes, uint8_t backwards)
      : startIndex(start),
        repeatTimes(repeats),
        srcStride(stride),
        sid(unused),
        dstGap(gap),
        ifTranspose(transposes),
        addrMode(backwards) {}
  uint16_t startIndex = 0;
  uint8_t repeatTimes = 0;
  uint16_t srcStride = 0;
  uint8_t sid = 0;
  uint16_t dstGap = 0;
  bool ifTranspose = false;
  uint8_t addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
  LoadData2dTransposeParams() = default;
  LoadData2dTransposeParams(uint16_t start, uint8_t repeats, uint16_t stride, uint16_t gap,
                            uint16_t pair_gap, uint8_t backwards = 0)
      : startIndex(start),
        repeatTimes(repeats),
        srcStride(stride),
        dstGap(gap),
        dstFracGap(pair_gap),
        addrMode(backwards) {}
  uint16_t startIndex = 0;
  uint8_t repeatTimes = 0;
  uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
  uint8_t addrMode = 0;
};

template <typename T>
struct LoadData3DParamsV2 {
  uint8_t padList[4] = {};
  uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0,
           mStartPt = 0;
  uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1,
          dilationFilterH = 1;
  bool enTranspose = false, enSmallK = false;
  T padValue = {};
  bool filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};

template <typename T>
struct InitConstValueParams {
  InitConstValueParams() = default;
  InitConstValueParams(uint16_t repeats, uint16_t blocks, uint16_t gap, T value)
      : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
  uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
  T initValue = {};
};

struct MmadParams {
  MmadParams() = default;
  MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, uint8_t unit_flag, bool from_bias,
             bool from_zero)
      : m(rows),
        n(columns),
        k(depth),
        unitFlag(unit_flag),
        cmatrixSource(from_bias),
        cmatrixInitVal(from_zero) {}
  uint16_t m = 0, n = 0, k = 0;
  uint8_t unitFlag = 0;
  bool cmatrixSource = false, cmatrixInitVal = true, isBias = false, kDirectionAlign = false;
  // The 910B ignores these.
  int32_t fmOffset = 0;
  bool enSsparse = false, enWinogradA = false, enWinogradB = false, disableGemv = false;
};

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };
struct FixpipeConfig {
  CO2Layout format;
  bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ}, CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
  FixpipeParamsV220() = default;
  FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t source, uint32_t target, bool relu,
                    QuantMode_t mode = NoQuant, uint64_t scale = 0, uint16_t matrices = 1,
                    uint16_t source_matrix = 0, uint16_t target_matrix = 0, uint8_t unit_flag = 0)
      : nSize(columns),
        mSize(rows),
        srcStride(source),
        dstStride(target),
        quantPre(mode),
        deqScalar(scale),
        ndNum(matrices),
        srcNdStride(source_matrix),
        dstNdStride(target_matrix),
        reluEn(relu),
        unitFlag(unit_flag) {}
  uint16_t nSize = 0, mSize = 0, srcStride = 0;
  uint32_t dstStride = 0;
  QuantMode_t quantPre = NoQuant;
  uint64_t deqScalar = 0;
  uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
  bool reluEn = false;
  uint8_t unitFlag = 0;
  bool isChannelSplit = false;
};

struct DataCopyCO12DstParams {
  DataCopyCO12DstParams() = default;
  DataCopyCO12DstParams(uint16_t columns, uint16_t rows, uint32_t target, uint16_t source,
                        QuantMode_t mode, uint8_t relu, bool splits, bool to_rows)
      : nSize(columns),
        mSize(rows),
        dstStride(target),
        srcStride(source),
        quantPre(mode),
        reluPre(relu),
        channelSplit(splits),
        nz2ndEn(to_rows) {}
  uint8_t sid = 0, unitFlag = 0;
  uint16_t nSize = 0, mSize = 0;
  uint32_t dstStride = 0;
  uint16_t srcStride = 0;
  QuantMode_t quantPre = NoQuant;
  uint8_t reluPre = 0;
  bool channelSplit = false, nz2ndEn = false;
};

}  // namespace AscendC

namespace opvet::ascend {

OPVET_PART Squares SquaresOf(const AscendC::LoadData2DParams& load) {
  return {load.repeatTimes,
          load.startIndex * kFractalBytes,
          load.srcStride * (load.addrMode ? -kFractalBytes : kFractalBytes),
          (load.dstGap + 1) * kFractalBytes,
          0,
          load.ifTranspose,
          false};
}

template <typename T, typename A, typename B, typename Bias>
OPVET_PART Product ProductOf(const AscendC::MmadParams& mmad, const Local* bias) {
  (void)kCubeCode<T>;
  const auto start = bias || (mmad.cmatrixSource && !mmad.cmatrixInitVal) ? Product::kBias
                     : mmad.cmatrixInitVal && !mmad.isBias                ? Product::kZero
                                                                          : Product::kOld;
  return {kType<T>, kType<A>, kType<B>,      kType<Bias>,         mmad.m, mmad.n, mmad.k,
          start,    bias,     mmad.unitFlag, mmad.kDirectionAlign};
}

template <typename T, typename Sum>
OPVET_PART Drain DrainOf(const AscendC::FixpipeParamsV220& fix, AscendC::CO2Layout layout,
                         Anywhere scales) {
  return {kType<T>,
          kType<Sum>,
          fix.mSize,
          fix.nSize,
          fix.srcStride,
          fix.dstStride,
          fix.ndNum,
          fix.srcNdStride,
          fix.dstNdStride,
          fix.quantPre,
          {fix.quantPre == DEQF16, fix.deqScalar, scales},
          fix.unitFlag,
          layout == AscendC::CO2Layout::ROW_MAJOR,
          fix.reluEn,
          fix.isChannelSplit};
}

}  // namespace opvet::ascend

namespace AscendC {

template <typename T>
OPVET_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                         const Nd2NzParams& copy) {
  using namespace opvet::ascend;
  constexpr int64_t kBlock = ONE_BLK_SIZE / sizeof(T);
  CopyToFractals(OPVET_HERE, kType<T>, dst.opvet_place, src.opvet_place,
                 {copy.ndNum, copy.nValue, copy.dValue, copy.srcNdMatrixStride, copy.srcDValue,
                  copy.dstNzC0Stride * kBlock, copy.dstNzNStride * kBlock, copy.dstNzMatrixStride});
}
OPVET_CALL inline void DataCopy(const LocalTensor<float>& dst, const LocalTensor<half>& src,
                                const DataCopyParams& rows) {
  using namespace opvet::ascend;
  CopyToTable(OPVET_HERE, Type::kFloat, dst.opvet_place, src.opvet_place, Blocks<half>(rows));
}

template <typename T>
OPVET_CALL void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                         const LoadData2DParams& load) {
  using namespace opvet::ascend;
  LoadSquares(OPVET_HERE, kType<T>, dst.opvet_place, WhereIs(src), SquaresOf(load));
}
template <typename T>
OPVET_CALL void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                         const LoadData2DParams& load) {
  using namespace opvet::ascend;
  LoadSquares(OPVET_HERE, kType<T>, dst.opvet_place, WhereIs(src), SquaresOf(load));
}
template <typename T>
OPVET_CALL void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                         const LoadData3DParamsV2<T>& load) {
  using namespace opvet::ascend;
  constexpr int kWider = 256;
  const uint8_t* pad = load.padList;
  LoadWindows(OPVET_HERE, kType<T>, dst.opvet_place, src.opvet_place,
              {{load.l1H, load.l1W},
               {pad[2], pad[0]},
               {pad[3], pad[1]},
               {load.filterH + kWider * load.filterSizeH, load.filterW + kWider * load.filterSizeW},
               {load.strideH, load.strideW},
               {load.dilationFilterH, load.dilationFilterW},
               load.channelSize,
               {load.mStartPt, load.kStartPt},
               {load.mExtension, load.kExtension},
               load.enTranspose,
               &load.padValue});
}
template <typename T>
OPVET_CALL void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                      const LoadData2dTransposeParams& load) {
  using namespace opvet::ascend;
  constexpr int64_t kSquare = sizeof(T) == 2 ? kFractalBytes : 2 * kFractalBytes;
  LoadSquares(
      OPVET_HERE, kType<T>, dst.opvet_place, WhereIs(src),
      {load.repeatTimes, load.startIndex * kSquare,
       load.srcStride * (load.addrMode ? -kSquare : kSquare), (load.dstGap + 1) * kFractalBytes,
       (load.dstFracGap + 1) * kFractalBytes, true, true});
}

#define OPVET_FILL(Name)                                                                           \
  template <typename T>                                                                            \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const InitConstValueParams<T>& fill) {           \
    opvet::ascend::FillCube(OPVET_HERE, opvet::ascend::kType<T>, dst.opvet_place, &fill.initValue, \
                            fill.repeatTimes, fill.blockNum, fill.dstGap);                         \
  }
OPVET_FILL(Fill)
OPVET_FILL(InitConstValue)
#undef OPVET_FILL

template <typename T, typename A, typename B>
OPVET_CALL void Mmad(const LocalTensor<T>& dst, const LocalTensor<A>& a, const LocalTensor<B>& b,
                     const MmadParams& mmad) {
  using namespace opvet::ascend;
  MultiplyFractals(OPVET_HERE, dst.opvet_place, a.opvet_place, b.opvet_place,
                   ProductOf<T, A, B, T>(mmad, nullptr));
}
template <typename T, typename A, typename B, typename Bias>
OPVET_CALL void Mmad(const LocalTensor<T>& dst, const LocalTensor<A>& a, const LocalTensor<B>& b,
                     const LocalTensor<Bias>& bias, const MmadParams& mmad) {
  using namespace opvet::ascend;
  MultiplyFractals(OPVET_HERE, dst.opvet_place, a.opvet_place, b.opvet_place,
                   ProductOf<T, A, B, Bias>(mmad, &bias.opvet_place));
}

// The output is in global memory or in L1.
template <typename T, typename Sum, const FixpipeConfig& config = CFG_ROW_MAJOR,
          template <typename> class Tensor>
OPVET_CALL void Fixpipe(const Tensor<T>& dst, const LocalTensor<Sum>& src,
                        const FixpipeParamsV220& fix) {
  using namespace opvet::ascend;
  DrainSums(OPVET_HERE, WhereIs(dst), src.opvet_place, DrainOf<T, Sum>(fix, config.format, {}));
}
template <typename T, typename Sum, const FixpipeConfig& config = CFG_ROW_MAJOR,
          template <typename> class Tensor>
OPVET_CALL void Fixpipe(const Tensor<T>& dst, const LocalTensor<Sum>& src,
                        const LocalTensor<uint64_t>& scales, const FixpipeParamsV220& fix) {
  using namespace opvet::ascend;
  DrainSums(OPVET_HERE, WhereIs(dst), src.opvet_place,
            DrainOf<T, Sum>(fix, config.format, WhereIs(scales)));
}
template <typename T, typename Sum, template <typename> class Tensor>
OPVET_CALL void DataCopy(const Tensor<T>& dst, const LocalTensor<Sum>& src,
                         const DataCopyCO12DstParams& copy) {
  using namespace opvet::ascend;
  DrainByRegisters(OPVET_HERE, WhereIs(dst), src.opvet_place,
                   {kType<T>,
                    kType<Sum>,
                    copy.mSize,
                    copy.nSize,
                    copy.srcStride,
                    copy.dstStride,
                    1,
                    0,
                    0,
                    copy.quantPre,
                    {},
                    copy.unitFlag,
                    copy.nz2ndEn,
                    copy.reluPre != 0,
                    copy.channelSplit});
}
inline void SetFixpipeNz2ndFlag(uint16_t matrices, uint16_t source_stride, uint16_t target_stride) {
  opvet::ascend::SetDrainedMatrices(matrices, source_stride, target_stride);
}
template <typename T>
OPVET_CALL void SetFixPipeConfig(const LocalTensor<T>& scales, bool = false) {
  SetDrainScales(OPVET_HERE, scales.opvet_place);
}
inline void SetFixpipePreQuantFlag(uint64_t scale) { opvet::ascend::SetDrainScale(scale); }

// The order in which Mmad goes through its fractals changes nothing but the speed.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}

}  // namespace AscendC
