// The cores of a launch: how many of each kind a block has, and which of them is running.
#pragma once

#include "opvet/ascend/model/findings.h"

namespace opvet::ascend {

constexpr Mix kVectorsOnly = {0, 1}, kDefaultMix = {1, 2};

OPVET_MODEL int64_t BlockCount() { return machine().blocks; }
OPVET_MODEL int64_t BlockIndex() { return running_core ? running_core->block : 0; }
OPVET_MODEL int64_t SubBlockIndex() { return running_core ? running_core->sub_block : 0; }
OPVET_MODEL bool IsCubeCore() { return running_core && running_core->is_cube; }
OPVET_MODEL int64_t SubBlockCount() { return IsCubeCore() ? 1 : machine().mix.vectors; }

OPVET_MODEL void AskForMix(Mix mix) { machine().asked = mix; }
OPVET_MODEL bool NoteCubeCode() { return machine().has_cube_code = true; }
OPVET_MODEL bool NoteBuildForEachCore() { return machine().is_built_for_each_core = true; }

// Returns whether the kernel or the test has said that the launch has no cube cores.
inline bool LacksCubes() {
  const Machine& m = machine();
  return !m.mix.cubes && (m.declared || (m.asked && !m.asked->cubes));
}

// Chooses the cores of a block, until the kernel declares its own type. The test's kernel mode
// counts only if the kernel has cube instructions.
inline void ChooseMix(Site site) {
  Machine& m = machine();
  const Mix wanted = m.asked.value_or(kDefaultMix);
  m.mix = m.has_cube_code && chip.Is(Chip::k910B) ? wanted : kVectorsOnly;
  m.declared = m.declared_for_key = false;
  if (m.has_cube_code && wanted.cubes && chip.Is(Chip::k950))
    Report(site, "unsupported", "of a kernel that uses the cube is modelled only on the 910B");
  if (m.asked && wanted.cubes && !m.has_cube_code && IsNew("note", nullptr))
    Announce("note",
             "The kernel has no cube instruction, so each block runs on one vector core, "
             "whatever the kernel mode.");
}

// The device's build reads a kernel's type before the launch. Here the launch starts again.
OPVET_MODEL bool DeclareMix(Site site, Mix mix, const uint64_t* key) {
  Machine& m = machine();
  if (!running_core || (key ? *key != m.tiling_key : m.declared_for_key)) return false;
  if (!chip.Is(Chip::k910B)) return m.declared = !mix.cubes;
  m.declared = true;
  m.declared_for_key = key;
  if (mix.cubes == m.mix.cubes && mix.vectors == m.mix.vectors) return true;
  const auto is_written = [](const Allocation& each) { return !each.written.empty(); };
  if (m.restarts++ > 1 || std::any_of(m.allocations.begin(), m.allocations.end(), is_written))
    Fail(site, "unsupported", "is modelled only once, and before the kernel's first write");
  m.mix = mix;
  m.starts_again = true;
  Abandon();
}

inline void RequireOneBuild(Site site) {
  if (machine().mix.cubes && machine().is_built_for_each_core)
    Report(site, "unsupported",
           "of a kernel that tells its cores apart by #if is not modelled. ASCEND_IS_AIC is");
}

// Both kinds of core run the same source, and each leaves out the other's instructions.
OPVET_OFTEN bool IsForThisCore(Site site, bool for_cube) {
  if (for_cube == CoreAt(site).is_cube) return true;
  if (for_cube && machine().served)
    Fail(site, "unsupported", "for the cube is not modelled after REGIST_MATMUL_OBJ");
  if (for_cube && !machine().mix.cubes && !LacksCubes())
    Fail(site, "unsupported", "needs a cube core, and the kernel's type is not known. ",
         "Declare it with KERNEL_TASK_TYPE_DEFAULT");
  return false;
}

OPVET_OFTEN bool IsInCube(const Local& tensor) { return tensor.address >= kModelledBytes; }

}  // namespace opvet::ascend
