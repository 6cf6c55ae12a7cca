// What an operator's host functions are called with.
//
// An "IR" index counts the definition's inputs. Any other index counts the tensors that the node
// has, of which an optional input may give none, and a dynamic input several.
#pragma once

#include <typeinfo>

#include "opvet/host/containers.h"
#include "opvet/host/platform.h"
#include "opvet/host/tensors.h"

namespace gert {

struct AnchorInstanceInfo {
  size_t GetInstanceStart() const { return start; }
  size_t GetInstanceNum() const { return count; }

  size_t start, count;
};

}  // namespace gert

namespace opvet::host {

// A node's inputs, or its outputs.
struct Operands {
  void SetCounts(const std::vector<uint32_t>& counts);
  // Each gives null for an index that is out of range.
  const gert::AnchorInstanceInfo* Group(size_t ir) const;
  gert::Tensor* At(size_t index) const;
  gert::Tensor* At(size_t ir, size_t nth) const;

  std::vector<gert::AnchorInstanceInfo> groups;
  std::vector<gert::Tensor*> tensors;
};

// All that a tiling function reads and writes, beside the node.
struct TilingState {
  fe::PlatFormInfos* platform = nullptr;
  void* compile_info = nullptr;
  const char* compiled_json = "{}";
  int32_t deterministic = 0, deterministic_level = 0;
  gert::TilingData* data = nullptr;
  gert::ContinuousVector* workspaces = nullptr;
  const std::type_info* plain_struct = nullptr;
  uint64_t key = 0;
  uint32_t blocks = 0, schedule_mode = 0, local_memory = 0;
  bool needs_atomic = false;
};

template <typename Field>
ge::graphStatus Assign(Field& field, Field value) {
  field = value;
  return ge::GRAPH_SUCCESS;
}

}  // namespace opvet::host

namespace gert {

class ComputeNodeInfo {
 public:
  const char* GetNodeType() const { return type.c_str(); }
  const char* GetNodeName() const { return name.c_str(); }
  size_t GetInputsNum() const { return inputs.tensors.size(); }
  size_t GetOutputsNum() const { return outputs.tensors.size(); }
  size_t GetIrInputsNum() const { return inputs.groups.size(); }
  size_t GetIrOutputsNum() const { return outputs.groups.size(); }
  const AnchorInstanceInfo* GetInputInstanceInfo(size_t ir) const { return inputs.Group(ir); }
  const AnchorInstanceInfo* GetOutputInstanceInfo(size_t ir) const { return outputs.Group(ir); }
  const CompileTimeTensorDesc* GetInputTdInfo(size_t index) const { return inputs.At(index); }
  const CompileTimeTensorDesc* GetOutputTdInfo(size_t index) const { return outputs.At(index); }
  const RuntimeAttrs* GetAttrs() const { return &attributes; }

  std::string type, name;
  opvet::host::Operands inputs, outputs;
  RuntimeAttrs attributes;
};

// Tests cast one context to another, so all the state is here, and the subclasses add none.
class KernelContext {
 public:
  ComputeNodeInfo node;
  opvet::host::TilingState tiling;
};

class ExtendedKernelContext : public KernelContext {
 public:
  using Desc = const CompileTimeTensorDesc*;

  const ComputeNodeInfo* GetComputeNodeInfo() const { return &node; }
  const char* GetNodeType() const { return node.GetNodeType(); }
  const char* GetNodeName() const { return node.GetNodeName(); }
  const RuntimeAttrs* GetAttrs() const { return node.GetAttrs(); }
  size_t GetComputeNodeInputNum() const { return node.GetInputsNum(); }
  size_t GetComputeNodeOutputNum() const { return node.GetOutputsNum(); }
  auto GetIrInputInstanceInfo(size_t ir) const { return node.inputs.Group(ir); }
  auto GetIrOutputInstanceInfo(size_t ir) const { return node.outputs.Group(ir); }
  Desc GetInputDesc(size_t index) const { return node.inputs.At(index); }
  Desc GetRequiredInputDesc(size_t ir) const { return node.inputs.At(ir, 0); }
  Desc GetOptionalInputDesc(size_t ir) const { return node.inputs.At(ir, 0); }
  Desc GetDynamicInputDesc(size_t ir, size_t nth) const { return node.inputs.At(ir, nth); }
  Desc GetOutputDesc(size_t index) const { return node.outputs.At(index); }
};

// Tiling sees a StorageShape, and shape inference the origin shape alone.
template <typename ShapeType>
class ContextWithTensors : public ExtendedKernelContext {
 public:
  const Tensor* GetInputTensor(size_t index) const { return node.inputs.At(index); }
  const Tensor* GetRequiredInputTensor(size_t ir) const { return node.inputs.At(ir, 0); }
  const Tensor* GetOptionalInputTensor(size_t ir) const { return node.inputs.At(ir, 0); }
  const Tensor* GetDynamicInputTensor(size_t ir, size_t nth) const {
    return node.inputs.At(ir, nth);
  }
  const ShapeType* GetInputShape(size_t index) const { return ShapeOf(node.inputs.At(index)); }
  const ShapeType* GetRequiredInputShape(size_t ir) const { return GetDynamicInputShape(ir, 0); }
  const ShapeType* GetOptionalInputShape(size_t ir) const { return GetDynamicInputShape(ir, 0); }
  const ShapeType* GetDynamicInputShape(size_t ir, size_t nth) const {
    return ShapeOf(node.inputs.At(ir, nth));
  }

