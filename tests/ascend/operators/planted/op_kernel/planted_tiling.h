#pragma once

#include <cstdint>

#include "ascendc/host_api/tiling/template_argument.h"

// The variable PLANTED chooses one when the host code starts, so that one build serves them all.
enum Fault : uint32_t {
  kNone,
  kLostTail,
  kOverfull,
  kWrongOffset,
  kRoundedTail,
  kWholeTile,
  kDivision,
  kUnlistedKey,
  kRefusesAll,
  kRefusesOdd,
  kWrongFormula,
  kWritesInput,
  kNoOutput,
  kHangs,
  kFirstAxis,
  kKeyByString,
  kKeyByInteger,
  kEmptyBranch,
};

struct PlantedTiling {
  uint32_t length, share, tile, fault;
};

ASCENDC_TPL_ARGS_DECL(Planted, ASCENDC_TPL_UINT_DECL(kMode, 2, ASCENDC_TPL_UI_LIST, 0, 1, 2, 3));
ASCENDC_TPL_SEL(ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_UINT_SEL(kMode, ASCENDC_TPL_UI_LIST, 0, 1, 2)));
