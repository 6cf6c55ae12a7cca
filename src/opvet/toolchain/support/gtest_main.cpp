// A main for GoogleTest that starts once and forks for each case; toolchain/gtest.py drives it.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "opvet/events.h"

// A program may define these to load its tests in each case's process. The case "-*" lists them.
namespace opvet {
__attribute__((weak)) void LoadTests();
__attribute__((weak)) void FinishCase();
}  // namespace opvet

namespace {

void ListCases();

class Listener : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.passed()) return;
    const char* name = part.skipped() ? "skip" : part.file_name() ? "assertion" : "exception";
    opvet::Emit({name, part.file_name() ? part.file_name() : "", std::to_string(part.line_number()),
                 part.message()});
    // An assertion in a loop over a large tensor may fail a million times.
    const char* limit = getenv("OPVET_FAILURE_LIMIT");
    if (part.failed() && ++failures_ >= (limit ? atoi(limit) : 1000)) {
      opvet::Emit({"done"});
      _exit(1);
    }
  }
  int failures_ = 0;
};

// A request is: the case, its working folder, its output file, then NAME=VALUE settings.
[[noreturn]] void RunCase(std::vector<std::string>& request) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int output = open(request[2].c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (output < 0 || chdir(request[1].c_str()) != 0) _exit(126);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  setenv("PWD", request[1].c_str(), 1);
  for (size_t at = 3; at < request.size(); ++at) putenv(request[at].data());
  if (opvet::LoadTests) {
    opvet::LoadTests();
    testing::InitGoogleTest();
    if (request[0] == "-*") ListCases();
  }
  testing::GTEST_FLAG(filter) = request[0];
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Listener);
  const int status = RUN_ALL_TESTS();
  if (opvet::FinishCase) opvet::FinishCase();
  opvet::Emit({"done"});
  fflush(nullptr);
  _exit(status);
}

// Fields end with a NUL, and an empty one ends the request.
std::vector<std::string> ReadRequest(int socket) {
  std::vector<std::string> fields(1);
  for (char letter; read(socket, &letter, 1) == 1;) {
    if (letter) {
      fields.back() += letter;
    } else if (fields.back().empty()) {
      fields.pop_back();
      return fields;
    } else {
      fields.emplace_back();
    }
  }
  return {};
}

void ListCases() {
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int group = 0; group < all.total_test_suite_count(); ++group) {
    const testing::TestSuite& suite = *all.GetTestSuite(group);
    for (int at = 0; at < suite.total_test_count(); ++at) {
      const testing::TestInfo& test = *suite.GetTestInfo(at);
      opvet::Emit({"case", std::string(suite.name()) + "." + test.name(), test.file(),
                   std::to_string(test.line())});
    }
  }
}

// Before any static constructor of the tests, since those may crash too.
__attribute__((constructor(101))) void Prepare() {
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  opvet::ReportSignals();
}

}  // namespace

// The link wraps main, so a test file may have one of its own, which is not called.
extern "C" int __wrap_main(int argc, char** argv) {
  if (!opvet::LoadTests) testing::InitGoogleTest(&argc, argv);
  const char* descriptor = getenv("OPVET_SOCKET");
  if (!descriptor) return RUN_ALL_TESTS();
  const int socket = atoi(descriptor);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ListCases();
  dprintf(socket, "0\n");
  for (std::vector<std::string> request; !(request = ReadRequest(socket)).empty();) {
    fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) return 1;
    if (child == 0) {
      close(socket);
      RunCase(request);
    }
    setpgid(child, child);
    dprintf(socket, "%d\n", child);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    kill(-child, SIGKILL);
    dprintf(socket, "%d\n", status);
  }
  _exit(0);
}
