#pragma once

namespace at {
inline int extra() { return 7; }
}  // namespace at
