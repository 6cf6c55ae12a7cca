// The whole model of the chip. opvet compiles it once, and a user's own build gets it inline.
//
// The headers build on each other. values.h has bytes with their shadows, which mark undefined
// bits. state.h and hardware.h describe the cores and their memories, and findings.h reports a
// broken rule. pipes.h orders the instructions of one core. Every access passes through local.h or
// global.h, which check its bounds, its order and its definedness, while races.h and data_cache.h
// compare the accesses of different cores. launch.h runs the cores in turn, and signals.h lets them
// wait for each other. Each of the other headers computes one family of instructions.
#pragma once

#include "opvet/ascend/model/casts.h"
#include "opvet/ascend/model/copies.h"
#include "opvet/ascend/model/cube.h"
#include "opvet/ascend/model/elementwise.h"
#include "opvet/ascend/model/filters.h"
#include "opvet/ascend/model/launch.h"
#include "opvet/ascend/model/layers.h"
#include "opvet/ascend/model/matmul.h"
#include "opvet/ascend/model/ordering.h"
#include "opvet/ascend/model/quantization.h"
#include "opvet/ascend/model/queues.h"
#include "opvet/ascend/model/rearranging.h"
#include "opvet/ascend/model/reductions.h"
#include "opvet/ascend/model/rows.h"
#include "opvet/ascend/model/scalars.h"
#include "opvet/ascend/model/selection.h"
#include "opvet/ascend/model/slices.h"
#include "opvet/ascend/model/sorting.h"
#include "opvet/ascend/model/system.h"
