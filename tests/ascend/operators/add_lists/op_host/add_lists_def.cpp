// Adds a step to each tensor of a list, in place. Its tiling is here too.
#include "register/op_def_registry.h"
#include "register/op_impl_registry.h"

namespace ops {

class AddLists : public OpDef {
 public:
  explicit AddLists(const char* name) : OpDef(name) {
    Input("x").ParamType(DYNAMIC).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Input("steps").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Output("x").ParamType(DYNAMIC).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    AICore().AddConfig("ascend910b");
  }
};

OP_ADD(AddLists);

static ge::graphStatus Tile(gert::TilingContext* context) {
  context->GetTilingData<uint32_t>();
  context->SetBlockDim(1);
  context->GetWorkspaceSizes(1)[0] = 0;
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(AddLists).Tiling(Tile);

}  // namespace ops
