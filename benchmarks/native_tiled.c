// This kernel has a local array, so opvet also runs it under AddressSanitizer. native.py times it.
#include <stdint.h>

enum { kTile = 64 };

void reverse_tiles(const float* x, float* y, int64_t n) {
  float tile[kTile];
  for (int64_t start = 0; start < n; start += kTile) {
    const int64_t size = n - start < kTile ? n - start : kTile;
    for (int64_t i = 0; i < size; ++i) tile[i] = x[start + i];
    for (int64_t i = 0; i < size; ++i) y[start + i] = tile[size - 1 - i];
  }
}
