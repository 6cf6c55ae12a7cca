// The two bounds-checked C functions that kernel tests use.
#pragma once

#include <cerrno>
#include <cstring>

#define EOK 0
using errno_t = int;

inline errno_t memcpy_s(void* to, size_t room, const void* from, size_t bytes) {
  if (!to || !from) return EINVAL;
  if (bytes > room) return ERANGE;
  memcpy(to, from, bytes);
  return EOK;
}

inline errno_t memset_s(void* to, size_t room, int value, size_t bytes) {
  if (!to) return EINVAL;
  memset(to, value, bytes < room ? bytes : room);
  return bytes > room ? ERANGE : EOK;
}
