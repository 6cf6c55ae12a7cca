// Starts once, and forks for each launch of a kernel; launcher.py drives it.
//
// A request is words that each end with a NUL: the blocks, the tiling key, whether tensors are
// padded, the most steps allowed, the number of allocations, the number of parameters,
// ROLE:BYTES:ELEMENT_BYTES:NAME for each allocation, and then what entry.cpp takes. An allocation's
// data is in the file named for its number.
#include "launcher.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <cstdlib>

#include "opvet/events.h"
#include "tikicpulib.h"

namespace opvet::launcher {
namespace {

struct Memory {
  char* data;
  size_t bytes;
  char role;
  std::string file;
};
std::vector<Memory> memories;

// The model watches `read` and `write`, and so learns which bytes are filled and which are used.
template <typename Transfer>
void Move(Transfer transfer, int file, const char* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t more = transfer(file, const_cast<char*>(data) + done, bytes - done);
    if (more <= 0) Refuse("The scratch folder", "cannot hold the tensors. Is its disk full?");
    done += more;
  }
  close(file);
}

void Save(const std::string& file, const char* data, size_t bytes) {
  Move(write, open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600), data, bytes);
}

// A list of tensors comes with the numbers of earlier allocations in place of its pointers.
void PointAtTensors(const Memory& list) {
  auto* words = reinterpret_cast<uint64_t*>(list.data);
  for (size_t at = words[0] / sizeof *words; at < list.bytes / sizeof *words; ++at) {
    words[at] = reinterpret_cast<uint64_t>(memories[words[at]].data);
  }
}

void Allocate(const char* word) {
  Memory made = {nullptr, 0, 0, std::to_string(memories.size())};
  int element_bytes = 0, name = 0;
  sscanf(word, "%c:%zu:%d:%n", &made.role, &made.bytes, &element_bytes, &name);
  made.data = static_cast<char*>(AscendC::GmAlloc(made.bytes));
  ascend::Label(made.data, word + name, element_bytes, made.role == 'I', made.role == 'W');
  if (!strchr("OW", made.role))
    Move(read, open(made.file.c_str(), O_RDONLY), made.data, made.bytes);
  if (made.role == 'L') PointAtTensors(made);
  memories.push_back(made);
}

// Stops the kernel after `most` calls into the model. A count gives the same verdict on a busy
// machine, and the timer only says when to look at it.
void LimitSteps(int64_t most) {
  static int64_t limit;
  limit = most;
  signal(SIGVTALRM, [](int) {
    if (ascend::Steps() > limit) raise(SIGALRM);
  });
  const itimerval often = {{0, 50'000}, {0, 50'000}};
  setitimer(ITIMER_VIRTUAL, &often, nullptr);
}

void Launch(char** words) {
  const int count = atoi(words[4]);
  ICPU_SET_TILING_KEY(strtoull(words[1], nullptr, 10));
  if (atoi(words[2])) ascend::PadTensors();
  if (const int64_t most = atoll(words[3])) LimitSteps(most);
  for (int at = 0; at < count; ++at) Allocate(words[6 + at]);
  Enter(atoll(words[0]), atoi(words[5]), words + 6 + count);
  for (const Memory& each : memories) {
    if (!strchr("OU", each.role)) continue;
    Save(each.file, each.data, each.bytes);
    const char* written = ascend::WrittenBytes(each.data);
    if (memchr(written, 0, each.bytes)) Save(each.file + ".written", written, each.bytes);
  }
  Emit({"done", std::to_string(ascend::Steps())});
}

[[noreturn]] void Leave() {
  fflush(nullptr);
  _exit(0);
}

}  // namespace

void* MemoryOf(const char* word) { return memories[atoi(word + 1)].data; }

void Refuse(const char* subject, const char* reason) {
  Emit({"usage", std::string(subject) + " " + reason});
  Leave();
}

}  // namespace opvet::launcher

extern "C" int __wrap_main(int, char**) {
  opvet::ReportSignals();
  const int socket = opvet::TakeSocket();
  static char request[1 << 18];
  for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(socket, request, sizeof request, 0))) > 0;) {
    const pid_t child = fork();
    if (child == 0) {
      setpgid(0, 0);
      close(socket);
      std::vector<char*> words;
      for (char* at = request; at < request + size; at = strchr(at, 0) + 1) words.push_back(at);
      opvet::launcher::Launch(words.data());
      opvet::launcher::Leave();
    }
    if (child < 0) return 1;
    setpgid(child, child);
    dprintf(socket, "%d", child);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return 1;
    dprintf(socket, "%d", status);
  }
  return 0;
}
