#include "infershape_broadcast_util.h"
#include "register/op_impl_registry.h"

static ge::graphStatus InferScale(gert::InferShapeContext* context) {
  return Ops::Base::InferShape4Broadcast(context, context->GetOptionalInputShape(1) ? 2 : 1);
}

IMPL_OP_INFERSHAPE(Scale).InferShape(InferScale);
