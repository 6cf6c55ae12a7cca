#include <cstdint>

namespace shared {
uint32_t ShareOf(uint32_t length, uint32_t cores);
}
