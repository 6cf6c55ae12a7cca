// What `kernel<<<blocks, bytes, stream>>>(x, y)` becomes; launch_syntax.py rewrites it.
#pragma once

#include "acl/acl.h"
#include "tikicpulib.h"

namespace opvet::direct {

// Puts a launch on its stream, and returns whether it may run.
bool Submit(ascend::Site site, aclrtStream stream, const void* const* arguments, int count);

// A kernel that is qualified as __vector__, __cube__ or __mix__ begins with this.
OPVET_CALL inline void DeclareCores(int cubes, int vectors) {
  ascend::DeclareMix(OPVET_SITE("The kernel's qualifier"), {cubes, vectors}, nullptr);
}

template <typename Kernel>
class Launch {
 public:
  // `bytes` sizes the arrays of the C API. Older programs give a null pointer in its place.
  template <typename Bytes = int>
  Launch(Kernel kernel, const char* text, int64_t blocks, Bytes = 0, aclrtStream stream = nullptr)
      : kernel_(kernel), text_(text), blocks_(blocks), stream_(stream) {}

  template <typename... Arguments>
  OPVET_CALL void operator()(Arguments... arguments) {
    const ascend::Site site = OPVET_SITE("The launch");
    const void* pointers[] = {ascend::AsPointer(arguments)..., nullptr};
    if (Submit(site, stream_, pointers, sizeof...(arguments)))
      ascend::RunKernelAt(site, text_, kernel_, blocks_, arguments...);
  }

 private:
  Kernel kernel_;
  const char* text_;
  int64_t blocks_;
  aclrtStream stream_;
};

}  // namespace opvet::direct
