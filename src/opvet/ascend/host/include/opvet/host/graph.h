// The graph engine is not modelled. These names let code build that only mentions it.
#pragma once

#include "opvet/host/all.h"

namespace ge {

class TensorDesc {
 public:
  TensorDesc();
  explicit TensorDesc(Shape shape, Format format = FORMAT_ND, DataType type = DT_FLOAT);
  Shape GetShape() const;
  DataType GetDataType() const;
};

class Tensor {
 public:
  explicit Tensor(const TensorDesc& description = {});
  TensorDesc GetTensorDesc() const;
  graphStatus SetData(const uint8_t* data, size_t bytes);
};

class Operator {};

}  // namespace ge
