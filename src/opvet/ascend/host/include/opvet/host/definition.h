// An operator's definition. It is only recorded here; definition.py gives it its meaning.
#pragma once

#include <deque>

#include "opvet/host/registry.h"

// A method whose effect lies outside tiling and kernels, such as on the generated aclnn interface.
#define OPVET_IGNORED(Class, Method)   \
  template <typename... Arguments>     \
  Class& Method(const Arguments&...) { \
    return *this;                      \
  }

namespace opvet::host {

// Something with a name, and with settings whose values are kept as JSON.
struct Properties {
  explicit Properties(const char* name = "") : name(name) {}

  std::string name;
  std::map<std::string, std::string> properties;
};

}  // namespace opvet::host

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class DependScope { ALL, TILING };
enum class FormatCheckOption { DEFAULT, STRICT };
enum class ScalarType {
  UINT64,
  INT64,
  UINT32,
  INT32,
  UINT16,
  INT16,
  UINT8,
  INT8,
  FLOAT32,
  FLOAT16
};

struct ScalarVar {
  ScalarVar(ScalarType, double value) : value(value) {}

  double value;
};

class OpParamDef : public opvet::host::Properties {
 public:
  using Properties::Properties;

  OpParamDef& ParamType(Option presence);
  OpParamDef& DataType(const std::vector<ge::DataType>& types);
  OpParamDef& DataTypeList(const std::vector<ge::DataType>& types);
  OpParamDef& Format(const std::vector<ge::Format>& formats);
  OpParamDef& FormatList(const std::vector<ge::Format>& formats);
  OpParamDef& Follow(const char* input, FollowType what = FollowType::ALL);
  OpParamDef& ValueDepend(Option, DependScope = DependScope::ALL);
  OpParamDef& Scalar();
  OpParamDef& ScalarList() { return Scalar(); }
  OpParamDef& InitValue(uint64_t value) { return InitValue(ScalarVar(ScalarType::UINT64, value)); }
  OpParamDef& InitValue(const ScalarVar& value);
  OpParamDef& InitValue(const std::vector<ScalarVar>& values);

  OpParamDef& UnknownShapeFormat(const std::vector<ge::Format>&) { return *this; }
  OpParamDef& FormatForBinQuery(const std::vector<ge::Format>&) { return *this; }
  OpParamDef& DataTypeForBinQuery(const std::vector<ge::DataType>&) { return *this; }
  OPVET_IGNORED(OpParamDef, AutoContiguous)
  OPVET_IGNORED(OpParamDef, IgnoreContiguous)
  OPVET_IGNORED(OpParamDef, OutputShapeDependOnCompute)
  OPVET_IGNORED(OpParamDef, To)
  OPVET_IGNORED(OpParamDef, Version)
  OPVET_IGNORED(OpParamDef, Comment)
};

class OpAttrDef : public opvet::host::Properties {
 public:
  using Properties::Properties;

  OpAttrDef& AttrType(Option presence);
  OpAttrDef& Bool() { return Typed("bool"); }
  OpAttrDef& Int() { return Typed("int"); }
  OpAttrDef& Float() { return Typed("float"); }
  OpAttrDef& String() { return Typed("string"); }
  OpAttrDef& ListBool() { return Typed("list_bool"); }
  OpAttrDef& ListInt() { return Typed("list_int"); }
  OpAttrDef& ListFloat() { return Typed("list_float"); }
  OpAttrDef& ListListInt() { return Typed("list_list_int"); }
  OpAttrDef& Bool(bool fallback);
  OpAttrDef& Int(int64_t fallback);
  OpAttrDef& Float(float fallback);
  OpAttrDef& String(const char* fallback);
  OpAttrDef& ListBool(const std::vector<bool>& fallback);
  OpAttrDef& ListInt(const std::vector<int64_t>& fallback);
  OpAttrDef& ListFloat(const std::vector<float>& fallback);
  OpAttrDef& ListListInt(const std::vector<std::vector<int64_t>>& fallback);
  OPVET_IGNORED(OpAttrDef, Version)
  OPVET_IGNORED(OpAttrDef, Comment)

 private:
  OpAttrDef& Typed(const char* type);
};

// A definition has inputs and outputs, and so has each chip's configuration, which amends them.
class OperandLists {
 public:
  OpParamDef& Input(const char* name);
  OpParamDef& Output(const char* name);

  std::deque<OpParamDef> inputs, outputs;
};

class OpAICoreConfig : public OperandLists, public opvet::host::Properties {
 public:
  OpAICoreConfig(const char* chip = "");
  OpAICoreConfig(const OpAICoreConfig&);
  OpAICoreConfig& operator=(const OpAICoreConfig&);
  ~OpAICoreConfig();

  OpAICoreConfig& ExtendCfgInfo(const char* key, const char* value);
  OPVET_IGNORED(OpAICoreConfig, DynamicCompileStaticFlag)
  OPVET_IGNORED(OpAICoreConfig, DynamicFormatFlag)
  OPVET_IGNORED(OpAICoreConfig, DynamicRankSupportFlag)
  OPVET_IGNORED(OpAICoreConfig, DynamicShapeSupportFlag)
  OPVET_IGNORED(OpAICoreConfig, NeedCheckSupportFlag)
  OPVET_IGNORED(OpAICoreConfig, PrecisionReduceFlag)
};

class OpAICoreDef {
 public:
  OpAICoreDef& SetTiling(gert::OpImplKernelRegistry::TilingKernelFunc function);
  OpAICoreDef& AddConfig(const char* chip, const OpAICoreConfig& config = {});
  OPVET_IGNORED(OpAICoreDef, SetCheckSupport)
  OPVET_IGNORED(OpAICoreDef, SetOpSelectFormat)
  OPVET_IGNORED(OpAICoreDef, SetOpSupportInfo)
  OPVET_IGNORED(OpAICoreDef, SetOpSpecInfo)
  OPVET_IGNORED(OpAICoreDef, SetParamGeneralize)
  OPVET_IGNORED(OpAICoreDef, LaunchWithZeroEleOutputTensors)

  std::string name;
  std::vector<OpAICoreConfig> configs;
};

class OpDef : public OperandLists {
 public:
  explicit OpDef(const char* name);
  ~OpDef();

  OpAttrDef& Attr(const char* name);
  OpAICoreDef& AICore() { return core; }
  OpDef& SetInferShape(gert::OpImplKernelRegistry::InferShapeKernelFunc function);
  OPVET_IGNORED(OpDef, SetInferDataType)
  OPVET_IGNORED(OpDef, SetInferShapeRange)
  OPVET_IGNORED(OpDef, FormatMatchMode)
  OPVET_IGNORED(OpDef, EnableFallBack)
  OPVET_IGNORED(OpDef, Comment)

  std::deque<OpAttrDef> attributes;
  OpAICoreDef core;
};

}  // namespace ops

namespace opvet::host {

// A definition may use any static object of its file, so it is made only once main has begun.
bool AddDefinition(ops::OpDef* (*make)());
bool AddConfig(const char* name, const char* chip, ops::OpAICoreConfig (*make)());

}  // namespace opvet::host

#define OP_ADD(Name, ...)                       \
  static bool OPVET_UNIQUE(opvet_definition_) = \
      opvet::host::AddDefinition([]() -> ops::OpDef* { return new Name(#Name); })
#define REGISTER_OP_AICORE_CONFIG(Name, chip, ...) \
  static bool OPVET_UNIQUE(opvet_config_) = opvet::host::AddConfig(#Name, #chip, __VA_ARGS__)
