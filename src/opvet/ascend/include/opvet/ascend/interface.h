// What the API headers ask of the model. The headers stay thin, so that kernels compile quickly.
#pragma once

#include "opvet/ascend/numbers.h"

#ifdef OPVET_LINKED_MODEL
#define OPVET_MODEL
#else
#define OPVET_MODEL inline
#endif

// An API function keeps its own frame, so that its return address is the kernel's line. It only
// passes its arguments on, so its loads and stores need no watching.
#define OPVET_UNWATCHED __attribute__((no_sanitize("kernel-address")))
#define OPVET_CALL __attribute__((noinline)) OPVET_UNWATCHED
// Kernels are compiled without optimisation, so what builds those arguments is inlined by force.
#define OPVET_PART __attribute__((always_inline)) OPVET_UNWATCHED inline
#define OPVET_SITE(name) (opvet::ascend::Site{name, __builtin_return_address(0)})
#define OPVET_HERE OPVET_SITE(__func__)

namespace opvet::ascend {

using AscendC::CMPMODE;
using AscendC::ReduceOrder;
using AscendC::ReduceType;
using AscendC::RoundMode;
using AscendC::SELMODE;
using AscendC::TPosition;

// The 910B's limits, unless chips.py gives others in OPVET_CHIP.
struct Chip {
  enum { k910 = 1001, k310P = 2002, k910B = 2201, k310B = 3002, k950 = 3510 };
  int architecture = k910B;
  int64_t buffer_bytes = 192 << 10, system_workspace_bytes = 16 << 20, cores = 50, event_ids = 8;

