// Kernels divide and align with the same functions as host code.
#pragma once

#include "../../host/include/opvet/host/arithmetic.h"
#include "kernel_operator.h"
