"""Compare arrays element by element against a bound, in a fixed amount of extra memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opvet.compare.device import is_on_device, on_host
from opvet.compare.precision import Array, category, is_inexact, precision, widen

# Elements per pass: a few temporaries of this length stay in the level 2 cache.
BLOCK = 1 << 15
# On a GPU: enough to hide the cost of launching kernels.
DEVICE_BLOCK = 1 << 24
# Wrong elements kept for the message, and for guessing at a constant factor.
_KEPT = 64


@dataclass(frozen=True)
class Bound:
    """An element is right if it lies within `relative * |expected| + absolute` of expected."""

    relative: float = 0.0
    absolute: float | Array = 0.0

    def __add__(self, other: "Bound") -> "Bound":
        return Bound(self.relative + other.relative, self.absolute + other.absolute)

    def __mul__(self, factor: float) -> "Bound":
        return Bound(self.relative * factor, self.absolute * factor)

    def on_host(self) -> "Bound":
        return Bound(self.relative, on_host(self.absolute))

    def at(self, expected: Array, place: int) -> float:
        absolute = self.absolute
        if not isinstance(absolute, float | int):
            absolute = np.broadcast_to(absolute, expected.shape).flat[place].item()
        return float(self.relative * abs(expected.flat[place].item()) + absolute)


@dataclass(frozen=True)
class Box:
    """The least and greatest index, on each axis, of a set of elements."""

    first: tuple[int, ...]
    last: tuple[int, ...]

    @staticmethod
    def around(places: Array, shape: tuple[int, ...]) -> "Box":
        axes = np.unravel_index(places, shape) if shape else ()
        return Box(tuple(int(axis.min()) for axis in axes), tuple(int(axis.max()) for axis in axes))

    def __or__(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.first, other.first)), tuple(map(max, self.last, other.last)))


@dataclass(frozen=True)
class Wrong:
    """The elements that missed `bound`. `places` are flat indices of the worst, worst first."""

    count: int
    places: list[int]
    box: Box
    bound: Bound


def scan(actual: Array, expected: Array, bound: Bound, *, stop: bool = False) -> Wrong | None:
    """Find the wrong elements. With `stop`, return as soon as some are known."""
    count, box = 0, None
    worst: list[tuple[float, int]] = []
    with np.errstate(all="ignore"):
        for start, got, wanted, local in blocks(actual, expected, bound):
            places, severity = misses(got, wanted, local)
            if places.size:
                count += places.size
                around = Box.around(places + start, actual.shape)
                box = around if box is None else box | around
                top = np.argsort(-severity, kind="stable")[:_KEPT]
                found = zip((-severity[top]).tolist(), (places[top] + start).tolist(), strict=True)
                worst = sorted([*worst, *found])[:_KEPT]
                if stop:
                    break
    return None if box is None else Wrong(count, [place for _, place in worst], box, bound)


def identical(one: Array, other: Array) -> bool:
    """Test quickly for the same bits.

    The answer is False for arrays that are strided or on a GPU.
    """
    alike = (one.shape, one.dtype) == (other.shape, other.dtype) and not is_on_device(one)
    if not (alike and one.flags.c_contiguous and other.flags.c_contiguous):
        return False
    if one.size <= BLOCK:
        return one.tobytes() == other.tobytes()
    word = f"u{math.gcd(one.nbytes, 8)}"
    left, right = one.reshape(-1).view(word), other.reshape(-1).view(word)
    pieces = (slice(start, start + BLOCK * 8) for start in range(0, left.size, BLOCK * 8))
    return all((left[piece] == right[piece]).all() for piece in pieces)


def blocks(
    actual: Array, expected: Array, bound: Bound
) -> Iterator[tuple[int, Array, Array, Bound]]:
    """Cut the arrays and the bound into matching flat blocks, and yield each with its start."""
    start, per_element = 0, isinstance(bound.absolute, np.ndarray) or is_on_device(bound.absolute)
    operands: list[Any] = [actual, expected, *([bound.absolute] if per_element else [])]
    pieces: Iterable[Any]
    if is_on_device(actual):
        flat = [np.broadcast_to(array, actual.shape).ravel() for array in operands]
        starts = range(0, actual.size, DEVICE_BLOCK)
        pieces = ([array[at : at + DEVICE_BLOCK] for array in flat] for at in starts)
    else:
        pieces = np.nditer(
            operands, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=BLOCK
        )
    for got, wanted, *absolute in pieces:
        yield start, got, wanted, Bound(bound.relative, *absolute) if per_element else bound
        start += got.size


_NOTHING = (np.empty(0, np.intp), np.empty(0))


def misses(actual: Array, expected: Array, bound: Bound) -> tuple[Array, Array]:
    """Find the places in one block that miss the bound, and the multiples by which they miss it."""
    if not is_inexact(actual.dtype):
        places = np.flatnonzero(actual != expected)
        if places.size and np.any(bound.absolute):
            # As Python integers, which neither wrap around nor round.
            gaps = abs(actual[places].astype(object) - expected[places])
            places = places[~(gaps <= np.broadcast_to(bound.absolute, actual.shape)[places])]
        return places, np.ones(places.size)
    may_be_copy = actual.dtype == expected.dtype and not is_on_device(actual)
    if may_be_copy and actual.tobytes() == expected.tobytes():
        return _NOTHING
    error, allowed = error_and_allowance(actual, expected, bound)
    # Written as a difference so that an infinite bound yields NaN, which accepts nothing.
    right = error - allowed <= 0
    if right.all():
        return _NOTHING
    places = np.flatnonzero(~right)
    places = places[~_agree_beyond_range(actual[places], expected[places], allowed[places])]
    return places, np.nan_to_num(error[places] / allowed[places], nan=np.inf)


def missing(actual: Array, expected: Array, bound: Bound) -> Array:
    """Mark the elements that miss the bound."""
    mask = np.zeros(actual.size, bool)
    for start, got, wanted, local in blocks(actual, expected, bound):
        mask[start + misses(got, wanted, local)[0]] = True
    return mask.reshape(actual.shape)


def error_and_allowance(actual: Array, expected: Array, bound: Bound) -> tuple[Array, Array]:
    got, wanted = _computable(actual), _computable(expected)
    return np.abs(got - wanted), np.abs(wanted) * bound.relative + bound.absolute


def _computable(block: Array) -> Array:
    return block.astype(np.float32) if block.dtype.itemsize < 4 else block


def _agree_beyond_range(actual: Array, expected: Array, allowed: Array) -> Array:
    """Mark where NaN and infinities agree. An expected value that overflows counts as infinite."""
    got, wanted = widen(actual), widen(expected)
    agree: Array = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    if category(actual.dtype) == "complex":
        agree |= np.isinf(got) & (got == wanted.astype(actual.dtype))
        return agree
    largest = precision(actual.dtype).largest
    overflows = np.abs(wanted) + allowed > largest
    if np.isinf(np.float64(np.inf).astype(actual.dtype)):
        agree |= overflows & (got == np.copysign(np.inf, wanted))
    else:  # Formats without an infinity either saturate or give NaN, depending on the library.
        agree |= overflows & (np.isnan(got) | (got == np.copysign(largest, wanted)))
    return agree
