// The whole model of the host's side, as one unit, which compiles faster than its parts would.
#include "definition.cpp"
#include "inference.cpp"
#include "matrix_tiling.cpp"
#include "platform.cpp"
#include "template_arguments.cpp"
#include "tiling_data.cpp"
#include "values.cpp"

// linking.py puts these in the place of each function and virtual table that no source defines.
extern "C" void opvet_undefined_function(const char* name) { opvet::host::Unsupported(name); }

// No class of a tiling has more virtual functions than this.
constexpr size_t kMostVirtualFunctions = 256;
void (*opvet_undefined_table[kMostVirtualFunctions])();

__attribute__((constructor(101))) static void FillUndefinedTable() {
  const auto report = [] { opvet_undefined_function("a class that no source near it defines"); };
  std::fill_n(opvet_undefined_table, kMostVirtualFunctions, +report);
}
