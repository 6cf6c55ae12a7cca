#pragma once

#include <cstdint>

struct SquareTiling {
  uint32_t length;
  uint32_t tileLength;
  uint32_t tilesPerCore;
};
