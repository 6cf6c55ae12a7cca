// For a test that is run away from the repository that holds its data_utils.h.
#pragma once

#include <fstream>
#include <string>

inline bool ReadFile(const std::string& path, size_t& size, void* buffer, size_t room) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff found = file.tellg();
  if (found <= 0 || static_cast<size_t>(found) > room) return false;
  size = found;
  return file.seekg(0).read(static_cast<char*>(buffer), found).good();
}

inline bool ReadFile(const std::string& path, size_t&& size, void* buffer, size_t room) {
  return ReadFile(path, size, buffer, room);
}

inline bool WriteFile(const std::string& path, const void* buffer, size_t size) {
  return std::ofstream(path, std::ios::binary).write(static_cast<const char*>(buffer), size).good();
}
