#include "../op_kernel/planted_tiling.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "log/log.h"
#include "register/op_impl_registry.h"

namespace optiling {

static ge::graphStatus Tile(gert::TilingContext* context) {
  const uint32_t fault = getenv("PLANTED") ? atoi(getenv("PLANTED")) : kNone;
  const gert::Shape& shape = context->GetInputShape(0)->GetStorageShape();
  const uint32_t length = fault == kFirstAxis ? shape.GetDim(0) : shape.GetShapeSize();
  if (fault == kRefusesAll || (fault == kRefusesOdd && length % 2)) {
    OP_LOGE(context, "this length is not taken");
    return ge::GRAPH_FAILED;
  }
  if (fault == kDivision && length < 8) __builtin_trap();
  const uint32_t share = std::max(512u, (length + 48 * 8 - 1) / (48 * 8) * 8);
  const uint32_t tile = fault == kOverfull ? share : std::min(share, 4096u);
  *context->GetTilingData<PlantedTiling>() = {length, share, tile, fault};
  context->SetBlockDim(fault == kLostTail ? std::max(1u, length / share)
                                          : (length + share - 1) / share);
  uint32_t mode = share > tile ? (fault == kUnlistedKey ? 3 : 1) : 0;
  const bool is_fast = !strcmp(context->GetAttrs()->GetStr(0), "fast");
  if (is_fast && (fault == kKeyByString || fault == kEmptyBranch)) mode = 2;
  if (*context->GetAttrs()->GetInt(1) == 2 && fault == kKeyByInteger) mode = 2;
  context->SetTilingKey(GET_TPL_TILING_KEY(mode));
  context->GetWorkspaceSizes(1)[0] = 0;
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(Planted).Tiling(Tile);

}  // namespace optiling
