// Signals through a workspace. They travel as flags do, under ids that no flag has.
#pragma once

#include <tuple>

#include "opvet/ascend/model/signals.h"
#include "opvet/ascend/ordering.h"

namespace opvet::ascend {

OPVET_RARE inline int IdOf(Slot slot) {
  static std::map<std::tuple<const void*, int64_t, int64_t>, int> ids;
  const int next = kCrossCoreIds + ids.size();
  return ids.try_emplace({slot.workspace, slot.first, slot.second}, next).first->second;
}

OPVET_RARE OPVET_MODEL void PostTo(Site site, Slot slot) {
  const Inside inside;
  Core& core = CoreAt(site);
  if (core.is_cube) return;
  RequireAllResident(site);
  Barrier(site, PIPE_ALL);
  machine().arrived.emplace(MailboxOf(core, IdOf(slot)),
                            Signal{KnownAfter(core, kScalar), site, core.index});
}

OPVET_RARE OPVET_MODEL void TakeFrom(Site site, Slot slot) {
  const Inside inside;
  Core& core = CoreAt(site);
  if (core.is_cube) return;
  RequireAllResident(site);
  AwaitPipe(core, kInbound);  // It reads the workspace with a copy, and waits for that.
  TakeSignal(site, core, IdOf(slot));
}

OPVET_RARE OPVET_MODEL void RequireWorkspace(Site site, Global at, int64_t blocks, bool zeroed) {
  const Inside inside;
  if (zeroed) return RequireZeroedFlags(site, at, blocks);
  CheckGlobal(site, Owner(at.base), at.address, 0, blocks * kBlockBytes, true, 0);
}

OPVET_RARE OPVET_MODEL void RequireScratch(Site site, Local at, int64_t blocks) {
  const Inside inside;
  CheckOperand(site, at, 0, blocks * kBlockBytes, true, kBlockBytes);
}

}  // namespace opvet::ascend
