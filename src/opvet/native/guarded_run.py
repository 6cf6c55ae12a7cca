"""One run of a kernel, in surroundings that a right kernel cannot tell from any other."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array, DType, category, precision
from opvet.findings import Finding
from opvet.native.arguments import Buffer
from opvet.native.convention import Frame
from opvet.native.worker import BadAccess, KernelDied, KernelProcess, Region

# The alignment of the widest vector registers.
ALIGNMENT = 64
# These bytes fill the stack and the heap. As floats they are huge, and of either sign.
_GARBAGE = (0x7F, 0xFE)
# These surround writable buffers. No kernel could make them of what lies around its inputs.
_CANARIES = (0xA5, 0x5A)


class Placement(Enum):
    START = auto()
    """The buffer starts right after a guard page."""
    END = auto()
    """It ends right before a guard page, however that aligns it."""
    WATCHED = auto()
    """It is aligned, and the bytes after its last full vector lie on a watched page."""


class Fill(Enum):
    HIGH, LOW, ZERO, ONE = range(4)


@dataclass(frozen=True)
class MemorySetup:
    placement: Placement
    old: Fill = Fill.HIGH
    """What each `Out` holds beforehand."""
    margins: frozenset[int] = frozenset()
    """The buffers that have the second of the two fills around them."""
    garbage: int = 0


@dataclass(frozen=True)
class GuardedRun:
    outputs: dict[int, Array]
    """The keys are the indices of the buffers."""
    printed: str = ""
    death: Finding | None = None
    access: BadAccess | None = None
    """With a death, what a guard page stopped. Without one, a write that changed a canary."""

    @property
    def failed(self) -> bool:
        return bool(self.death or self.access)

    @property
    def timed_out(self) -> bool:
        return self.death is not None and self.death.kind == "timeout"


def run_guarded(
    process: KernelProcess, buffers: Sequence[Buffer], frame: Frame, setup: MemorySetup
) -> GuardedRun:
    regions, size = [], 0
    for buffer in buffers:
        regions.append(_region(buffer, size, setup.placement))
        size += regions[-1].length
    try:
        memory = process.memory(size)
        parts = [_parts(memory, region) for region in regions]
        arrays = [
            _prepared(buffer, parts[index], setup.old, index in setup.margins)
            for index, buffer in enumerate(buffers)
        ]
        printed = process.run(regions, frame, _GARBAGE[setup.garbage])
    except KernelDied as died:
        return GuardedRun({}, death=died.finding, access=died.access)
    outputs = {index: arrays[index].copy() for index, each in enumerate(buffers) if each.is_output}
    hits = (_canary_hit(index, parts[index], index in setup.margins) for index in outputs)
    return GuardedRun(outputs, printed, access=next(filter(None, hits), None))


def byte_size(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


@cache
def filler(dtype: DType, fill: Fill) -> Array:
    """The extremes survive neither a maximum, a minimum, a mask nor a product with zero."""
    kind = category(dtype)
    extremes: Sequence[complex]
    if kind == "other":
        return np.full(dtype.itemsize, (0xFF, 0, 0, 1)[fill.value], np.uint8).view(dtype)[0, ...]
    if kind == "bool":
        extremes = True, False
    elif kind == "integer":
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        extremes = limits.max, limits.min
    else:
        extremes = np.inf, -min(precision(dtype).largest, np.finfo(np.float64).max.item())
    value = (*extremes, 0, 1)[fill.value]
    return np.array(complex(value, value) if kind == "complex" else value).astype(dtype)


def _region(buffer: Buffer, offset: int, placement: Placement) -> Region:
    size = byte_size(buffer)
    tail = size % ALIGNMENT if placement is Placement.WATCHED else 0
    start = 0 if placement is Placement.START else -(size - tail) % mmap.PAGESIZE
    length = start + size + -(start + size) % mmap.PAGESIZE
    return Region(offset, length, start, size, buffer.is_output, tail > 0)


def _parts(memory: Array, region: Region) -> tuple[Array, Array, Array]:
    """The bytes before a buffer, its own, and those after it."""
    pages, end = memory[region.offset : region.offset + region.length], region.start + region.size
    return pages[: region.start], pages[region.start : end], pages[end:]


def _prepared(buffer: Buffer, parts: tuple[Array, Array, Array], old: Fill, second: bool) -> Array:
    before, own, after = parts
    array = own.view(buffer.dtype).reshape(buffer.shape)
    array[...] = filler(buffer.dtype, old) if buffer.values is None else buffer.values
    if buffer.is_output:
        before[:] = after[:] = _CANARIES[second]
    else:
        step, value = buffer.dtype.itemsize, filler(buffer.dtype, Fill(int(second)))
        before[before.size % step :].view(buffer.dtype)[:] = value
        after[: after.size - after.size % step].view(buffer.dtype)[:] = value
    return array


def _canary_hit(index: int, parts: tuple[Array, Array, Array], second: bool) -> BadAccess | None:
    before, own, after = parts
    canary = bytes([_CANARIES[second]])
    if spoiled := len(after.tobytes().lstrip(canary)):
        return BadAccess(index, own.size + after.size - spoiled, "writes")
    if spoiled := len(before.tobytes().rstrip(canary)):
        return BadAccess(index, spoiled - 1 - before.size, "writes")
    return None
