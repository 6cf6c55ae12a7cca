// Reads and writes of a core's memories, with every check that they call for.
#pragma once

#include "opvet/ascend/model/pipes.h"

namespace opvet::ascend {

// A range of bytes, counted from the start of a tensor.
struct Span {
  int64_t offset, bytes;
};

// The ranges that one access covers. Most accesses have one, which needs no memory from the heap.
class Spans {
 public:
  int64_t bytes = 0, low = 0, high = 0;

  Spans() = default;
  explicit Spans(int64_t size, int64_t offset = 0) {
    if (size > 0) bytes = size, low = offset, high = offset + size, only_ = {offset, size};
  }

  void Add(int64_t offset, int64_t size) {
    if (size <= 0) return;
    low = empty() ? offset : std::min(low, offset);
    high = empty() ? offset + size : std::max(high, offset + size);
    Span& last = all_.empty() ? only_ : all_.back();
    if (empty()) {
      only_ = {offset, size};
    } else if (last.offset + last.bytes == offset) {
      last.bytes += size;
    } else {
      if (all_.empty()) all_.push_back(only_);
      all_.push_back({offset, size});
    }
    bytes += size;
  }

  bool IsOneShort() const { return all_.empty() && IsFewChunks(bytes) && bytes <= kRepeatBytes; }
  bool empty() const { return !bytes; }
  const Span* begin() const { return all_.empty() ? &only_ : all_.data(); }
  const Span* end() const { return all_.empty() ? &only_ + !empty() : all_.data() + all_.size(); }

