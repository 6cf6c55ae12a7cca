// The order of the work on streams. Each task runs when it is submitted, and counts as unfinished
// until something has waited for it. To touch its memory before then is a race.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "opvet/ascend/sides.h"

namespace opvet::direct {

using ascend::Site;

// A stream, an event or the host, with the last task of each stream that it has waited for.
struct Timeline {
  std::map<const Timeline*, int64_t> awaited;
  bool destroyed = false;

  void Await(const Timeline& other) {
    for (const auto& [stream, task] : other.awaited)
      awaited[stream] = std::max(awaited[stream], task);
  }
};

class Streams {
 public:
  Timeline host;

  Timeline* Make() { return &made_.emplace_back(); }

  // A null handle is the default stream. One that is not in use gives null.
  Timeline* Find(void* handle) {
    for (Timeline& each : made_) {
      if (&each == handle || !handle) return each.destroyed ? nullptr : &each;
    }
    return nullptr;
  }

  void Submit(Timeline& stream) {
    stream.Await(host);
    ++stream.awaited[&stream];
  }

  void Synchronize(const Timeline& with) {
    host.Await(with);
    for (auto& [memory, by_stream] : unfinished_) {
      for (auto& [stream, uses] : by_stream) {
        while (!uses.empty() && uses.front().task <= host.awaited[stream]) uses.pop_front();
      }
    }
  }

  void SynchronizeAll() {
    for (const Timeline& each : made_) host.Await(each);
    unfinished_.clear();
  }

  // Checks and records an access by the host, or by the task that was last submitted to a stream.
  void Access(Site site, Timeline& by, const void* at, int64_t bytes, bool write,
              const char* verb = nullptr) {
    const ascend::Region region = ascend::RegionOf(at);
    if (!region.data) return;
    const Use use = {uintptr_t(at), uintptr_t(at) + bytes, write, by.awaited[&by], site};
    auto& by_stream = unfinished_[region.data];
    for (const auto& [stream, uses] : by_stream) {
      if (const Use* other = Conflicting(use, uses, by.awaited[stream]))
        ReportRace(use, verb ? verb : write ? "writes" : "reads", region.name, *other);
    }
    if (&by != &host) by_stream[&by].push_back(use);
  }

 private:
  struct Use {
    uintptr_t begin, end;
    bool write;
    int64_t task;
    Site site;
  };

  static const Use* Conflicting(const Use& use, const std::deque<Use>& others, int64_t finished) {
    for (auto each = others.rbegin(); each != others.rend() && each->task > finished; ++each) {
      if ((use.write || each->write) && use.begin < each->end && each->begin < use.end)
        return &*each;
    }
    return nullptr;
  }

  static void ReportRace(const Use& use, std::string text, const char* name, const Use& other) {
    text = text + " " + name + ", which an earlier task may still be " +
           (other.write ? "writing" : "reading") + ". Wait for it with aclrtSynchronizeStream";
    ascend::ReportOnHost(use.site, "race", text.c_str(), {"the task is at", other.site.address});
  }

  std::deque<Timeline> made_{1};
  // The outer key is the allocation, and the inner key is the stream.
  std::map<const void*, std::map<const Timeline*, std::deque<Use>>> unfinished_;
};

}  // namespace opvet::direct
