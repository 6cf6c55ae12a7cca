// Tables of a core's pipes and memories. The checks of bounds, definedness and order read them.
#pragma once

#include "opvet/ascend/model/values.h"

namespace opvet::ascend {

enum Pipe : uint8_t { kScalar, kVector, kInbound, kOutbound, kLoader, kMatrix, kFixpipe, kPipes };

struct PipeTraits {
  const char* name;
  pipe_t id;
  bool on_vector_core, on_cube_core;
};

// The table is from the vendor's guide to architecture 2201.
constexpr PipeTraits kPipeTable[kPipes] = {
    {"S", PIPE_S, true, true},        {"V", PIPE_V, true, false},
    {"MTE2", PIPE_MTE2, true, true},  {"MTE3", PIPE_MTE3, true, true},
    {"MTE1", PIPE_MTE1, false, true}, {"M", PIPE_M, false, true},
    {"FIX", PIPE_FIX, false, true}};

// A tick numbers an instruction. Four of them fit into one vector register of the host.
constexpr int kTickLanes = 4;
using Ticks = uint32_t __attribute__((vector_size(kTickLanes * sizeof(uint32_t))));

OPVET_OFTEN void Learn(Ticks& ticks, Ticks other) { ticks = ticks > other ? ticks : other; }

// A vector clock. For each pipe, it holds the last instruction that is known to have finished.
struct Clock {
  typedef uint32_t Lanes __attribute__((vector_size(8 * sizeof(uint32_t)), aligned(16)));
  Lanes ticks = {};

  static Clock AllAt(uint32_t tick) { return {Lanes{} + tick}; }
  OPVET_OFTEN uint32_t operator[](Pipe pipe) const { return ticks[pipe]; }
  // A clock is read whole, and a processor stalls on that after a write to one lane alone.
  OPVET_OFTEN void Advance(Pipe pipe, uint32_t tick) {
    const Lanes one = Lanes(Lanes{0, 1, 2, 3, 4, 5, 6, 7} == uint32_t{pipe}) & tick;
    ticks = ticks > one ? ticks : one;
  }
};

OPVET_OFTEN void Learn(Clock& clock, const Clock& other) {
  clock.ticks = clock.ticks > other.ticks ? clock.ticks : other.ticks;
}

enum Memory { kUnified, kL1, kL0A, kL0B, kL0C, kBiasTable, kFixpipeBuffer, kMemories };

// A way in which an instruction that is still running may be using a block of a memory.
struct Use {
  Pipe pipe = kPipes;
  bool writes = false;
};

// The memories lie one after another in a core's addresses. Each has room beyond any chip's, so
// that a kernel that overruns can go on and show its other faults.
struct MemoryTraits {
  const char* name;
  int64_t start, room;
  int64_t bytes;         // The size on the 910B. Chip has that of the unified buffer.
  Use uses[kTickLanes];  // In the cube's memories, a queue orders the first two.
};

constexpr int64_t kModelledBytes = 512 << 10, kAddressedBytes = 2 << 20;

// clang-format off
constexpr MemoryTraits kMemoryTable[kMemories] = {
    {"the unified buffer", 0, kModelledBytes, 0,
     {{kVector, true}, {kVector}, {kInbound, true}, {kOutbound}}},
    {"L1", 512 << 10, 960 << 10, 512 << 10,
     {{kInbound, true}, {kLoader}, {kFixpipe, true}, {kOutbound}}},
    {"L0A", 1472 << 10, 128 << 10, 64 << 10, {{kLoader, true}, {kMatrix}, {kInbound, true}}},
    {"L0B", 1600 << 10, 128 << 10, 64 << 10, {{kLoader, true}, {kMatrix}, {kInbound, true}}},
    {"L0C", 1728 << 10, 256 << 10, 128 << 10, {{kMatrix, true}, {kFixpipe}}},
    {"the bias table", 1984 << 10, 32 << 10, 1 << 10, {{kLoader, true}, {kMatrix}}},
    {"the fixpipe buffer", 2016 << 10, 32 << 10, 2 << 10, {{kFixpipe, true}, {kFixpipe}}}};
// clang-format on

inline Memory MemoryAt(int64_t address) {
  int memory = kMemories - 1;
  while (memory && address < kMemoryTable[memory].start) --memory;
  return Memory(memory);
}

// kMemories stands for a position that is not modelled.
constexpr Memory MemoryOf(TPosition position) {
  switch (position) {
    case TPosition::VECIN:
    case TPosition::VECOUT:
    case TPosition::VECCALC:
      return kUnified;
    case TPosition::A1:
    case TPosition::B1:
    case TPosition::C1:
      return kL1;
    case TPosition::A2:
      return kL0A;
    case TPosition::B2:
      return kL0B;
    case TPosition::CO1:
      return kL0C;
    case TPosition::C2:
      return kBiasTable;
    case TPosition::C2PIPE2GM:
      return kFixpipeBuffer;
    default:
      return kMemories;
  }
}

}  // namespace opvet::ascend
