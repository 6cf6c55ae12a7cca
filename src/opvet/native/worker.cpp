// This program loads one kernel and calls it on buffers that lie between guard pages.
// worker.py starts it and sends it requests.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "opvet/events.h"
#include "worker.h"

namespace {

// These mirror convention.py and worker.py.
constexpr size_t kFloatSlots = 8, kWordSlots = 72, kBuffers = kWordSlots;

struct Buffer {
  uint64_t offset, length;  // These locate its pages in the shared file.
  uint64_t start, size;     // These locate its bytes in those pages.
  uint64_t writable, watched, slot;
};

struct Request {
  uint64_t count, garbage;
  uint64_t resizes;  // This counts how often the shared file has changed its size.
  double floats[kFloatSlots];
  uint64_t words[kWordSlots];
  Buffer buffers[kBuffers];
};

// Address space costs nothing, and a wrong stride can carry an access a long way.
constexpr size_t kGuardBytes = size_t{1} << 28;
// Each watched access costs two signals, and a matrix product may make millions.
constexpr int kSteps = 2000;
// This much of the stack holds garbage when the kernel starts, which covers usual frames.
constexpr size_t kStackGarbageBytes = 1 << 16;
// Each joint start costs a fixed wait, and a kernel may have thousands of parallel regions.
constexpr int kJointStarts = 8;

Request request, previous;
char* pages[kBuffers];
int steps_left;
size_t page_bytes;
struct sigaction report_fault, report_trap;

#ifdef __x86_64__
constexpr bool kCanStep = true;
const char* Verb(const ucontext_t* at) {
  return at->uc_mcontext.gregs[REG_ERR] & 2 ? "writes" : "reads";
}
void SetStepping(ucontext_t* at, bool on) {
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = at->uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | kTrapFlag : flags & ~kTrapFlag;
}
#else
constexpr bool kCanStep = false;
const char* Verb(const ucontext_t*) { return "touches"; }
void SetStepping(ucontext_t*, bool) {}
#endif

int Access(const Buffer& buffer) { return PROT_READ | (buffer.writable ? PROT_WRITE : 0); }

// An aligned buffer cannot end at a guard page. Its last few bytes get a page of their own
// instead, which is opened for one instruction at a time.
void Watch(bool closed) {
  for (size_t at = 0; kCanStep && at < request.count; ++at) {
    const Buffer& buffer = request.buffers[at];
    if (!buffer.watched) continue;
    mprotect(pages[at] + buffer.length - page_bytes, page_bytes,
             closed ? PROT_NONE : Access(buffer));
  }
}

void OnFault(int, siginfo_t* info, void* context) {
  auto* interrupted = static_cast<ucontext_t*>(context);
  const char* verb = Verb(interrupted);
  for (size_t at = 0; info->si_code > 0 && at < request.count; ++at) {
    const Buffer& buffer = request.buffers[at];
    const uintptr_t address = reinterpret_cast<uintptr_t>(info->si_addr);
    const uintptr_t base = reinterpret_cast<uintptr_t>(pages[at]);
    if (address - (base - kGuardBytes) >= buffer.length + 2 * kGuardBytes) continue;
    const uintptr_t place = address - base - buffer.start;
    if (kCanStep && buffer.watched && place < buffer.size && (buffer.writable || *verb == 'r')) {
      Watch(false);
      SetStepping(interrupted, __atomic_sub_fetch(&steps_left, 1, __ATOMIC_RELAXED) > 0);
      return;
    }
    char index[24], bytes[24];
    snprintf(index, sizeof index, "%zu", at);
    snprintf(bytes, sizeof bytes, "%td", static_cast<ptrdiff_t>(place));
    opvet::Emit({"bad-access", index, bytes, verb});
  }
  // The instruction now runs again, and faults into the handler that records the stack.
  sigaction(SIGSEGV, &report_fault, nullptr);
  if (info->si_code <= 0) raise(SIGSEGV);
}

void OnTrap(int, siginfo_t* info, void* context) {
  if (info->si_code == TRAP_TRACE) {
    SetStepping(static_cast<ucontext_t*>(context), false);
    Watch(true);
    return;
  }
  sigaction(SIGTRAP, &report_trap, nullptr);
  raise(SIGTRAP);
}

void Handle(int number, void (*handler)(int, siginfo_t*, void*), struct sigaction* before) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(number, &action, before);
}

