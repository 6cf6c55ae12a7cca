// Reports the files that a case opens. One that it writes outside its folder cannot be compared,
// since the libraries run at the same time, and would write to the same place.
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "module.h"
#include "opvet/events.h"

namespace opvet {
namespace {

char folder[PATH_MAX];
bool has_written;

void Note(int descriptor, const char* given, bool writes) {
  // Emit opens its own file under /proc.
  if (descriptor < 0 || !*folder || !(writes || has_written) || !strncmp(given, "/proc/", 6))
    return;
  const int error = errno;
  char link[32], path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
      readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) != 0) {
    if (!writes) {
      Emit({"read", path});
    } else if (IsCalledByTest()) {  // A library may keep logs and caches of its own.
      has_written = true;
      Emit({"wrote", path});
    }
  }
  errno = error;
}

}  // namespace

void WatchFiles() {
  if (getcwd(folder, sizeof folder - 1)) strcat(folder, "/");
}

// These take the place of the C library's functions, which file streams call too.
FILE* Fopen(const char* path, const char* mode) asm("fopen");
FILE* Fopen(const char* path, const char* mode) {
  static const auto real = reinterpret_cast<decltype(&Fopen)>(dlsym(RTLD_NEXT, "fopen"));
  FILE* stream = real(path, mode);
  if (stream) Note(fileno(stream), path, strpbrk(mode, "wa+"));
  return stream;
}
FILE* Fopen64(const char* path, const char* mode) asm("fopen64") __attribute__((alias("fopen")));

int Open(const char* path, int flags, ...) asm("open");
int Open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  const int descriptor = openat(AT_FDCWD, path, flags, creates ? va_arg(rest, mode_t) : 0);
  va_end(rest);
  Note(descriptor, path, (flags & O_ACCMODE) != O_RDONLY);
  return descriptor;
}
int Open64(const char* path, int flags, ...) asm("open64") __attribute__((alias("open")));

}  // namespace opvet
