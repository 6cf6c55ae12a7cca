// Kernels with nothing wrong, of kinds that a guard could mistake for faulty.
#include <assert.h>
#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void add(const float* x, const float* y, float* z, int64_t n) {
  for (int64_t i = 0; i < n; ++i) z[i] = x[i] + y[i];
}

void copy(const void* from, void* to, size_t bytes) { memcpy(to, from, bytes); }

void axpy(double a, const double* x, double* y, int n) {
  for (int i = 0; i < n; ++i) y[i] += a * x[i];
}

void split(const float* x, bool* positive, int32_t* whole, const float* bias, int n) {
  for (int i = 0; i < n; ++i) {
    positive[i] = x[i] > 0;
    whole[i] = x[i] + (bias ? *bias : 0);
  }
}

typedef float Vector __attribute__((vector_size(16)));

void aligned_double(const float* x, float* y, int n) {
  int i = 0;
  for (; i + 4 <= n; i += 4) *(Vector*)(y + i) = *(const Vector*)(x + i) * 2;
  for (; i < n; ++i) y[i] = x[i] * 2;
}

void asserts_alignment(const float* x, float* y, int n) {
  assert((uintptr_t)x % 64 == 0);
  aligned_double(x, y, n);
}

void rounds_its_pointer(const float* x, float* y, int n) {
  aligned_double((const float*)((uintptr_t)x & ~(uintptr_t)15), y, n & ~3);
  for (int i = n & ~3; i < n; ++i) y[i] = x[i] * 2;
}

void parallel_sum(const float* x, float* total, int n) {
  float sum = 0;
#pragma omp parallel for reduction(+ : sum) schedule(dynamic, 64) num_threads(4)
  for (int i = 0; i < n; ++i) sum += x[i];
  *total = sum;
}

void scalars(bool a, int8_t b, uint8_t c, int16_t d, uint16_t e, float f, int32_t g, uint32_t h,
             double i, int64_t j, long double k, uint64_t l, float complex m, double complex n,
             float o, float p, double complex q, float r, float s, double* out) {
  const double all[] = {a, b, c,         d,        e, f, g,        h, i, j,
                        k, l, cimagf(m), cimag(n), o, p, cimag(q), r, s};
  memcpy(out, all, sizeof all);
}

void fill_bits(uint16_t* out, uint16_t value) { *out = value; }

void speaks(int* out) { *out = printf("hello\n"); }

void softplus(const float* x, const float* w, float* y, float scale, int n) {
  for (int i = 0; i < n; ++i) y[i] = scale * w[i] * log1pf(expf(x[i]));
}

// Right when `stop` is n.
void softplus_grad(const float* x, const float* w, const float* dy, float* dx, float* dw,
                   float scale, int n, int stop) {
  for (int i = 0; i < n; ++i) {
    dx[i] = scale * dy[i] * w[i] / (1 + expf(-x[i]));
    dw[i] = i < stop ? scale * dy[i] * log1pf(expf(x[i])) : 0;
  }
}
