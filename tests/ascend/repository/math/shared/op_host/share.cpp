#include "share.h"

#include "util/math_util.h"

namespace shared {

// Whole blocks of 8 floats.
uint32_t ShareOf(uint32_t length, uint32_t cores) {
  return Ops::Base::CeilAlign(Ops::Base::CeilDiv(length, cores), 8u);
}

}  // namespace shared
