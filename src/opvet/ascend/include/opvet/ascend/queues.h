// TPipe, and the buffers and queues that it hands out.
#pragma once

#include "opvet/ascend/cores.h"

namespace AscendC {

// Hints for the compiler, with no effect on a vector queue's results.
struct TQueConfig {
  bool nd2nz = false, nz2nd = false, scmBlockGroup = false;
  uint32_t bufferLen = 0, bufferNumber = 0, consumerSize = 0;
  TPosition consumer[8] = {};
  bool enableStaticEvtId = false, enableLoopQueue = false;
};

template <TPosition position, uint32_t most_buffers = 4>
class TBufPool;

template <TPosition from, TPosition to, int32_t depth, auto mask = 0>
class TQueBind {
 public:
  template <typename T>
  OPVET_CALL LocalTensor<T> AllocTensor() {
    return LocalTensor<T>(opvet::ascend::QueueAllocate(OPVET_HERE, id_));
  }
  template <typename T>
  OPVET_CALL void AllocTensor(LocalTensor<T>& tensor) {
    tensor.opvet_place = opvet::ascend::QueueAllocate(OPVET_HERE, id_);
  }
  template <typename T>
  OPVET_CALL bool EnQue(const LocalTensor<T>& tensor) {
    return opvet::ascend::QueuePush(OPVET_HERE, id_, tensor.opvet_place, from, to);
  }
  template <TPosition source, TPosition target, typename T>
  OPVET_CALL bool EnQue(const LocalTensor<T>& tensor) {
    return opvet::ascend::QueuePush(OPVET_HERE, id_, tensor.opvet_place, source, target);
  }
  template <typename T>
  OPVET_CALL LocalTensor<T> DeQue() {
    return LocalTensor<T>(opvet::ascend::QueuePop(OPVET_HERE, id_));
  }
  template <TPosition source, TPosition target, typename T>
  OPVET_CALL LocalTensor<T> DeQue() {
    return LocalTensor<T>(opvet::ascend::QueuePop(OPVET_HERE, id_));
  }
  template <typename T>
  OPVET_CALL void DeQue(LocalTensor<T>& tensor) {
    tensor.opvet_place = opvet::ascend::QueuePop(OPVET_HERE, id_, &tensor.opvet_place);
  }
  // For a kernel that still has the tensor, and only waits for it.
  OPVET_CALL void DeQue() { opvet::ascend::QueuePop(OPVET_HERE, id_); }
  template <typename T>
  OPVET_CALL void FreeTensor(const LocalTensor<T>& tensor) {
    opvet::ascend::QueueFree(OPVET_HERE, id_, tensor.opvet_place);
  }
  OPVET_CALL void FreeAllEvent() { opvet::ascend::QueueRetire(OPVET_HERE, id_); }

  OPVET_CALL int32_t GetTensorCountInQue() {
    return opvet::ascend::QueueState(OPVET_HERE, id_).queued;
  }
  OPVET_CALL bool HasTensorInQue() { return opvet::ascend::QueueState(OPVET_HERE, id_).queued; }
  OPVET_CALL bool HasIdleBuffer() { return opvet::ascend::QueueState(OPVET_HERE, id_).idle; }
  OPVET_CALL bool VacantInQue() {
    return opvet::ascend::QueueState(OPVET_HERE, id_).queued < depth;
  }

 private:
  friend class TPipe;
  template <TPosition, uint32_t>
  friend class TBufPool;
  int id_ = 0;
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue
    : public TQueBind<position == TPosition::VECIN ? TPosition::GM : position,
                      position == TPosition::VECOUT ? TPosition::GM : position, depth, mask> {};

template <TPosition position = TPosition::VECCALC>
class TBuf {
 public:
  template <typename T>
  OPVET_CALL LocalTensor<T> Get() {
    return LocalTensor<T>(opvet::ascend::BufferPart(OPVET_HERE, whole_, 0, whole_.bytes));
  }
  template <typename T>
  OPVET_CALL LocalTensor<T> Get(uint32_t size) {
    return LocalTensor<T>(opvet::ascend::BufferPart(OPVET_HERE, whole_, 0, size * sizeof(T)));
  }
  template <typename T>
  OPVET_CALL LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset) {
    return LocalTensor<T>(opvet::ascend::BufferPart(OPVET_HERE, whole_, offset, size * sizeof(T)));
  }
  // A TBuf takes the calls of a queue too, which then order nothing.
  template <typename T>
  OPVET_CALL LocalTensor<T> AllocTensor() {
    return LocalTensor<T>(opvet::ascend::BufferPart(OPVET_HERE, whole_, 0, whole_.bytes));
  }
  template <typename T>
  void FreeTensor(const LocalTensor<T>&) {}

 private:
  friend class TPipe;
  template <TPosition, uint32_t>
  friend class TBufPool;
  opvet::ascend::Local whole_;
};

// A part of a memory, which can share its bytes with another that is used at other times.
template <TPosition position, uint32_t most_buffers>
class TBufPool {
 public:
  static constexpr TPosition poolPos = position;

