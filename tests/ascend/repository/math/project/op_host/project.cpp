// y = x @ weight. Each core takes a square of `side`, or what the library chooses if that is -1.
#include "project_tiling.h"
#include "register/op_def_registry.h"

namespace optiling {

static ge::graphStatus Tile(gert::TilingContext* context) {
  using namespace matmul_tiling;
  const gert::Shape& x = context->GetInputShape(0)->GetStorageShape();
  const int64_t columns = context->GetInputShape(1)->GetStorageShape().GetDim(1);
  const int64_t side = *context->GetAttrs()->GetInt(0);
  MultiCoreMatmulTiling library(platform_ascendc::PlatformAscendC(context->GetPlatformInfo()));
  library.SetDim(48);
  library.SetAType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT);
  library.SetShape(x.GetDim(0), columns, x.GetDim(1));
  library.SetSingleShape(side, side);
  ProjectTiling tiling;
  if (library.GetTiling(tiling.cube) == -1) return ge::GRAPH_FAILED;
  tiling.set_across(Ops::Base::CeilDiv<int64_t>(columns, tiling.cube.get_singleCoreN()));
  gert::TilingData* raw = context->GetRawTilingData();
  tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
  raw->SetDataSize(tiling.GetDataSize());
  context->SetBlockDim((tiling.cube.get_usedCoreNum() + 1) / 2);
  context->GetWorkspaceSizes(1)[0] = 0;
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(Project).Tiling(Tile);

}  // namespace optiling

namespace ops {

struct Project : OpDef {
  explicit Project(const char* name) : OpDef(name) {
    Input("x").DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Input("weight").DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Output("y").DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Attr("side").AttrType(OPTIONAL).Int(32);
    AICore().AddConfig("ascend910b");
  }
};

OP_ADD(Project);

}  // namespace ops
