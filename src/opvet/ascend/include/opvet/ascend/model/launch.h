// A launch: each core is a coroutine that runs until it ends or waits for others.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "opvet/ascend/model/queues.h"
#include "opvet/ascend/model/races.h"
#include "opvet/ascend/model/scalars.h"
#include "opvet/ascend/model/signals.h"
#include "opvet/ascend/model/tracing.h"

namespace opvet::ascend {

constexpr int64_t kStackBytes = 4 << 20, kMostBlocks = 65535;

OPVET_MODEL uint64_t& TilingKey() { return machine().tiling_key; }

OPVET_MODEL uint8_t* SystemWorkspace(uint8_t* given) {
  if (given && Owner(given).data) Owner(given).workspace = true;
  return given ? machine().workspace = given : machine().workspace;
}

// The framework adds the system's part on a device, so a test may leave it out.
OPVET_MODEL uint8_t* UserWorkspace(uint8_t* given) {
  uint8_t* whole = SystemWorkspace(given);
  const Allocation& owner = Owner(whole);
  const int64_t reserved = chip.system_workspace_bytes;
  return owner.data && owner.bytes <= reserved ? whole : whole + reserved;
}

class Scheduler {
 public:
  Scheduler(void (*body)(void*), void* closure) : body_(body), closure_(closure) {
    running_ = this;
  }

  void Run() {
    const Mix mix = machine().mix;
    for (int64_t block = 0; block < machine().blocks && !machine().abandoned; ++block) {
      for (int member = 0; member < mix.cubes + mix.vectors && !machine().abandoned; ++member)
        Start(block, member < mix.cubes, std::max(member - mix.cubes, 0));
      PassFlags();
    }
    while (!waiting_.empty() && !machine().abandoned) Meet(), PassFlags();
    CheckCores();
    EmptyCaches();
    if (!machine().abandoned) NoteSignalsLeft();
    machine().sent.clear();
    machine().arrived.clear();
    for (const auto& core : waiting_) spare_.push_back(core->memory);
  }

 private:
  // Lets each waiting core run on if `may` says so. Returns whether any did.
  template <typename Test>
  bool Release(Test may) {
    bool any = false;
    for (auto& core : std::exchange(waiting_, {})) {
      const bool runs = !machine().abandoned && may(*core);
      runs ? Resume(std::move(core)) : waiting_.push_back(std::move(core));
      any |= runs;
    }
    return any;
  }

  void PassFlags() {
    const auto is_signalled = [](const Core& core) {
      return core.state == Core::kAwaitingFlag && HasSignal(core, core.awaited);
    };
    while (!machine().arrived.empty() && Release(is_signalled)) continue;
  }

  // When no core can go on alone, this releases those that wait at SyncAll, or reports a hang.
  void Meet() {
    std::vector<Core*> met;
    for (const auto& core : waiting_) {
      if (core->state == Core::kMeeting) met.push_back(core.get());
    }
    const int64_t count = met.size();
    for (Core* core : met) {
      if (core->awaited != count && count == int64_t(waiting_.size()))
        return ReportHang(*core, count);
    }
    if (met.empty() || met[0]->awaited != count) {
      const auto awaits_flag = [](const auto& core) { return core->state == Core::kAwaitingFlag; };
      return ReportHang(**std::find_if(waiting_.begin(), waiting_.end(), awaits_flag), count);
    }
    const bool cubes_rest = !machine().mix.cubes || machine().served;
    if (count == int64_t(waiting_.size()) && (cubes_rest || count == AllCores())) {
      CheckCores();
      for (Core* core : met) core->view = 0;
    } else {
      Knowledge all;
      for (Core* core : met) Learn(all, KnownAfter(*core, kScalar));
      for (Core* core : met) Hear(*core, all);
    }
    Release([](const Core& core) { return core.state == Core::kMeeting; });
  }

  // Later cores use the same local memories and stacks again.
  static inline std::vector<LocalMemory*> spare_;
  static inline Scheduler* running_;

  static void Enter() {
    inside_model = false;
    running_->body_(running_->closure_);
    RequireTensorsFreed(*running_core);
    RequireFlagsLowered(*running_core);
    running_core->state = Core::kFinished;
  }

  void Start(int64_t block, bool is_cube, int sub_block) {
    const int index = is_cube ? VectorCores() + block : block * machine().mix.vectors + sub_block;
    if (mutant.Skips(index)) return void(mutant.reached = true);
    static std::map<LocalMemory*, void*> stacks;
    if (spare_.empty()) {
      const uintptr_t offset =
          (stacks.size() + 1) * RoundUp(2 * sizeof(LocalMemory), kHugePageBytes);
      spare_.push_back(
          reinterpret_cast<LocalMemory*>(Commit(offset % kLocalArenaBytes, sizeof(LocalMemory))));
      void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
      mprotect(stacks[spare_.back()] = stack, kPageBytes, PROT_NONE);
    }
    auto core = std::make_unique<Core>();
    core->index = index;
    core->block = block;
    core->sub_block = sub_block;
    core->is_cube = is_cube;
    core->memory = spare_.back();
    spare_.pop_back();
    // Whatever earlier cores did in this memory has finished.
    core->issued = Clock::AllAt(last_tick);
    std::fill_n(core->seen, kPipes, core->issued);
    getcontext(&core->context);
    core->context.uc_stack = {stacks[core->memory], 0, kStackBytes};
    core->context.uc_link = &machine().scheduler;
    makecontext(&core->context, Enter, 0);
    Resume(std::move(core));
  }

