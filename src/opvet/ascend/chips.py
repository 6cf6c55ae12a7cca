"""Describe the chips that `--soc` can name, and their limits."""

import re
from dataclasses import dataclass, replace

from opvet.findings import UsageError

DEFAULT_SOC = "910B"
HOST_BUILD_MACROS = ("__CCE_KT_TEST__", "ASCENDC_CPU_DEBUG")
"""The vendor's build for a CPU defines these macros, and its build for the device does not."""
BLOCK_BYTES = 32
"""The hardware copies and aligns data in blocks of this size."""

_NEWEST_ARCHITECTURE = 3510
_FAMILIES = ("Ascend910_93", "Ascend910B", "Ascend910", "Ascend310P", "Ascend310B", "Ascend950")
# The guide's examples run on this many vector cores, though a launch may ask for a few more.
_DOCUMENTED_VECTOR_CORES = {2201: 48, 3510: 64}
# These sizes come from the guide to cache coherence, and from the guide to each architecture.
_L2_BYTES = 192 << 20
_CUBE_INPUT_BYTES = {"l1_size": 512 << 10, "l0_a_size": 64 << 10, "l0_b_size": 64 << 10}
_CUBE_BYTES = {
    2201: {**_CUBE_INPUT_BYTES, "l0_c_size": 128 << 10, "bt_size": 1 << 10, "fb0_size": 2 << 10},
    3510: {**_CUBE_INPUT_BYTES, "l0_c_size": 256 << 10, "bt_size": 4 << 10, "fb0_size": 4 << 10},
}


@dataclass(frozen=True)
class Chip:
    name: str
    architecture: int
    core_version: int
    macro: str
    buffer_bytes: int
    cores: int
    event_ids: int = 8
    system_workspace_bytes: int = 16 << 20
    """The part of the workspace that belongs to the system, and that `GetUserWorkspace` skips."""

    @property
    def family(self) -> str:
        """The name under which a definition declares the chip, and host code asks for it."""
        return next(each for each in _FAMILIES if self.name.startswith(each))

    @property
    def platform(self) -> dict[str, dict[str, int | str]]:
        """The figures that host code can ask for, by label and key.

        Undocumented ones are left out.
        """
        vectors = min(self.cores, _DOCUMENTED_VECTOR_CORES.get(self.architecture, self.cores))
        cubes = vectors // 2 if self.is_split else vectors
        cores: dict[str, int | str] = {
            "core_type_list": "CubeCore,VectorCore" if self.is_split else "AICore",
            "ai_core_cnt": cubes,
            "cube_core_cnt": cubes,
            "vector_core_cnt": vectors,
        }
        if self.architecture == _910B.architecture:
            cores["l2_size"] = _L2_BYTES
        return {
            "version": {
                "SoC_version": self.name,
                "Short_SoC_version": self.family,
                "NpuArch": self.architecture,
            },
            "SoCInfo": cores,
            "AICoreSpec": {"ub_size": self.buffer_bytes, **_CUBE_BYTES.get(self.architecture, {})},
        }

    @property
    def is_split(self) -> bool:
        """Whether the chip has separate cube and vector cores, each with a build of the kernel."""
        return self.is_newest or self.architecture == _910B.architecture

    @property
    def is_newest(self) -> bool:
        """Whether this is the 950, whose kernels and tests are kept in `arch35` folders."""
        return self.architecture == _NEWEST_ARCHITECTURE

    @property
    def defines(self) -> list[str]:
        """The macros with which a kernel's test is compiled."""
        return [*(f"-D{name}=1" for name in HOST_BUILD_MACROS), *self.device_defines]

    @property
    def device_defines(self) -> list[str]:
        """The macros of a build for a vector core, and the limits that the model enforces."""
        limits = (
            self.architecture,
            self.buffer_bytes,
            self.system_workspace_bytes,
            self.cores,
            self.event_ids,
        )
        vector = ["__DAV_VEC__", f"{self.macro[:-1]}VEC__"] if self.is_split else []
        values = {
            **dict.fromkeys(vector, 1),
            "__NPU_ARCH__": self.architecture,
            "__CCE_AICORE__": self.core_version,
            self.macro: 1,
            "OPVET_CHIP": ",".join(map(str, limits)),
        }
        return [f"-D{name}={value}" for name, value in values.items()]


_910B = Chip("Ascend910B1", 2201, 220, "__DAV_C220__", 192 << 10, 50)
_CHIPS = {
    r"910b[12]?|910b2c": _910B,
    r"910b[34](-1)?": replace(_910B, name="Ascend910B3", cores=40),
    r"910_93\d*|910c": replace(_910B, name="Ascend910_9391"),
    r"910(pro)?a?": Chip("Ascend910A", 1001, 100, "__DAV_C100__", 256 << 10, 32, 4, 2 << 20),
    r"310p\d?": Chip("Ascend310P1", 2002, 200, "__DAV_M200__", 256 << 10, 8, 8, 2 << 20),
    r"310b\d?": Chip("Ascend310B1", 3002, 300, "__DAV_M300__", 248 << 10, 1),
    r"950\w*|910_95\d*": Chip("Ascend950PR_9599", 3510, 310, "__DAV_C310__", 248 << 10, 72),
}


def architectures() -> dict[int, Chip]:
    """Return the first chip of each architecture, by the architecture's number."""
    return {chip.architecture: chip for chip in reversed(_CHIPS.values())}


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