  template <typename... Architectures>
  bool Is(Architectures... any) const {
    return ((architecture == any) || ...);
  }
  // Select keeps its scratch at the end of the unified buffer.
  int64_t SelectBytes() const { return Is(k910B, k310P) ? 8 << 10 : 0; }
};

// How many cores of each kind a block has.
struct Mix {
  int cubes, vectors;
};

struct Site {
  const char* api;
  const void* address;
};

enum class Type {
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kHalf,
  kBfloat16,
  kFloat,
  kDouble,
  kBool,
  kOther
};

template <typename T>
constexpr Type TypeOf() {
  using Plain = std::remove_cv_t<T>;
  if (std::is_same_v<Plain, bool>) return Type::kBool;
  if (std::is_same_v<Plain, half>) return Type::kHalf;
  if (std::is_same_v<Plain, bfloat16_t>) return Type::kBfloat16;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::kFloat : Type::kDouble;
  if (!std::is_integral_v<T>) return Type::kOther;
  return Type(2 * __builtin_ctz(sizeof(T)) + std::is_unsigned_v<T>);
}
template <typename T>
constexpr Type kType = TypeOf<T>();

// An int4b_t takes half a byte.
template <typename T>
constexpr bool kIsNibble = std::is_same_v<T, AscendC::int4b_t>;
template <typename T>
OPVET_PART int64_t BytesOf(int64_t count) {
  return kIsNibble<T> ? count / 2 : count * int64_t{sizeof(T)};
}

// T is not deduced from a parameter of this type, so `Adds(y, x, 1, n)` works for any tensor.
template <typename T>
using Scalar = typename std::enable_if<true, T>::type;

template <typename T>
T FromBits(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A place in a core's memories. Buffer 0 is none.
struct Local {
  int64_t buffer = 0;
  int64_t address = 0;
  int64_t bytes = 0;
  int64_t lease = 0;  // Which AllocTensor of that buffer gave it.
};

// A TBufPool: a buffer from which others are cut.
struct Pool {
  int most_buffers;
  Local whole;
  int64_t used_bytes = 0, made_buffers = 0;
};

// A place in global memory. `base` is what SetGlobalBuffer was given.
struct Global {
  uint8_t* base = nullptr;
  uint8_t* address = nullptr;
};

// A tensor with its strides in 32-byte blocks, or a scalar.
struct Operand {
  Local at;
  Type type = Type::kOther;
  int64_t block_stride = 1;
  int64_t repeat_stride = -1;  // If it is negative, the repeats follow one another.
  const void* scalar = nullptr;
};

// Which elements an instruction covers.
struct Extent {
  enum Form { kCount, kLeading, kBits } form;
  bool sets_mask;
  int64_t count;  // It counts all elements, or the leading ones in each repeat.
  uint64_t bits[2];
  int64_t repeats;
};

OPVET_PART Extent Count(int64_t count, bool sets_mask = true) {
  return {Extent::kCount, sets_mask, count, {}, 0};
}
OPVET_PART Extent Repeats(int64_t mask, int64_t repeats, bool sets_mask) {
  return {Extent::kLeading, sets_mask, mask, {}, repeats};
}
template <typename Word>
OPVET_PART Extent Repeats(const Word* mask, int64_t repeats, bool sets_mask) {
  return {Extent::kBits, sets_mask, 0, {sets_mask ? mask[0] : 0, sets_mask ? mask[1] : 0}, repeats};
}

// Rows of bytes, with the gap after each row on either side.
struct Transfer {
  Type type;
  int64_t element_bytes, rows, row_bytes, source_gap, destination_gap;
  bool exact = false;  // DataCopyPad takes any length, and DataCopy only whole blocks.
  int64_t left = 0, right = 0;
  const void* padding = nullptr;
  bool in_blocks = false;  // The kernel gave DataCopyParams, and not a count.
};

struct Matrix {
  int64_t rows, columns;
};

// Which elements GatherMask keeps.
struct Sieve {
  Local pattern;
  int built_in;  // One of the fixed patterns, or 0 for the bits in `pattern`.
  int64_t stride, repeats;
  int64_t count;  // Negative outside counter mode.
};

// One side of TransDataTo5HD.
constexpr int kListedBlocks = 16;
struct BlockList {
  int64_t repeat_stride;
  bool high_half;
  Local blocks[kListedBlocks];
};

// Sorted lists of pairs of a score and an index, and a bit for each that takes part.
constexpr int kPairBytes = 8, kMostLists = 4;
struct Merge {
  Local lists[kMostLists];
  int lengths[kMostLists];
  int valid, repeats;
  bool suspends;  // It stops when any list runs out.
};

enum class Group { kPair, kBlock, kRepeat, kAll };

OPVET_MODEL void* Allocate(size_t bytes);
OPVET_MODEL void Label(void* memory, const char* name, int element_bytes, bool input,
                       bool workspace);
// Returns a mark for each byte of the allocation, which is 0 where nothing has been written.
OPVET_MODEL const char* WrittenBytes(void* memory);
// Says that allocations are padded to whole blocks, as the runtime pads an operator's tensors.
OPVET_MODEL void PadTensors();
// Returns the number of calls into the model, which measures a kernel's work without a clock.
OPVET_MODEL int64_t Steps();
OPVET_MODEL void Release(void* memory);
OPVET_MODEL void Launch(Site site, Chip limits, const char* text, int64_t blocks,
                        const void* const* arguments, int count, void (*body)(void*),
                        void* closure);
OPVET_MODEL void AskForMix(Mix mix);
// Without `key`, the mix applies to every tiling key that has none of its own.
OPVET_MODEL bool DeclareMix(Site site, Mix mix, const uint64_t* key);
OPVET_MODEL bool NoteCubeCode();
OPVET_MODEL bool NoteBuildForEachCore();
OPVET_MODEL uint64_t& TilingKey();
OPVET_MODEL int64_t BlockIndex();
OPVET_MODEL int64_t BlockCount();
OPVET_MODEL int64_t SubBlockIndex();
OPVET_MODEL int64_t SubBlockCount();
OPVET_MODEL bool IsCubeCore();
OPVET_MODEL uint8_t* SystemWorkspace(uint8_t* given);
OPVET_MODEL uint8_t* UserWorkspace(uint8_t* given);
[[noreturn]] OPVET_MODEL void Stop(Site site, const char* kind, const char* reason);

OPVET_MODEL void OpenPipe(Site site, void* pipe);
OPVET_MODEL void ResetPipe(Site site, void* pipe, bool close);
OPVET_MODEL void* CurrentPipe();
OPVET_MODEL Local MakeBuffer(Site site, int64_t bytes, TPosition position, Pool* pool = nullptr);
OPVET_MODEL void SharePool(Site site, Pool& pool, int64_t bytes, const Pool& other);
OPVET_MODEL void ResetPool(Site site, Pool& pool);
OPVET_MODEL Local PlaceBuffer(Site site, int64_t address, int64_t bytes,
                              TPosition position = TPosition::VECCALC);
OPVET_MODEL Local SpareBuffer(Site site);
OPVET_MODEL Local BufferPart(Site site, Local whole, int64_t offset, int64_t bytes);
OPVET_MODEL int MakeQueue(Site site, TPosition from, TPosition to, int depth, int64_t buffers,
                          int64_t bytes, Pool* pool = nullptr);
OPVET_MODEL Local QueueAllocate(Site site, int queue);
OPVET_MODEL bool QueuePush(Site site, int queue, const Local& tensor, TPosition from, TPosition to);
OPVET_MODEL Local QueuePop(Site site, int queue, const Local* given = nullptr);
OPVET_MODEL void QueueFree(Site site, int queue, const Local& tensor);
OPVET_MODEL void QueueRetire(Site site, int queue);
struct QueueCounts {
  int queued, idle;
};
OPVET_MODEL QueueCounts QueueState(Site site, int queue);

OPVET_MODEL void RaiseFlag(Site site, pipe_t from, pipe_t to, int id);
OPVET_MODEL void AwaitFlag(Site site, pipe_t from, pipe_t to, int id);
OPVET_MODEL int FreeEvent(Site site, pipe_t from, pipe_t to, bool take);
OPVET_MODEL void ReturnEvent(Site site, pipe_t from, pipe_t to, int id);
OPVET_MODEL void Barrier(Site site, pipe_t pipe);
OPVET_MODEL void Rendezvous(Site site, bool with_cube, const Global* flags, int64_t cores);
OPVET_MODEL void SignalCores(Site site, int mode, pipe_t pipe, int id);
OPVET_MODEL void AwaitCores(Site site, int id);
// A core is about to look at global memory afresh, as it does to wait for another.
OPVET_MODEL void NotePoll(Site site, const void* address);
// Writes back and drops one line of the core's data cache, or all of them.
OPVET_MODEL void FlushCache(Site site, const void* address, bool whole);

// These check one scalar access, and return where it may take place.
OPVET_MODEL void* AccessLocal(Site site, Local at, int64_t offset, int bytes, bool write);
OPVET_MODEL void* AccessGlobal(Site site, Global at, int64_t offset, Type type, int bytes,
                               bool write, bool cached = true);
OPVET_MODEL void* LocalReference(Site site, Local at, int bytes);
OPVET_MODEL void AwaitStores(Site site, const void* at, int bytes);
OPVET_MODEL void* LocalPointer(Site site, Local at);
OPVET_MODEL Local TensorAt(Site site, uintptr_t pointer);
OPVET_MODEL void MoveBytes(void* to, const void* from, int bytes);

OPVET_MODEL void CopyIn(Site site, const Local& to, Global from, Transfer&& transfer);
OPVET_MODEL void CopyOut(Site site, Global to, const Local& from, Transfer&& transfer);
OPVET_MODEL void CopyAcross(Site site, const Local& to, const Local& from, Transfer&& transfer);
OPVET_MODEL void FillGlobal(Site site, Global to, Type type, const void* value, int64_t count,
                            bool waits);
OPVET_MODEL void SetAtomic(const char* operation, Type type);
OPVET_MODEL void SetPadding(const void* value, int bytes);

OPVET_MODEL void SpoilScratch(Site site, const Local& scratch);

// A library function holds one of these while it works in a scratch buffer. A source that lies
// there becomes undefined before it is read, and a result after it is written.
struct UsingScratch {
  OPVET_PART UsingScratch(Site site, const Local& scratch) : site(site), scratch(scratch) {
    SpoilScratch(site, scratch);
  }
  OPVET_PART ~UsingScratch() { SpoilScratch(site, scratch); }
  const Site site;
  const Local scratch;
};

// `site.api` names the operation, unless `name` does.
OPVET_MODEL void Map(Site site, const Extent& extent, Operand&& to, Operand&& a, Operand&& b = {},
                     const char* name = nullptr);
OPVET_MODEL void Convert(Site site, Extent extent, Operand to, Operand from, RoundMode mode);
// One of the two holds pairs of int4b_t as bytes, and `packs` says that it is `to`.
OPVET_MODEL void ConvertNibbles(Site site, Extent extent, Operand to, Operand from, RoundMode mode,
                                bool packs);
OPVET_MODEL void CompareLanes(Site site, Extent extent, Local to, Operand a, Operand b,
                              CMPMODE mode);
OPVET_MODEL void ConvertScalar(Site site, Type type, void* to, float from, RoundMode mode);
OPVET_MODEL void CompareIntoRegister(Site site, Extent extent, Operand a, Operand b, CMPMODE mode);
OPVET_MODEL void MoveRegister(Site site, Local tensor, bool sets);
// Without `mask`, the bits of the comparison register choose the lanes.
OPVET_MODEL void SelectLanes(Site site, Extent extent, Operand to, const Local* mask, Operand a,
                             Operand b, SELMODE mode);

OPVET_MODEL void Reduce(Site site, ReduceType kind, Extent extent, Group group, Local to,
                        int64_t stride, Operand from, ReduceOrder order,
                        const Local* scratch = nullptr);
OPVET_MODEL uint64_t LastSum(Site site, Type type);
OPVET_MODEL void ReduceMatrix(Site site, ReduceType kind, Local to, Operand from, Matrix shape,
                              bool each_row, bool spoils_source);
OPVET_MODEL void RunningSums(Site site, Local to, const Local* last_row, Operand from, Matrix shape,
                             bool each_row);

OPVET_MODEL void Enumerate(Site site, Extent extent, Operand to, const void* first,
                           const void* step);
OPVET_MODEL void GatherLanes(Site site, Extent extent, Operand to, Local from, Local offsets);
OPVET_MODEL void GatherBlocks(Site site, Operand to, Local from, Local offsets, int64_t repeats);
OPVET_MODEL uint64_t Compress(Site site, Local to, Operand from, Sieve sieve);
OPVET_MODEL void Spread(Site site, Operand to, Local from, int64_t repeats);
OPVET_MODEL void BroadcastMatrix(Site site, Operand to, Matrix shape, Local from, Matrix given,
                                 int axis);
OPVET_MODEL void TransposeSquare(Site site, Operand to, Local from);
OPVET_MODEL void TransposeBlocks(Site site, Type type, BlockList to, BlockList from,
                                 int64_t repeats);

OPVET_MODEL void SortPairs(Site site, Local to, Operand scores, Local indices, int64_t repeats,
                           const Local* scratch);
OPVET_MODEL void SplitPairs(Site site, Operand scores, Local indices, Local from, int64_t repeats);
OPVET_MODEL void MergePairs(Site site, Operand to, Merge merge);
OPVET_MODEL int MergedCount(Site site, int list);

OPVET_MODEL void SetMask(Extent mask);
OPVET_MODEL void SetCounterMode(bool on);
OPVET_MODEL void SetDequantizationScale(double scale);

}  // namespace opvet::ascend
