// Cores, the workspace, and synchronisation within a core and between cores.
#pragma once

#include "opvet/ascend/tensors.h"

// One build serves both kinds of core, so these are decided as the kernel runs.
#define ASCEND_IS_AIC (opvet::ascend::IsCubeCore())
#define ASCEND_IS_AIV (!opvet::ascend::IsCubeCore())
#define ASCEND_IS_NOT_AIC ASCEND_IS_AIV
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC

// These are declarations, so that they may stand outside a function too.
#define OPVET_JOIN(first, second) first##second
#define OPVET_UNUSED(number) [[maybe_unused]] const bool OPVET_JOIN(opvet_declared_, number)
#define KERNEL_TASK_TYPE_DEFAULT(type) OPVET_UNUSED(__COUNTER__) = opvet::ascend::DeclareType(type);
#define KERNEL_TASK_TYPE(key, type) \
  OPVET_UNUSED(__COUNTER__) = opvet::ascend::DeclareType(type, key);
// device_build.py puts this at the end of a file that tests __DAV_C220_CUBE__ or its like.
#define OPVET_BUILT_FOR_EACH_CORE OPVET_UNUSED(__COUNTER__) = opvet::ascend::NoteBuildForEachCore();

enum KernelMetaType {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_MIX_AIC_1_2,
  KERNEL_TYPE_AICORE,
  KERNEL_TYPE_VECTORCORE,
  KERNEL_TYPE_MIX_AICORE,
  KERNEL_TYPE_MIX_VECTOR_CORE,
  KERNEL_TYPE_MAX
};

// An event holds the numbers of its two pipes, in four bits each.
#define OPVET_EVENT(from, to) from##_##to = PIPE_##from * 16 + PIPE_##to

namespace AscendC {

enum class HardEvent : uint8_t {
  OPVET_EVENT(S, V),
  OPVET_EVENT(S, MTE2),
  OPVET_EVENT(S, MTE3),
  OPVET_EVENT(V, S),
  OPVET_EVENT(V, V),
  OPVET_EVENT(V, MTE2),
  OPVET_EVENT(V, MTE3),
  OPVET_EVENT(MTE2, S),
  OPVET_EVENT(MTE2, V),
  OPVET_EVENT(MTE2, MTE3),
  OPVET_EVENT(MTE3, S),
  OPVET_EVENT(MTE3, V),
  OPVET_EVENT(MTE3, MTE2),
  OPVET_EVENT(MTE2, MTE1),
  OPVET_EVENT(MTE1, MTE2),
  OPVET_EVENT(MTE1, MTE3),
  OPVET_EVENT(MTE3, MTE1),
  OPVET_EVENT(MTE1, M),
  OPVET_EVENT(M, MTE1),
  OPVET_EVENT(MTE2, M),
  OPVET_EVENT(M, MTE2),
  OPVET_EVENT(M, FIX),
  OPVET_EVENT(FIX, M),
  OPVET_EVENT(MTE1, FIX),
  OPVET_EVENT(FIX, MTE1),
  OPVET_EVENT(MTE2, FIX),
  OPVET_EVENT(FIX, MTE2),
  OPVET_EVENT(MTE3, FIX),
  OPVET_EVENT(FIX, MTE3),
  OPVET_EVENT(FIX, FIX),
  OPVET_EVENT(FIX, S),
  OPVET_EVENT(M, S),
  OPVET_EVENT(M, V),
  OPVET_EVENT(V, M),
  OPVET_EVENT(FIX, V),
  OPVET_EVENT(V, FIX),
  OPVET_EVENT(MTE1, V),
  OPVET_EVENT(V, MTE1),
};
using TEventID = int8_t;

}  // namespace AscendC

#undef OPVET_EVENT

namespace opvet::ascend {
constexpr pipe_t SourceOf(AscendC::HardEvent event) { return pipe_t(int(event) / 16); }
constexpr pipe_t TargetOf(AscendC::HardEvent event) { return pipe_t(int(event) % 16); }

template <int64_t (*read)()>
struct Register {
  operator int64_t() const { return read(); }
};

inline int64_t CoreType() { return IsCubeCore() ? AscendC::AIC : AscendC::AIV; }

constexpr Mix MixOf(KernelMetaType type) {
  if (type == KERNEL_TYPE_AIC_ONLY || type == KERNEL_TYPE_MIX_AIC_1_0) return {1, 0};
  if (type == KERNEL_TYPE_MIX_AIC_1_1) return {1, 1};
  return type == KERNEL_TYPE_MIX_AIC_1_2 ? Mix{1, 2} : Mix{0, 1};
}
OPVET_CALL inline bool DeclareType(KernelMetaType type) {
  return DeclareMix(OPVET_SITE("KERNEL_TASK_TYPE_DEFAULT"), MixOf(type), nullptr);
}
OPVET_CALL inline bool DeclareType(KernelMetaType type, uint64_t key) {
  return DeclareMix(OPVET_SITE("KERNEL_TASK_TYPE"), MixOf(type), &key);
}

// Each cube instruction names this variable, so the model knows before the first launch whether the
// program uses the cube.
template <typename>
inline const bool kCubeCode = NoteCubeCode();
}  // namespace opvet::ascend