 private:
  Span only_ = {};
  std::vector<Span> all_;
};

inline Spans Rows(int64_t rows, int64_t bytes, int64_t gap) {
  if (!gap) return Spans(rows * bytes);
  Spans spans;
  for (int64_t row = 0; row < rows; ++row) spans.Add(row * (bytes + gap), bytes);
  return spans;
}

inline bool Overlap(Local one, const Spans& ones, Local other, const Spans& others) {
  const int64_t shift = other.address - one.address;
  const int64_t low = std::max(ones.low, others.low + shift);
  const int64_t size = std::min(std::min(ones.high, others.high + shift) - low, kModelledBytes);
  if (ones.empty() || others.empty() || size <= 0) return false;
  std::vector<bool> covered(size);
  const auto part = [&](const Span& span, int64_t offset) {
    const auto at = [&](int64_t byte) {
      return covered.begin() + std::clamp<int64_t>(byte, 0, size);
    };
    return std::pair(at(span.offset + offset - low), at(span.offset + offset - low + span.bytes));
  };
  for (const Span& span : ones) std::fill(part(span, 0).first, part(span, 0).second, true);
  return std::any_of(others.begin(), others.end(), [&](const Span& span) {
    const auto [begin, end] = part(span, shift);
    return std::find(begin, end, true) != end;
  });
}

inline void RequireApart(Site site, Local to, const Spans& target, Local from,
                         const Spans& source) {
  if (Overlap(to, target, from, source))
    Report(site, "race", "writes over its own source, which it does not allow");
}

OPVET_RARE inline void ReportFreed(Site site, const char* verb, const Buffer& buffer) {
  if (!IsNew("queue", site.address)) return;
  Announce("queue", Text(site.api, " ", verb, "a tensor after its FreeTensor", At(site),
                         "\n  it was freed at ", LineOf(buffer.last)));
}

OPVET_OFTEN Buffer& LeasedBuffer(Site site, const Local& at, const char* verb) {
  Core& core = CoreAt(site);
  if (at.buffer <= 0 || at.buffer >= int(core.buffers.size()))
    Fail(site, "queue", verb, "a tensor that came from no queue or TBuf");
  Buffer& buffer = core.buffers[at.buffer];
  if (buffer.state == Buffer::kFree) ReportFreed(site, verb, buffer);
  if (at.lease != buffer.lease)
    Report(site, "queue", verb,
           "a tensor after its FreeTensor; AllocTensor has given its buffer to another");
  return buffer;
}

// Checks the lease, alignment and bounds of an operand, and returns the address at which its buffer
// ends. Up to `slack` bytes past that end are allowed.
OPVET_OFTEN int64_t CheckOperand(Site site, const Local& at, int64_t begin, int64_t end, bool write,
                                 int alignment, int64_t slack = 0) {
  const char* verb = write ? "writes " : "reads ";
  const Buffer& buffer = LeasedBuffer(site, at, verb);
  if (at.address & (alignment - 1)) {
    Report(site, "alignment", verb, "a local tensor that starts ", at.address - buffer.address,
           " bytes into its buffer; it must start on a multiple of ", alignment);
  }
  const int64_t limit = buffer.address + buffer.bytes;
  const int64_t before = buffer.address - (at.address + begin), after = at.address + end - limit;
  if (before <= 0 && after <= 0) return limit;
  const MemoryTraits& memory = kMemoryTable[buffer.memory];
  const bool lost =
      at.address + begin < memory.start || at.address + end > memory.start + memory.room;
  if (before > 0 || after > slack || lost) {
    Report(site, "out-of-bounds", verb, before > 0 ? before : after,
           before > 0 ? " bytes before the start" : " bytes past the end", " of a local buffer of ",
           buffer.bytes, " bytes");
  }
  if (lost) Abandon();
  return limit;
}

// How an access relates to others.
enum class Manner {
  kUsual,
  kSameValue,  // A write of the constant that the memory holds, which disturbs no reader.
  kWaiting     // A scalar access through a tensor, which the compiler orders.
};

// `latest` has the last tick of each use, where that use has not been waited for.
OPVET_RARE inline void Collide(Site site, Core& core, Memory memory, Pipe pipe, bool write,
                               Ticks latest, Manner manner) {
  for (int lane = 0; lane < kTickLanes; ++lane) {
    const Use other = kMemoryTable[memory].uses[lane];
    if (!latest[lane] || (other.pipe == pipe && latest[lane] == core.issued[pipe])) continue;
    if (manner == Manner::kWaiting) {
      AwaitPipe(core, other.pipe);
    } else {
      ReportDisorder(site, pipe, write,
                     memory == kUnified ? "local memory" : kMemoryTable[memory].name, latest[lane],
                     other.pipe, other.writes);
    }
  }
}

// Returns all ones in the lanes of the uses for which `holds` is true.
template <typename Test>
OPVET_OFTEN Ticks UsesWhere(Memory memory, Test holds) {
  const auto lane = [&](int at) { return holds(kMemoryTable[memory].uses[at]) ? ~0u : 0u; };
  return Ticks{lane(0), lane(1), lane(2), lane(3)};
}

OPVET_OFTEN Ticks LaneOf(Memory memory, Pipe pipe, bool write) {
  return UsesWhere(memory, [=](Use use) { return use.pipe == pipe && use.writes == write; });
}

OPVET_OFTEN void OccupyIn(Memory memory, Site site, Core& core, Pipe pipe, bool write,
                          int64_t begin, int64_t end, Manner manner) {
  const Ticks now = LaneOf(memory, pipe, write) & core.issued[pipe];
  Ticks latest = {}, *blocks = core.memory->used_at;
  const uint64_t last = uint64_t(end + kBlockBytes - 1) / kBlockBytes;
  for (uint64_t block = uint64_t(begin) / kBlockBytes; block < last; ++block) {
    Learn(latest, blocks[block]);
    Learn(blocks[block], now);
  }
  const auto seen = [&](int lane) { return core.seen[pipe][kMemoryTable[memory].uses[lane].pipe]; };
  latest &= latest > Ticks{seen(0), seen(1), seen(2), seen(3)};
  if (!write || manner == Manner::kSameValue)
    latest &= UsesWhere(memory, [](Use use) { return use.writes; });
  if (latest[0] | latest[1] | latest[2] | latest[3])
    Collide(site, core, memory, pipe, write, latest, manner);
}

OPVET_APART void OccupyInCube(Site site, Core& core, Pipe pipe, bool write, int64_t begin,
                              int64_t end, Manner manner) {
  const Memory memory = MemoryAt(begin);
  // A pipe that writes a memory may read it too.
  const Ticks lane = LaneOf(memory, pipe, write) | LaneOf(memory, pipe, true);
  if (!(lane[0] | lane[1] | lane[2] | lane[3])) {
    Fail(site, "capacity", write ? "writes" : "reads", " a tensor in ", kMemoryTable[memory].name,
         ", which PIPE_", kPipeTable[pipe].name, " cannot do");
  }
  OccupyIn(memory, site, core, pipe, write, begin, end, manner);
}

// Another pipe sees a write through a plain pointer only after a flag from the scalar pipe.
OPVET_APART void CheckPointerWrites(Site site, Core& core, Pipe pipe, bool write, int64_t begin,
                                    int64_t end) {
  ForEachOverlap(core.pointer_writes, begin, end, [&](const Store& store) {
    if (store.tick > core.seen[pipe][kScalar])
      ReportDisorder(site, pipe, write, "local memory", store.tick, kScalar, true);
  });
}

// Checks the blocks of [begin, end) against instructions that may still be using them. For speed,
// the unified buffer gets its own inlined call, in which the compiler knows its row of the table.
OPVET_OFTEN void Occupy(Site site, Core& core, Pipe pipe, bool write, int64_t begin, int64_t end,
                        Manner manner = Manner::kUsual) {
  if (begin >= kModelledBytes) return OccupyInCube(site, core, pipe, write, begin, end, manner);
  if (pipe != kScalar && core.seen[pipe][kScalar] < core.issued[kScalar])
    CheckPointerWrites(site, core, pipe, write, begin, end);
  OccupyIn(kUnified, site, core, pipe, write, begin, end, manner);
}

inline Shadow Named(Site site, Shadow shadow) {
  if (!shadow || shadow >> 8) return shadow;
  return shadow | OriginAt(site, "uninitialized", "reads local memory that nothing has written")
                      << 8;
}

inline void TakeShadows(Site site, Shadow* to, const Shadow* from, int64_t size) {
  const bool unnamed = std::find(from, from + size, Undefined(0)) != from + size;
  std::replace_copy(from, from + size, to, Undefined(0),
                    unnamed ? Named(site, Undefined(0)) : Shadow{});
}

OPVET_RARE inline Shadow PastTheEnd(Site site, int64_t bytes) {
  if (machine().reported.count({"out-of-bounds", site.address})) return 0;
  return Undefined(
      OriginAt(site, "out-of-bounds", "reads ", bytes, " bytes past the end of a local buffer"));
}

OPVET_APART void ReadSpans(Site site, Pipe pipe, const Local& at, const Spans& spans, int64_t limit,
                           Block& into) {
  Core& core = *running_core;
  int64_t done = 0;
  for (const Span& span : spans) {
    const int64_t begin = at.address + span.offset;
    const int64_t inside = std::clamp<int64_t>(limit - begin, 0, span.bytes);
    if (inside) Occupy(site, core, pipe, false, begin, begin + inside);
    CopyBytes(&into.bytes[done], core.memory->bytes + begin, span.bytes);
    const Shadow* shadow = core.memory->shadow + begin;
    if (!AllEqual(shadow, 0, inside * sizeof(Shadow)))
      TakeShadows(site, into.Shadows() + done, shadow, inside);
    if (inside < span.bytes)
      into.Mark(done + inside, span.bytes - inside,
                PastTheEnd(site, at.address + spans.high - limit));
    done += span.bytes;
  }
}

OPVET_APART void WriteSpans(Site site, Pipe pipe, const Local& at, const Spans& spans,
                            const Block& from, bool constant) {
  Core& core = *running_core;
  int64_t done = 0;
  for (const Span& span : spans) {
    const int64_t begin = at.address + span.offset;
    const bool same =
        constant && !memcmp(core.memory->bytes + begin, &from.bytes[done], span.bytes);
    Occupy(site, core, pipe, true, begin, begin + span.bytes,
           same ? Manner::kSameValue : Manner::kUsual);
    CopyBytes(core.memory->bytes + begin, &from.bytes[done], span.bytes);
    if (from.defined) {
      FillBytes(core.memory->shadow + begin, 0, span.bytes * sizeof(Shadow));
    } else {
      std::copy_n(&from.shadow[done], span.bytes, core.memory->shadow + begin);
    }
    done += span.bytes;
  }
}

// A vector instruction that rounds its count up to a repeat may read past its buffer, harmlessly
// unless those lanes are used. The usual read, of one short and defined span, takes a short cut.
inline Block& ReadLocal(Site site, Pipe pipe, const Local& at, const Spans& spans, Block& into,
                        int alignment = kBlockBytes, int64_t slack = kRepeatBytes - 1) {
  into.Resize(spans.bytes);
  if (spans.empty()) return into;
  const int64_t limit = CheckOperand(site, at, spans.low, spans.high, false, alignment,
                                     pipe == kVector || pipe == kMatrix ? slack : 0);
  const int64_t begin = at.address + spans.low, bytes = spans.bytes;
  Core& core = *running_core;
  if (spans.IsOneShort() && begin + bytes <= limit &&
      AllEqual(core.memory->shadow + begin, 0, bytes * sizeof(Shadow))) {
    CopyBytes(into.bytes.data(), core.memory->bytes + begin, bytes);
    Occupy(site, core, pipe, false, begin, begin + bytes);
  } else {
    ReadSpans(site, pipe, at, spans, limit, into);
  }
  return into;
}

// The documentation does not say how much of its scratch buffer a function uses, so only the first
// block is taken to be overwritten.
OPVET_RARE OPVET_MODEL void SpoilScratch(Site site, const Local& scratch) {
  const Inside inside;
  if (!scratch.buffer || scratch.bytes < kBlockBytes) return;
  CheckOperand(site, scratch, 0, kBlockBytes, true, 1);
  const int origin = OriginAt(site, "uninitialized", "overwrites its scratch buffer");
  std::fill_n(running_core->memory->shadow + scratch.address, kBlockBytes, Undefined(origin));
}

inline void WriteLocal(Site site, Pipe pipe, const Local& at, const Spans& spans, const Block& from,
                       int alignment = kBlockBytes, bool constant = false) {
  if (spans.empty()) return;
  CheckOperand(site, at, spans.low, spans.high, true, alignment);
  if (!spans.IsOneShort() || !from.defined || constant)
    return WriteSpans(site, pipe, at, spans, from, constant);
  const int64_t begin = at.address + spans.low, bytes = spans.bytes;
  LocalMemory& memory = *running_core->memory;
  CopyBytes(memory.bytes + begin, from.bytes.data(), bytes);
  FillBytes(memory.shadow + begin, 0, bytes * sizeof(Shadow));
  Occupy(site, *running_core, pipe, true, begin, begin + bytes);
}

}  // namespace opvet::ascend
