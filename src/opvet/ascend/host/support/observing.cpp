// Wraps the tiling functions that a test looks up, to report each call and to corrupt its results.
#include "opvet/events.h"
#include "opvet/host/all.h"

namespace opvet::host {
namespace {

using TilingFunction = gert::OpImplKernelRegistry::TilingKernelFunc;

// A test is given a plain function pointer, so each operator needs a function of its own.
constexpr size_t kMostOperators = 32;
TilingFunction real_functions[kMostOperators];

// A test that passes after this has checked nothing that the tiling gave.
void Corrupt(TilingState& state) {
  ++state.key;
  ++state.blocks;
  auto* bytes = state.data ? static_cast<uint8_t*>(state.data->GetData()) : nullptr;
  for (size_t at = 0; bytes && at < state.data->GetDataSize(); ++at) bytes[at] = ~bytes[at];
  auto* sizes = state.workspaces ? static_cast<size_t*>(state.workspaces->MutableData()) : nullptr;
  for (size_t at = 0; sizes && at < state.workspaces->GetSize(); ++at) sizes[at] = ~sizes[at];
}

UINT32 Observe(TilingFunction function, gert::TilingContext* context) {
  const fe::PlatFormInfos* platform = context ? context->GetPlatformInfo() : nullptr;
  Emit({"tiling", platform ? platform->Text("version", "NpuArch") : ""});
  const UINT32 status = function(context);
  const char* mutant = getenv("OPVET_MUTANT");
  if (!mutant || std::string_view(mutant) != "tiling") return status;
  if (status != ge::GRAPH_SUCCESS) return ge::GRAPH_SUCCESS;
  if (context) Corrupt(context->tiling);
  return status;
}

template <size_t... kSlots>
TilingFunction Observer(size_t slot, std::index_sequence<kSlots...>) {
  constexpr TilingFunction kObservers[] = {
      [](gert::TilingContext* context) { return Observe(real_functions[kSlots], context); }...};
  return kObservers[slot];
}

}  // namespace
}  // namespace opvet::host

namespace gert {

const opvet::host::Functions* OpImplSpaceRegistryV2::GetOpImpl(const char* name) const {
  using namespace opvet::host;
  static std::map<std::string, Functions> observed;
  const Functions* real = FindFunctions(name);
  if (!real || !real->tiling) return real;
  const size_t slot = observed.size();
  const auto [entry, is_new] = observed.emplace(name, *real);
  if (is_new) {
    if (slot == kMostOperators) Unsupported("more operators in one case");
    real_functions[slot] = real->tiling;
    entry->second.tiling = Observer(slot, std::make_index_sequence<kMostOperators>());
  }
  return &entry->second;
}

DefaultOpImplSpaceRegistryV2& DefaultOpImplSpaceRegistryV2::GetInstance() {
  static DefaultOpImplSpaceRegistryV2 instance;
  return instance;
}

std::shared_ptr<OpImplSpaceRegistryV2> DefaultOpImplSpaceRegistryV2::GetSpaceRegistry() const {
  return std::make_shared<OpImplSpaceRegistryV2>();
}

}  // namespace gert
