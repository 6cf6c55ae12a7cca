// Turns words into the arguments of a kernel, whose source is included before this file.
//
// A parameter's word is a number, "null", "tiling", or "@" and the number of an allocation. A list
// of numbers follows for each field of the tiling.
#include "launcher.h"

namespace opvet::launcher {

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
    if (std::is_integral_v<T> && static_cast<long double>(field) != value)
      Refuse(name, "cannot hold the value that it is given.");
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
  if (**values++) Refuse(#name, "is given more values than it has room for.");
#ifdef OPVET_ENTRY_FIELDS
  OPVET_ENTRY_FIELDS
#endif
  return tiling;
}

template <typename T>
T MakeArgument(int position, char* word, const Tiling& tiling) {
  const bool is_null = !strcmp(word, "null"), is_tiling = !strcmp(word, "tiling");
  char name[32];
  snprintf(name, sizeof name, "Parameter %d", position);
  if constexpr (std::is_same_v<T, Tiling>) {
    if (is_tiling) return tiling;
  } else if constexpr (std::is_pointer_v<T>) {
    if (is_null) return nullptr;
    if (is_tiling)
      return static_cast<T>(memcpy(AscendC::GmAlloc(sizeof tiling), &tiling, sizeof tiling));
    if (*word == '@') return static_cast<T>(MemoryOf(word));
  } else if (!is_null && !is_tiling && *word != '@') {
    T value;
    Assign(value, name, word);
    return value;
  }
  Refuse(name, std::is_pointer_v<T> ? "is a pointer: give it In, Out or InOut." : "is no pointer.");
}

template <typename... Parameters, size_t... positions>
void Run(void (*kernel)(Parameters...), int64_t blocks, char** words,
         std::index_sequence<positions...>) {
  const Tiling tiling = MakeTiling(words + sizeof...(Parameters));
  ascend::RunKernel("", kernel, blocks,
                    MakeArgument<Parameters>(positions, words[positions], tiling)...);
}

template <typename... Parameters>
void Run(void (*kernel)(Parameters...), int64_t blocks, int parameters, char** words) {
  if (parameters != sizeof...(Parameters))
    Refuse("Its parameters", "are not its inputs, its outputs, the workspace and the tiling.");
  Run(kernel, blocks, words, std::index_sequence_for<Parameters...>());
}

}  // namespace opvet::launcher

// The kernel is named out here, where no name of the launcher's can hide it.
static constexpr auto opvet_entry = &OPVET_ENTRY;

void opvet::launcher::Enter(int64_t blocks, int parameters, char** words) {
  Run(opvet_entry, blocks, parameters, words);
}
