// Waits between chosen cores, which pass through a workspace in global memory.
#pragma once

#include "opvet/ascend/cores.h"

namespace opvet::ascend {

// One signal at a time passes through a slot. Two numbers tell a workspace's slots apart.
struct Slot {
  const void* workspace;
  int64_t first, second;
};

// These two do nothing on a cube core.
OPVET_MODEL void PostTo(Site site, Slot slot);
OPVET_MODEL void TakeFrom(Site site, Slot slot);
// `zeroed` is whether the caller must have cleared the blocks.
OPVET_MODEL void RequireWorkspace(Site site, Global at, int64_t blocks, bool zeroed);
OPVET_MODEL void RequireScratch(Site site, Local at, int64_t blocks);

OPVET_PART int64_t VectorCoreCount() { return BlockCount() * SubBlockCount(); }

OPVET_PART Slot FlagOf(Site site, const AscendC::GlobalTensor<int32_t>& flags, Local scratch,
                       int64_t core, int64_t event) {
  if (core < 0 || core >= VectorCoreCount() || event < 0)
    Stop(site, "capacity", "names a core that is not launched, or a negative event");
  const int64_t block = VectorCoreCount() * event + core;
  RequireWorkspace(site, flags[block * AscendC::B32_DATA_NUM_PER_BLOCK].opvet_place, 1, true);
  RequireScratch(site, scratch, 1);
  return {flags.GetPhyAddr(), core, event};
}

// The slot of the core whose turn it is.
OPVET_PART Slot TurnOf(Site site, const AscendC::GlobalTensor<int32_t>& turns, Local scratch,
                       int64_t core) {
  RequireWorkspace(site, turns.opvet_place, VectorCoreCount(), false);
  RequireScratch(site, scratch, VectorCoreCount() + 1);
  return {turns.GetPhyAddr(), core % VectorCoreCount(), -1};
}

}  // namespace opvet::ascend

namespace AscendC {

template <bool isAIVOnly = true>
OPVET_CALL void IBSet(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>& scratch,
                      int32_t core, int32_t event) {
  using namespace opvet::ascend;
  if (!IsCubeCore())
    PostTo(OPVET_HERE, FlagOf(OPVET_HERE, flags, scratch.opvet_place, core, event));
}
template <bool isAIVOnly = true>
OPVET_CALL void IBWait(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>& scratch,
                       int32_t core, int32_t event) {
  using namespace opvet::ascend;
  if (IsCubeCore()) return;
  TakeFrom(OPVET_HERE, FlagOf(OPVET_HERE, flags, scratch.opvet_place, core, event));
}

// With these three, the cores take turns in the order of their indices.
OPVET_CALL inline void InitDetermineComputeWorkspace(const GlobalTensor<int32_t>& turns,
                                                     const LocalTensor<int32_t>& scratch) {
  using namespace opvet::ascend;
  if (IsCubeCore() || GetBlockIdx()) return;
  PostTo(OPVET_HERE, TurnOf(OPVET_HERE, turns, scratch.opvet_place, 0));
}
OPVET_CALL inline void WaitPreBlock(const GlobalTensor<int32_t>& turns,
                                    const LocalTensor<int32_t>& scratch) {
  using namespace opvet::ascend;
  if (IsCubeCore()) return;
  TakeFrom(OPVET_HERE, TurnOf(OPVET_HERE, turns, scratch.opvet_place, GetBlockIdx()));
}
OPVET_CALL inline void NotifyNextBlock(const GlobalTensor<int32_t>& turns,
                                       const LocalTensor<int32_t>& scratch) {
  using namespace opvet::ascend;
  if (IsCubeCore()) return;
  PostTo(OPVET_HERE, TurnOf(OPVET_HERE, turns, scratch.opvet_place, GetBlockIdx() + 1));
}

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };

// Each core of one group waits until all of another have arrived.
template <PipeMode mode>
class GroupBarrier {
 public:
  OPVET_CALL GroupBarrier(uint8_t* workspace, uint32_t arriving, uint32_t waiting)
      : workspace_(workspace), arriving_(arriving), waiting_(waiting) {
    using namespace opvet::ascend;
    if (mode != PipeMode::MTE3_MODE) Stop(OPVET_HERE, "capacity", "takes only MTE3_MODE");
    if (uintptr_t(workspace) % kWorkspaceAlignment)
      Stop(OPVET_HERE, "alignment", "needs a workspace that starts on a multiple of 512 bytes");
    // The size of the workspace is undocumented.
    RequireWorkspace(OPVET_HERE, {workspace, workspace}, 1, true);
  }
  OPVET_CALL void Arrive(uint32_t index) {
    using namespace opvet::ascend;
    if (index >= arriving_) Stop(OPVET_HERE, "capacity", "is given an index outside its group");
    for (uint32_t each = 0; each < waiting_; ++each) PostTo(OPVET_HERE, {workspace_, index, each});
  }
  OPVET_CALL void Wait(uint32_t index) {
    using namespace opvet::ascend;
    if (index >= waiting_) Stop(OPVET_HERE, "capacity", "is given an index outside its group");
    for (uint32_t each = 0; each < arriving_; ++each)
      TakeFrom(OPVET_HERE, {workspace_, each, index});
  }

 private:
  static constexpr int kWorkspaceAlignment = 512;
  uint8_t* workspace_;
  uint32_t arriving_, waiting_;
};

}  // namespace AscendC
