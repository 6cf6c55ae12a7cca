// The template arguments of a kernel, and the tiling key that stands for them.
#pragma once

#include "opvet/host/types.h"

#define OPVET_ENUMERATOR(name, bits) C_##name,
enum C_DataType { OPVET_DATA_TYPES(OPVET_ENUMERATOR) };
#undef OPVET_ENUMERATOR

#define OPVET_ENUMERATOR(name) C_FORMAT_##name,
enum C_Format { OPVET_FORMATS(OPVET_ENUMERATOR) };
#undef OPVET_ENUMERATOR

namespace opvet::host {

struct TemplateParameter {
  // A remark is part of a selection, and no argument of the kernel.
  enum Kind { kNumber, kType, kBool, kListed, kStruct, kRemark };

  TemplateParameter(Kind kind, const char* name, int bits, std::initializer_list<uint64_t> values);
  TemplateParameter(const TemplateParameter&);
  ~TemplateParameter();

  Kind kind;
  const char* name;
  int bits;
  std::vector<uint64_t> values;
};

using TemplateParameters = std::initializer_list<TemplateParameter>;

// One file's declaration, and the selections of it that the vendor's build would instantiate.
struct KernelTemplate {
  static KernelTemplate* Declare(const char* file, TemplateParameters parameters);
  bool Select(std::initializer_list<TemplateParameters> selected);
  // An argument that is not declared gives a key with every bit set.
  uint64_t Key(const std::vector<uint64_t>& arguments) const;

  std::vector<TemplateParameter> parameters;
  std::vector<std::vector<TemplateParameter>> selections;
};

template <typename... Arguments>
uint64_t TemplateKey(const KernelTemplate* declared, Arguments... arguments) {
  return declared->Key({static_cast<uint64_t>(arguments)...});
}

// It stands in a list of types for "whichever that operand has".
constexpr uint64_t kOfAnOperand = 1 << 20;

}  // namespace opvet::host

#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2
#define ASCENDC_TPL_INPUT(index) opvet::host::kOfAnOperand
#define ASCENDC_TPL_OUTPUT(index) opvet::host::kOfAnOperand

enum {
  ASCENDC_TPL_AIV_ONLY,
  ASCENDC_TPL_AIC_ONLY,
  ASCENDC_TPL_MIX_AIV_1_0,
  ASCENDC_TPL_MIX_AIC_1_0,
  ASCENDC_TPL_MIX_AIC_1_1,
  ASCENDC_TPL_MIX_AIC_1_2,
  ASCENDC_TPL_AICORE,
  ASCENDC_TPL_MIX_VECTOR_CORE,
};

#define OPVET_PARAMETER(kind, name, bits, ...) \
  opvet::host::TemplateParameter(opvet::host::TemplateParameter::kind, name, bits, {__VA_ARGS__})

#define ASCENDC_TPL_DATATYPE_DECL(name, ...) OPVET_PARAMETER(kType, #name, 8, __VA_ARGS__)
#define ASCENDC_TPL_DTYPE_DECL(name, ...) OPVET_PARAMETER(kNumber, #name, 8, __VA_ARGS__)
#define ASCENDC_TPL_FORMAT_DECL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_KERNEL_TYPE_DECL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_BOOL_DECL(name, ...) OPVET_PARAMETER(kBool, #name, 1, __VA_ARGS__)
#define ASCENDC_TPL_UINT_DECL(name, bits, ...) OPVET_PARAMETER(kListed, #name, bits, __VA_ARGS__)

#define ASCENDC_TPL_DATATYPE_SEL ASCENDC_TPL_DATATYPE_DECL
#define ASCENDC_TPL_DTYPE_SEL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_FORMAT_SEL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_SHARED_KERNEL_TYPE_SEL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_BOOL_SEL ASCENDC_TPL_BOOL_DECL
#define ASCENDC_TPL_UINT_SEL(name, ...) OPVET_PARAMETER(kListed, #name, 0, __VA_ARGS__)
#define ASCENDC_TPL_TILING_STRUCT_SEL(...) OPVET_PARAMETER(kStruct, #__VA_ARGS__, 0)
#define ASCENDC_TPL_KERNEL_TYPE_SEL(...) OPVET_PARAMETER(kRemark, "", 0)
#define ASCENDC_TPL_DETERMINISTIC_SEL(...) OPVET_PARAMETER(kRemark, "", 0)

#define ASCENDC_TPL_ARGS_DECL(Name, ...) \
  static auto* opvet_template = opvet::host::KernelTemplate::Declare(__FILE__, {__VA_ARGS__})
#define ASCENDC_TPL_ARGS_SEL(...) \
  { __VA_ARGS__ }
#define ASCENDC_TPL_SEL(...) static bool opvet_selected = opvet_template->Select({__VA_ARGS__})

#define GET_TPL_TILING_KEY(...) opvet::host::TemplateKey(opvet_template, __VA_ARGS__)
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))
