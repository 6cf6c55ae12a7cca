"""Run a kernel once, in a memory setup that must make no difference to a correct kernel."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array, DType, category, precision
from opvet.findings import Finding
from opvet.native.arguments import Buffer
from opvet.native.convention import Frame
from opvet.native.worker import BadAccess, KernelDied, KernelProcess, Region

# This is the alignment of the widest vector registers.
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
    ALIGNED_END = auto()
    """It is aligned, and ends as near to a guard page as that allows."""


class Fill(Enum):
    HIGH, LOW, ZERO, ONE = range(4)


@dataclass(frozen=True)
class MemorySetup:
    placement: Placement
    old: Fill = Fill.HIGH
    """Each `Out` holds this value before the run."""
    margins: frozenset[int] = frozenset()
    """The buffers with these indices are surrounded by the second of the two fills."""
    garbage: int = 0
    """This chooses one of the two bytes that fill the stack and the heap."""


@dataclass(frozen=True)
class GuardedRun:
    outputs: dict[int, Array]
    """The keys are the indices of the buffers."""
    printed: str = ""
    death: Finding | None = None
    access: BadAccess | None = None
    """This is the access that a guard page stopped, or else a write that changed a canary."""
    sanitizer_error: str = ""
    """If AddressSanitizer ended the process, this is its name for the error."""

    @property
    def failed(self) -> bool:
        return bool(self.death or self.access)

    @property
    def timed_out(self) -> bool:
        return self.death is not None and self.death.kind == "timeout"


class _Parts(NamedTuple):
    """A buffer's pages split into the bytes before it, its own bytes, and those after it."""

    before: Array
    own: Array
    after: Array


class GuardedRunner:
    """A runner makes the runs of one call, and does not copy again what an earlier run copied."""

    def __init__(self, process: KernelProcess, buffers: Sequence[Buffer], frame: Frame) -> None:
        self._process, self._buffers, self._frame = process, buffers, frame
        self._memory: Array | None = None
        self._regions: list[Region] = []
        """The last run had its buffers here, and its inputs still lie there."""
        self._first_outputs: dict[int, Array] = {}

    def run(self, setup: MemorySetup) -> GuardedRun:
        regions, size = [], 0
        for buffer in self._buffers:
            regions.append(_region(buffer, size, setup.placement))
            size += regions[-1].length
        try:
            parts = self._prepare(self._process.memory(size), regions, setup)
            printed = self._process.run(regions, self._frame, _GARBAGE[setup.garbage])
        except KernelDied as died:
            return GuardedRun({}, "", died.finding, died.access, died.sanitizer_error)
        written = [index for index, buffer in enumerate(self._buffers) if buffer.is_output]
        outputs = {index: self._output(index, parts[index]) for index in written}
        hits = (_canary_hit(index, parts[index], index in setup.margins) for index in written)
        return GuardedRun(outputs, printed, access=next(filter(None, hits), None))

    def _prepare(self, memory: Array, regions: list[Region], setup: MemorySetup) -> list[_Parts]:
        """Fill each buffer and its margins."""
        filled = self._regions if memory is self._memory else []
        parts = [_parts(memory, region) for region in regions]
        for index, buffer in enumerate(self._buffers):
            if buffer.values is None:
                _fill(parts[index].own, filler(buffer.dtype, setup.old))
            elif buffer.is_output or regions[index] not in filled[index : index + 1]:
                _array(buffer, parts[index])[...] = buffer.values
            _fill_margins(buffer, parts[index], index in setup.margins)
        self._memory, self._regions = memory, regions
        return parts

    def _output(self, index: int, parts: _Parts) -> Array:
        """Copy an output before a later run overwrites it. Runs that agree share one copy."""
        array = _array(self._buffers[index], parts)
        if index not in self._first_outputs:
            return self._first_outputs.setdefault(index, array.copy())
        first = self._first_outputs[index]
        return first if same_bytes(first, array) else array.copy()


def same_bytes(one: Array, other: Array) -> bool:
    if one is other:
        return True
    words = f"u{math.gcd(one.nbytes, 8)}"
    return np.array_equal(one.reshape(-1).view(words), other.reshape(-1).view(words))


def byte_size(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


@cache
def filler(dtype: DType, fill: Fill) -> Array:
    """Return the value of a fill in a dtype.

    The two extremes give different results even through a maximum, a minimum, a mask or a product
    with zero, so a kernel cannot read old contents unnoticed.
    """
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
    padding = -size % ALIGNMENT if placement is Placement.ALIGNED_END else 0
    start = 0 if placement is Placement.START else -(size - tail + padding) % mmap.PAGESIZE
    length = start + size + -(start + size) % mmap.PAGESIZE
    return Region(offset, length, start, size, buffer.is_output, tail > 0)


def _parts(memory: Array, region: Region) -> _Parts:
    pages, end = memory[region.offset : region.offset + region.length], region.start + region.size
    return _Parts(pages[: region.start], pages[region.start : end], pages[end:])


def _array(buffer: Buffer, parts: _Parts) -> Array:
    return parts.own.view(buffer.dtype).reshape(buffer.shape)


def _fill(memory: Array, value: Array) -> None:
    """NumPy fills with integers several times as fast as with a type such as bfloat16."""
    dtype = f"u{value.itemsize}" if value.itemsize in (1, 2, 4, 8) else value.dtype
    memory.view(dtype)[:] = value.view(dtype)


def _fill_margins(buffer: Buffer, parts: _Parts, second: bool) -> None:
    before, _, after = parts
    if buffer.is_output:
        before[:] = after[:] = _CANARIES[second]
    else:
        step, value = buffer.dtype.itemsize, filler(buffer.dtype, Fill(int(second)))
        before[before.size % step :].view(buffer.dtype)[:] = value
        after[: after.size - after.size % step].view(buffer.dtype)[:] = value


def _canary_hit(index: int, parts: _Parts, second: bool) -> BadAccess | None:
    before, own, after = parts
    canary = bytes([_CANARIES[second]])
    if spoiled := len(after.tobytes().lstrip(canary)):
        return BadAccess(index, own.size + after.size - spoiled, "writes")
    if spoiled := len(before.tobytes().rstrip(canary)):
        return BadAccess(index, spoiled - 1 - before.size, "writes")
    return None
