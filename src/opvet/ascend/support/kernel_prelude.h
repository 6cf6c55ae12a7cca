// Precompiled for kernels that are launched from Python.
#include <type_traits>

#include "tikicpulib.h"
