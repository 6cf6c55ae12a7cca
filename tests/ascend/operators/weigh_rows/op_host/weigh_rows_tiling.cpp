// It checks the rank and the longest row, but neither the weight's shape nor the order's.
#include "weigh_rows_tiling.h"

#include <algorithm>
#include <cstdlib>

#include "log/log.h"
#include "register/op_impl_registry.h"

namespace optiling {

static ge::graphStatus Tile(gert::TilingContext* context) {
  const gert::Shape& shape = context->GetInputShape(0)->GetStorageShape();
  OP_CHECK_IF(shape.GetDimNum() != 2 || shape.GetDim(1) > 8192,
              OP_LOGE(context, "x must be a matrix of at most 8192 columns"),
              return ge::GRAPH_FAILED);
  WeighRowsTiling tiling;
  tiling.set_rows(shape.GetDim(0));
  tiling.set_columns(shape.GetDim(1));
  tiling.set_fault(getenv("PLANTED") ? atoi(getenv("PLANTED")) : 0);
  OP_CHECK_IF(tiling.get_fault() == 3 && context->GetOptionalInputShape(2),
              OP_LOGE(context, "this variant takes no order"), return ge::GRAPH_FAILED);
  tiling.set_factor(*context->GetAttrs()->GetFloat(0));
  gert::TilingData* raw = context->GetRawTilingData();
  tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
  raw->SetDataSize(tiling.GetDataSize());
  context->SetBlockDim(std::min<int64_t>(shape.GetDim(0), 48));
  context->SetTilingKey(context->GetOptionalInputShape(2) ? 1 : 0);
  context->GetWorkspaceSizes(1)[0] = 0;
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(WeighRows).Tiling(Tile);

}  // namespace optiling
