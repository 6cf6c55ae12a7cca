// The model as one object, with the hooks through which it sees plain loads and stores.
//
// Tests and kernels are compiled with -fsanitize=kernel-address, which calls these functions and
// needs no runtime of its own. The linker's --wrap brings the library calls that move bytes.
#include <climits>
#include <cstdio>
#include <istream>

#include "opvet/ascend/model/all.h"
#include "opvet/ascend/model/sides.h"

using opvet::ascend::arena;
using opvet::ascend::inside_model;
using opvet::ascend::kArenaBytes;

#define OPVET_TOUCH(address, size, write)                                                       \
  if (uintptr_t(address) - arena < kArenaBytes && !inside_model && int64_t(size) > 0) {         \
    opvet::ascend::TouchPlainly(__builtin_return_address(0), (uint8_t*)(address), size, write); \
  }

#define OPVET_HOOKS(size)                                                               \
  void __asan_load##size##_noabort(void* address) { OPVET_TOUCH(address, size, false) } \
  void __asan_store##size##_noabort(void* address) { OPVET_TOUCH(address, size, true) }

// Declares the real function, and opens the definition of its wrapper.
#define OPVET_WRAP(Result, name, ...) \
  Result __real_##name(__VA_ARGS__);  \
  Result __wrap_##name(__VA_ARGS__)

extern "C" int __real_system(const char* command);

// An audit runs a test many times. What a data generator made is then kept in OPVET_REPLAYS, and
// put back in place of running it again.
static int RunScript(const char* command) {
  static int count = 0;
  const char* skipping = getenv("OPVET_SKIP_SCRIPTS");
  if (opvet::ascend::mutant.started()) return skipping && *skipping ? 0 : __real_system(command);
  if (!getenv("OPVET_REPLAYS")) return __real_system(command);
  const std::string name = "/" + std::to_string(++count), kept = "\"$OPVET_REPLAYS\"" + name;
  if (!access((getenv("OPVET_REPLAYS") + name).c_str(), F_OK)) {
    return __real_system(
        ("find \"$OPVET_ROOT\" -type f -delete && cp -a " + kept + "/. \"$OPVET_ROOT\"").c_str());
  }
  const int status = __real_system(command);
  if (!status) __real_system(("cp -a \"$OPVET_ROOT\" " + kept).c_str());
  return status;
}

// What scripts/opvet_script_log.py needs to know of the command that is about to run.
static void AnnounceCommand() {
  static int count = 0;
  char folder[PATH_MAX] = ".";
  setenv("OPVET_COMMAND", std::to_string(count++).c_str(), true);
  setenv("OPVET_TEST_FOLDER", getcwd(folder, sizeof folder) ? folder : ".", true);
}

extern "C" {

OPVET_HOOKS(1)
OPVET_HOOKS(2)
OPVET_HOOKS(4)
OPVET_HOOKS(8)
OPVET_HOOKS(16)
void __asan_loadN_noabort(void* address, size_t size) { OPVET_TOUCH(address, size, false) }
void __asan_storeN_noabort(void* address, size_t size) { OPVET_TOUCH(address, size, true) }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

OPVET_WRAP(void*, memcpy, void* to, const void* from, size_t size) {
  OPVET_TOUCH(from, size, false)
  OPVET_TOUCH(to, size, true)
  return __real_memcpy(to, from, size);
}

OPVET_WRAP(void*, memmove, void* to, const void* from, size_t size) {
  OPVET_TOUCH(from, size, false)
  OPVET_TOUCH(to, size, true)
  return __real_memmove(to, from, size);
}

OPVET_WRAP(void*, memset, void* to, int value, size_t size) {
  OPVET_TOUCH(to, size, true)
  return __real_memset(to, value, size);
}

OPVET_WRAP(int, memcmp, const void* a, const void* b, size_t size) {
  OPVET_TOUCH(a, size, false)
  OPVET_TOUCH(b, size, false)
  return __real_memcmp(a, b, size);
}

OPVET_WRAP(ssize_t, read, int file, void* to, size_t size) {
  const ssize_t count = __real_read(file, to, size);
  OPVET_TOUCH(to, count, true)
  return count;
}

OPVET_WRAP(ssize_t, pread, int file, void* to, size_t size, off_t offset) {
  const ssize_t count = __real_pread(file, to, size, offset);
  OPVET_TOUCH(to, count, true)
  return count;
}

OPVET_WRAP(ssize_t, write, int file, const void* from, size_t size) {
  OPVET_TOUCH(from, size, false)
  return __real_write(file, from, size);
}

OPVET_WRAP(size_t, fread, void* to, size_t size, size_t count, FILE* file) {
  count = __real_fread(to, size, count, file);
  OPVET_TOUCH(to, size * count, true)
  return count;
}

OPVET_WRAP(size_t, fwrite, const void* from, size_t size, size_t count, FILE* file) {
  OPVET_TOUCH(from, size * count, false)
  return __real_fwrite(from, size, count, file);
}

// std::streambuf::sgetn
OPVET_WRAP(long, _ZNSt15basic_streambufIcSt11char_traitsIcEE5sgetnEPcl, void* self, char* to,
           long size) {
  size = __real__ZNSt15basic_streambufIcSt11char_traitsIcEE5sgetnEPcl(self, to, size);
  OPVET_TOUCH(to, size, true)
  return size;
}

// std::istream::read
OPVET_WRAP(std::istream*, _ZNSi4readEPcl, std::istream* self, char* to, long size) {
  __real__ZNSi4readEPcl(self, to, size);
  OPVET_TOUCH(to, self->gcount(), true)
  return self;
}

// std::ostream::write
OPVET_WRAP(void*, _ZNSo5writeEPKcl, void* self, const char* from, long size) {
  OPVET_TOUCH(from, size, false)
  return __real__ZNSo5writeEPKcl(self, from, size);
}

// A test that ignores the status of its scripts says nothing of it, so it is noted here.
OPVET_WRAP(int, system, const char* command) {
  fflush(nullptr);
  const bool traced = command && getenv("OPVET_TRACE");
  if (traced) AnnounceCommand();
  const int status =
      command && strstr(command, "python") ? RunScript(command) : __real_system(command);
  if (traced) opvet::Emit({"system", command, std::to_string(status), opvet::Stack()});
  if (command && status) opvet::Emit({"command", command});
  return status;
}

OPVET_WRAP(void, _exit, int status) {
  opvet::ascend::mutant.TellReads();
  __real__exit(status);
}

}  // extern "C"
