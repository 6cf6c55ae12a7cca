// What the library's functions on the rows of a matrix ask of the model.
#pragma once

#include "opvet/ascend/library_tiling.h"
#include "opvet/ascend/tensors.h"

OPVET_LIBRARY_STRUCTS(OPVET_UNQUALIFIED)

namespace opvet::ascend {

// Rows start `pitch` elements apart, and what follows their `columns` is padding.
struct RowShape {
  int64_t rows, columns, pitch;
  int64_t least_basic_columns = 0;  // It is 0 unless the caller promises a basic block.
};

struct Softmax {
  // kSimple is given its sums and maxima. The last two are steps of a softmax over several parts.
  enum Kind { kWhole, kSimple, kFirstPart, kNextPart } kind;
  Operand to, from;
  Local scratch;
  Operand sum = {}, max = {}, old_sum = {}, old_max = {}, factor = {};
  bool fills_blocks = true;  // Whether each row's sum, maximum and factor take a whole block.
  bool takes_logarithm = false;
};

// An operand that is left empty takes no part. Without `mean`, rows are not centred.
struct Norm {
  Operand to, from, gamma;
  Local scratch;
  float epsilon;
  Operand beta = {}, mean = {}, variance = {}, reciprocal_deviation = {};
  bool spoils_source = false, allows_in_place = true;
  // With this, the rows to normalise are `source_weight * from + residual`.
  Operand residual = {};
  float source_weight = 1;
};

OPVET_MODEL void SoftmaxOfRows(Site site, RowShape shape, const Softmax& call);
OPVET_MODEL void SoftmaxGradient(Site site, RowShape shape, Operand to, Operand gradient,
                                 Operand from, Local scratch, bool only_sums);
OPVET_MODEL void NormalizeRows(Site site, RowShape shape, const Norm& call);
OPVET_MODEL void AverageRows(Site site, RowShape shape, Operand to, Operand from, Local scratch,
                             Type sum_type);
// One of `zero` and `other` is a scalar. Each element of `mask` chooses between them.
OPVET_MODEL void SelectByElements(Site site, RowShape shape, Operand to, Operand zero,
                                  Operand other, Operand mask, int64_t mask_pitch,
                                  bool spoils_mask);

}  // namespace opvet::ascend
