// What host code can ask about the chip. The figures come from chips.py, or from a test.
#pragma once

#include <map>

#include "opvet/host/types.h"

enum class NpuArch : uint32_t {
  DAV_1001 = 1001,
  DAV_2002 = 2002,
  DAV_2102 = 2102,
  DAV_2201 = 2201,
  DAV_3002 = 3002,
  DAV_3003 = 3003,
  DAV_3004 = 3004,
  DAV_3102 = 3102,
  DAV_3113 = 3113,
  DAV_3510 = 3510,
  DAV_5102 = 5102,
  DAV_RESV = 0xFFFF,
};

namespace fe {

enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, RESERVED };

// Text under a label and a key, such as "AICoreSpec" and "ub_size".
class PlatFormInfos {
 public:
  using Section = std::map<std::string, std::string>;

  // The chip that opvet was asked to model.
  static PlatFormInfos& OfTheChip();

  bool Init() { return true; }
  void SetPlatformRes(const std::string& label, const Section& section);
  bool GetPlatformRes(const std::string& label, Section& section) const;
  bool GetPlatformRes(const std::string& label, const std::string& key, std::string& value) const;
  template <typename... Arguments>
  bool GetPlatformResWithLock(Arguments&&... arguments) const {
    return GetPlatformRes(arguments...);
  }
  uint32_t GetCoreNum() const { return cores_; }
  uint32_t GetCoreNumByType(const std::string& type) const;
  void SetCoreNum(uint32_t cores) { cores_ = cores; }
  void SetCoreNumByCoreType(const std::string& type) { cores_ = GetCoreNumByType(type); }
  void GetLocalMemSize(LocalMemType memory, uint64_t& bytes) const;

  // What a test left out is empty, or 0. A figure that chips.py lacks is unsupported.
  std::string Text(const char* label, const char* key) const;
  uint64_t Figure(const char* label, const char* key) const;

 private:
  std::map<std::string, Section> sections_;
  uint32_t cores_ = 0;
};

struct PlatformInfo {
  struct {
    std::string short_soc_version;
  } str_info;
};

struct OptionalInfo {
  std::string soc_version;
};

struct PlatformInfoManager {
  static PlatformInfoManager& Instance();
  uint32_t GetPlatformInfoWithOutSocVersion(PlatformInfo& platform, OptionalInfo& optional);
};

}  // namespace fe

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, FB, BT, RESERVED };
enum class ReservedSize { RESERVED_SIZE_8K, RESERVED_SIZE_16K, RESERVED_SIZE_32K };
enum class SocVersion {
  ASCEND910,
  ASCEND910B,
  ASCEND310P,
  ASCEND310B,
  ASCEND950,
  ASCEND910_95 = ASCEND950,
  ASCEND910_93,
  ASCEND910_55,
  ASCEND610LITE,
  AS31XM1,
  MC62CM12A,
  KIRINX90,
  KIRIN9030,
  RESERVED_VERSION = 99999,
};

class PlatformAscendC {
 public:
  explicit PlatformAscendC(fe::PlatFormInfos* platform) : platform_(platform) {}

  uint32_t GetCoreNum() const { return platform_->GetCoreNum(); }
  uint32_t GetCoreNumAic() const { return CoresOfKind("cube_core_cnt"); }
  uint32_t GetCoreNumAiv() const { return CoresOfKind("vector_core_cnt"); }
  uint32_t GetCoreNumVector() const;
  uint32_t CalcTschNumBlocks(uint32_t slices, uint32_t cubes, uint32_t vectors) const;
  uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cubes, uint32_t vectors) const {
    return CalcTschNumBlocks(slices, cubes, vectors);
  }
  void GetCoreMemSize(const CoreMemType& memory, uint64_t& bytes) const;
  void ReserveLocalMemory(ReservedSize size) { reserved_ = (8 << 10) << static_cast<int>(size); }
  uint32_t GetLibApiWorkSpaceSize() const;
  SocVersion GetSocVersion() const;
  NpuArch GetCurNpuArch() const;

  // These are not modelled.
  void GetCoreMemBw(const CoreMemType& memory, uint64_t& bytes_per_cycle) const;
  uint32_t GetResGroupBarrierWorkSpaceSize() const;
  uint32_t GetResCubeGroupWorkSpaceSize() const;
  uint32_t GetVecRegLen() const;

 private:
  uint32_t CoresOfKind(const char* key) const;

  fe::PlatFormInfos* platform_;
  uint64_t reserved_ = 0;
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* soc = nullptr);
};

}  // namespace platform_ascendc

namespace Ops::Base {

// The documentation gives these three sizes for every chip.
template <typename Context>
uint32_t GetUbBlockSize(const Context*) {
  return 32;
}

template <typename Context>
uint32_t GetVRegSize(const Context*) {
  return 256;
}

template <typename Context>
uint32_t GetCacheLineSize(const Context*) {
  return 256;
}

template <typename Context>
uint32_t GetAivCoreNum(const Context* context) {
  return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAiv();
}

template <typename Context>
uint32_t GetAicCoreNum(const Context* context) {
  return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAic();
}

template <typename Context>
uint32_t GetWorkspaceSize(const Context* context) {
  return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetLibApiWorkSpaceSize();
}

template <typename Context>
uint32_t GetUbSize(const Context* context) {
  const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
  uint64_t bytes = 0;
  platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, bytes);
  return bytes;
}

}  // namespace Ops::Base
