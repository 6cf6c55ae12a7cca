// The structs in which host code hands a shape to the library's functions. Both sides include this.
#pragma once

#include <cstdint>

// Each list gives the documented fields, in order, to U if they are unsigned and to F if floating.
// clang-format off
#define OPVET_FIELDS_SoftMaxTiling(U, F)                                                           \
  U(srcM) U(srcK) U(srcSize) U(outMaxM) U(outMaxK) U(outMaxSize) U(splitM) U(splitK) U(splitSize)  \
  U(reduceM) U(reduceK) U(reduceSize) U(rangeM) U(tailM) U(tailSplitSize) U(tailReduceSize)

#define OPVET_FIELDS_RmsNormTiling(U, F)                                                           \
  U(bLength) U(sLength) U(hLength) U(originalHLength) F(reciprocalOfHLength) U(mainBshLength)      \
  U(mainBsLength) U(mainBsLengthAlign) U(loopRound) U(inputTailPos) U(tailBshLength)               \
  U(tailBsLength)

#define OPVET_FIELDS_OF_ROUNDS(U)                                                                  \
  U(varianceTmpTensorPos) U(varianceTmpTensorSize) U(tmpBufSize) U(oneTmpSize)                     \
  U(firstTmpStartPos) U(secondTmpStartPos) U(thirdTmpStartPos) U(loopRound) U(inputRoundSize)      \
  U(inputTailSize) U(inputTailPos) U(meanVarRoundSize) U(meanVarTailSize) U(meanVarTailPos)

#define OPVET_FIELDS_LayerNormTiling(U, F)                                                         \
  U(bLength) U(sLength) U(hLength) U(originalHLength) U(inputXSize) U(meanVarSize)                 \
  U(numberOfTmpBuf) U(meanTmpTensorPos) U(meanTmpTensorSize) OPVET_FIELDS_OF_ROUNDS(U)             \
  U(bshCurLength) U(bsCurLength) F(lastDimValueBack)

#define OPVET_FIELDS_LayerNormSeparateTiling(U, F)                                                 \
  U(aLength) U(rLength) U(halfAddRepeatTimes) U(rHeadLength) F(k2Rec) F(k2RRec) U(inputXSize)      \
  U(meanVarSize) U(numberOfTmpBuf) OPVET_FIELDS_OF_ROUNDS(U) U(arCurLength) U(aCurLength)          \
  F(rValueBack)

#define OPVET_FIELDS_DeepNormTiling(U, F)                                                          \
  OPVET_FIELDS_LayerNormTiling(U, F)

#define OPVET_FIELDS_LayerNormGradTiling(U, F)                                                     \
  U(stackBufferSize) U(bLength) U(sLength) U(hLength) U(originalHLength) U(oneCalSize)             \
  U(nohCalSize) U(loopNum) U(tailSize) U(nohTailSize) U(tmpTensorBSHPos) U(tmpTensorBSHSize)       \
  U(pdVarTensorPos) U(pdVarTensorSize) U(pdMeanTensorPos) U(pdMeanTensorSize) U(x1TensorPos)       \
  U(x1TensorSize) U(x2TensorPos) U(x2TensorSize) U(x3TensorPos) U(x3TensorSize) U(tmpTensorPos)    \
  U(tmpTensorSize) U(tmpTensor1Pos) U(tmpTensor1Size) U(tmpTensor2Pos) U(tmpTensor2Size)           \
  U(lastDimValueBack) U(lastDimValueBackMulTwo)

#define OPVET_FIELDS_LayerNormGradBetaTiling(U, F)                                                 \
  U(stackBufferSize) U(bLength) U(sLength) U(hLength) U(originalHLength) U(bshLength) U(bsLength)  \
  U(oneCalSize) U(numberOfTmpBuf) U(loopRound) U(inputTailSize) U(inputTailPos) U(bsTailSize)      \
  U(bshCurLength) U(bsCurLength) U(gammaTempTensorPos) U(betaTempTensorPos)                        \
  U(inputDyTmpTensorPos) U(resForGammaTmpTensorPos) U(reserved)

// These have only the fields that the model reads. Their functions are given the shape, or no more
// fields are documented.
#define OPVET_FIELDS_LogSoftMaxTiling(U, F) U(srcM) U(srcK)
#define OPVET_FIELDS_TopkTiling(U, F) U(tmpLocalSize) U(allDataSize)
#define OPVET_FIELDS_PadTiling(U, F) U(srcHeight) U(srcWidth) U(srcOriWidth) U(reserved)
#define OPVET_FIELDS_UnPadTiling(U, F) U(srcHeight) U(srcWidth)

#define OPVET_LIBRARY_STRUCTS(X)                                                                   \
  X(SoftMaxTiling) X(RmsNormTiling) X(LayerNormTiling) X(LayerNormSeparateTiling)                  \
  X(DeepNormTiling) X(LayerNormGradTiling) X(LayerNormGradBetaTiling) X(LogSoftMaxTiling)          \
  X(TopkTiling) X(PadTiling) X(UnPadTiling)
// clang-format on

#define OPVET_UNSIGNED_MEMBER(name) uint32_t name = 0;
#define OPVET_FLOATING_MEMBER(name) float name = 0;
#define OPVET_PLAIN_STRUCT(Name)                                      \
  namespace AscendC::tiling {                                         \
  struct Name {                                                       \
    OPVET_FIELDS_##Name(OPVET_UNSIGNED_MEMBER, OPVET_FLOATING_MEMBER) \
  };                                                                  \
  }

OPVET_LIBRARY_STRUCTS(OPVET_PLAIN_STRUCT)

// Kernels, and the headers that they share with host code, use the structs unqualified.
#define OPVET_UNQUALIFIED(Name) using AscendC::tiling::Name;

namespace AscendC {
enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };
}

namespace opvet::ascend {

// Returns whether rows of this shape may be given to a function whose isBasicBlock is true.
constexpr bool IsBasicBlock(int64_t rows, int64_t columns, int64_t least_columns) {
  return rows % 8 == 0 && columns % 64 == 0 && columns >= least_columns && columns < 2048;
}

}  // namespace opvet::ascend
