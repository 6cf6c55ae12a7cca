// For a kernel's header that declares its tiling struct as host code would.
#pragma once

#include "opvet/ascend/declared_tiling.h"

#define BEGIN_TILING_DATA_DEF OPVET_BEGIN_TILING_DATA_DEF
#define TILING_DATA_FIELD_DEF OPVET_TILING_DATA_FIELD_DEF
#define TILING_DATA_FIELD_DEF_ARR OPVET_TILING_DATA_FIELD_DEF_ARR
#define TILING_DATA_FIELD_DEF_STRUCT OPVET_TILING_DATA_FIELD_DEF_STRUCT
#define END_TILING_DATA_DEF OPVET_END_TILING_DATA_DEF
#define REGISTER_TILING_DATA_CLASS(Operator, Struct)