  template <TPosition from, TPosition to, int32_t depth, auto mask>
  OPVET_CALL bool InitBuffer(TQueBind<from, to, depth, mask>& queue, uint8_t buffers,
                             uint32_t bytes) {
    queue.id_ = MakeQueue(OPVET_HERE, from, to, depth, buffers, bytes, &opvet_pool);
    return true;
  }
  template <TPosition where>
  OPVET_CALL bool InitBuffer(TBuf<where>& buffer, uint32_t bytes) {
    buffer.whole_ = MakeBuffer(OPVET_HERE, bytes, where, &opvet_pool);
    return true;
  }
  template <typename Part>
  OPVET_CALL bool InitBufPool(Part& part, uint32_t bytes) {
    part.opvet_pool.whole = MakeBuffer(OPVET_HERE, bytes, Part::poolPos, &opvet_pool);
    return true;
  }
  template <typename Part, typename Other>
  OPVET_CALL bool InitBufPool(Part& part, uint32_t bytes, Other& shared) {
    return SharePool(OPVET_HERE, part.opvet_pool, bytes, shared.opvet_pool), true;
  }
  OPVET_CALL void Reset() { ResetPool(OPVET_HERE, opvet_pool); }

  opvet::ascend::Pool opvet_pool = {most_buffers};
};

class TPipe {
 public:
  OPVET_CALL TPipe() { opvet::ascend::OpenPipe(OPVET_HERE, this); }
  OPVET_CALL ~TPipe() { opvet::ascend::ResetPipe(OPVET_HERE, this, true); }
  OPVET_CALL void Init() { opvet::ascend::OpenPipe(OPVET_HERE, this); }
  OPVET_CALL void Destroy() { opvet::ascend::ResetPipe(OPVET_HERE, this, true); }
  OPVET_CALL void Reset() { opvet::ascend::ResetPipe(OPVET_HERE, this, false); }

  template <TPosition from, TPosition to, int32_t depth, auto mask>
  OPVET_CALL bool InitBuffer(TQueBind<from, to, depth, mask>& queue, uint8_t buffers,
                             uint32_t bytes) {
    queue.id_ = opvet::ascend::MakeQueue(OPVET_HERE, from, to, depth, buffers, bytes);
    return true;
  }
  template <TPosition position>
  OPVET_CALL bool InitBuffer(TBuf<position>& buffer, uint32_t bytes) {
    buffer.whole_ = opvet::ascend::MakeBuffer(OPVET_HERE, bytes, position);
    return true;
  }
  template <typename Part>
  OPVET_CALL bool InitBufPool(Part& part, uint32_t bytes) {
    part.opvet_pool.whole = MakeBuffer(OPVET_HERE, bytes, Part::poolPos);
    return true;
  }
  template <typename Part, typename Other>
  OPVET_CALL bool InitBufPool(Part& part, uint32_t bytes, Other& shared) {
    return SharePool(OPVET_HERE, part.opvet_pool, bytes, shared.opvet_pool), true;
  }

  OPVET_CALL TEventID FetchEventID(HardEvent event) { return Event(OPVET_HERE, event, false); }
  template <HardEvent event>
  OPVET_CALL TEventID FetchEventID() {
    return Event(OPVET_HERE, event, false);
  }
  template <HardEvent event>
  OPVET_CALL TEventID AllocEventID() {
    return Event(OPVET_HERE, event, true);
  }
  template <HardEvent event>
  OPVET_CALL void ReleaseEventID(TEventID id) {
    opvet::ascend::ReturnEvent(OPVET_HERE, opvet::ascend::SourceOf(event),
                               opvet::ascend::TargetOf(event), id);
  }

 private:
  static TEventID Event(opvet::ascend::Site site, HardEvent event, bool take) {
    return FreeEvent(site, opvet::ascend::SourceOf(event), opvet::ascend::TargetOf(event), take);
  }
};

// Hands out consecutive tensors to a kernel that has no TPipe.
template <Hardware hardware = Hardware::UB>
class LocalMemAllocator {
 public:
  template <typename T, uint32_t size>
  OPVET_CALL LocalTensor<T> Alloc() {
    return Take<T>(OPVET_HERE, size);
  }
  template <TPosition position, typename T, uint32_t size>
  OPVET_CALL LocalTensor<T> Alloc() {
    return Take<T>(OPVET_HERE, size);
  }
  template <typename T>
  OPVET_CALL LocalTensor<T> Alloc(uint32_t size) {
    return Take<T>(OPVET_HERE, size);
  }
  template <TPosition position, typename T>
  OPVET_CALL LocalTensor<T> Alloc(uint32_t size) {
    return Take<T>(OPVET_HERE, size);
  }
  uint32_t GetCurAddr() const { return next_; }

 private:
  template <typename T>
  LocalTensor<T> Take(opvet::ascend::Site site, int64_t size) {
    constexpr TPosition kPositions[] = {TPosition::GM, TPosition::VECCALC,  TPosition::A1,
                                        TPosition::A2, TPosition::B2,       TPosition::CO1,
                                        TPosition::C2, TPosition::C2PIPE2GM};
    const opvet::ascend::Local place =
        PlaceBuffer(site, next_, size * sizeof(T), kPositions[int(hardware)]);
    next_ += (place.bytes + ONE_BLK_SIZE - 1) / ONE_BLK_SIZE * ONE_BLK_SIZE;
    return LocalTensor<T>(place);
  }
  uint32_t next_ = 0;
};

template <typename T, TPosition position>
OPVET_CALL bool PopStackBuffer(LocalTensor<T>& tensor) {
  tensor.opvet_place = opvet::ascend::SpareBuffer(OPVET_HERE);
  return true;
}

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(opvet::ascend::CurrentPipe());
}

namespace AscendC {
using ::GetTPipePtr;
}
