// What one writes to run a kernel under a sanitizer: floats in on stdin, and out on stdout.
// KERNEL is its source file, CALL its call, and INPUTS the number of its inputs. The arguments are
// n and the size of each buffer.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include KERNEL

int main(int argc, char** argv) {
  const int64_t n = atol(argv[1]);
  const int count = argc - 2;
  float* buffers[count];
  for (int at = 0; at < count; ++at) {
    const size_t size = atol(argv[at + 2]);
    buffers[at] = malloc(size * sizeof(float));
    if (at < INPUTS && fread(buffers[at], sizeof(float), size, stdin) != size) return 1;
  }
  CALL;
  for (int at = 0; at < count; ++at) {
    if (at >= INPUTS) fwrite(buffers[at], sizeof(float), atol(argv[at + 2]), stdout);
    free(buffers[at]);
  }
}
