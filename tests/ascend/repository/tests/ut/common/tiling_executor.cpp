#include "tiling_executor.h"

#include <nlohmann/json.hpp>

bool ExecuteTiling(const TilingContextPara& wanted, TilingInfo& info) {
  const auto figures = nlohmann::json::parse(wanted.platform);
  fe::PlatFormInfos platform;
  platform.SetPlatformRes("version", {{"NpuArch", figures["arch"].get<std::string>()}});
  const int cores = figures["cores"][0];
  platform.SetPlatformRes("SoCInfo", {{"ai_core_cnt", std::to_string(cores)}});
  gert::Tensor tensor({{wanted.length}, {wanted.length}}, {}, wanted.dtype);
  const auto data = gert::TilingData::CreateCap(4096);
  const auto workspaces = gert::ContinuousVector::Create<size_t>(1);
  const auto holder = gert::OpTilingContextBuilder()
                          .IOInstanceNum({1, 0, 0}, {1})
                          .InputTensors({&tensor})
                          .OutputTensors({&tensor})
                          .AppendAttr(3.0f)
                          .AppendAttr(ge::AscendString(wanted.trouble))
                          .AppendAttr(std::vector<std::vector<int64_t>>{{}, {0, 0}})
                          .PlatformInfo(&platform)
                          .TilingData(reinterpret_cast<gert::TilingData*>(data.get()))
                          .Workspace(reinterpret_cast<gert::ContinuousVector*>(workspaces.get()))
                          .Build();
  gert::TilingContext* context = holder.GetContext();
  const auto registry = gert::DefaultOpImplSpaceRegistryV2::GetInstance().GetSpaceRegistry();
  if (registry->GetOpImpl("Scale")->tiling(context) != ge::GRAPH_SUCCESS) return false;
  const gert::TilingData* raw = context->GetRawTilingData();
  const std::string bytes(static_cast<const char*>(raw->GetData()), raw->GetDataSize());
  info = {context->GetTilingKey(), context->GetBlockDim(), bytes};
  return true;
}
