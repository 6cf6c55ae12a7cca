// Precompiled for programs that launch their own kernels: what nearly all of them include.
#include <fcntl.h>

#include <algorithm>
#include <iomanip>
#include <iterator>
#include <random>

#include "opvet/direct/launch.h"
