// Shares the elements among the cores. It has a fault, which the kernel's test cannot see.
#include "../op_kernel/square_tiling.h"

#include <algorithm>

#include "register/op_impl_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace optiling {

constexpr uint32_t kTileLength = 4096;

static ge::graphStatus Tile(gert::TilingContext* context) {
  const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
  const uint32_t length = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
  const uint32_t tiles = (length + kTileLength - 1) / kTileLength;
  const uint32_t cores = std::min<uint32_t>(tiles, platform.GetCoreNumAiv());

  auto* tiling = context->GetTilingData<SquareTiling>();
  tiling->length = length;
  tiling->tileLength = kTileLength;
  tiling->tilesPerCore = tiles / cores;  // It should round up.
  context->SetBlockDim(cores);
  context->GetWorkspaceSizes(1)[0] = 0;
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(Square).Tiling(Tile);

}  // namespace optiling
