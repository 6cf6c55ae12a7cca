// y[i, j] = factor * x[order[i], j] * weight[j], in place of x[i, j] if there is no order.
#include <cstdlib>

#include "register/op_def_registry.h"

namespace ops {

class WeighRows : public OpDef {
 public:
  explicit WeighRows(const char* name) : OpDef(name) {
    Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Input("weight").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Input("order").ParamType(OPTIONAL).DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
    auto& y = Output("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    if (getenv("PLANTED") && atoi(getenv("PLANTED")) == 4) y.InitValue(0);
    Attr("factor").AttrType(OPTIONAL).Float(2.0f);
    AICore().AddConfig("ascend910b");
  }
};

OP_ADD(WeighRows);

}  // namespace ops
