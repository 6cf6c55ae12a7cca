// How a test makes a context. Each repository wraps these in "fakers" of its own.
#pragma once

#include "opvet/host/all.h"

namespace gert {

template <typename Context>
class ContextHolder {
 public:
  ContextHolder() = default;
  explicit ContextHolder(const KernelContext& state) : state_(new KernelContext(state)) {}
  Context* GetContext() const { return static_cast<Context*>(state_.get()); }

 private:
  std::unique_ptr<KernelContext> state_;
};

template <typename Builder>
class OpContextBuilderBase {
 public:
  Builder& OpType(const ge::AscendString& type) { return Set(state_.node.type, type.GetString()); }
  Builder& OpName(const ge::AscendString& name) { return Set(state_.node.name, name.GetString()); }
  Builder& IONum(size_t inputs, size_t outputs) {
    return IOInstanceNum(std::vector<uint32_t>(inputs, 1), std::vector<uint32_t>(outputs, 1));
  }
  Builder& IOInstanceNum(const std::vector<uint32_t>& inputs,
                         const std::vector<uint32_t>& outputs) {
    state_.node.inputs.SetCounts(inputs);
    state_.node.outputs.SetCounts(outputs);
    return static_cast<Builder&>(*this);
  }
  template <typename T>
  Builder& AppendAttr(const T& value) {
    state_.node.attributes.Append(value);
    return static_cast<Builder&>(*this);
  }

 protected:
  template <typename Field, typename Value>
  Builder& Set(Field& field, const Value& value) {
    field = value;
    return static_cast<Builder&>(*this);
  }

  // The test owns what these point to, and hands it over as constant.
  template <typename Field>
  Builder& Point(Field*& field, const void* address) {
    return Set(field, static_cast<Field*>(const_cast<void*>(address)));
  }

  KernelContext state_;
};

class OpTilingContextBuilder : public OpContextBuilderBase<OpTilingContextBuilder> {
 public:
  auto& InputTensors(const std::vector<Tensor*>& all) {
    return Set(state_.node.inputs.tensors, all);
  }
  // A faker may call this twice, and give none the second time.
  auto& OutputTensors(const std::vector<Tensor*>& more) {
    for (Tensor* tensor : more) state_.node.outputs.tensors.push_back(tensor);
    return *this;
  }
  auto& CompileInfo(const void* info) { return Point(state_.tiling.compile_info, info); }
  auto& PlatformInfo(const void* platform) { return Point(state_.tiling.platform, platform); }
  auto& TilingData(const gert::TilingData* data) { return Point(state_.tiling.data, data); }
  auto& Workspace(const ContinuousVector* sizes) { return Point(state_.tiling.workspaces, sizes); }
  auto& Deterministic(int32_t is_on) { return Set(state_.tiling.deterministic, is_on); }
  auto& DeterministicLevel(int32_t level) { return Set(state_.tiling.deterministic_level, level); }
  ContextHolder<TilingContext> Build() { return ContextHolder<TilingContext>(state_); }
};

class OpTilingParseContextBuilder : public OpContextBuilderBase<OpTilingParseContextBuilder> {
 public:
  auto& CompiledJson(const char* json) { return Set(state_.tiling.compiled_json, json); }
  auto& CompiledInfo(const void* info) { return Point(state_.tiling.compile_info, info); }
  auto& PlatformInfo(const void* platform) { return Point(state_.tiling.platform, platform); }
  ContextHolder<TilingParseContext> Build() { return ContextHolder<TilingParseContext>(state_); }
};

// Tests of inference are not run. Their builders are here since the fakers share headers.
template <typename Context>
class InferenceBuilder : public OpContextBuilderBase<InferenceBuilder<Context>> {
 public:
  ContextHolder<Context> Build() { opvet::host::Unsupported("a test's context for inference"); }
  OPVET_IGNORED(InferenceBuilder, InputTensors)
  OPVET_IGNORED(InferenceBuilder, InputTensorsRange)
  OPVET_IGNORED(InferenceBuilder, InputTensorDesc)
  OPVET_IGNORED(InferenceBuilder, OutputTensorDesc)
};

using OpInferShapeContextBuilder = InferenceBuilder<InferShapeContext>;
using OpInferShapeRangeContextBuilder = InferenceBuilder<InferShapeRangeContext>;
using OpInferDataTypeContextBuilder = InferenceBuilder<InferDataTypeContext>;

}  // namespace gert
