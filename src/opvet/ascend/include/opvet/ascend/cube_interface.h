// What the cube's API headers ask of the model.
#pragma once

#include "opvet/ascend/matmul_config.h"

enum QuantMode_t {
  NoQuant,
  F322F16,
  F322BF16,
  DEQF16,
  VDEQF16,
  QF322B8_PRE,
  VQF322B8_PRE,
  REQ8,
  VREQ8
};

namespace opvet::ascend {

// A tensor in global or local memory, or none.
struct Anywhere {
  Global global;
  Local local;
  enum { kNone, kGlobal, kLocal } kind = kNone;
};

template <typename T>
OPVET_PART Anywhere WhereIs(const AscendC::GlobalTensor<T>& tensor) {
  return {tensor.opvet_place, {}, Anywhere::kGlobal};
}
template <typename T>
OPVET_PART Anywhere WhereIs(const AscendC::LocalTensor<T>& tensor) {
  return {{}, tensor.opvet_place, Anywhere::kLocal};
}

// How sums become the type of an output. Each scale is the lower half of 64 bits.
struct Scaling {
  bool has_scalar = false;
  uint64_t scalar = 0;
  Anywhere each_column;
};

// One of a Matmul's four matrices.
struct MatmulOperand {
  TPosition position;
  CubeFormat format;
  Type type;
  bool may_transpose;
  LayoutMode batch_layout;
  Anywhere at;
  bool transposed = false;
};

// All that a Matmul object has been told.
struct MatmulState {
  MatmulOperand a, b, c, bias;
  const MatmulApiStaticTiling* fixed;
  const char* lacking;  // What its type asks for that is not modelled.
  TCubeTiling tiling;
  Scaling scaling;
  int64_t c_columns = 0;  // If it is 0, C has as many columns as B.
  int64_t tiles_done = 0;
  bool has_tiling = false, is_client = false, uses_hf32 = false;
  bool runs_ahead = false;  // An Iterate<false> has asked for all tiles.
  bool promised = false;    // A wait for the result will be answered.
};

struct MatmulOutput {
  Anywhere to;
  int atomic;
  bool sequential, waits;
};

// The numbers of matrices in A and B.
struct Batches {
  int64_t a, b;
  bool is_plain;  // It has no strides of its own, and adds to no earlier sums.
};

// Returns whether this core only serves others from now on.
OPVET_MODEL bool ServeMatmuls(Site site, int objects);
OPVET_MODEL void SetMatmulTiling(MatmulState& state, const void* tiling);
OPVET_MODEL bool MultiplyTile(Site site, MatmulState& state, bool adds, bool waits);
OPVET_MODEL void StoreTile(Site site, MatmulState& state, const MatmulOutput& output);
OPVET_MODEL void MultiplyAll(Site site, MatmulState& state, const MatmulOutput& output);
OPVET_MODEL void MultiplyBatch(Site site, const MatmulState& state, const MatmulOutput& output,
                               Batches batches);
OPVET_MODEL void EndMatmul(const MatmulState& state);
OPVET_MODEL void AwaitMatmul(Site site, MatmulState& state);

// Strides are in elements.
struct RowsToFractals {
  int64_t matrices, rows, columns, source_matrix, source_row, target_column, target_row,
      target_matrix;
};

// Strides are in bytes. A square is a fractal, or two that are transposed together.
struct Squares {
  int64_t count, start, source_stride, target_stride, pair_stride;
  bool transposes, pairs;
};

// The part of an image's matrix of windows that LoadData takes. Arrays are by height, then width.
struct Windows {
  int64_t image[2], before[2], after[2], filter[2], stride[2], dilation[2], channels;
  Matrix start, shape;
  bool transposes;
  const void* padding;
};

struct Product {
  Type sum, a, b, bias_type;
  int64_t m, n, k;
  enum { kZero, kOld, kBias } start;
  const Local* bias;  // If it is null, the bias is at the start of the bias table.
  int unit_flag;
  bool aligns_k;
};

// Strides are as the instruction takes them.
struct Drain {
  Type to, from;
  int64_t rows, columns, source_stride, target_stride, matrices, source_matrix, target_matrix;
  QuantMode_t mode;
  Scaling scaling;
  int unit_flag;
  bool to_rows, relu, splits_channels;
};

OPVET_MODEL void CopyToFractals(Site site, Type type, Local to, Global from, RowsToFractals copy);
OPVET_MODEL void CopyToTable(Site site, Type to_type, Local to, Local from, Transfer copy);
OPVET_MODEL void LoadSquares(Site site, Type type, Local to, Anywhere from, Squares squares);
OPVET_MODEL void LoadWindows(Site site, Type type, Local to, Local from, const Windows& windows);
OPVET_MODEL void FillCube(Site site, Type type, Local to, const void* value, int64_t repeats,
                          int64_t blocks, int64_t gap);
OPVET_MODEL void MultiplyFractals(Site site, Local to, Local a, Local b, Product product);
OPVET_MODEL void DrainSums(Site site, Anywhere to, Local from, Drain drain);
// The registers of the fixpipe.
OPVET_MODEL void SetDrainedMatrices(int64_t matrices, int64_t source_stride, int64_t target_stride);
OPVET_MODEL void SetDrainScale(uint64_t scale);
OPVET_MODEL void SetDrainScales(Site site, Local scales);
OPVET_MODEL void DrainByRegisters(Site site, Anywhere to, Local from, Drain drain);

}  // namespace opvet::ascend
