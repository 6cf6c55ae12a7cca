// The whole model. opvet compiles it once; a user's own build gets it inline.
#pragma once

#include "opvet/ascend/model/casts.h"
#include "opvet/ascend/model/copies.h"
#include "opvet/ascend/model/cube.h"
#include "opvet/ascend/model/elementwise.h"
#include "opvet/ascend/model/launch.h"
#include "opvet/ascend/model/matmul.h"
#include "opvet/ascend/model/queues.h"
#include "opvet/ascend/model/rearranging.h"
#include "opvet/ascend/model/reductions.h"
#include "opvet/ascend/model/rows.h"
#include "opvet/ascend/model/scalars.h"
#include "opvet/ascend/model/selection.h"
#include "opvet/ascend/model/sorting.h"
