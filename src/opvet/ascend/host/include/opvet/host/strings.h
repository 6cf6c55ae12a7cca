// The bounds-checked C functions for text, beside those for memory that kernel tests have too.
#pragma once

#include <cstdio>

#include "../../../../include/securec.h"

inline errno_t strcpy_s(char* to, size_t room, const char* from) {
  return memcpy_s(to, room, from, strlen(from) + 1);
}

inline errno_t strcat_s(char* to, size_t room, const char* from) {
  const size_t used = strnlen(to, room);
  return strcpy_s(to + used, room - used, from);
}

template <typename... Arguments>
int sprintf_s(char* to, size_t room, const char* format, Arguments... arguments) {
  const int length = snprintf(to, room, format, arguments...);
  return static_cast<size_t>(length) < room ? length : -1;
}

template <typename... Arguments>
int snprintf_s(char* to, size_t room, size_t most, const char* format, Arguments... arguments) {
  return sprintf_s(to, most < room ? most + 1 : room, format, arguments...);
}
