// Starts a GoogleTest program once and forks for each case; toolchain/gtest.py drives it.
//
// Each fork calls the program's own main, whose RUN_ALL_TESTS then runs that one case.
#include "opvet/gtest_main.h"

#include <gtest/gtest.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "opvet/events.h"

extern "C" int __real_main(int, char**, char**);
extern "C" int __real__ZN7testing8UnitTest3RunEv(testing::UnitTest*);

namespace {

int failures = 0;
bool is_driven = false, has_run = false;

class Listener : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.passed()) return;
    const char* name = part.skipped() ? "skip" : part.file_name() ? "assertion" : "exception";
    opvet::Emit({name, part.file_name() ? part.file_name() : "", std::to_string(part.line_number()),
                 part.message()});
    // An assertion in a loop over a large tensor may fail a million times.
    const char* limit = getenv("OPVET_FAILURE_LIMIT");
    if (part.failed() && ++failures >= (limit ? atoi(limit) : 1000)) opvet::EndCase();
  }

  void OnTestIterationEnd(const testing::UnitTest& all, int) override {
    has_run = all.test_to_run_count() > 0;
  }
};

void ListCases(const testing::UnitTest& all) {
  for (int group = 0; group < all.total_test_suite_count(); ++group) {
    const testing::TestSuite& suite = *all.GetTestSuite(group);
    for (int at = 0; at < suite.total_test_count(); ++at) {
      const testing::TestInfo& test = *suite.GetTestInfo(at);
      opvet::Emit({"case", std::string(suite.name()) + "." + test.name(), test.file(),
                   std::to_string(test.line())});
    }
  }
}

int DefaultMain(int argc, char** argv, char**) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

int CallMain(int argc, char** argv) {
  const opvet::Main own = opvet::LoadTests ? opvet::LoadTests() : __real_main;
  return (own ? own : DefaultMain)(argc, argv, environ);
}

// The destructors of what started before the fork could wait for threads that the fork lacks.
[[noreturn]] void Leave(int status, void*) {
  fflush(nullptr);
  _exit(status);
}

// A request is the case, its working folder, then NAME=VALUE settings. Each ends with a NUL.
[[noreturn]] void RunCase(char* request, const char* end, int argc, char** argv) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  is_driven = true;
  setenv("OPVET_CASE", request, 1);  // The child of a threadsafe death test reads it too.
  char* field = strchr(request, 0) + 1;
  if (chdir(field) != 0) _exit(126);
  setenv("PWD", field, 1);
  while ((field = strchr(field, 0) + 1) < end) putenv(field);
  testing::UnitTest::GetInstance()->listeners().Append(new Listener);
  on_exit(Leave, nullptr);
  Leave(CallMain(argc, argv), nullptr);
}

// This runs before any static constructor of the tests, since those may crash too.
__attribute__((constructor(101))) void Prepare() { opvet::ReportSignals(); }

}  // namespace

void opvet::EndCase() {
  Emit({"done"});
  _exit(0);
}

int opvet::RunSelected(testing::UnitTest* all) {
  const std::string selected = getenv("OPVET_CASE") ? getenv("OPVET_CASE") : "*";
  std::string& filter = testing::GTEST_FLAG(filter) = selected;
  for (char special : {'-', ':'}) std::replace(filter.begin(), filter.end(), special, '?');
  if (!is_driven) return __real__ZN7testing8UnitTest3RunEv(all);
  Emit({"running"});
  if (selected == "-*") {
    ListCases(*all);
    EndCase();
  }
  delete all->listeners().Release(all->listeners().default_result_printer());
  const int status = __real__ZN7testing8UnitTest3RunEv(all);
  if (!failures && (status || !has_run)) {
    Emit({"exception", "", "0",
          has_run ? "An assertion failed before main." : "RUN_ALL_TESTS did not run the case."});
  }
  if (FinishCase) FinishCase();
  Emit({"done"});
  return status;
}

__attribute__((weak)) int main(int argc, char** argv) { return DefaultMain(argc, argv, environ); }

extern "C" int __wrap_main(int argc, char** argv) {
  const int socket = opvet::TakeSocket();
  if (socket < 0) {
    // A threadsafe death test has started the program anew, in the folder where it first began.
    if (const char* folder = getenv("PWD"); folder && chdir(folder) != 0) return 126;
    return CallMain(argc, argv);
  }
  dprintf(socket, "0");
  static char request[1 << 18];
  for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(socket, request, sizeof request, 0))) > 0;) {
    fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) return 1;
    if (child == 0) {
      close(socket);
      RunCase(request, request + size, argc, argv);
    }
    setpgid(child, child);
    dprintf(socket, "%d", child);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return 1;
    dprintf(socket, "%d", status);
  }
  _exit(0);
}
