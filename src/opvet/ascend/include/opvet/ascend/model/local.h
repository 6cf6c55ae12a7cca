// Reads and writes of a core's unified buffer, with every check that they call for.
#pragma once

#include "opvet/ascend/model/pipes.h"

namespace opvet::ascend {

// Bytes from a tensor's start.
struct Span {
  int64_t offset, bytes;
};

// Most are one span, which needs no memory from the heap.
class Spans {
 public:
  int64_t bytes = 0, low = 0, high = 0;

  Spans() = default;
  explicit Spans(int64_t size, int64_t offset = 0) { Add(offset, size); }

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

inline Buffer& LeasedBuffer(Site site, Local at, const char* verb) {
  Core& core = CoreAt(site);
  if (at.buffer <= 0 || at.buffer >= int(core.buffers.size()))
    Fail(site, "queue", verb, "a tensor that came from no queue or TBuf");
  Buffer& buffer = core.buffers[at.buffer];
  if (buffer.state == Buffer::kFree && IsNew("queue", site.address)) {
    Announce("queue", Text(site.api, " ", verb, "a tensor after its FreeTensor", At(site),
                           "\n  it was freed at ", LineOf(buffer.last)));
  }
  if (at.lease != buffer.lease)
    Report(site, "queue", verb,
           "a tensor after its FreeTensor; AllocTensor has given its buffer to another");
  return buffer;
}

// Returns the address at which the tensor's buffer ends. Up to `slack` bytes past it are let by.
inline int64_t CheckOperand(Site site, Local at, int64_t begin, int64_t end, bool write,
                            int alignment, int64_t slack = 0) {
  const char* verb = write ? "writes " : "reads ";
  const Buffer& buffer = LeasedBuffer(site, at, verb);
  if (at.address % alignment) {
    Report(site, "alignment", verb, "a local tensor that starts ", at.address - buffer.address,
           " bytes into its buffer; it must start on a multiple of ", alignment);
  }
  const int64_t limit = buffer.address + buffer.bytes;
  const int64_t before = buffer.address - (at.address + begin), after = at.address + end - limit;
  const bool lost = at.address + begin < 0 || at.address + end > kModelledBytes;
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

// Checks the blocks of [begin, end) against instructions that may still be using them.
inline void Occupy(Site site, Core& core, Pipe pipe, bool write, int64_t begin, int64_t end,
                   Manner manner = Manner::kUsual) {
  const bool changes = write && manner != Manner::kSameValue;
  constexpr Pipe kUser[kUses] = {kVector, kVector, kInbound, kOutbound};
  const int64_t first = begin / kBlockBytes, last = (end + kBlockBytes - 1) / kBlockBytes;
  for (int use = 0; use < kUses; ++use) {
    const Pipe other = kUser[use];
    const bool other_writes = use == kVectorWrite || use == kInboundWrite;
    const uint32_t finished = core.seen[pipe][other], *ticks = core.memory->used_at[use];
    if (!(changes || other_writes) || finished == core.issued[other]) continue;
    uint32_t latest = 0;
    for (int64_t block = first; block < last; ++block) latest = std::max(latest, ticks[block]);
    if (latest <= finished || (other == pipe && latest == core.issued[pipe])) continue;
    if (manner == Manner::kWaiting) {
      AwaitPipe(core, other);
    } else {
      ReportDisorder(site, pipe, write, "local memory", latest, other, other_writes);
    }
  }
  if (pipe == kScalar || first >= last) return;
  const Use use = pipe == kVector ? (write ? kVectorWrite : kVectorRead)
                  : write         ? kInboundWrite
                                  : kOutboundRead;
  std::fill(core.memory->used_at[use] + first, core.memory->used_at[use] + last, core.issued[pipe]);
}

inline Shadow Named(Site site, Shadow shadow) {
  if (!shadow || shadow >> 8) return shadow;
  return shadow | OriginAt(site, "uninitialized", "reads local memory that nothing has written")
                      << 8;
}

// A vector instruction that rounds its count up to a repeat may read past its buffer, harmlessly
// unless those lanes are used.
inline Block& ReadLocal(Site site, Pipe pipe, Local at, const Spans& spans, Block& into,
                        int alignment = kBlockBytes, int64_t slack = kRepeatBytes - 1) {
  into.Resize(spans.bytes);
  if (spans.empty()) return into;
  const int64_t limit =
      CheckOperand(site, at, spans.low, spans.high, false, alignment, pipe == kVector ? slack : 0);
  Core& core = *machine().core;
  int64_t done = 0;
  for (const Span& span : spans) {
    const int64_t begin = at.address + span.offset;
    const int64_t inside = std::clamp<int64_t>(limit - begin, 0, span.bytes);
    if (inside) Occupy(site, core, pipe, false, begin, begin + inside);
    memcpy(&into.bytes[done], core.memory->bytes + begin, span.bytes);
    const Shadow* shadow = core.memory->shadow + begin;
    Shadow any = 0;
    for (int64_t byte = 0; byte < inside; ++byte) any |= shadow[byte];
    if (any) {
      Shadow *out = into.Shadows() + done, fresh = 0;
      for (int64_t byte = 0; byte < inside; ++byte) {
        out[byte] = shadow[byte] != Undefined(0) ? shadow[byte]
                    : fresh                      ? fresh
                                                 : fresh = Named(site, shadow[byte]);
      }
    }
    if (inside < span.bytes && !machine().reported.count({"out-of-bounds", site.address})) {
      const int origin = OriginAt(site, "out-of-bounds", "reads ", at.address + spans.high - limit,
                                  " bytes past the end of a local buffer");
      into.Mark(done + inside, span.bytes - inside, Undefined(origin));
    }
    done += span.bytes;
  }
  return into;
}

inline void WriteLocal(Site site, Pipe pipe, Local at, const Spans& spans, const Block& from,
                       int alignment = kBlockBytes, bool constant = false) {
  if (spans.empty()) return;
  CheckOperand(site, at, spans.low, spans.high, true, alignment);
  Core& core = *machine().core;
  int64_t done = 0;
  for (const Span& span : spans) {
    const int64_t begin = at.address + span.offset;
    const bool same =
        constant && !memcmp(core.memory->bytes + begin, &from.bytes[done], span.bytes);
    Occupy(site, core, pipe, true, begin, begin + span.bytes,
           same ? Manner::kSameValue : Manner::kUsual);
    memcpy(core.memory->bytes + begin, &from.bytes[done], span.bytes);
    if (from.defined) {
      std::fill_n(core.memory->shadow + begin, span.bytes, 0);
    } else {
      std::copy_n(&from.shadow[done], span.bytes, core.memory->shadow + begin);
    }
    done += span.bytes;
  }
}

}  // namespace opvet::ascend
