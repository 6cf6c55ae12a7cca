"""The chips that `--soc` can name, and their limits."""

import re
from dataclasses import dataclass, replace

from opvet.findings import UsageError

DEFAULT_SOC = "910B"


@dataclass(frozen=True)
class Chip:
    name: str
    architecture: int
    core_version: int
    macro: str
    buffer_bytes: int
    cores: int
    event_ids: int = 8

    @property
    def is_newest(self) -> bool:
        """Its kernels and tests are kept apart, in `arch35` folders."""
        return self.architecture == 3510

    @property
    def defines(self) -> list[str]:
        """What the vendor's host build defines, then the limits that the model enforces."""
        # Select keeps its scratch in the last 8 KiB. The newest chip's are not counted above.
        reserved = 0 if self.is_newest else 8 << 10
        # The types that each instruction takes are known for this architecture only.
        type_rules = int(self.architecture == _910B.architecture)
        limits = self.buffer_bytes, reserved, self.cores, self.event_ids, type_rules
        values = {
            "__CCE_KT_TEST__": 1,
            "ASCENDC_CPU_DEBUG": 1,
            "__NPU_ARCH__": self.architecture,
            "__CCE_AICORE__": self.core_version,
            self.macro: 1,
            "OPVET_CHIP": ",".join(map(str, limits)),
        }
        return [f"-D{name}={value}" for name, value in values.items()]


_910B = Chip("Ascend910B1", 2201, 220, "__DAV_C220__", (192 << 10) - 256, 50)
_CHIPS = {
    r"910b[12]?|910b2c": _910B,
    r"910b[34](-1)?": replace(_910B, name="Ascend910B3", cores=40),
    r"910_93\d*|910c": replace(_910B, name="Ascend910_9391"),
    r"910(pro)?a?": Chip("Ascend910A", 1001, 100, "__DAV_C100__", 256 << 10, 32, event_ids=4),
    r"310p\d?": Chip("Ascend310P1", 2002, 200, "__DAV_M200__", 256 << 10, 8),
    r"310b\d?": Chip("Ascend310B1", 3002, 300, "__DAV_M300__", 248 << 10, 1),
    r"950\w*|910_95\d*": Chip("Ascend950PR_9599", 3510, 310, "__DAV_C310__", 248 << 10, 72),
}


def known_chip(soc: str) -> Chip | None:
    name = soc.lower().removeprefix("ascend")
    return next((chip for names, chip in _CHIPS.items() if re.fullmatch(names, name)), None)


def chip_named(soc: str) -> Chip:
    if chip := known_chip(soc):
        return chip
    raise UsageError(
        f"{soc!r} is no chip that opvet knows. "
        "Choose from 910B, 910B3, 910_93, 910, 310P, 310B and 950."
    )
