#include "register/tilingdata_base.h"

namespace optiling {

BEGIN_TILING_DATA_DEF(Split)
TILING_DATA_FIELD_DEF(uint32_t, share);
END_TILING_DATA_DEF;

BEGIN_TILING_DATA_DEF(ScaleTiling)
TILING_DATA_FIELD_DEF(uint8_t, calls);
TILING_DATA_FIELD_DEF_STRUCT(Split, split);
TILING_DATA_FIELD_DEF(float, factor);
TILING_DATA_FIELD_DEF(uint64_t, room);
TILING_DATA_FIELD_DEF_ARR(int16_t, 2, marks);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(SplitOp, Split)
REGISTER_TILING_DATA_CLASS(Scale, ScaleTiling)

}  // namespace optiling
