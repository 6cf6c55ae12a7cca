#include "opvet/host/template_arguments.h"

#include <algorithm>

#include "declarations.h"
#include "json.h"

namespace opvet::host {
namespace {

using Values = std::vector<uint64_t>;
using Selection = std::vector<TemplateParameter>;

// The first declaration of each file. Every source that includes the file has one of its own.
auto& Templates() {
  static std::map<std::string, KernelTemplate*> templates;
  return templates;
}

// A mode comes first. Unless it is a plain list, a count of ranges follows, and their ends.
Values Listed(const Values& words) {
  Values values;
  size_t at = 1;
  if (words.at(0) != ASCENDC_TPL_UI_LIST) {
    for (at = 2; at < 2 + 2 * words.at(1); at += 2) {
      for (uint64_t each = words.at(at); each <= words.at(at + 1); ++each) values.push_back(each);
    }
  }
  values.insert(values.end(), words.begin() + at, words.end());
  return values;
}

const TemplateParameter* Find(const Selection& selection, const char* name) {
  for (const TemplateParameter& each : selection) {
    if (std::string_view(each.name) == name) return &each;
  }
  return nullptr;
}

// Returns every list of arguments that a selection allows.
std::vector<Values> Instances(const KernelTemplate& declared, const Selection& selection) {
  std::vector<Values> lists = {{}};
  for (const TemplateParameter& parameter : declared.parameters) {
    const TemplateParameter* selected = Find(selection, parameter.name);
    std::vector<Values> longer;
    for (const Values& list : lists) {
      for (uint64_t value : (selected ? *selected : parameter).values) {
        longer.emplace_back(list).push_back(value);
      }
    }
    lists = std::move(longer);
  }
  return lists;
}

std::string DescribeInstance(const KernelTemplate& declared, const Selection& selection,
                             const Values& values) {
  std::vector<std::string> arguments;
  for (size_t at = 0; at < values.size(); ++at) {
    const TemplateParameter::Kind kind = declared.parameters[at].kind;
    if (kind == TemplateParameter::kType) {
      arguments.push_back(ge::TypeUtils::DataTypeToSerialString(ge::DataType(values[at])));
    } else {
      arguments.push_back(kind == TemplateParameter::kBool ? Json(values[at] != 0)
                                                           : Json(values[at]));
    }
  }
  JsonObject instance = {{"key", Json(declared.Key(values))}, {"arguments", Json(arguments)}};
  for (const TemplateParameter& each : selection) {
    if (each.kind == TemplateParameter::kStruct) instance["struct"] = Json(each.name);
  }
  return Json(instance);
}

}  // namespace

TemplateParameter::TemplateParameter(Kind kind, const char* name, int bits,
                                     std::initializer_list<uint64_t> words)
    : kind(kind), name(name), bits(bits), values(kind == kListed ? Listed(words) : Values(words)) {
  if (kind == kListed) return;
  values.erase(std::remove(values.begin(), values.end(), kOfAnOperand), values.end());
  if (kind != kType || !values.empty()) return;
  for (uint64_t type = 0; type < ge::DT_MAX; ++type) values.push_back(type);
}

TemplateParameter::TemplateParameter(const TemplateParameter&) = default;
TemplateParameter::~TemplateParameter() = default;

KernelTemplate* KernelTemplate::Declare(const char* file, TemplateParameters parameters) {
  auto* declared = new KernelTemplate{parameters, {}};
  Templates().emplace(file, declared);
  return declared;
}

bool KernelTemplate::Select(std::initializer_list<TemplateParameters> selected) {
  for (TemplateParameters selection : selected) selections.emplace_back(selection);
  return true;
}

// Arguments are packed from the low bit up. A listed one is stored as its place in the list.
uint64_t KernelTemplate::Key(const Values& arguments) const {
  if (arguments.size() != parameters.size()) return UINT64_MAX;
  uint64_t key = 0;
  int shift = 0;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const Values& allowed = parameters[at].values;
    const size_t place = std::find(allowed.begin(), allowed.end(), arguments[at]) - allowed.begin();
    if (place == allowed.size()) return UINT64_MAX;
    key |= (parameters[at].kind == TemplateParameter::kListed ? place : arguments[at]) << shift;
    shift += parameters[at].bits;
  }
  return key;
}

std::string DescribeTemplates() {
  JsonObject templates;
  for (const auto& [file, declared] : Templates()) {
    std::vector<std::string> instances;
    for (const Selection& selection : declared->selections) {
      for (const Values& values : Instances(*declared, selection)) {
        if (declared->Key(values) == UINT64_MAX) continue;
        instances.push_back(DescribeInstance(*declared, selection, values));
      }
    }
    templates[file] = JsonList(instances, [](const std::string& json) { return json; });
  }
  return Json(templates);
}

}  // namespace opvet::host
