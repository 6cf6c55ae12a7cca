// Sets Paddle up as any program that has called one of its operators would have it.
#include <pthread.h>

#include "paddle/fluid/platform/init_phi.h"
#include "paddle/phi/api/include/context_pool.h"

// Paddle registers its kernels only in a program that holds this object.
static paddle::InitPhi kernels;

// Operators make the pool of device contexts, but contiguous() and others only expect it. It is
// made in each case's process, since a device's context does not survive a fork.
static const int pool = pthread_atfork(nullptr, nullptr, [] {
  static const auto* cpu = paddle::experimental::DeviceContextPool::Instance().Get(phi::CPUPlace());
});
