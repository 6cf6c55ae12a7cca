// Turns an error that AddressSanitizer finds into an event. sanitizer.py reads it.
#include <sanitizer/asan_interface.h>

#include <cstdlib>

#include "opvet/events.h"

// The worker handles signals itself, and keeps little freed memory, since many may be running.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:use_sigaltstack=0:"
         "allocator_may_return_null=1:verify_asan_link_order=0:quarantine_size_mb=16";
}

// The handler of SIGABRT records the stack.
extern "C" void __asan_on_error() {
  opvet::Emit({"sanitizer", __asan_get_report_description()});
  abort();
}
