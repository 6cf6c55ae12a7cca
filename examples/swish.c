// y = x * sigmoid(beta * x), and its gradient. docs/reference/native.md tests both.
#include <math.h>
#include <stdint.h>

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

void swish(const float* x, float* y, float beta, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] = x[i] * sigmoid(beta * x[i]);
}

void swish_grad(const float* x, const float* dy, float* dx, float beta, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    const float s = sigmoid(beta * x[i]);
    dx[i] = dy[i] * s * (1 + beta * x[i] * (1 - s));
  }
}
