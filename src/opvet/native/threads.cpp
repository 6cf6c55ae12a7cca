// Notices a kernel's threads, and makes them start at the same instant.
//
// Waking a thread takes longer than a short loop does, so the threads of a small call would
// otherwise run one after the other, and no data race between them would change a result.
#include <dlfcn.h>
#include <pthread.h>

#include <chrono>

#include "worker.h"

namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread on an idle core of a virtual machine takes up to about half of this.
constexpr std::chrono::microseconds kWakeTime{200};

// Returns the instant at which the threads that are being started now may begin.
Clock::time_point JointStart() {
  static std::atomic<Clock::time_point> start{};
  const Clock::time_point now = Clock::now();
  if (now > start.load() && opvet::joint_starts_left > 0) {
    --opvet::joint_starts_left;
    start = now + kWakeTime;
  }
  return start;
}

template <typename Result>
struct Delayed {
  Result (*body)(void*);
  void* argument;
  Clock::time_point start = JointStart();

  Result operator()() const {
    while (Clock::now() < start) continue;
    return body(argument);
  }
};

void* RunThread(void* allocated) {
  const Delayed<void*> work = *static_cast<Delayed<void*>*>(allocated);
  delete static_cast<Delayed<void*>*>(allocated);
  return work();
}

void RunRegion(void* work) { (*static_cast<Delayed<void>*>(work))(); }

// Finds a symbol as the library that holds `code` would, if this program did not define it.
void* SymbolSeenFrom(void* code, const char* name) {
  Dl_info library;
  dladdr(code, &library);
  void* found = dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
  return found ? found : dlsym(RTLD_NEXT, name);
}

}  // namespace

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  opvet::has_threads = true;
  auto* create = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return create(thread, attributes, RunThread, new Delayed<void*>{body, argument});
}

// g++ turns `#pragma omp parallel` into this call, which wakes threads that exist already.
extern "C" void GOMP_parallel(void (*body)(void*), void* argument, unsigned count, unsigned flags) {
  static auto* run = reinterpret_cast<decltype(&GOMP_parallel)>(
      SymbolSeenFrom(reinterpret_cast<void*>(body), "GOMP_parallel"));
  Delayed<void> work{body, argument};
  run(RunRegion, &work, count, flags);
}
