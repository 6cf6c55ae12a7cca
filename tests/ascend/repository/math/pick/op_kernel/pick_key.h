#include "ascendc/host_api/tiling/template_argument.h"

struct Corner {
  int8_t row, column;
};

struct PickTiling {
  static constexpr int kCorners = 2;
  bool is_wide;
  int64_t lengths[kCorners + 1];
  Corner corners[kCorners];
};

// clang-format off
ASCENDC_TPL_ARGS_DECL(Pick,
    ASCENDC_TPL_DATATYPE_DECL(T, C_DT_FLOAT16, C_DT_INT32, ASCENDC_TPL_INPUT(0)),
    ASCENDC_TPL_UINT_DECL(kRank, ASCENDC_TPL_4_BW, ASCENDC_TPL_UI_MIX, 1, 1, 3, 9),
    ASCENDC_TPL_BOOL_DECL(kIsWide, 0, 1));

ASCENDC_TPL_SEL(
    ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_DATATYPE_SEL(T, C_DT_FLOAT16),
                         ASCENDC_TPL_UINT_SEL(kRank, ASCENDC_TPL_UI_LIST, 1, 2),
                         ASCENDC_TPL_BOOL_SEL(kIsWide, 0, 1),
                         ASCENDC_TPL_KERNEL_TYPE_SEL(ASCENDC_TPL_AIV_ONLY)), );
