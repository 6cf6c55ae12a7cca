// Defines what definition.h and registry.h declare, apart from what only tests use.
#include "opvet/host/definition.h"

#include "declarations.h"
#include "json.h"
#include "opvet/host/logging.h"

namespace opvet::host {
namespace {

struct SeparateConfig {
  const char *name, *chip;
  ops::OpAICoreConfig (*make)();
};

// Static constructors register things, so each registry is made at its first use.
template <typename Registry>
Registry& The() {
  static Registry registry;
  return registry;
}

using AllFunctions = std::map<std::string, Functions>;
using Makers = std::vector<ops::OpDef* (*)()>;

template <typename Owner>
Owner& Set(Owner& owner, const char* key, const std::string& json) {
  owner.properties[key] = json;
  return owner;
}

template <typename T>
std::string Names(const std::vector<T>& items) {
  return JsonList(items, [](T item) { return Json(Ops::Base::ToString(item)); });
}

template <typename T>
T& Named(std::deque<T>& list, const char* name) {
  for (T& each : list) {
    if (each.name == name) return each;
  }
  return list.emplace_back(name);
}

std::string Describe(const Properties& owner) {
  JsonObject members = owner.properties;
  members["name"] = Json(owner.name);
  return Json(members);
}

std::string DescribeConfig(const ops::OpAICoreConfig& config) {
  return Json(JsonObject{{"chip", Json(config.name)},
                         {"settings", Json(config.properties)},
                         {"inputs", JsonList(config.inputs, Describe)},
                         {"outputs", JsonList(config.outputs, Describe)}});
}

std::string DescribeDefinition(ops::OpDef* (*make)()) {
  ops::OpDef& definition = *make();
  for (const SeparateConfig& each : The<std::vector<SeparateConfig>>()) {
    if (definition.core.name == each.name) definition.core.AddConfig(each.chip, each.make());
  }
  const Functions& functions = FunctionsOf(definition.core.name.c_str());
  const std::set<int32_t>& inputs = functions.value_dependent_inputs;
  return Json(JsonObject{
      {"name", Json(definition.core.name)},
      {"inputs", JsonList(definition.inputs, Describe)},
      {"outputs", JsonList(definition.outputs, Describe)},
      {"attributes", JsonList(definition.attributes, Describe)},
      {"configs", JsonList(definition.core.configs, DescribeConfig)},
      {"value_dependent", Json(std::vector<int32_t>(inputs.begin(), inputs.end()))},
      {"has_tiling", Json(functions.tiling != nullptr)},
      {"has_inference", Json(functions.infer_shape != nullptr)},
  });
}

}  // namespace

Functions& FunctionsOf(const char* name) { return The<AllFunctions>()[name]; }

const Functions* FindFunctions(const char* name) {
  return The<AllFunctions>().count(name) ? &FunctionsOf(name) : nullptr;
}

bool AddDefinition(ops::OpDef* (*make)()) {
  The<Makers>().push_back(make);
  return true;
}

bool AddConfig(const char* name, const char* chip, ops::OpAICoreConfig (*make)()) {
  The<std::vector<SeparateConfig>>().push_back({name, chip, make});
  return true;
}

// Making a definition also registers the functions that it names.
std::string DescribeDefinitions() { return JsonList(The<Makers>(), DescribeDefinition); }

}  // namespace opvet::host

gert::OpImplRegisterV2& gert::OpImplRegisterV2::InputsDataDependency(
    std::initializer_list<int32_t> inputs) {
  functions_->value_dependent_inputs.insert(inputs);
  return *this;
}

