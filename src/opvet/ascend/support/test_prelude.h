// Precompiled for kernel tests: what nearly all of them include.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iomanip>
#include <random>

#include "securec.h"
#include "tikicpulib.h"
