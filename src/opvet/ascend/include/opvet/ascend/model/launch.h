// A launch: each core is a coroutine that runs until it ends or meets the others at SyncAll.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "opvet/ascend/model/queues.h"
#include "opvet/ascend/model/races.h"
#include "opvet/ascend/model/scalars.h"
#include "opvet/ascend/model/tracing.h"

namespace opvet::ascend {

constexpr int64_t kStackBytes = 4 << 20, kMostBlocks = 65535, kCrossCoreIds = 16;

OPVET_MODEL uint64_t& TilingKey() { return machine().tiling_key; }
OPVET_MODEL int64_t BlockIndex() { return running_core ? running_core->index : 0; }
OPVET_MODEL int64_t BlockCount() { return machine().blocks; }

OPVET_MODEL void UseVectorCoresOnly(bool asked) {
  machine().vector_cores_only = asked;
  if (!asked && IsNew("note", nullptr))
    Announce(
        "note",
        "Only vector cores are modelled, so each block runs on one, whatever the kernel mode.");
}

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

// Lets the other cores run until `cores` of them have stopped here.
inline void Meet(Site site, Core& core, int64_t cores) {
  if (machine().blocks > chip.cores)
    Fail(site, "capacity", "would hang: ", machine().blocks,
         " blocks are launched, and the chip has ", chip.cores, " cores");
  core.awaited = cores;
  core.state = Core::kWaiting;
  core.waits_at = site;
  swapcontext(&core.context, &machine().scheduler);
}

OPVET_MODEL void Rendezvous(Site site, bool with_cube, const Global* flags, int64_t cores) {
  Core& core = CoreAt(site);
  const int64_t blocks = machine().blocks, awaited = cores > 0 ? cores : blocks;
  if (with_cube && machine().vector_cores_only)
    Fail(site, "race", "would hang: it waits for cube cores too, and the launch has none");
  if (with_cube) Fail(site, "unsupported", "with cube cores is not modelled");
  if (flags) {
    const Inside inside;
    static Block words;
    Allocation& owner = Owner(flags->base);
    const int64_t bytes = awaited * kBlockBytes;
    CheckGlobal(site, owner, flags->address, 0, bytes, true, 0);
    ReadGlobal(site, *flags, Spans(bytes), words);
    if (std::any_of(words.bytes.begin(), words.bytes.end(), [](uint8_t byte) { return byte; }) ||
        words.OfElement(0, bytes)) {
      Report(site, "uninitialized", "needs ", bytes, " bytes of zeros in its global workspace");
    }
    // Every core may zero these words, as the API asks.
    const uintptr_t begin = uintptr_t(flags->address),
                    end = begin + RoundUp(std::max(bytes, blocks * kBlockBytes), kRepeatBytes);
    auto& all = owner.accesses;
    all.erase(std::remove_if(all.begin(), all.end(),
                             [&](const Access& each) {
                               return each.begin >= begin && each.begin < begin + bytes &&
                                      each.end <= end;
                             }),
              all.end());
  }
  Barrier(site, PIPE_ALL);
  Meet(site, core, awaited);
}

OPVET_MODEL void SignalCores(Site site, int mode, pipe_t pipe, int id) {
  if (mode) Fail(site, "unsupported", "is modelled only in mode 0, among all vector cores");
  if (pipe == PIPE_S || pipe == PIPE_ALL)
    Fail(site, "capacity", "takes neither PIPE_S nor PIPE_ALL");
  Core& core = CoreAt(site);
  core.signals.emplace(id % kCrossCoreIds, Flag{Drained(core, PipeOf(site, pipe)), site});
}

OPVET_MODEL void AwaitCores(Site site, int id) {
  Core& core = CoreAt(site);
  const auto sent = core.signals.find(id % kCrossCoreIds);
  if (sent == core.signals.end() && machine().vector_cores_only)
    Fail(site, "race", "would hang: this core has not set flag ", id);
  if (sent == core.signals.end())
    Fail(site, "unsupported", "for a cube core's flag is not modelled");
  Learn(core.seen[kScalar], sent->second.signal);
  core.signals.erase(sent);
  Meet(site, core, machine().blocks);
}

class Scheduler {
 public:
  Scheduler(void (*body)(void*), void* closure) : body_(body), closure_(closure) {
    running_ = this;
  }

  void Run() {
    std::vector<std::unique_ptr<Core>> waiting;
    for (int index = 0; index < machine().blocks && !machine().abandoned; ++index) {
      if (mutant.Skips(index)) {
        mutant.reached = true;
      } else {
        Resume(Start(index), waiting);
      }
    }
    while (!waiting.empty() && !machine().abandoned) {
      Core& first = *waiting[0];
      if (int64_t(waiting.size()) != first.awaited) {
        running_core = &first;
        Report(first.waits_at, "race", "would hang: it waits for ", first.awaited, " cores, and ",
               waiting.size(), " reach it");
        running_core = nullptr;
        machine().abandoned = true;
        break;
      }
      CheckCores();
      for (auto& core : std::exchange(waiting, {})) {
        if (!machine().abandoned) Resume(std::move(core), waiting);
      }
    }
    CheckCores();
  }

 private:
  // Later cores use the same local memories and stacks again.
  static inline std::vector<LocalMemory*> spare_;
  static inline Scheduler* running_;

  static void Enter() {
    inside_model = false;
    running_->body_(running_->closure_);
    RequireTensorsFreed(*running_core);
    RequireFlagsLowered(*running_core);
    for (const auto& [id, flag] : running_core->signals)
      Fail(flag.site, "unsupported", "by a core that does not wait for it too is not modelled");
    running_core->state = Core::kFinished;
  }

  static std::unique_ptr<Core> Start(int index) {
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
    core->memory = spare_.back();
    spare_.pop_back();
    // Whatever earlier cores did in this memory has finished.
    core->issued = Clock::AllAt(last_tick);
    std::fill_n(core->seen, kPipes, core->issued);
    getcontext(&core->context);
    core->context.uc_stack = {stacks[core->memory], 0, kStackBytes};
    core->context.uc_link = &machine().scheduler;
    makecontext(&core->context, Enter, 0);
    return core;
  }

  static void Resume(std::unique_ptr<Core> core, std::vector<std::unique_ptr<Core>>& waiting) {
    running_core = core.get();
    core->state = Core::kReady;
    inside_model = false;
    swapcontext(&machine().scheduler, &core->context);
    inside_model = true;
    RequireRoom(*core);
    CheckRewrites(core->index);
    running_core = nullptr;
    core->state == Core::kWaiting ? waiting.push_back(std::move(core))
                                  : spare_.push_back(core->memory);
  }

  void (*body_)(void*);
  void* closure_;
};

// Names allocations after the launch's own words: "add<0>, 8, x, (uint8_t*)(tiling)".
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
    owner.tiling = at == count - 1 && !owner.element_bytes;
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
  machine().abandoned = false;
  ForEachAllocation(
      [](Allocation& each) { each.written.clear(), each.read = each.searched = false; });
  NameArguments(text, arguments, count);
  const LaunchTrace trace(arguments, count);
  fflush(nullptr);
  Tell({"launching"});
  Scheduler(body, closure).Run();
  undefined_reads.Compare();
  ReportUndefinedOutputs();
  mutant.Finish();
  trace.Finish();
  int64_t written = 0;
  ForEachAllocation([&](Allocation& each) { written += each.written.size(); });
  Tell({"launch", machine().abandoned ? "abandoned" : written ? "wrote" : "idle"});
  if (!unheard.empty()) throw std::runtime_error(std::exchange(unheard, ""));
}

}  // namespace opvet::ascend
