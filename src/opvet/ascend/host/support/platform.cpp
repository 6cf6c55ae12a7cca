#include "opvet/host/platform.h"

#include <sstream>

namespace fe {

// OPVET_PLATFORM has a label, a key and a value for each figure, separated by spaces.
PlatFormInfos& PlatFormInfos::OfTheChip() {
  static PlatFormInfos chip;
  if (chip.sections_.empty()) {
    const char* given = getenv("OPVET_PLATFORM");
    std::istringstream words(given ? given : "");
    for (std::string label, key; words >> label >> key;) words >> chip.sections_[label][key];
    chip.cores_ = atoi(chip.sections_["SoCInfo"]["vector_core_cnt"].c_str());
  }
  return chip;
}

void PlatFormInfos::SetPlatformRes(const std::string& label, const Section& section) {
  sections_[label] = section;
}

bool PlatFormInfos::GetPlatformRes(const std::string& label, Section& section) const {
  if (!sections_.count(label)) return false;
  section = sections_.at(label);
  return true;
}

bool PlatFormInfos::GetPlatformRes(const std::string& label, const std::string& key,
                                   std::string& value) const {
  Section section;
  if (GetPlatformRes(label, section) && section.count(key)) {
    value = section[key];
    return true;
  }
  if (this == &OfTheChip()) opvet::host::Unsupported("this chip's figure " + label + "." + key);
  return false;
}

std::string PlatFormInfos::Text(const char* label, const char* key) const {
  std::string value;
  GetPlatformRes(label, key, value);
  return value;
}

uint64_t PlatFormInfos::Figure(const char* label, const char* key) const {
  return strtoull(Text(label, key).c_str(), nullptr, 10);
}

uint32_t PlatFormInfos::GetCoreNumByType(const std::string& type) const {
  return Figure("SoCInfo", type == "VectorCore" ? "vector_core_cnt" : "ai_core_cnt");
}

void PlatFormInfos::GetLocalMemSize(LocalMemType memory, uint64_t& bytes) const {
  // The rows are in the order of CoreMemType, with which LocalMemType begins.
  constexpr const char* kKeys[][2] = {
      {"AICoreSpec", "l0_a_size"}, {"AICoreSpec", "l0_b_size"}, {"AICoreSpec", "l0_c_size"},
      {"AICoreSpec", "l1_size"},   {"SoCInfo", "l2_size"},      {"AICoreSpec", "ub_size"},
      {"SoCInfo", "memory_size"},  {"AICoreSpec", "fb0_size"},  {"AICoreSpec", "bt_size"}};
  const size_t at = static_cast<size_t>(memory);
  bytes = at < std::size(kKeys) ? Figure(kKeys[at][0], kKeys[at][1]) : 0;
}

PlatformInfoManager& PlatformInfoManager::Instance() {
  static PlatformInfoManager manager;
  return manager;
}

uint32_t PlatformInfoManager::GetPlatformInfoWithOutSocVersion(PlatformInfo& platform,
                                                               OptionalInfo& optional) {
  const PlatFormInfos& chip = PlatFormInfos::OfTheChip();
  platform.str_info.short_soc_version = chip.Text("version", "Short_SoC_version");
  optional.soc_version = chip.Text("version", "SoC_version");
  return ge::GRAPH_SUCCESS;
}

}  // namespace fe

namespace platform_ascendc {
namespace {

// The guide to architecture 2201 keeps this much of two buffers, for kernels that use both units.
constexpr uint64_t kKeptForMixedKernels = 256;

}  // namespace

// Where cube and vector units share a core, both kinds count those cores.
uint32_t PlatformAscendC::CoresOfKind(const char* key) const {
  const bool is_split = platform_->Text("SoCInfo", "core_type_list") == "CubeCore,VectorCore";
  return platform_->Figure("SoCInfo", is_split ? key : "ai_core_cnt");
}

uint32_t PlatformAscendC::GetCoreNumVector() const {
  if (GetSocVersion() != SocVersion::ASCEND310P) return 0;
  return platform_->Figure("SoCInfo", "separate_vector_core_cnt");
}

uint32_t PlatformAscendC::CalcTschNumBlocks(uint32_t slices, uint32_t cubes,
                                            uint32_t vectors) const {
  const uint32_t vectors_in_a_block = cubes && vectors >= cubes ? vectors / cubes : 1;
  return (slices + vectors_in_a_block - 1) / vectors_in_a_block;
}

void PlatformAscendC::GetCoreMemSize(const CoreMemType& memory, uint64_t& bytes) const {
  platform_->GetLocalMemSize(static_cast<fe::LocalMemType>(memory), bytes);
  const bool keeps_some = memory == CoreMemType::UB || memory == CoreMemType::L1;
  if (keeps_some && GetSocVersion() == SocVersion::ASCEND910B) bytes -= kKeptForMixedKernels;
  if (memory == CoreMemType::UB) bytes -= reserved_;
}

// A test may describe another chip than opvet's, so its size is found by architecture.
uint32_t PlatformAscendC::GetLibApiWorkSpaceSize() const {
  if (GetCurNpuArch() == NpuArch::DAV_RESV) return UINT32_MAX;
  const std::string architecture = std::to_string(static_cast<uint32_t>(GetCurNpuArch()));
  return fe::PlatFormInfos::OfTheChip().Figure("system_workspace", architecture.c_str());
}

// The documentation says that the 910_93 answers as the 910B does.
SocVersion PlatformAscendC::GetSocVersion() const {
  static const std::map<std::string, SocVersion> versions = {
      {"Ascend910", SocVersion::ASCEND910},     {"Ascend910B", SocVersion::ASCEND910B},
      {"Ascend910_93", SocVersion::ASCEND910B}, {"Ascend310P", SocVersion::ASCEND310P},
      {"Ascend310B", SocVersion::ASCEND310B},   {"Ascend950", SocVersion::ASCEND950}};
  const auto found = versions.find(platform_->Text("version", "Short_SoC_version"));
  return found == versions.end() ? SocVersion::RESERVED_VERSION : found->second;
}

NpuArch PlatformAscendC::GetCurNpuArch() const {
  const uint64_t number = platform_->Figure("version", "NpuArch");
  return number ? static_cast<NpuArch>(number) : NpuArch::DAV_RESV;
}

PlatformAscendC* PlatformAscendCManager::GetInstance(const char* soc) {
  const std::string family = fe::PlatFormInfos::OfTheChip().Text("version", "Short_SoC_version");
  if (soc && std::string(soc).rfind(family, 0))
    opvet::host::Unsupported(std::string("the platform of another chip, ") + soc);
  static PlatformAscendC platform(&fe::PlatFormInfos::OfTheChip());
  return &platform;
}

}  // namespace platform_ascendc