  void Resume(std::unique_ptr<Core> core) {
    const uint32_t since = ++last_tick;
    running_core = core.get();
    core->state = Core::kReady;
    inside_model = false;
    swapcontext(&machine().scheduler, &core->context);
    inside_model = true;
    RequireRoom(*core);
    CheckRewrites(core->index, since);
    if (core->state == Core::kFinished) DropCleanLines(*core);
    running_core = nullptr;
    const bool waits = core->state == Core::kMeeting || core->state == Core::kAwaitingFlag;
    waits ? waiting_.push_back(std::move(core)) : spare_.push_back(core->memory);
  }

  void (*body_)(void*);
  void* closure_;
  std::vector<std::unique_ptr<Core>> waiting_;
};

// Names each allocation after its argument in the text of the launch, such as "add<0>, 8, x,
// (uint8_t*)(tiling)".
inline void NameArguments(const char* text, const void* const* arguments, int count) {
  std::vector<std::string> words(1);
  int depth = 0;
  for (bool within = false; *text; ++text) {
    const bool letter = isalnum(uint8_t(*text)) || *text == '_';
    depth += (*text == '(' || *text == '[') - (*text == ')' || *text == ']');
    if (*text == ',' && !depth) words.emplace_back();
    if (letter && !within && !isdigit(uint8_t(*text))) words.back().clear();
    if (letter) words.back() += *text;
    within = letter;
  }
  for (int at = 0; at < count; ++at) {
    Allocation& owner = Owner(arguments[at]);
    if (!owner.data) continue;
    owner.complete = owner.complete || !memchr(owner.states, kUnwritten, owner.bytes);
    owner.tiling = at == count - 1 && !owner.element_bytes && owner.side == Side::kBoth;
    if (int(words.size()) <= count) continue;
    std::string name = owner.name = words[words.size() - count + at];
    for (char& letter : name) letter = tolower(letter);
    if (name.find("work") != name.npos || name == "ws") SystemWorkspace(owner.data);
  }
}

// A short run of undefined bytes may be padding, and counts only once the test reads it.
inline void ReportUndefinedOutputs() {
  for (Allocation& owner : machine().allocations) {
    if (!owner.spoiled || owner.workspace) continue;
    int64_t first = -1, defined = 0;
    for (const auto& [begin, end] : Written(owner)) {
      for (int64_t at = begin - uintptr_t(owner.data), run = 0, last = at + (end - begin);
           at < last; ++at) {
        run = owner.states[at] > kWritten ? run + 1 : 0;
        defined += !run;
        if (run && first < 0) first = at;
        if (run == (kWatched ? 2 * kRepeatBytes : kBlockBytes)) ReportReach(owner, at + 1 - run);
      }
    }
    if (first >= 0 && !defined) ReportReach(owner, first);
  }
}

OPVET_MODEL void Launch(Site site, Chip limits, const char* text, int64_t blocks,
                        const void* const* arguments, int count, void (*body)(void*),
                        void* closure) {
  const Inside inside;
  mutant.Start();
  if (blocks < 1 || blocks > kMostBlocks)
    Report(site, "capacity", "is given ", blocks, " blocks; it takes 1 to ", kMostBlocks);
  if (!kWatched) machine().reported.clear();  // Each of the program's tests is to fail.
  chip = limits;
  machine().blocks = blocks > kMostBlocks ? 0 : blocks;
  machine().restarts = 0;
  ChooseMix(site);
  ForEachAllocation(
      [](Allocation& each) { each.written.clear(), each.read = each.searched = false; });
  NameArguments(text, arguments, count);
  const LaunchTrace trace(arguments, count);
  fflush(nullptr);
  Tell({"launching"});
  do {
    machine().abandoned = machine().served = false;
    machine().matmul_flags = 0;
    Scheduler(body, closure).Run();
  } while (std::exchange(machine().starts_again, false));
  RequireOneBuild(site);
  undefined_reads.Compare();
  ReportUndefinedOutputs();
  mutant.Finish();
  trace.Finish();
  int64_t written = 0;
  ForEachAllocation([&](Allocation& each) { written += each.written.size(); });
  Tell({"launch", machine().abandoned ? "abandoned" : written ? "wrote" : "idle"});
#ifndef OPVET_LINKED_MODEL
  if (!unheard.empty()) throw std::runtime_error(std::exchange(unheard, ""));
#endif
}

}  // namespace opvet::ascend
