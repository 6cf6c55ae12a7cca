#pragma once

#ifdef RIGHT
#include <no_such_runtime.h>
#endif

namespace at {
inline int baked() { return 8; }
}  // namespace at
