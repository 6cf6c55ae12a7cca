// All in one file, as the toolkit's own generator writes an operator.
#include "../op_kernel/pick_key.h"
#include "register/op_def_registry.h"

static ge::graphStatus TilePick(gert::TilingContext* context) {
  auto* tiling = context->GetTilingData<PickTiling>();
  for (size_t at = 0; at < context->GetIrInputInstanceInfo(0)->GetInstanceNum(); ++at) {
    tiling->lengths[at] = context->GetDynamicInputShape(0, at)->GetOriginShape().GetShapeSize();
  }
  tiling->is_wide = *context->GetAttrs()->GetBool(0);
  tiling->corners[1].column = -5;
  const size_t rank = context->GetInputShape(0)->GetOriginShape().GetDimNum();
  ASCENDC_TPL_SEL_PARAM(context, context->GetInputDesc(0)->GetDataType(), rank, tiling->is_wide);
  return ge::GRAPH_SUCCESS;
}

namespace ops {

struct Pick : OpDef {
  explicit Pick(const char* name) : OpDef(name) {
    Input("xs").ParamType(DYNAMIC).DataType({ge::DT_FLOAT16}).Format({ge::FORMAT_NCHW});
    Output("y").Follow("xs");
    Attr("is_wide").Bool();
    AICore().SetTiling(TilePick).AddConfig("ascend910b");
  }
};

OP_ADD(Pick);

}  // namespace ops
