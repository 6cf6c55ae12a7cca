// Finds out whether an undefined value that the kernel read as a scalar affects the output.
//
// Scalars cannot be followed through the kernel's own C++. So the process forks at the first read
// of each origin, and the copies wait. When the launch has ended, they run it on from there with
// other garbage. Output bytes that then differ are undefined.
#pragma once

#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <ctime>

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

class UndefinedReads {
 public:
  // This is called before undefined bytes are read. In a forked copy, it puts garbage in them.
  void Vary(uint8_t* bytes, int size, int origin) {
    const auto is_its = [=](const Branch& each) { return each.origin == origin; };
    if (!machine().muted && branches_.size() < kMostBranches &&
        std::none_of(branches_.begin(), branches_.end(), is_its)) {
      Fork(origin);
    }
    if (garbage_ >= 0) memset(bytes, garbage_, size);
  }

  // When the launch ends, this compares its outputs with those of the copies. A copy exits here.
  void Compare() {
    if (garbage_ >= 0) {
      Send(parent_, Outputs());
      _exit(0);
    }
    if (branches_.empty()) return;
    // Garbage in a loop's bound may keep a copy going for ever.
    const time_t seconds = 4 * (clock() - forked_) / CLOCKS_PER_SEC + 3;
    // A branch varies the later origins too, so the last one that makes a difference is to blame.
    const std::string mine = Outputs();
    std::vector<std::pair<int, std::string>> different;
    for (const Branch& branch : branches_) {
      const size_t before = different.size();
      for (const Forked& copy : branch.copies) {
        std::string theirs = machine().abandoned ? mine : Collect(copy, seconds);
        if (theirs != mine) different.emplace_back(branch.origin, std::move(theirs));
      }
      if (different.size() == before) break;
    }
    for (auto each = different.rbegin(); each != different.rend(); ++each)
      Mark(mine, each->second, each->first);
    for (const Branch& branch : branches_) {
      for (const Forked& copy : branch.copies) End(copy);
    }
    *this = {};
  }

 private:
  // The last branch answers for all later origins.
  static constexpr size_t kMostBranches = 16;

  struct Forked {
    pid_t id;
    int socket;
  };
  struct Branch {
    int origin;
    std::vector<Forked> copies;
  };

  void Fork(int origin) {
    if (branches_.empty()) forked_ = clock();
    branches_.push_back({origin, {}});
    // The copies get zero, and a large number of each sign. The original has NaN or zero.
    for (int garbage : {0, int{kGarbage}, kGarbage | 0x80}) {
      int ends[2];
      const pid_t id = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
      if (id < 0) return Announce("unchecked", "Cannot fork to follow an undefined value.");
      close(ends[id ? 1 : 0]);
      if (!id) return BecomeCopy(ends[1], garbage);
      branches_.back().copies.push_back({id, ends[0]});
    }
  }

  void BecomeCopy(int parent, int garbage) {
    parent_ = parent;
    garbage_ = garbage;
    machine().muted = true;
    unsetenv("OPVET_EVENTS");
    close(STDOUT_FILENO);
    itimerval limit = {};
    if (recv(parent, &limit.it_value.tv_sec, sizeof(time_t), MSG_WAITALL) <= 0) _exit(0);
    signal(SIGPROF, SIG_DFL);
    setitimer(ITIMER_PROF, &limit, nullptr);
  }

  static void Send(int socket, std::string_view bytes) {
    for (ssize_t sent = 1; sent > 0 && !bytes.empty(); bytes.remove_prefix(std::max(sent, 0L)))
      sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  // Lets a copy run for so many seconds of CPU time, and returns its outputs.
  static std::string Collect(Forked copy, time_t seconds) {
    Send(copy.socket, {reinterpret_cast<const char*>(&seconds), sizeof seconds});
    std::string all;
    std::vector<char> part(1 << 16);
    for (ssize_t size;
         (size = TEMP_FAILURE_RETRY(recv(copy.socket, &part[0], part.size(), 0))) > 0;)
      all.append(part.data(), size);
    return all;
  }

  static void End(Forked copy) {
    kill(copy.id, SIGKILL);
    waitpid(copy.id, nullptr, 0);
    close(copy.socket);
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

  void Mark(const std::string& mine, const std::string& theirs, int origin) {
    bool alike = mine.size() == theirs.size() && mine[0] == theirs[0];
    size_t at = 1;
    ForEachOutput([&](Allocation& owner, uintptr_t begin, size_t size) {
      alike = alike && !mine.compare(at, sizeof begin, theirs, at, sizeof begin);
      at += sizeof begin;
      uint8_t* states = owner.states + (begin - uintptr_t(owner.data));
      for (size_t byte = 0; alike && byte < size; ++byte, ++at) {
        if (mine[at] != theirs[at] && states[byte] == kWritten)
          states[byte] = origin, owner.spoiled = true;
      }
    });
    if (alike || std::exchange(steered_, true)) return;
    if (!IsNewOrigin(origin)) return;
    const Origin& why = machine().origins[origin];
    Announce(why.kind, why.text + "\n  That value decides where the kernel reads or writes.");
  }

  std::vector<Branch> branches_;
  int garbage_ = -1, parent_ = -1;
  bool steered_ = false;
  clock_t forked_ = 0;
};

inline UndefinedReads undefined_reads;

}  // namespace opvet::ascend