OPVET_CALL inline void set_flag(pipe_t from, pipe_t to, int32_t id) {
  opvet::ascend::RaiseFlag(OPVET_HERE, from, to, id);
}
OPVET_CALL inline void wait_flag(pipe_t from, pipe_t to, int32_t id) {
  opvet::ascend::AwaitFlag(OPVET_HERE, from, to, id);
}
OPVET_CALL inline void pipe_barrier(pipe_t pipe) { opvet::ascend::Barrier(OPVET_HERE, pipe); }

inline constexpr opvet::ascend::Register<opvet::ascend::CoreType> g_coreType;

// The device's compiler has these built in.
namespace opvet::builtins {
inline constexpr ascend::Register<ascend::BlockIndex> block_idx;
inline constexpr ascend::Register<ascend::BlockCount> block_num;
}  // namespace opvet::builtins

namespace AscendC {

inline int64_t GetBlockNum() { return opvet::ascend::BlockCount(); }
inline int64_t GetSubBlockIdx() { return opvet::ascend::SubBlockIndex(); }
inline int64_t GetSubBlockNum() { return opvet::ascend::SubBlockCount(); }
inline int64_t GetTaskRation() { return GetSubBlockNum(); }
inline int64_t GetTaskRatio() { return GetSubBlockNum(); }
inline int64_t GetBlockIdx() {
  return opvet::ascend::BlockIndex() * GetSubBlockNum() + GetSubBlockIdx();
}
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

inline void SetSysWorkspace(uint8_t* workspace) { opvet::ascend::SystemWorkspace(workspace); }
inline void SetSysWorkspaceForce(uint8_t* workspace) { opvet::ascend::SystemWorkspace(workspace); }
inline uint8_t* GetSysWorkSpacePtr() { return opvet::ascend::SystemWorkspace(nullptr); }
inline uint8_t* GetUserWorkspace(uint8_t* workspace) {
  return opvet::ascend::UserWorkspace(workspace);
}

template <HardEvent event>
OPVET_CALL void SetFlag(int32_t id) {
  opvet::ascend::RaiseFlag(OPVET_HERE, opvet::ascend::SourceOf(event),
                           opvet::ascend::TargetOf(event), id);
}
template <HardEvent event>
OPVET_CALL void WaitFlag(int32_t id) {
  opvet::ascend::AwaitFlag(OPVET_HERE, opvet::ascend::SourceOf(event),
                           opvet::ascend::TargetOf(event), id);
}
template <pipe_t pipe>
OPVET_CALL void PipeBarrier() {
  opvet::ascend::Barrier(OPVET_HERE, pipe);
}

template <pipe_t from, pipe_t to>
class TQueSync {
 public:
  OPVET_CALL void SetFlag(TEventID id) { opvet::ascend::RaiseFlag(OPVET_HERE, from, to, id); }
  OPVET_CALL void WaitFlag(TEventID id) { opvet::ascend::AwaitFlag(OPVET_HERE, from, to, id); }
};

template <bool isAIVOnly = true>
OPVET_CALL void SyncAll() {
  opvet::ascend::Rendezvous(OPVET_HERE, !isAIVOnly, nullptr, 0);
}
template <bool isAIVOnly = true>
OPVET_CALL void SyncAll(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&,
                        int32_t cores = 0) {
  opvet::ascend::Rendezvous(OPVET_HERE, !isAIVOnly, &flags.opvet_place, cores);
}

template <uint8_t mode, pipe_t pipe>
OPVET_CALL void CrossCoreSetFlag(uint16_t id) {
  opvet::ascend::SignalCores(OPVET_HERE, mode, pipe, id);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
OPVET_CALL void CrossCoreWaitFlag(uint16_t id) {
  opvet::ascend::AwaitCores(OPVET_HERE, id);
}

// The guide uses these two for flags between a cube core and its vector cores.
template <pipe_t pipe>
OPVET_CALL void NotifyEvent(uint16_t id) {
  opvet::ascend::SignalCores(OPVET_HERE, 2, pipe, id);
}
OPVET_CALL inline void WaitEvent(uint16_t id) { opvet::ascend::AwaitCores(OPVET_HERE, id); }

// These order a kernel against its neighbours in a SuperKernel, and a test launches it alone.
template <auto... pipes>
void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

inline void InitSocState() {
  using namespace opvet::ascend;
  SetAtomic(nullptr, Type::kOther);
  SetCounterMode(false);
  SetMask({Extent::kBits, true, 0, {FULL_MASK, FULL_MASK}, 0});
}

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

template <typename T, CacheLine line, DcciDst where = DcciDst::CACHELINE_OUT, typename Tensor>
OPVET_CALL void DataCacheCleanAndInvalid(const Tensor& tensor) {
  const void* address = nullptr;
  if constexpr (std::is_same_v<Tensor, GlobalTensor<typename Tensor::PrimType>>)
    opvet::ascend::NotePoll(OPVET_HERE, address = tensor.opvet_place.address);
  if (where != DcciDst::CACHELINE_UB)
    opvet::ascend::FlushCache(OPVET_HERE, address, line == CacheLine::ENTIRE_DATA_CACHE);
}

}  // namespace AscendC

using AscendC::GetSysWorkSpacePtr;
