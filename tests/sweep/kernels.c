#include <stdint.h>

void add(const float* x, const float* y, float* z, int64_t n) {
  for (int64_t i = 0; i < n; ++i) z[i] = x[i] + y[i];
}

void add_by_eights(const float* x, const float* y, float* z, int64_t n) {
  for (int64_t i = 0; i < n; i += 8)
    for (int64_t j = i; j < i + 8; ++j) z[j] = x[j] + y[j];
}

void matvec(const float* a, const float* v, float* out, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    float sum = 0;
    for (int64_t j = 0; j < columns; ++j) sum += a[i * columns + j] * v[j];
    out[i] = sum;
  }
}

void gather(const float* table, const int64_t* index, float* out, int64_t n) {
  for (int64_t i = 0; i < n; ++i) out[i] = table[index[i]];
}
