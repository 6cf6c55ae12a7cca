#include "register/tilingdata_base.h"

constexpr uint32_t FACTORS = 2;

BEGIN_TILING_DATA_DEF(Inner)
TILING_DATA_FIELD_DEF(uint32_t, unused);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(InnerOp, Inner)

BEGIN_TILING_DATA_DEF(TripleTiling)
TILING_DATA_FIELD_DEF_STRUCT(Inner, inner);
TILING_DATA_FIELD_DEF(uint32_t, length);
TILING_DATA_FIELD_DEF_ARR(float, FACTORS, factors);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(Triple, TripleTiling)
