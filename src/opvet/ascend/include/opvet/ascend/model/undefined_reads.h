// Whether an undefined value that a scalar read took matters to the output.
//
// Scalars cannot be followed through the kernel's own C++. At the first such read the process
// forks, and each copy goes on with other garbage. Output bytes that then differ are undefined.
#pragma once

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include <chrono>

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

class UndefinedReads {
 public:
  // Called with the bytes that are about to be read, and why they are undefined.
  void Vary(uint8_t* bytes, int size, int origin) {
    if (!origin_ && !machine().muted) Fork(origin);
    if (garbage_ >= 0) memset(bytes, garbage_, size);
  }

  // Called when the launch ends. A copy ends here.
  void Compare() {
    if (garbage_ >= 0) {
      const std::string mine = Outputs();
      for (size_t sent = 0; sent < mine.size();) {
        const ssize_t more = write(copies_.back().pipe, &mine[sent], mine.size() - sent);
        sent += more > 0 ? more : mine.size();
      }
      _exit(0);
    }
    // Garbage in a loop's bound may keep a copy going for ever.
    const auto now = std::chrono::steady_clock::now();
    const auto deadline = now + 4 * (now - forked_) + std::chrono::seconds(3);
    const std::string mine = copies_.empty() ? "" : Outputs();
    for (const Forked& copy : copies_) Mark(mine, Collect(copy, deadline));
    *this = {};
  }

 private:
  struct Forked {
    pid_t id;
    int pipe;
  };

  void Fork(int origin) {
    origin_ = origin;
    forked_ = std::chrono::steady_clock::now();
    // Zero, and a large number of each sign in every type. The original has NaN or zero.
    for (int garbage : {0x00, 0x6B, 0xEB}) {
      int ends[2];
      const pid_t id = pipe(ends) ? -1 : fork();
      if (id < 0) return Announce("unchecked", "Cannot fork to follow an undefined value.");
      close(ends[id ? 1 : 0]);
      copies_.push_back({id, ends[id ? 0 : 1]});
      if (id) continue;
      garbage_ = garbage;
      machine().muted = true;
      unsetenv("OPVET_EVENTS");
      close(STDOUT_FILENO);
      return;
    }
  }

  template <typename Visitor>
  static void ForEachOutput(Visitor visit) {
    for (Allocation& each : machine().allocations) {
      if (each.workspace) continue;
      for (const auto& range : Written(each)) visit(each, range.first, range.second - range.first);
    }
  }

  static std::string Outputs() {
    std::string all = machine().abandoned ? "-" : "+";
    ForEachOutput([&](Allocation&, uintptr_t begin, size_t size) {
      all.append(reinterpret_cast<const char*>(&begin), sizeof begin);
      all.append(reinterpret_cast<const char*>(begin), size);
    });
    return all;
  }

  static std::string Collect(Forked copy, std::chrono::steady_clock::time_point deadline) {
    std::string all;
    std::vector<char> part(1 << 16);
    for (ssize_t size = 1; size > 0;) {
      const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(
          deadline - std::chrono::steady_clock::now());
      pollfd ready = {copy.pipe, POLLIN, 0};
      size = poll(&ready, 1, std::max<int>(left.count(), 100)) > 0
                 ? read(copy.pipe, part.data(), part.size())
                 : 0;
      if (size > 0) all.append(part.data(), size);
    }
    kill(copy.id, SIGKILL);
    waitpid(copy.id, nullptr, 0);
    close(copy.pipe);
    return all;
  }

  void Mark(const std::string& mine, const std::string& theirs) const {
    if (machine().abandoned) return;
    bool alike = mine.size() == theirs.size() && mine[0] == theirs[0];
    size_t at = 1;
    ForEachOutput([&](Allocation& owner, uintptr_t begin, size_t size) {
      alike = alike && !mine.compare(at, sizeof begin, theirs, at, sizeof begin);
      at += sizeof begin;
      uint8_t* states = owner.states + (begin - uintptr_t(owner.data));
      for (size_t byte = 0; alike && byte < size; ++byte, ++at) {
        if (mine[at] != theirs[at] && states[byte] == kWritten)
          states[byte] = origin_, owner.spoiled = true;
      }
    });
    if (alike || !IsNew("origin", reinterpret_cast<void*>(intptr_t{origin_}))) return;
    const Origin& origin = machine().origins[origin_];
    Announce(origin.kind, origin.text + "\n  That value decides where the kernel reads or writes.");
  }

  std::vector<Forked> copies_;
  int origin_ = 0, garbage_ = -1;
  std::chrono::steady_clock::time_point forked_;
};

inline UndefinedReads undefined_reads;

}  // namespace opvet::ascend
