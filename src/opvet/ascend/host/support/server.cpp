// Answers program.py's requests. Each runs in a fork, so none is affected by those before it.
#include <cxxabi.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <fstream>

#include "declarations.h"
#include "json.h"
#include "opvet/events.h"
#include "opvet/host/all.h"

namespace opvet::host {
namespace {

// Both are far more than any operator is known to use.
constexpr size_t kTilingBytes = 128 << 10;
constexpr size_t kWorkspaces = 16;

// node.py writes what these read.
template <typename T>
struct Reader {
  static T Read(std::istream& words) {
    T value{};
    words >> value;
    return value;
  }
};

template <typename T>
T Read(std::istream& words) {
  return Reader<T>::Read(words);
}

template <typename T>
struct Reader<std::vector<T>> {
  static std::vector<T> Read(std::istream& words) {
    std::vector<T> items(host::Read<size_t>(words));
    for (size_t at = 0; at < items.size(); ++at) items[at] = host::Read<T>(words);
    return items;
  }
};

// A stream refuses "inf" and "nan".
template <>
struct Reader<float> {
  static float Read(std::istream& words) {
    return strtod(host::Read<std::string>(words).c_str(), nullptr);
  }
};

// Reads a length, a space, and that many bytes.
std::string ReadBytes(std::istream& words) {
  std::string bytes(Read<size_t>(words), '\0');
  words.ignore().read(bytes.data(), bytes.size());
  return bytes;
}

// The fork ends with its request, so nothing is freed.
template <>
struct Reader<gert::Tensor*> {
  static gert::Tensor* Read(std::istream& words) {
    const auto type = ge::TypeUtils::SerialStringToDataType(host::Read<std::string>(words));
    const auto format = ge::TypeUtils::SerialStringToFormat(host::Read<std::string>(words));
    gert::StorageShape shape;
    for (int64_t length : host::Read<std::vector<int64_t>>(words)) {
      shape.MutableOriginShape().AppendDim(length);
      shape.MutableStorageShape().AppendDim(length);
    }
    char* data = host::Read<bool>(words) ? (new std::string(ReadBytes(words)))->data() : nullptr;
    const auto placement = data ? gert::kOnHost : gert::kOnDeviceHbm;
    return new gert::Tensor(shape, {format, format, {}}, placement, type, data);
  }
};

void ReadOperands(std::istream& words, Operands& operands) {
  operands.SetCounts(Read<std::vector<uint32_t>>(words));
  operands.tensors = Read<std::vector<gert::Tensor*>>(words);
}

void ReadAttributes(std::istream& words, gert::RuntimeAttrs& attributes) {
  for (std::string type; words >> type;) {
    if (type == "bool") attributes.Append(Read<bool>(words));
    if (type == "int") attributes.Append(Read<int64_t>(words));
    if (type == "float") attributes.Append(Read<float>(words));
    if (type == "string") attributes.Append(ge::AscendString(ReadBytes(words).c_str()));
    if (type == "list_bool") attributes.Append(Read<std::vector<bool>>(words));
    if (type == "list_int") attributes.Append(Read<std::vector<int64_t>>(words));
    if (type == "list_float") attributes.Append(Read<std::vector<float>>(words));
    if (type == "list_list_int") attributes.Append(Read<std::vector<std::vector<int64_t>>>(words));
  }
}

JsonObject Infer(const Functions& functions, gert::KernelContext& context) {
  const UINT32 status = functions.infer_shape(static_cast<gert::InferShapeContext*>(&context));
  const auto axes = [](const gert::Tensor* tensor) {
    const gert::Shape& shape = tensor->GetOriginShape();
    const size_t rank = std::min(shape.GetDimNum(), shape.kMaxDimNum);
    return Json(std::vector<int64_t>(&shape[0], &shape[0] + rank));
  };
  return {{"status", Json(status)}, {"shapes", JsonList(context.node.outputs.tensors, axes)}};
}

JsonObject Tile(const Functions& functions, gert::KernelContext& context) {
  const auto data = gert::TilingData::CreateCap(kTilingBytes);
  const auto workspaces = gert::ContinuousVector::Create<size_t>(kWorkspaces);
  TilingState& state = context.tiling;
  state.platform = &fe::PlatFormInfos::OfTheChip();
  state.data = reinterpret_cast<gert::TilingData*>(data.get());
  state.workspaces = reinterpret_cast<gert::ContinuousVector*>(workspaces.get());
  if (functions.compile_info_creator) state.compile_info = functions.compile_info_creator();
  UINT32 status = functions.tiling_parse ? functions.tiling_parse(&context) : ge::GRAPH_SUCCESS;
  if (status == ge::GRAPH_SUCCESS) {
    status = functions.tiling(static_cast<gert::TilingContext*>(&context));
  }

  const size_t size = std::min(state.data->GetDataSize(), kTilingBytes);
  Emit({"data", {static_cast<const char*>(state.data->GetData()), size}});
  const auto* sizes = static_cast<const size_t*>(state.workspaces->GetData());
  const char* mangled = state.plain_struct ? state.plain_struct->name() : nullptr;
  const char* name = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  return {{"status", Json(status)},
          {"key", Json(state.key)},
          {"blocks", Json(state.blocks)},
          {"workspace", Json(sizes[0])},
          {"struct", Json(name ? name : "")},
          {"needs_atomic", Json(state.needs_atomic)},
          {"schedule_mode", Json(state.schedule_mode)}};
}

JsonObject Answer(std::istream& words, const std::string& definitions) {
  const std::string request = Read<std::string>(words);
  if (request == "describe") {
    return {{"definitions", definitions},
            {"structs", DescribeTilingStructs()},
            {"templates", DescribeTemplates()}};
  }
  gert::KernelContext context;
  context.node.type = context.node.name = Read<std::string>(words);
  const Functions& functions = FunctionsOf(context.node.GetNodeType());
  ReadOperands(words, context.node.inputs);
  ReadOperands(words, context.node.outputs);
  ReadAttributes(words, context.node.attributes);
  context.node.attributes.Append(functions.private_attributes);
  return request == "infer" ? Infer(functions, context) : Tile(functions, context);
}

// This runs before any static constructor of the operator's, since those may crash too.
__attribute__((constructor(101))) void Prepare() { ReportSignals(); }

}  // namespace
}  // namespace opvet::host

// A message on the socket says that a request waits in the file that the argument names.
int main(int, char** arguments) {
  const int socket = opvet::TakeSocket();
  const std::string definitions = opvet::host::DescribeDefinitions();
  // When time is up, it is the fork that says where it was.
  signal(SIGALRM, SIG_IGN);
  dprintf(socket, "0");
  for (char message; recv(socket, &message, 1, 0) > 0;) {
    fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      opvet::ReportSignals();
      std::ifstream words(arguments[1], std::ios::binary);
      opvet::Emit({"done", opvet::host::Json(opvet::host::Answer(words, definitions))});
      _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) return 1;
    dprintf(socket, "%d", status);
  }
  _exit(0);
}