 protected:
  static ShapeType* ShapeOf(Tensor* tensor) {
    if constexpr (std::is_same_v<ShapeType, Shape>) {
      return tensor ? &tensor->MutableOriginShape() : nullptr;
    } else {
      return tensor ? &tensor->GetShape() : nullptr;
    }
  }
};

class InferShapeContext : public ContextWithTensors<Shape> {
 public:
  Shape* GetOutputShape(size_t index) { return ShapeOf(node.outputs.At(index)); }
};

class TilingParseContext : public ExtendedKernelContext {
 public:
  const char* GetCompiledJson() const { return tiling.compiled_json; }
  fe::PlatFormInfos* GetPlatformInfo() const { return tiling.platform; }
  template <typename T>
  T* GetCompiledInfo() const {
    return static_cast<T*>(tiling.compile_info);
  }
};

class TilingContext : public ContextWithTensors<StorageShape> {
 public:
  const StorageShape* GetOutputShape(size_t index) const { return ShapeOf(node.outputs.At(index)); }
  bool InputIsView(size_t) const { return false; }
  const Stride* GetInputStride(size_t index) const;
  fe::PlatFormInfos* GetPlatformInfo() const { return tiling.platform; }
  int32_t GetDeterministic() const { return tiling.deterministic; }
  int32_t GetDeterministicLevel() const { return tiling.deterministic_level; }
  template <typename T = void>
  const T* GetCompileInfo() const {
    return static_cast<const T*>(tiling.compile_info);
  }

  TilingData* GetRawTilingData() const { return tiling.data; }
  template <typename T>
  T* GetTilingData() {
    return static_cast<T*>(ClaimData(sizeof(T), typeid(T)));
  }
  size_t* GetWorkspaceSizes(size_t count);
  size_t GetWorkspaceNum() const { return tiling.workspaces ? tiling.workspaces->GetSize() : 0; }

  uint64_t GetTilingKey() const { return tiling.key; }
  uint32_t GetBlockDim() const { return tiling.blocks; }
  uint32_t GetSimdNumBlocks() const { return tiling.blocks; }
  uint32_t GetScheduleMode() const { return tiling.schedule_mode; }
  uint32_t GetLocalMemorySize() const { return tiling.local_memory; }
  uint32_t GetDynUBufSize() const { return tiling.local_memory; }
  bool NeedAtomic() const { return tiling.needs_atomic; }
  auto SetTilingKey(uint64_t key) { return opvet::host::Assign(tiling.key, key); }
  auto SetBlockDim(uint32_t blocks) { return opvet::host::Assign(tiling.blocks, blocks); }
  auto SetSimdNumBlocks(uint32_t blocks) { return SetBlockDim(blocks); }
  auto SetScheduleMode(uint32_t mode) { return opvet::host::Assign(tiling.schedule_mode, mode); }
  auto SetDynUBufSize(uint32_t bytes) { return opvet::host::Assign(tiling.local_memory, bytes); }
  auto SetLocalMemorySize(uint32_t bytes) { return SetDynUBufSize(bytes); }
  auto SetNeedAtomic(bool needs) { return opvet::host::Assign(tiling.needs_atomic, needs); }

 private:
  void* ClaimData(size_t bytes, const std::type_info& type);
};

// opvet takes types from the definition, and needs no ranges. So these two only let code build.
class InferDataTypeContext : public ExtendedKernelContext {
 public:
  ge::DataType GetInputDataType(size_t index) const;
  ge::DataType GetRequiredInputDataType(size_t ir) const;
  ge::DataType GetOptionalInputDataType(size_t ir) const;
  ge::DataType GetDynamicInputDataType(size_t ir, size_t nth) const;
  ge::DataType GetOutputDataType(size_t index) const;
  ge::graphStatus SetOutputDataType(size_t index, ge::DataType type);
};

class InferShapeRangeContext : public ExtendedKernelContext {
 public:
  const Range<Shape>* GetInputShapeRange(size_t index) const;
  const Range<Shape>* GetRequiredInputShapeRange(size_t ir) const;
  const Range<Shape>* GetOptionalInputShapeRange(size_t ir) const;
  const Range<Shape>* GetDynamicInputShapeRange(size_t ir, size_t nth) const;
  const TensorRange* GetInputTensorRange(size_t index) const;
  Range<Shape>* GetOutputShapeRange(size_t index);
};

}  // namespace gert
