// z = x + y, with a fault on request.
#include "register/op_def_registry.h"
#include "register/op_impl_registry.h"

namespace ops {

class Planted : public OpDef {
 public:
  explicit Planted(const char* name) : OpDef(name) {
    Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Input("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Output("z").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Attr("method").AttrType(OPTIONAL).String("plain");
    Attr("level").AttrType(OPTIONAL).Int(0);
    AICore().AddConfig("ascend910b");
  }
};

OP_ADD(Planted);

static ge::graphStatus InferShape(gert::InferShapeContext* context) {
  *context->GetOutputShape(0) = *context->GetInputShape(0);
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_INFERSHAPE(Planted).InferShape(InferShape);

}  // namespace ops
