// What a test gives each launch and gets back, for trace.py. OPVET_TRACE names a folder.
//
// With OPVET_KEEP, an argument's bytes are left there as LAUNCH.ARGUMENT.before and .after, and
// the bytes of LAUNCH.ARGUMENT.given take the place of the test's own.
#pragma once

#include "opvet/ascend/model/global.h"

namespace opvet::ascend {

#ifdef OPVET_LINKED_MODEL

class LaunchTrace {
 public:
  LaunchTrace(const void* const* arguments, int count) {
    static int launches = 0;
    if (!getenv("OPVET_TRACE")) return;
    number_ = launches++;
    Tell({"traced", Stack()});
    for (int at = 0; at < count; ++at) {
      Allocation& owner = Owner(arguments[at]);
      const bool whole = owner.data && owner.data == arguments[at] && !owner.workspace;
      owners_.push_back(whole ? &owner : nullptr);
      filled_.push_back(whole && IsFilled(owner));
      if (!whole) continue;
      if (FILE* file = Open(at, "given", "rb")) {
        memset(owner.states, kWritten, fread(owner.data, 1, owner.bytes, file));
        fclose(file);
      }
      Keep(at, "before");
    }
  }

  void Finish() const {
    if (owners_.empty()) return;
    ForEachAllocation([](Allocation& each) {
      if (!each.written.empty() && !each.workspace) Tell({"result", NameOf(each.type)});
    });
    for (size_t at = 0; at < owners_.size(); ++at) {
      Allocation* owner = owners_[at];
      if (!owner || owner->workspace) {
        Tell({"argument"});
        continue;
      }
      int64_t written = 0;
      for (const auto& [begin, end] : Written(*owner)) written += end - begin;
      if (written) Keep(at, "after");
      Tell({"argument", owner->name, Text(owner->serial), Text(owner->bytes),
            filled_[at] ? "filled" : "", owner->read ? NameOf(owner->read_type) : "",
            written ? NameOf(owner->type) : "", Text(written), owner->tiling ? "tiling" : ""});
    }
  }

 private:
  static bool IsFilled(const Allocation& owner) {
    const auto is_set = [](uint8_t byte) { return byte != 0; };
    const int64_t bytes = std::min(owner.bytes, kPageBytes);
    return std::any_of(owner.states, owner.states + bytes, is_set) ||
           std::any_of(owner.data, owner.data + bytes, is_set);
  }

  FILE* Open(int argument, const char* stage, const char* mode) const {
    const std::string name = Text("/", number_, ".", argument, ".", stage);
    return getenv("OPVET_KEEP") ? fopen((getenv("OPVET_TRACE") + name).c_str(), mode) : nullptr;
  }

  void Keep(int argument, const char* stage) const {
    if (FILE* file = Open(argument, stage, "wb")) {
      fwrite(owners_[argument]->data, 1, owners_[argument]->bytes, file);
      fclose(file);
    }
  }

  int number_ = 0;
  std::vector<Allocation*> owners_;
  std::vector<bool> filled_;
};

#else

struct LaunchTrace {
  LaunchTrace(const void* const*, int) {}
  void Finish() const {}
};

#endif

}  // namespace opvet::ascend
