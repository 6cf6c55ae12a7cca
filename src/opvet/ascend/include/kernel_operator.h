// opvet's host model of the Ascend C kernel API, for testing kernels meant for Ascend processors.
#pragma once

#include "opvet/ascend/arithmetic.h"
#include "opvet/ascend/copies.h"
#include "opvet/ascend/cores.h"
#include "opvet/ascend/cube.h"
#include "opvet/ascend/filters.h"
#include "opvet/ascend/formulas.h"
#include "opvet/ascend/functions.h"
#include "opvet/ascend/layers.h"
#include "opvet/ascend/lists.h"
#include "opvet/ascend/matmul.h"
#include "opvet/ascend/norms.h"
#include "opvet/ascend/ordering.h"
#include "opvet/ascend/quantization.h"
#include "opvet/ascend/queues.h"
#include "opvet/ascend/rearranging.h"
#include "opvet/ascend/reductions.h"
#include "opvet/ascend/scalars.h"
#include "opvet/ascend/selection.h"
#include "opvet/ascend/slices.h"
#include "opvet/ascend/softmax.h"
#include "opvet/ascend/sorting.h"
#include "opvet/ascend/system.h"
#include "opvet/ascend/traits.h"

// opvet's own builds link the model, and place the tiling macros after the test's tiling header.
#ifndef OPVET_LINKED_MODEL
#include "opvet/ascend/model/all.h"
#include "opvet/ascend/tiling.h"
#endif
