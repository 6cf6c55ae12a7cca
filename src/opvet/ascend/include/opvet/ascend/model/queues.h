// Buffers and queues: their limits, the life of a tensor, and the order that they give to pipes.
#pragma once

#include "opvet/ascend/model/local.h"

namespace opvet::ascend {

OPVET_MODEL void OpenPipe(Site site, void* pipe) {
  Core* core = running_core;
  if (!core || core->pipe == pipe) return;
  if (core->pipe) Report(site, "capacity", "is a second one; a kernel may have only one at a time");
  core->pipe = pipe;
}

OPVET_MODEL void* CurrentPipe() { return CoreAt({"GetTPipePtr", nullptr}).pipe; }

inline void RequireTensorsFreed(const Core& core) {
  for (size_t at = core.first_buffer; at < core.buffers.size(); ++at) {
    const Buffer& buffer = core.buffers[at];
    if ((buffer.memory != kUnified) != core.is_cube) continue;
    if (buffer.state == Buffer::kHeld)
      Report(buffer.last, "queue", "gives a tensor that is never freed");
    if (buffer.state == Buffer::kQueued)
      Report(buffer.last, "queue", "queues a tensor that no DeQue takes");
  }
}

// Reports an overfull unified buffer. That waits until all buffers are made, to give their total.
inline void RequireRoom(Core& core) {
  if (!core.overfull_at.api) return;
  const int64_t used = core.used_bytes[kUnified];
  Report(core.overfull_at, "capacity", "passes the end of the unified buffer: the chip has ",
         chip.buffer_bytes, " bytes, and the kernel's buffers take ",
         used > kModelledBytes ? "at least " : "", used, " bytes");
  core.overfull_at = {};
}

OPVET_MODEL void ResetPipe(Site site, void* pipe, bool close) {
  Core* core = running_core;
  if (!core || core->pipe != pipe) return;
  if (close) RequireTensorsFreed(*core), core->pipe = nullptr;
  RequireRoom(*core);
  Barrier(site, PIPE_ALL);
  std::fill_n(core->used_bytes, kMemories, 0);
  core->made_buffers = 0;
  core->reserve_taken_at = {};
  core->first_buffer = core->buffers.size();
  core->first_queue = core->queues.size();
  core->pointers.clear();
  memset(core->taken_events, 0, sizeof core->taken_events);
  memset(core->queue_events, 0, sizeof core->queue_events);
}

// `offset` counts from the start of the memory.
inline Local AddBuffer(Core& core, int64_t offset, int64_t bytes, Memory memory = kUnified) {
  const int64_t start = kMemoryTable[memory].start;
  int64_t& filled = core.filled_bytes[memory];
  if (const int64_t more = offset + bytes - filled; more > 0) {
    memset(core.memory->bytes + start + filled, 0xFF, more);  // NaN in every floating type.
    std::fill_n(core.memory->shadow + start + filled, more, Undefined(0));
    filled += more;
  }
  core.buffers.push_back({start + offset, bytes, memory});
  return {int64_t(core.buffers.size() - 1), start + offset, bytes};
}

inline Memory ModelledMemory(Site site, TPosition position) {
  const Memory memory = MemoryOf(position);
  if (memory == kMemories) Fail(site, "unsupported", "at this TPosition is not modelled");
  if (memory != kUnified && !chip.Is(Chip::k910B))
    Fail(site, "unsupported", "of a cube buffer is modelled only on the 910B");
  return memory;
}

inline int64_t CapacityOf(Memory memory) {
  return memory == kUnified ? chip.buffer_bytes : kMemoryTable[memory].bytes;
}

inline void NoteUnifiedBytes(Site site, Core& core, int64_t begin, int64_t end) {
  if (end > chip.buffer_bytes && begin <= chip.buffer_bytes) core.overfull_at = site;
  const int64_t unreserved = chip.buffer_bytes - chip.SelectBytes();
  if (end > unreserved && begin <= unreserved && end <= chip.buffer_bytes) {
    core.reserve_taken_at = site;
    Report(site, "note",
           "reaches into the last 8 KiB of the unified buffer, which is safe only without Select");
  }
}

inline Local CutFromPool(Site site, Pool& pool, int64_t bytes, Memory memory) {
  if (!pool.whole.buffer)
    Fail(site, "queue", "is called on a pool that InitBufPool has not set up");
  if (MemoryAt(pool.whole.address) != memory)
    Fail(site, "capacity", "wants a buffer in ", kMemoryTable[memory].name,
         " from a pool in another memory");
  const int64_t offset = pool.whole.address - kMemoryTable[memory].start + pool.used_bytes;
  if ((pool.used_bytes += bytes) > pool.whole.bytes)
    Fail(site, "capacity", "brings the buffers of a pool of ", pool.whole.bytes, " bytes to ",
         pool.used_bytes);
  if (pool.made_buffers++ == pool.most_buffers)
    Report(site, "capacity", "makes more than the ", pool.most_buffers,
           " buffers that its pool is declared with");
  return AddBuffer(*running_core, offset, bytes, memory);
}

OPVET_MODEL void SharePool(Site site, Pool& pool, int64_t bytes, const Pool& other) {
  pool.whole = other.whole;
  if (RoundUp(bytes, kBlockBytes) > other.whole.bytes)
    Report(site, "capacity", "asks for ", bytes, " bytes of a pool of ", other.whole.bytes);
}

// The pool's buffers stay, and its queues give up their events.
OPVET_MODEL void ResetPool(Site site, Pool& pool) {
  Core& core = CoreAt(site);
  for (size_t id = core.first_queue; id < core.queues.size(); ++id) {
    const Queue& queue = core.queues[id];
    if (queue.count && uint64_t(core.buffers[queue.first].address - pool.whole.address) <
                           uint64_t(pool.whole.bytes))
      QueueRetire(site, id);
  }
  Barrier(site, PIPE_ALL);
  pool.used_bytes = pool.made_buffers = 0;
}

OPVET_MODEL Local MakeBuffer(Site site, int64_t asked, TPosition position, Pool* pool) {
  const Inside inside;
  Core& core = CoreAt(site);
  const Memory memory = ModelledMemory(site, position);
  if (pool) return CutFromPool(site, *pool, RoundUp(asked, kBlockBytes), memory);
  const int64_t offset = core.used_bytes[memory], bytes = RoundUp(asked, kBlockBytes);
  const int64_t end = core.used_bytes[memory] += bytes;
  if (memory == kUnified) {
    NoteUnifiedBytes(site, core, offset, end);
  } else if (end > CapacityOf(memory)) {
    Report(site, "capacity", "brings the buffers in ", kMemoryTable[memory].name, " to ", end,
           " bytes; the chip has ", CapacityOf(memory));
  }
  if (end > kMemoryTable[memory].room) Abandon();
  if (core.made_buffers++ == kMostBuffers)
    Report(site, "capacity", "makes more than ", kMostBuffers, " buffers");
  return AddBuffer(core, offset, bytes, memory);
}

// Makes a tensor at an address that the kernel has chosen.
OPVET_MODEL Local PlaceBuffer(Site site, int64_t address, int64_t bytes, TPosition position) {
  const Inside inside;
  const Memory memory = ModelledMemory(site, position);
  if (address + bytes > CapacityOf(memory))
    Fail(site, "capacity", "ends at byte ", address + bytes, "; the chip has ", CapacityOf(memory));
  Local place = AddBuffer(CoreAt(site), address, RoundUp(bytes, kBlockBytes), memory);
  return place.bytes = bytes, place;
}

// Returns all the memory that the kernel's buffers leave free.
OPVET_MODEL Local SpareBuffer(Site site) {
  const int64_t used = CoreAt(site).used_bytes[kUnified];
  return PlaceBuffer(site, used,
                     std::max<int64_t>(chip.buffer_bytes - chip.SelectBytes() - used, 0));
}

OPVET_MODEL Local BufferPart(Site site, Local whole, int64_t offset, int64_t bytes) {
  if (offset % kBlockBytes)
    Report(site, "alignment", "starts at byte ", offset, ", which is no multiple of ", kBlockBytes);
  if (whole.buffer && offset + bytes > whole.bytes) {
    Report(site, "out-of-bounds", "asks for ", offset + bytes, " bytes of a TBuf of ", whole.bytes);
  }
  return {whole.buffer, whole.address + offset, bytes};
}

// Returns the position in which a queue's buffers lie.
inline TPosition HomeOf(TPosition from, TPosition to) { return to == TPosition::GM ? from : to; }

OPVET_MODEL int MakeQueue(Site site, TPosition from, TPosition to, int depth, int64_t buffers,
                          int64_t bytes, Pool* pool) {
  Core& core = CoreAt(site);
  if (from != TPosition::GM && to != TPosition::GM &&
      (MemoryOf(from) == kUnified) != (MemoryOf(to) == kUnified))
    Fail(site, "unsupported", "of a queue between the vector and cube units is not modelled");
  const int id = core.queues.size();
  core.queues.push_back({from, to, depth, int(core.buffers.size()), int(buffers)});
  for (int made = 0; made < buffers; ++made) {
    Buffer& buffer = core.buffers[MakeBuffer(site, bytes, HomeOf(from, to), pool).buffer];
    buffer.queue = id;
    buffer.state = Buffer::kFree;
  }
  int64_t alike = 0;
  for (int at = core.first_queue; at <= id; ++at) {
    const Queue& queue = core.queues[at];
    alike += queue.from == from && queue.to == to && !queue.retired ? queue.count : 0;
  }
  // Pools take turns, so their queues are not counted.
  core.queues[id].retired = pool;
  if (!pool && alike > chip.event_ids && alike - buffers <= chip.event_ids) {
    Report(site, "capacity", "brings the queue buffers of one position to ", alike,
           "; the chip has event ids for ", chip.event_ids);
  }
  return id;
}

OPVET_OFTEN Queue& QueueAt(Site site, int id) {
  Core& core = CoreAt(site);
  if (id <= 0 || id >= int(core.queues.size()))
    Fail(site, "queue", "is called on a queue that InitBuffer has not set up");
  return core.queues[id];
}

// Returns the pipes that fill and that empty a queue's tensors. The order that other queues give is
// undocumented, so they count as ordering everything.
OPVET_OFTEN std::pair<Pipe, Pipe> EndsOf(Memory memory, TPosition from, TPosition to) {
  if (memory != kUnified)
    return {kMemoryTable[memory].uses[0].pipe, kMemoryTable[memory].uses[1].pipe};
  if (from == TPosition::GM) return {kInbound, kVector};
  if (to == TPosition::GM) return {kVector, kOutbound};
  if (from == TPosition::VECIN && to == TPosition::VECOUT) return {kInbound, kOutbound};
  return {kScalar, kScalar};
}

inline void HandOver(Site site, Core& core, Buffer& buffer, Buffer::State state, Pipe from,
                     Pipe to) {
  buffer.signal = from == kScalar ? core.issued : Drained(core, from);
  buffer.sender = from;
  buffer.waiter = to;
  buffer.state = state;
  buffer.last = site;
  if (from == kScalar) return;
  buffer.event = LowestFreeEvent(core, from, to);
  core.queue_events[from][to] |= uint64_t{1} << buffer.event;
}

inline void AwaitSignal(Core& core, Buffer& buffer) {
  Learn(core.seen[buffer.waiter], buffer.signal);
  if (const int id = std::exchange(buffer.event, -1); id >= 0)
    core.queue_events[buffer.sender][buffer.waiter] &= ~(uint64_t{1} << id);
}

inline void Receive(Site site, Core& core, Buffer& buffer) {
  AwaitSignal(core, buffer);
  buffer.state = Buffer::kHeld;
  buffer.last = site;
}

OPVET_MODEL Local QueueAllocate(Site site, int id) {
  Queue& queue = QueueAt(site, id);
  Core& core = *running_core;
  for (int tried = 0; tried < queue.count; ++tried) {
    const int index = queue.first + queue.next;
    if (++queue.next == queue.count) queue.next = 0;
    Buffer& buffer = core.buffers[index];
    if (buffer.state != Buffer::kFree) continue;
    Receive(site, core, buffer);
    // A queue of one buffer can only hand back the same bytes.
    if (queue.count > 1)
      std::fill_n(core.memory->shadow + buffer.address, buffer.bytes, Undefined(0));
    return {index, buffer.address, buffer.bytes, ++buffer.lease};
  }
  Fail(site, "queue", "finds all ", queue.count,
       " of its queue's buffers in use; is a FreeTensor missing?");
}

OPVET_OFTEN Buffer& OwnBuffer(Site site, int id, const Local& tensor) {
  const Queue& queue = QueueAt(site, id);
  if (tensor.buffer < queue.first || tensor.buffer >= queue.first + queue.count) {
    Fail(site, "queue", "is given a tensor that is not from this queue");
  }
  Buffer& buffer = running_core->buffers[tensor.buffer];
  if (buffer.state == Buffer::kFree)
    Report(site, "queue", "is given a tensor that is already freed");
  if (buffer.state == Buffer::kQueued)
    Report(site, "queue", "is given a tensor that is still in the queue; is a DeQue missing?");
  return buffer;
}

OPVET_MODEL bool QueuePush(Site site, int id, const Local& tensor, TPosition from, TPosition to) {
  Buffer& buffer = OwnBuffer(site, id, tensor);
  Queue& queue = QueueAt(site, id);
  const bool fits = !queue.depth || int(queue.waiting.size()) < queue.depth;
  if (!fits) Report(site, "queue", "finds its queue full; its depth is ", queue.depth);
  const auto [filler, emptier] = EndsOf(buffer.memory, from, to);
  HandOver(site, *running_core, buffer, Buffer::kQueued, filler, emptier);
  queue.waiting.push_back(tensor.buffer);
  return fits;
}

OPVET_MODEL Local QueuePop(Site site, int id, const Local* given) {
  Queue& queue = QueueAt(site, id);
  if (queue.waiting.empty()) Fail(site, "queue", "finds its queue empty; is an EnQue missing?");
  // A queue of depth 0 keeps no order, and waits for the tensor that it is given.
  const bool in_place = given && !queue.depth;
  auto next = queue.waiting.begin();
  if (in_place) next = std::find(next, queue.waiting.end(), given->buffer);
  if (next == queue.waiting.end())
    Fail(site, "queue", "is given a tensor that no EnQue has queued");
  const int index = *next;
  queue.waiting.erase(next);
  Buffer& buffer = running_core->buffers[index];
  Receive(site, *running_core, buffer);
  if (in_place) return *given;
  return {index, buffer.address, buffer.bytes, buffer.lease};
}

OPVET_MODEL void QueueFree(Site site, int id, const Local& tensor) {
  Buffer& buffer = OwnBuffer(site, id, tensor);
  const auto [filler, emptier] =
      EndsOf(buffer.memory, QueueAt(site, id).from, QueueAt(site, id).to);
  HandOver(site, *running_core, buffer, Buffer::kFree, emptier, filler);
}

OPVET_MODEL void QueueRetire(Site site, int id) {
  Queue& queue = QueueAt(site, id);
  Core& core = *running_core;
  for (int at = queue.first; at < queue.first + queue.count; ++at) {
    if (core.buffers[at].state == Buffer::kFree) AwaitSignal(core, core.buffers[at]);
  }
  queue.retired = true;
}

OPVET_MODEL QueueCounts QueueState(Site site, int id) {
  const Queue& queue = QueueAt(site, id);
  const auto first = running_core->buffers.begin() + queue.first;
  const auto idle = std::count_if(first, first + queue.count,
                                  [](const Buffer& each) { return each.state == Buffer::kFree; });
  return {int(queue.waiting.size()), int(idle)};
}

}  // namespace opvet::ascend
