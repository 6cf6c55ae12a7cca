// Launches a kernel once for kernel.py. The kernel's source is included before this file.
//
// Arguments: blocks, tiling key, a word for each parameter, then a list of numbers for each tiling
// field. A word is a number, "null", "tiling", or ROLE:BYTES:ELEMENT_BYTES:NAME. The data of a
// buffer is in the file named for its position.
#include <cstdlib>
#include <tuple>

#include "opvet/events.h"

namespace opvet::launcher {

char** words;

[[noreturn]] void Refuse(const std::string& reason) {
  Emit({"usage", reason});
  exit(0);
}

template <typename T>
void Assign(T& field, const char* name, char*& text) {
  if constexpr (std::is_array_v<T>) {
    for (auto& element : field) {
      if (*text) Assign(element, name, text);
    }
  } else {
    const long double value = strtold(text, &text);
    text += *text == ',';
    field = static_cast<T>(value);
    if (std::is_integral_v<T> && static_cast<long double>(field) != value) {
      Refuse(std::string(name) + " cannot hold the value that it is given.");
    }
  }
}

#ifdef OPVET_ENTRY_TILING
using Tiling = OPVET_ENTRY_TILING;
#else
struct Tiling {};
#endif

Tiling MakeTiling([[maybe_unused]] char** values) {
  Tiling tiling{};
#define OPVET_FIELD(name)              \
  Assign(tiling.name, #name, *values); \
  if (**values++) Refuse(#name " is given more values than it has room for.");
  OPVET_ENTRY_FIELDS
  return tiling;
}

struct Buffer {
  void* data;
  size_t bytes;
  std::string file;
};
std::vector<Buffer> outputs;

void* MakeBuffer(int position) {
  char role = 0;
  size_t bytes = 0;
  int element_bytes = 0, name = 0;
  sscanf(words[position], "%c:%zu:%d:%n", &role, &bytes, &element_bytes, &name);
  const Buffer buffer = {AscendC::GmAlloc(bytes), bytes, std::to_string(position)};
  ascend::Label(buffer.data, words[position] + name, element_bytes, role == 'I', role == 'W');
  std::ifstream(buffer.file, std::ios::binary).read(static_cast<char*>(buffer.data), bytes);
  if (role == 'O') outputs.push_back(buffer);
  return buffer.data;
}

template <typename T>
T MakeArgument(int position, const Tiling& tiling) {
  const std::string word = words[position], name = "Parameter " + std::to_string(position);
  const bool is_number = word.find(':') == word.npos && word != "null" && word != "tiling";
  if constexpr (std::is_same_v<T, Tiling>) {
    if (word == "tiling") return tiling;
  } else if constexpr (std::is_pointer_v<T>) {
    if (word == "null") return nullptr;
    if (word == "tiling") {
      void* copy = memcpy(AscendC::GmAlloc(sizeof tiling), &tiling, sizeof tiling);
      return static_cast<T>(copy);
    }
    if (!is_number) return static_cast<T>(MakeBuffer(position));
  } else if (is_number) {
    T value;
    Assign(value, name.c_str(), words[position]);
    return value;
  }
  Refuse(name +
         (std::is_pointer_v<T> ? " is a pointer: give it In, Out or InOut." : " is no pointer."));
}

template <typename... Parameters, size_t... positions>
void Run(void (*kernel)(Parameters...), int64_t blocks, std::index_sequence<positions...>) {
  const Tiling tiling = MakeTiling(words + sizeof...(Parameters));
  const std::tuple<Parameters...> arguments{MakeArgument<Parameters>(positions, tiling)...};
  ascend::RunKernel("", kernel, blocks, std::get<positions>(arguments)...);
  for (const Buffer& each : outputs) {
    std::ofstream(each.file, std::ios::binary).write(static_cast<char*>(each.data), each.bytes);
    std::ofstream(each.file + ".written", std::ios::binary)
        .write(ascend::WrittenBytes(each.data), each.bytes);
  }
}

template <typename... Parameters>
void Run(void (*kernel)(Parameters...), int64_t blocks) {
  Run(kernel, blocks, std::index_sequence_for<Parameters...>());
}

}  // namespace opvet::launcher

extern "C" int __wrap_main(int, char** argv) {
  opvet::ReportSignals();
  ICPU_SET_TILING_KEY(strtoull(argv[2], nullptr, 10));
  opvet::launcher::words = argv + 3;
  opvet::launcher::Run(OPVET_ENTRY, atoll(argv[1]));
  opvet::Emit({"done"});
  return 0;
}
