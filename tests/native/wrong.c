// One fault each. All take the same arguments, and a marked line is where the fault must be placed.
#include <math.h>
#include <signal.h>
#include <stdlib.h>

#define KERNEL(name) void name(float* x, float* y, int n)
#define EACH for (int i = 0; i < n; ++i)

typedef float Vector __attribute__((vector_size(16)));

static KERNEL(copy) { EACH y[i] = x[i]; }

static KERNEL(aligned_copy) {
  int i = 0;
  for (; i + 4 <= n; i += 4) *(Vector*)(y + i) = *(Vector*)(x + i);
  for (; i < n; ++i) y[i] = x[i];
}

void touch(char* bytes, long at, int writes) {
  char value = writes ? (bytes[at] = 1) : bytes[at];
  (void)value;
}

KERNEL(prefetches) {
  float next = x[0];
  EACH {
    y[i] = next;
    next = x[i + 1];  // prefetches
  }
}

KERNEL(reads_before) {
  EACH y[i] = x[i] + 0 * x[i - 1];  // reads_before
}

KERNEL(writes_after) {
  copy(x, y, n);
  y[n] = 0;  // writes_after
}

KERNEL(writes_before) {
  copy(x, y, n);
  y[-1] = y[0];  // writes_before
}

KERNEL(strides_far) {
  EACH y[i] = x[i * 100000];  // strides_far
}

KERNEL(aligned_peeks) {
  aligned_copy(x, y, n);
  (void)*(volatile float*)(x + n);  // aligned_peeks
}

typedef float Unaligned __attribute__((vector_size(16), aligned(4)));

KERNEL(aligned_peeks_wide) {
  aligned_copy(x, y, n);
  (void)*(volatile Unaligned*)(x + n - 1);  // aligned_peeks_wide
}

KERNEL(aligned_peeks_late) {
  aligned_copy(x, y, n);
  for (int i = 0; i < 3000; ++i) y[n - 1] = *(volatile float*)(x + n - 1);
  (void)*(volatile float*)(x + n + 16);  // aligned_peeks_late
}

KERNEL(aligned_overruns) {
  for (int i = 0; i < n; i += 4) *(Vector*)(y + i) = *(Vector*)(x + i);
}

KERNEL(aligned_sums_too_much) {
  Vector sum = {0};
  for (int i = 0; i < n; i += 4) sum += *(Vector*)(x + i);
  EACH y[i] = sum[0] + sum[1] + sum[2] + sum[3];
}

KERNEL(restores_its_input) {
  const float kept = x[3];
  x[3] = 0;  // restores_its_input
  x[3] = kept;
  copy(x, y, n);
}

KERNEL(drops_tail) { copy(x, y, n & ~7); }
KERNEL(accumulates) { EACH y[i] += x[i]; }
KERNEL(scales_old_by_zero) { EACH y[i] = x[i] + 0 * y[i]; }
KERNEL(keeps_maximum) { EACH y[i] = fmaxf(y[i], x[i]); }
KERNEL(keeps_minimum) { EACH y[i] = fminf(y[i], x[i]); }

KERNEL(indexes_by_old) {
  const int at = *(int*)y;
  copy(x + at, y, n);
}

KERNEL(forgets_to_zero) {
  float sum;
  EACH y[i] = sum += x[i];
}

KERNEL(trusts_malloc) {
  float* scratch = malloc(n * sizeof *scratch);
  EACH y[i] = x[i] + scratch[i];
  free(scratch);
}

KERNEL(draws) { EACH y[i] = x[i] + rand() % 100 * 1e-4f; }

KERNEL(alternates) {
  static int calls;
  copy(x, y, n);
  y[5] += calls++ % 2;
}

KERNEL(drifts) {
  static int calls;
  copy(x, y, n);
  y[7] = ++calls % 2 ? y[7] : nextafterf(y[7], 0);
}

KERNEL(follows_null) {
  y[0] = *(float*)0;  // follows_null
}

KERNEL(divides) {
  y[0] = n / (n - n * (x != y));  // divides
}

KERNEL(recurses) { recurses(x, y, n); }
KERNEL(aborts) { abort(); }
KERNEL(exits) { exit(0); }
KERNEL(raises) { raise(SIGSEGV); }
KERNEL(traps) { raise(SIGTRAP); }

KERNEL(hangs) {
  for (signal(SIGINT, SIG_IGN); n;) continue;  // hangs
}

KERNEL(hangs_deaf) {
  for (signal(SIGALRM, SIG_IGN); n;) continue;
}
