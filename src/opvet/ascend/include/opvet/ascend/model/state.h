// The chip: its limits, its cores and its global memory.
#pragma once

#include <ucontext.h>

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "opvet/ascend/model/hardware.h"
#include "opvet/ascend/model/stores.h"
#include "opvet/ascend/sides.h"

namespace opvet::ascend {

constexpr int kBlockBytes = 32, kRepeatBlocks = 8, kRepeatBytes = 256, kLineBytes = 64;
constexpr int kMostRepeats = 255, kMostBuffers = 64;

constexpr Extent kFullMask = {Extent::kBits, true, 0, {AscendC::FULL_MASK, AscendC::FULL_MASK}, 0};

struct Buffer {
  enum State { kPlain, kFree, kHeld, kQueued };
  int64_t address, bytes;
  Memory memory;
  int queue = 0;
  State state = kPlain;
  int32_t lease = 0;
  bool pointed_at = false;
  bool referenced = false;  // Whether operator() has given a reference into it.
  Site last = {};           // The call that gave it this state.
  Clock signal = {};        // The next holder waits for this.
  Pipe sender = kScalar, waiter = kScalar;
  int event = -1;  // The id of the flag that carries the signal.
};

struct Queue {
  TPosition from, to;
  int depth, first, count, next = 0;
  bool retired = false;
  std::vector<int> waiting = {};  // The indices of the buffers in the queue.
};

struct Flag {
  Clock signal;
  Site site;
};

// This says, for each core, how far its pipes are known to have come. Flags between cores carry it.
using Knowledge = std::map<int, Clock>;

struct Signal {
  Knowledge known;
  Site site;
  int core;
};

struct LocalMemory {
  uint8_t bytes[kAddressedBytes];
  Shadow shadow[kAddressedBytes];
  Ticks used_at[kAddressedBytes / kBlockBytes];  // The last tick of each Use.
};

struct Core {
  enum State { kReady, kMeeting, kAwaitingFlag, kFinished };

  bool Has(Pipe pipe) const {
    return is_cube ? kPipeTable[pipe].on_cube_core : kPipeTable[pipe].on_vector_core;
  }

  int index = 0;  // A launch's vector cores come first, and then its cube cores.
  int64_t block = 0, sub_block = 0;
  bool is_cube = false;
  LocalMemory* memory = nullptr;
  ucontext_t context;
  State state = kReady;
  int64_t awaited = 0;  // The number of cores that its SyncAll needs, or the id of its flag.
  Site waits_at = {};
  int view = 0;  // What it knows of other cores, as an index into Machine::views.

  void* pipe = nullptr;
  int64_t used_bytes[kMemories] = {}, filled_bytes[kMemories] = {}, made_buffers = 0;
  Site overfull_at = {};       // The InitBuffer that passed the end of the unified buffer.
  Site reserve_taken_at = {};  // The InitBuffer that reached into the bytes that Select uses.
  int first_buffer = 1, first_queue = 1;
  std::vector<Buffer> buffers{1};
  std::vector<Queue> queues{1};

  Pipe issuing = kScalar;  // The pipe of the current instruction.
  Clock issued = {};
  Clock seen[kPipes] = {};
  std::map<std::array<int, 3>, Flag> flags;
  // For each pair of pipes, a bit for each event id that the kernel or a queue has taken.
  uint64_t taken_events[kPipes][kPipes] = {}, queue_events[kPipes][kPipes] = {};
  std::map<int64_t, Local> pointers;  // What GetPhyAddr has given, by address.
  Stores stores;
  std::map<uintptr_t, Store> pointer_writes;  // Plain stores to local memory, by their ends.
  std::deque<uintptr_t> cached_lines;         // The lines in its data cache, oldest first.
  // These detect a loop that polls global memory. The first holds the source of the last copy in,
  // and the ticks of the pipes that could use it. `polls` counts how often that has repeated.
  std::tuple<const void*, uint32_t, uint32_t> last_copy_in;
  int polls = 0;

  Extent mask = kFullMask;
  bool counter_mode = false;
  const char* atomic = nullptr;
  Type atomic_type = Type::kOther;
  std::vector<uint8_t> padding;
  std::optional<double> dequantization_scale;
  Block compare_register, sum;
  std::optional<Type> sum_type;                       // None unless the last sum was over a count.
  std::optional<std::array<int, kMostLists>> merged;  // The pairs that MrgSort took of each list.

