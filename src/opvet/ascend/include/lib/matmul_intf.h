// kernel_operator.h has Matmul. Its global names come only with this header, since other kernels
// may have a CubeFormat or a `matmul` of their own.
#pragma once

#include "kernel_operator.h"

using namespace opvet::settings;
namespace AscendC {
using namespace opvet::settings;
}
namespace matmul = AscendC;
