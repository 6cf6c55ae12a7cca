// The milliseconds that a plain loop takes to add a million floats into memory that is warm.
#include <stdio.h>
#include <time.h>

enum { kLength = 1 << 20 };
float x[kLength], y[kLength], z[kLength];

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(void) {
  double best = 1e9;
  for (int at = 0; at < kLength; ++at) x[at] = y[at] = at;
  for (int round = 0; round < 20; ++round) {
    const double start = Now();
    for (int at = 0; at < kLength; ++at) z[at] = x[at] + y[at];
    __asm__ volatile("" : : "r"(z) : "memory");
    if (Now() - start < best) best = Now() - start;
  }
  printf("%f\n", best);
}
