"""Describe where wrong elements lie, and how they are wrong."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opvet.compare.precision import Array
from opvet.compare.scan import Box


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) if shape else "0-d"


def array_text(array: Array) -> str:
    return f"{array.dtype}, {shape_text(array.shape)}"


def index_of(shape: tuple[int, ...], place: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(place, shape)))


def element_text(name: str, shape: tuple[int, ...], place: int) -> str:
    return f"{name}{list(index_of(shape, place))}" if shape else name


def numbers_text(*values: complex) -> list[str]:
    """Write the values with five digits, or with as many more as it takes to tell them apart."""
    if all(isinstance(value, int) for value in values):
        return [str(value) for value in values]
    for digits in range(5, 18):
        if len({f"{value:.{digits - 1}g}" for value in values}) == len(set(map(repr, values))):
            break
    return [format(value + 0.0, f".{digits}") for value in values]


def region(shape: tuple[int, ...], box: Box) -> str | None:
    """Name the part of an array that a box covers, unless that is nearly all of it."""
    if math.prod(shape) == 1:
        return None
    if box.first == box.last:
        return "one element only"
    limits = [
        _limit(axis, shape, first, last)
        for axis, (first, last) in enumerate(zip(box.first, box.last, strict=True))
        if last - first + 1 <= shape[axis] / 2
    ]
    return "only " + ", and ".join(limits) if limits else None


def _limit(axis: int, shape: tuple[int, ...], first: int, last: int) -> str:
    size, count = shape[axis], last - first + 1
    noun = {1: ["element"], 2: ["row", "column"]}.get(len(shape), ["position"] * len(shape))[axis]
    where = f" on axis {axis}" if len(shape) > 2 else ""
    if count == 1:
        return f"{noun} {first} of {size}{where}" + (", the last" if last == size - 1 else "")
    if last == size - 1:
        return f"the last {count} of {size} {noun}s{where} (a loop's tail?)"
    if first == 0:
        return f"the first {count} of {size} {noun}s{where}"
    return f"{noun}s {first} to {last} of {size}{where}"


def factor_text(factor: float, scatter: float) -> str:
    """Describe a constant factor, whose relative uncertainty is `scatter`."""
    if factor == 0:
        return "zero where it should not be"
    if math.isclose(factor, -1, rel_tol=max(scatter, 1e-3)):
        return "the sign is flipped"
    digits = 3 + max(0, -math.floor(math.log10(abs(factor - 1) or 1)))
    digits = max(2, min(digits, math.ceil(-math.log10(scatter))))
    return f"a constant factor: {factor:.{digits}g} times the right value"


def rearrangement(array: Array, is_right: Callable[[Array], bool]) -> str | None:
    """Name a reordering of `array` that would make it right, if there is one."""
    return next((text for text, other in _rearranged(array) if is_right(other)), None)


def _rearranged(array: Array) -> Iterator[tuple[str, Array]]:
    if array.ndim >= 2:
        *batch, rows, columns = array.shape
        yield "transposed", array.reshape(*batch, columns, rows).swapaxes(-1, -2)
        if rows != columns:
            yield "transposed", array.swapaxes(-1, -2).reshape(array.shape)
    for axis in range(array.ndim):
        yield f"reversed along axis {axis}", np.flip(array, axis)
    if np.iscomplexobj(array) and array.size <= 1 << 20:  # The only candidate that is a copy.
        yield "conjugated", array.conj()
