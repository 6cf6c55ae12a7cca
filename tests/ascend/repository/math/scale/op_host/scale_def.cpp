#include "register/op_def_registry.h"

namespace ops {

struct Scale : OpDef {
  explicit Scale(const char* name) : OpDef(name) {
    Input("x").DataType({ge::DT_FLOAT, ge::DT_BF16}).FormatList({ge::FORMAT_ND});
    Input("bias").ParamType(OPTIONAL).Follow("x");
    Input("count").ParamType(OPTIONAL).DataTypeList({ge::DT_INT32, ge::DT_INT64});
    Output("y").Follow("x").InitValue(0);
    Attr("factor").AttrType(OPTIONAL).Float(2);
    Attr("trouble").AttrType(OPTIONAL).String("");
    Attr("marks").AttrType(OPTIONAL).ListListInt({{1}, {2, 3}});
    AICore().AddConfig("ascend910b");

    OpAICoreConfig small;
    small.Input("x").DataType({ge::DT_FLOAT16});
    AICore().AddConfig("ascend310p", small.ExtendCfgInfo("opFile.value", "scale_small"));
  }
};

OP_ADD(Scale);

}  // namespace ops
