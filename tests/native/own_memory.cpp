// Each kernel is right for `at` up to 7. At 8 it has a fault that changes no result.
#include <cstdlib>
#include <thread>
#include <vector>

extern "C" {

void local(int* out, int at) {
  int tile[8], next[8] = {};
  *out = next[0];
  tile[at] = 1;  // local
}

void in_static(int* out, int at) {
  static int table[8];
  table[at] = *out = 0;  // in_static
}

void allocated(int* out, int at) {
  int* scratch = static_cast<int*>(malloc(8 * sizeof(int)));
  scratch[at] = *out = 0;  // allocated
  free(scratch);
}

void in_thread(int* out, int at) {
  std::vector<int> scratch(8);
  std::thread([&] { scratch[at] = *out = 0; }).join();  // in_thread
}

void freed(int* out, int at) {
  int* scratch = new int[8];
  if (at == 8) delete[] scratch;
  scratch[7] = *out = 0;  // freed
  if (at != 8) delete[] scratch;
}
}
