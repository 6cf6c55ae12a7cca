#include "opvet/events.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

// Signal handlers run this code, perhaps on a broken heap, so the lower half allocates nothing.
namespace opvet {
namespace {

constexpr int kFrames = 48;
constexpr int kFields = 31;
constexpr size_t kLineBytes = 4200;

size_t Describe(uintptr_t address, char* out) {
  Dl_info info;
  link_map* map = nullptr;
  if (!dladdr1(reinterpret_cast<void*>(address), &info, reinterpret_cast<void**>(&map),
               RTLD_DL_LINKMAP)) {
    return 0;
  }
  return snprintf(out, kLineBytes, "%zx %s\n", static_cast<size_t>(address - map->l_addr),
                  *map->l_name ? map->l_name : program_invocation_name);
}

// A return address lies after its call, perhaps on the next line. The one at `exact` is no call's.
std::string_view Walk(int first, int exact) {
  static char text[kFrames * kLineBytes];
  void* frames[kFrames];
  size_t size = 0;
  for (int at = first, count = backtrace(frames, kFrames); at < count; ++at) {
    size += Describe(reinterpret_cast<uintptr_t>(frames[at]) - (at != exact), text + size);
  }
  return {text, size};
}

void OnSignal(int number) {
  char name[16];
  snprintf(name, sizeof name, "%d", number);
  constexpr int kInterrupted = 3;  // It follows Walk, this handler and the kernel's trampoline.
  auto volatile walk = Walk;       // Inlining Walk would make that count wrong.
  Emit({"signal", name, walk(kInterrupted, kInterrupted)});
  raise(number);
}

}  // namespace

bool Emit(std::initializer_list<std::string_view> fields) {
  const char* path = getenv("OPVET_EVENTS");
  const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (file < 0) return false;
  uint64_t header[kFields + 1];
  iovec parts[kFields + 1];
  int count = 0;
  for (std::string_view field : fields) {
    if (count == kFields) break;
    header[++count] = field.size();
    parts[count] = {const_cast<char*>(field.data()), field.size()};
  }
  header[0] = count;
  parts[0] = {header, (count + 1) * sizeof *header};
  const bool written = writev(file, parts, count + 1) > 0;
  close(file);
  return written;
}

std::string Stack() { return std::string(Walk(0, -1)); }

std::string Place(const void* return_address) {
  char text[kLineBytes];
  return {text, Describe(reinterpret_cast<uintptr_t>(return_address) - 1, text)};
}

void ReportSignals() {
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  void* frame;
  backtrace(&frame, 1);  // The first call loads a library, which a handler must not.
  static char spare[1 << 17];
  const stack_t stack = {spare, 0, sizeof spare};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND | SA_NODEFER;
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGALRM}) {
    sigaction(number, &action, nullptr);
  }
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) sigaction(number, &action, nullptr);
}

int TakeSocket() {
  const char* given = getenv("OPVET_SOCKET");
  const int socket = given ? atoi(given) : -1;
  unsetenv("OPVET_SOCKET");
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  return socket;
}

}  // namespace opvet
