// How an operator registers its host functions, and how a test finds them.
#pragma once

#include <set>

#include "opvet/host/contexts.h"

using UINT32 = uint32_t;

namespace gert {

struct OpImplKernelRegistry {
  using KernelFunc = UINT32 (*)(KernelContext*);
  using TilingKernelFunc = UINT32 (*)(TilingContext*);
  using TilingParseFunc = UINT32 (*)(TilingParseContext*);
  using InferShapeKernelFunc = UINT32 (*)(InferShapeContext*);
  using InferShapeRangeKernelFunc = UINT32 (*)(InferShapeRangeContext*);
  using InferDataTypeKernelFunc = UINT32 (*)(InferDataTypeContext*);
  using GenSimplifiedKeyKernelFunc = UINT32 (*)(TilingContext*, ge::char_t*);

  struct OpImplFunctions {
    TilingKernelFunc tiling = nullptr;
    KernelFunc tiling_parse = nullptr;
    InferShapeKernelFunc infer_shape = nullptr;
    GenSimplifiedKeyKernelFunc gen_simplifiedkey = nullptr;
    void* (*compile_info_creator)() = nullptr;
    std::set<int32_t> value_dependent_inputs;
    RuntimeAttrs private_attributes;
  };
};

}  // namespace gert

namespace opvet::host {

using Functions = gert::OpImplKernelRegistry::OpImplFunctions;

// Returns what is registered under an operator's name, and makes the entry if there is none.
Functions& FunctionsOf(const char* name);
const Functions* FindFunctions(const char* name);

}  // namespace opvet::host

namespace gert {

enum class TilingPlacement { TILING_ON_HOST, TILING_ON_AICPU };

class OpImplRegisterV2 : public OpImplKernelRegistry {
 public:
  using Self = OpImplRegisterV2&;

  explicit OpImplRegisterV2(const char* name) : functions_(&opvet::host::FunctionsOf(name)) {}

  Self Tiling(TilingKernelFunc function, size_t /*greatest_size*/ = 0) {
    return Set(functions_->tiling, function);
  }
  template <typename Info>
  Self TilingParse(KernelFunc function) {
    functions_->compile_info_creator = []() -> void* { return new Info(); };
    return Set(functions_->tiling_parse, function);
  }
  template <typename Info>
  Self TilingParse(TilingParseFunc function) {
    return TilingParse<Info>(reinterpret_cast<KernelFunc>(function));
  }
  template <typename Info>
  Self TilingParse(std::nullptr_t) {
    return TilingParse<Info>(KernelFunc());
  }
  Self InferShape(InferShapeKernelFunc function) { return Set(functions_->infer_shape, function); }
  Self GenSimplifiedKey(GenSimplifiedKeyKernelFunc function) {
    return Set(functions_->gen_simplifiedkey, function);
  }
  Self InputsDataDependency(std::initializer_list<int32_t> inputs);
  Self TilingInputsDataDependency(std::initializer_list<int32_t> inputs,
                                  std::initializer_list<TilingPlacement> = {}) {
    return InputsDataDependency(inputs);
  }
  // Such attributes come after those of the definition.
  template <typename T>
  Self PrivateAttr(const char*, const T& value) {
    using Stored = std::conditional_t<std::is_same_v<T, int>, int64_t, T>;
    if constexpr (std::is_convertible_v<T, const char*>) {
      functions_->private_attributes.Append(ge::AscendString(value));
    } else {
      functions_->private_attributes.Append(Stored(value));
    }
    return *this;
  }

  // These matter only in a graph.
  Self InferDataType(InferDataTypeKernelFunc) { return *this; }
  Self InferOutDataTypeSameWithFirstInput() { return *this; }
  Self InferShapeRange(InferShapeRangeKernelFunc) { return *this; }
  Self OutputShapeDependOnCompute(std::initializer_list<int32_t>) { return *this; }
  Self HostInputs(std::initializer_list<int32_t>) { return *this; }

 private:
  template <typename Function>
  Self Set(Function& slot, Function function) {
    slot = function;
    return *this;
  }

  OpImplFunctions* functions_;
};

// Its tiling functions report each call, and corrupt their results when opvet asks for that.
struct OpImplSpaceRegistryV2 {
  const OpImplKernelRegistry::OpImplFunctions* GetOpImpl(const char* name) const;
};

struct DefaultOpImplSpaceRegistryV2 {
  static DefaultOpImplSpaceRegistryV2& GetInstance();
  std::shared_ptr<OpImplSpaceRegistryV2> GetSpaceRegistry() const;
};

}  // namespace gert

#define OPVET_JOINED(left, right) left##right
#define OPVET_NUMBERED(name, number) OPVET_JOINED(name, number)
#define OPVET_UNIQUE(name) OPVET_NUMBERED(name, __COUNTER__)

#define IMPL_OP(Name) static auto OPVET_UNIQUE(opvet_functions_) = gert::OpImplRegisterV2(#Name)
#define IMPL_OP_OPTILING IMPL_OP
#define IMPL_OP_INFERSHAPE IMPL_OP
#define DEVICE_IMPL_OP_OPTILING IMPL_OP
