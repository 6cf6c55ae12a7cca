// The base of a tiling that is written in stages.
// Some repositories have a class of this name themselves, so all.h leaves this header out.
#pragma once

#include "opvet/host/all.h"

namespace Ops::Base {

struct AiCoreParams {
  uint64_t ubSize = 0, numBlocks = 0, aicNum = 0, l1Size = 0, l0aSize = 0, l0bSize = 0, l0cSize = 0;
};

struct CompileInfoCommon {
  uint32_t aivNum, aicNum;
  uint64_t ubSize, l1Size, l0aSize, l0bSize, l0cSize, l2CacheSize;
  int64_t coreNum;
  int32_t socVersion;
};

class TilingBaseClass {
 public:
  explicit TilingBaseClass(gert::TilingContext* context) : context_(context) {}
  virtual ~TilingBaseClass() = default;
  virtual void Reset(gert::TilingContext* context) { context_ = context; }

  // GRAPH_PARAM_INVALID tells the caller to try the operator's next class.
  ge::graphStatus DoTiling() {
    using Self = TilingBaseClass;
    for (auto stage :
         {&Self::GetShapeAttrsInfo, &Self::GetPlatformInfo, &Self::RequireCapable,
          &Self::DoOpTiling, &Self::DoLibApiTiling, &Self::GetWorkspaceSize, &Self::PostTiling}) {
      if (const ge::graphStatus status = (this->*stage)()) return status;
    }
    return context_->SetTilingKey(GetTilingKey());
  }

 protected:
  virtual ge::graphStatus GetShapeAttrsInfo() = 0;
  virtual ge::graphStatus GetPlatformInfo() = 0;
  virtual bool IsCapable() = 0;
  virtual ge::graphStatus DoOpTiling() = 0;
  virtual ge::graphStatus DoLibApiTiling() = 0;
  virtual ge::graphStatus GetWorkspaceSize() = 0;
  virtual ge::graphStatus PostTiling() = 0;
  virtual uint64_t GetTilingKey() const = 0;
  virtual void DumpTilingInfo() {}

  gert::TilingContext* context_;
  std::unique_ptr<platform_ascendc::PlatformAscendC> ascendcPlatform_;
  AiCoreParams aicoreParams_;
  uint32_t blockDim_ = 0, numBlocks_ = 0;
  uint64_t workspaceSize_ = 0, tilingKey_ = 0;

 private:
  ge::graphStatus RequireCapable() {
    return IsCapable() ? ge::GRAPH_SUCCESS : ge::GRAPH_PARAM_INVALID;
  }
};

}  // namespace Ops::Base
