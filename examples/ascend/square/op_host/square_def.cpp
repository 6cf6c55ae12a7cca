// y = x * x: what the operator takes, and the shape of what it gives.
#include "register/op_def_registry.h"
#include "register/op_impl_registry.h"

namespace ops {

class Square : public OpDef {
 public:
  explicit Square(const char* name) : OpDef(name) {
    Input("x")
        .ParamType(REQUIRED)
        .DataType({ge::DT_FLOAT, ge::DT_FLOAT16})
        .Format({ge::FORMAT_ND, ge::FORMAT_ND});
    Output("y")
        .ParamType(REQUIRED)
        .DataType({ge::DT_FLOAT, ge::DT_FLOAT16})
        .Format({ge::FORMAT_ND, ge::FORMAT_ND});
    AICore().AddConfig("ascend910b");
  }
};

OP_ADD(Square);

static ge::graphStatus InferShape(gert::InferShapeContext* context) {
  *context->GetOutputShape(0) = *context->GetInputShape(0);
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_INFERSHAPE(Square).InferShape(InferShape);

}  // namespace ops
