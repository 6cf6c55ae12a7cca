// What one writes to run examples/swish.c under a sanitizer: floats in on stdin, out on stdout.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void swish(const float* x, float* y, float beta, int64_t n);

int main(int argc, char** argv) {
  const size_t n = atol(argv[argc - 1]);
  float *x = malloc(n * sizeof *x), *y = malloc(n * sizeof *y);
  if (fread(x, sizeof *x, n, stdin) != n) return 1;
  swish(x, y, 1, n);
  fwrite(y, sizeof *y, n, stdout);
  free(x);
  free(y);
}
