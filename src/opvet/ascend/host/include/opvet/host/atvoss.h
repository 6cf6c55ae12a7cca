// The template library "atvoss" serves the newest chip, and is not modelled. An operator's header
// for that chip often names these, and is included by the code for all chips.
#pragma once

#include "opvet/host/all.h"

namespace Ops::Base {

class ElewiseBaseTiling;
struct EleBaseTilingData;
struct EleBaseTilingDataV2;

}  // namespace Ops::Base
