// opvet's model of the host's side of Ascend C, for testing operators meant for Ascend processors.
//
// Most of the vendor's headers stand for this one; headers.py has their names. A function that is
// declared here and defined nowhere is not modelled, and a call of it is reported as unsupported.
#pragma once

// Host code counts on the vendor's headers to include these.
#include <unistd.h>

#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <functional>
#include <iostream>
#include <list>
#include <mutex>
#include <numeric>
#include <sstream>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "../../../../include/opvet/ascend/cube_tiling.h"
#include "../../../../include/opvet/ascend/library_tiling.h"
#include "opvet/host/arithmetic.h"
#include "opvet/host/definition.h"
#include "opvet/host/inference.h"
#include "opvet/host/logging.h"
#include "opvet/host/strings.h"
#include "opvet/host/tiling_data.h"

// Host code also uses these names unqualified.
using std::map;
using std::string;
using std::vector;
namespace AscendC {}
