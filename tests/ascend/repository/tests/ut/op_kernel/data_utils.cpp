#include "data_utils.h"

#include <fstream>

void Load(const char* path, void* data, size_t bytes) {
  std::ifstream(path).read((char*)data, bytes);
}
void Save(const char* path, const void* data, size_t bytes) {
  std::ofstream(path).write((const char*)data, bytes);
}