  const void* open_matmul = nullptr;  // The last Matmul object to compute, until its End.
  Clock sums_ready, sums_drained;     // What a unit flag passes from Mmad to the fixpipe, and back.
  std::optional<std::tuple<int64_t, int64_t, int64_t>>
      drained_matrices;  // From SetFixpipeNz2ndFlag.
  std::optional<uint64_t> drain_scale;
  std::optional<Local> drain_scales;
};

enum class Mode : uint8_t { kRead, kWrite, kAtomic, kScalarWrite, kLine, kCount };

inline bool Overwrites(Mode mode) { return mode == Mode::kWrite || mode == Mode::kScalarWrite; }

struct Access {
  uintptr_t begin, end;
  Site site;
  int core;
  Mode mode;
  Pipe pipe;
  uint32_t tick;
  int view;
};

// What one core left in bytes that another core then wrote too.
struct Rewrite {
  Access earlier, later;
  uintptr_t begin;
  std::vector<uint8_t> bytes;
  bool defined;
};

// One core's copy of a line of global memory. The masks have a bit for each byte.
struct CachedLine {
  int core;
  uint64_t dirty = 0;  // The core has written these, and memory does not have them yet.
  uint64_t stale = 0;  // Memory has newer values of these.
  Site written_at = {}, changed_at = {};
};

// A byte of global memory is one of these, or has the origin of its undefined value.
enum GlobalState : uint8_t { kUnwritten, kWritten };

struct Allocation {
  uint8_t* data = nullptr;  // Null stands for all memory that is not from GmAlloc.
  uint8_t* states = nullptr;
  int64_t bytes = 0;
  int serial = -1;
  Side side = Side::kBoth;
  std::string name;
  int element_bytes = 0;  // Where it is known, messages count in elements.
  Type type = Type::kOther, read_type = Type::kOther;
  bool freed = false, input = false, workspace = false, tiling = false;
  bool trusted = false;   // It was filled in a way that the model cannot see.
  bool spoiled = false;   // It may hold undefined values.
  bool complete = false;  // Every byte had been written when this launch began.
  bool read = false, searched = false;
  std::vector<Access> accesses;                          // They go back to when the cores last met.
  std::vector<std::pair<uintptr_t, uintptr_t>> written;  // The ranges that this launch wrote.
  std::map<uintptr_t, Access> claimed;  // By their ends: the writes of cores that ran before.
  uintptr_t claimed_end = 0;
  std::vector<Rewrite> rewrites;                        // The running core has made these.
  std::map<uintptr_t, std::vector<CachedLine>> cached;  // The copies of each line.
};

// Why a value is undefined. It becomes a finding if the value reaches an output.
struct Origin {
  std::string kind, text;
};

struct Machine {
  int64_t blocks = 1;
  Mix mix = {0, 1};
  std::optional<Mix> asked;  // SetKernelMode asks for this.
  bool has_cube_code = false, declared = false, declared_for_key = false, starts_again = false;
  bool is_built_for_each_core = false;
  int restarts = 0;
  bool served = false;   // The cube cores only multiply for their vector cores.
  int matmul_flags = 0;  // Matmul takes this many ids of flags between cores, from 0 on.
  uint64_t tiling_key = 0;
  uint8_t* workspace = nullptr;
  ucontext_t scheduler;
  bool abandoned = false, padded = false;

  std::vector<Knowledge> views{1};  // They are dropped when all cores meet. The first is empty.
  // These signals wait for the rest of their team. The outer key is the team's first core, the mode
  // and the flag's id, and the inner key is the core that sent the signal.
  std::map<std::array<int, 3>, std::multimap<int, Signal>> sent;
  std::multimap<std::pair<int, int>, Signal> arrived;  // The key is the receiver and the id.

  std::deque<Allocation> allocations;
  Allocation foreign;
  Watcher host_watcher = nullptr, kernel_watcher = nullptr;
  std::vector<Origin> origins{2};
  std::set<std::pair<std::string, const void*>> reported;
  bool muted = false;
};

inline uint32_t last_tick = 0;
inline std::array<Site, 1 << 16> recent_sites;  // The index is the tick, modulo the size.

inline Chip chip;
inline Core* running_core = nullptr;

// The machine is never destroyed, since tests free memory from static destructors.
OPVET_RARE inline Machine* NewMachine() { return new Machine(); }
inline Machine& machine() {
  static Machine* instance = nullptr;
  return *(instance ? instance : instance = NewMachine());
}

inline int64_t VectorCores() { return machine().blocks * machine().mix.vectors; }
inline int64_t AllCores() { return VectorCores() + machine().blocks * machine().mix.cubes; }

// Only opvet's own builds report plain loads and stores to the model.
#ifdef OPVET_LINKED_MODEL
constexpr bool kWatched = true;
#else
constexpr bool kWatched = false;
#endif
inline bool inside_model = false;
inline int64_t steps = 0;
OPVET_MODEL int64_t Steps() { return steps; }

// While one of these lives, loads and stores are the model's own, and are not checked.
struct Inside {
  const bool before = inside_model;
  Inside() { steps += !before, inside_model = true; }
  ~Inside() { inside_model = before; }
};

inline int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace opvet::ascend
