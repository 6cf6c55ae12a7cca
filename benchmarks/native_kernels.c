// Kernels that use memory in other ways than examples/swish.c, for native.py.
#include <stdint.h>

void total(const float* x, float* sum, int64_t n) {
  double wide = 0;
  for (int64_t i = 0; i < n; ++i) wide += x[i];
  *sum = wide;
}

void matmul(const float* a, const float* b, float* restrict c, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) c[i * n + j] = 0;
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < n; ++j) c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
  }
}

void butterfly(const float* x, const float* y, float* sum, float* difference, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    sum[i] = x[i] + y[i];
    difference[i] = x[i] - y[i];
  }
}