[[noreturn]] void Refuse(const char* reason) {
  opvet::Emit({"refused", reason});
  _exit(1);
}

void MapBuffer(size_t at, int file) {
  const Buffer& buffer = request.buffers[at];
  void* reserved = mmap(nullptr, buffer.length + 2 * kGuardBytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) Refuse("there is no address space for its guard pages (ulimit -v?)");
  pages[at] = static_cast<char*>(reserved) + kGuardBytes;
  const int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
  if (buffer.length &&
      mmap(pages[at], buffer.length, Access(buffer), flags, file, buffer.offset) == MAP_FAILED) {
    Refuse("its buffers cannot be mapped");
  }
}

// Mapping a large buffer takes as long as a simple kernel, so the last run's mapping is reused.
bool Reopen(size_t at) {
  const Buffer &now = request.buffers[at], &before = previous.buffers[at];
  return at < request.count && request.resizes == previous.resizes && now.offset == before.offset &&
         now.length == before.length && mprotect(pages[at], now.length, Access(now)) == 0;
}

void OpenBuffers(int file) {
  for (size_t at = 0; at < previous.count; ++at) {
    if (Reopen(at)) continue;
    munmap(pages[at] - kGuardBytes, previous.buffers[at].length + 2 * kGuardBytes);
    pages[at] = nullptr;
  }
  for (size_t at = 0; at < request.count; ++at) {
    const Buffer& buffer = request.buffers[at];
    if (!pages[at]) MapBuffer(at, file);
    request.words[buffer.slot] = reinterpret_cast<uintptr_t>(pages[at]) + buffer.start;
  }
}

// A thread that outlives the call must crash if it touches a buffer, and not finish its work.
void CloseBuffers() {
  for (size_t at = 0; opvet::has_threads && at < request.count; ++at) {
    mprotect(pages[at], request.buffers[at].length, PROT_NONE);
  }
  previous = request;
}

// Locals and heap blocks that the kernel does not set then differ from run to run.
__attribute__((noinline)) void LeaveGarbage() {
  mallopt(M_PERTURB, ~request.garbage & 0xff);
  char stack[kStackGarbageBytes];
  memset(stack, request.garbage, sizeof stack);
  asm volatile("" : : "r"(stack) : "memory");
}

// This fills every argument register and then the stack. A function ignores what it does not take.
template <size_t... F, size_t... W>
void Call(void* kernel, std::index_sequence<F...>, std::index_sequence<W...>) {
  using Function = void (*)(decltype(F * 1.0)..., decltype(W)...);
  reinterpret_cast<Function>(kernel)(request.floats[F]..., request.words[W]...);
}

void Prepare() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  page_bytes = sysconf(_SC_PAGESIZE);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  opvet::ReportSignals();
  Handle(SIGSEGV, OnFault, &report_fault);
  Handle(SIGTRAP, OnTrap, &report_trap);
}

}  // namespace

// The arguments are the library, the function and the shared file.
int main(int, char** argv) {
  const int socket = opvet::TakeSocket();
  Prepare();
  void* library = dlopen(argv[1], RTLD_NOW);
  void* kernel = library ? dlsym(library, argv[2]) : nullptr;
  if (!kernel) Refuse(dlerror());
  while (write(socket, opvet::has_threads ? "1" : "0", 1) == 1 &&
         TEMP_FAILURE_RETRY(recv(socket, &request, sizeof request, 0)) > 0) {
    OpenBuffers(atoi(argv[3]));
    steps_left = kSteps;
    opvet::joint_starts_left = kJointStarts;
    Watch(true);
    LeaveGarbage();
    Call(kernel, std::make_index_sequence<kFloatSlots>(), std::make_index_sequence<kWordSlots>());
    fflush(nullptr);
    CloseBuffers();
  }
  _exit(0);
}
