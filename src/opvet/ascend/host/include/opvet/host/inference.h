// The shape inference that operators share, and the reading of constant inputs.
#pragma once

#include "opvet/host/contexts.h"

namespace Ops::Base {

bool IsUnknownRank(const gert::Shape& shape);
bool IsUnknownShape(const gert::Shape& shape);
void SetUnknownRank(gert::Shape& shape);
void SetUnknownShape(int64_t rank, gert::Shape& shape);

bool BroadcastShape(const gert::Shape* left, const gert::Shape* right, gert::Shape* result);
bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* result);
ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context);
ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs);
ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context);
// The axes are the second input, and the first attribute says whether they are kept.
ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context);

}  // namespace Ops::Base

namespace opvet::host {

// Returns false unless the tensor is there with its data, and holds integers of 32 or 64 bits.
bool ReadIntegers(const gert::Tensor* tensor, gert::Shape& values);
ge::graphStatus Reduce(const gert::Shape& shape, const std::vector<int64_t>& axes, bool keeps,
                       gert::Shape& result);

}  // namespace opvet::host

namespace Ops::Base {

template <typename T>
ge::graphStatus ReduceDimsWithKeepDims(const gert::Shape* shape, const T* axes, int32_t count,
                                       gert::Shape* result) {
  return opvet::host::Reduce(*shape, {axes, axes + count}, true, *result);
}

template <typename T>
ge::graphStatus ReduceDimsWithoutKeepDims(const gert::Shape* shape, const T* axes, int32_t count,
                                          gert::Shape* result) {
  return opvet::host::Reduce(*shape, {axes, axes + count}, false, *result);
}

template <typename T>
void GetValueToShape(const gert::Tensor* tensor, gert::Shape& shape) {
  shape.SetScalar();
  for (int64_t at = 0; at < tensor->GetShapeSize(); ++at) shape.AppendDim(tensor->GetData<T>()[at]);
}

template <typename Context>
bool GetConstIntToShape(const Context* context, int64_t input, gert::Shape& shape) {
  return opvet::host::ReadIntegers(context->GetInputTensor(input), shape);
}

template <typename Context, typename T>
bool GetConstInt(const Context* context, int64_t input, T& value) {
  gert::Shape values;
  if (!GetConstIntToShape(context, input, values) || values.IsScalar()) return false;
  value = values[0];
  return true;
}

}  // namespace Ops::Base
