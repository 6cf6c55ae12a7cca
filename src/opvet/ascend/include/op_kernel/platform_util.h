// The chip's sizes, as kernels ask for them.
#pragma once

#include "op_kernel/math_util.h"

namespace Ops::Base {

constexpr uint32_t GetUbBlockSize() { return AscendC::ONE_BLK_SIZE; }
constexpr uint32_t GetVRegSize() { return AscendC::ONE_REPEAT_BYTE_SIZE; }

}  // namespace Ops::Base
