#include "opvet/host/inference.h"

#include "opvet/host/logging.h"

namespace opvet::host {

bool ReadIntegers(const gert::Tensor* tensor, gert::Shape& values) {
  if (!tensor || !tensor->GetAddr()) return false;
  switch (tensor->GetDataType()) {
    case ge::DT_INT32:
      Ops::Base::GetValueToShape<int32_t>(tensor, values);
      return true;
    case ge::DT_UINT32:
      Ops::Base::GetValueToShape<uint32_t>(tensor, values);
      return true;
    case ge::DT_INT64:
    case ge::DT_UINT64:
      Ops::Base::GetValueToShape<int64_t>(tensor, values);
      return true;
    default:
      return false;
  }
}

ge::graphStatus Reduce(const gert::Shape& shape, const std::vector<int64_t>& axes, bool keeps,
                       gert::Shape& result) {
  const int64_t rank = shape.GetDimNum(), bound = std::max<int64_t>(rank, 1);
  std::vector<bool> is_reduced(bound);
  for (int64_t axis : axes) {
    OP_CHECK_IF(axis < -bound || axis >= bound, OP_LOGE("", "There is no axis %ld to reduce", axis),
                return ge::GRAPH_FAILED);
    is_reduced[(axis + bound) % bound] = true;
  }
  gert::Shape reduced;
  for (int64_t at = 0; at < rank; ++at) {
    if (keeps || !is_reduced[at]) reduced.AppendDim(is_reduced[at] ? 1 : shape[at]);
  }
  result = reduced;
  return ge::GRAPH_SUCCESS;
}

}  // namespace opvet::host

namespace Ops::Base {

bool IsUnknownRank(const gert::Shape& shape) { return shape == gert::Shape{ge::UNKNOWN_DIM_NUM}; }

bool IsUnknownShape(const gert::Shape& shape) {
  return std::count(&shape[0], &shape[0] + shape.GetDimNum(), ge::UNKNOWN_DIM) > 0;
}

void SetUnknownRank(gert::Shape& shape) { shape = {ge::UNKNOWN_DIM_NUM}; }

void SetUnknownShape(int64_t rank, gert::Shape& shape) {
  shape.SetScalar();
  for (int64_t at = 0; at < rank; ++at) shape.AppendDim(ge::UNKNOWN_DIM);
}

bool BroadcastShape(const gert::Shape* left, const gert::Shape* right, gert::Shape* result) {
  if (left->GetDimNum() < right->GetDimNum()) std::swap(left, right);
  gert::Shape joined = *left;
  const size_t skipped = left->GetDimNum() - right->GetDimNum();
  for (size_t at = 0; at < right->GetDimNum(); ++at) {
    int64_t& length = joined[skipped + at];
    if (length == 1) length = right->GetDim(at);
    OP_CHECK_IF(right->GetDim(at) != 1 && right->GetDim(at) != length,
                OP_LOGE("", "%s and %s do not broadcast", ToString(*left), ToString(*right)),
                return false);
  }
  *result = joined;
  return true;
}

bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* result) {
  gert::Shape joined;
  for (const gert::Shape* shape : shapes) {
    if (!shape || !BroadcastShape(&joined, shape, &joined)) return false;
  }
  *result = joined;
  return true;
}

ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs) {
  std::vector<const gert::Shape*> shapes;
  for (size_t at = 0; at < inputs; ++at) shapes.push_back(context->GetInputShape(at));
  return BroadcastShape(shapes, context->GetOutputShape(0)) ? ge::GRAPH_SUCCESS : ge::GRAPH_FAILED;
}

ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context) {
  return InferShape4Broadcast(context, 2);
}

ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context) {
  OP_CHECK_NULL_WITH_CONTEXT(context, context->GetInputShape(0));
  for (size_t at = 0; at < context->GetComputeNodeOutputNum(); ++at) {
    *context->GetOutputShape(at) = *context->GetInputShape(0);
  }
  return ge::GRAPH_SUCCESS;
}

ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context) {
  gert::Shape axes;
  OP_CHECK_IF(!GetConstIntToShape(context, 1, axes), OP_LOGE("", "The axes are not constant"),
              return ge::GRAPH_FAILED);
  const bool* keeps = context->GetAttrs()->GetBool(0);
  OP_CHECK_NULL_WITH_CONTEXT(context, keeps);
  return opvet::host::Reduce(*context->GetInputShape(0), {&axes[0], &axes[0] + axes.GetDimNum()},
                             *keeps, *context->GetOutputShape(0));
}

}  // namespace Ops::Base