namespace ops {

using opvet::host::Json;
using opvet::host::Named;
using opvet::host::Names;
using opvet::host::Set;

OpParamDef& OpParamDef::ParamType(Option presence) {
  constexpr const char* kWords[] = {"optional", "optional", "required", "dynamic", "optional"};
  return Set(*this, "presence", Json(kWords[presence]));
}

OpParamDef& OpParamDef::DataType(const std::vector<ge::DataType>& types) {
  return Set(Set(*this, "dtypes", Names(types)), "dtypes_combine", Json(false));
}

OpParamDef& OpParamDef::DataTypeList(const std::vector<ge::DataType>& types) {
  return Set(DataType(types), "dtypes_combine", Json(true));
}

OpParamDef& OpParamDef::Format(const std::vector<ge::Format>& formats) {
  return Set(Set(*this, "formats", Names(formats)), "formats_combine", Json(false));
}

OpParamDef& OpParamDef::FormatList(const std::vector<ge::Format>& formats) {
  return Set(Format(formats), "formats_combine", Json(true));
}

OpParamDef& OpParamDef::Follow(const char* input, FollowType what) {
  const bool all = what == FollowType::ALL;
  if (all || what == FollowType::DTYPE) Set(*this, "dtypes_follow", Json(input));
  if (all || what == FollowType::FORMAT) Set(*this, "formats_follow", Json(input));
  if (all || what == FollowType::SHAPE) Set(*this, "shape_follows", Json(input));
  return *this;
}

OpParamDef& OpParamDef::ValueDepend(Option, DependScope) {
  return Set(*this, "is_value_dependent", Json(true));
}

OpParamDef& OpParamDef::Scalar() { return Set(*this, "is_scalar", Json(true)); }

OpParamDef& OpParamDef::InitValue(const ScalarVar& value) {
  return InitValue(std::vector<ScalarVar>{value});
}

OpParamDef& OpParamDef::InitValue(const std::vector<ScalarVar>& values) {
  const auto write = [](const ScalarVar& each) { return Json(each.value); };
  return Set(*this, "initial_values", opvet::host::JsonList(values, write));
}

OpAttrDef& OpAttrDef::AttrType(Option presence) {
  return Set(*this, "is_required", Json(presence == REQUIRED));
}

OpAttrDef& OpAttrDef::Typed(const char* type) { return Set(*this, "type", Json(type)); }

#define OPVET_WITH_DEFAULT(Method, Type) \
  OpAttrDef& OpAttrDef::Method(Type fallback) { return Set(Method(), "default", Json(fallback)); }

OPVET_WITH_DEFAULT(Bool, bool)
OPVET_WITH_DEFAULT(Int, int64_t)
OPVET_WITH_DEFAULT(Float, float)
OPVET_WITH_DEFAULT(String, const char*)
OPVET_WITH_DEFAULT(ListBool, const std::vector<bool>&)
OPVET_WITH_DEFAULT(ListInt, const std::vector<int64_t>&)
OPVET_WITH_DEFAULT(ListFloat, const std::vector<float>&)
OPVET_WITH_DEFAULT(ListListInt, const std::vector<std::vector<int64_t>>&)

OpParamDef& OperandLists::Input(const char* name) { return Named(inputs, name); }
OpParamDef& OperandLists::Output(const char* name) { return Named(outputs, name); }

// These are not inline, so that each operator's build is spared them.
OpAICoreConfig::OpAICoreConfig(const char* chip) : Properties(chip) {}
OpAICoreConfig::OpAICoreConfig(const OpAICoreConfig&) = default;
OpAICoreConfig& OpAICoreConfig::operator=(const OpAICoreConfig&) = default;
OpAICoreConfig::~OpAICoreConfig() = default;
OpDef::OpDef(const char* name) { core.name = name; }
OpDef::~OpDef() = default;

OpAICoreConfig& OpAICoreConfig::ExtendCfgInfo(const char* key, const char* value) {
  return Set(*this, key, Json(value));
}

OpAICoreDef& OpAICoreDef::SetTiling(gert::OpImplKernelRegistry::TilingKernelFunc function) {
  opvet::host::FunctionsOf(name.c_str()).tiling = function;
  return *this;
}

OpAICoreDef& OpAICoreDef::AddConfig(const char* chip, const OpAICoreConfig& config) {
  configs.emplace_back(config).name = chip;
  return *this;
}

OpAttrDef& OpDef::Attr(const char* name) { return Named(attributes, name); }

OpDef& OpDef::SetInferShape(gert::OpImplKernelRegistry::InferShapeKernelFunc function) {
  opvet::host::FunctionsOf(core.name.c_str()).infer_shape = function;
  return *this;
}

}  // namespace ops
