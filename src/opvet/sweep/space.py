"""Describe the valid inputs of an operator, and draw ordinary ones from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from opvet.compare.precision import Array, category, typical, widen
from opvet.findings import UsageError
from opvet.sweep.structure import Packing
from opvet.sweep.subject import Arrays

Shape: TypeAlias = tuple[int, ...]
Dim: TypeAlias = tuple[int, int]
"""An input's position and one of its axes.

Axes count from the end, so leading ones may be added.
"""

# This is prime and exceeds four of the widest vectors, so a loop of this length has a body and a
# tail.
VECTOR = 67
# No derived input, or output of one, has more elements.
MOST_ELEMENTS = 1 << 20
# New values are drawn from a sample of about this many of the example's.
_POOL = 4096
# No ordinary value is below this share of a typical one.
_NEAR_ZERO = 1 / 16
_LARGEST = float(np.finfo(np.float64).max)


class Role(Enum):
    DATA = auto()
    CHOICE = auto()
    """An index or a label takes the example's values, or others that are known to be valid."""
    PATTERN = auto()
    """A mask or a transform is the example's, stretched to the new shape."""
    OFFSETS = auto()
    """The bounds of packed sequences follow the length of the axis that they divide."""
    PARAMETER = auto()
    """A parameter's values vary, but its module decides its shape and layout."""
    FIXED = auto()


@dataclass(frozen=True)
class Domain:
    low: float = -math.inf
    high: float = math.inf
    takes_nan: bool = True
    into: Callable[[Array], Array] | None = None
    """Maps any array to one that the operator accepts."""
    fixed: bool = False

    @staticmethod
    def of(given: Any) -> "Domain":
        if isinstance(given, str) and given in _NAMED:
            return _NAMED[given]
        if callable(given):
            return Domain(into=given)
        pair = isinstance(given, tuple | list) and len(given) == 2
        if pair and all(isinstance(end, int | float) for end in given) and given[0] <= given[1]:
            return Domain(given[0], given[1], takes_nan=False)
        raise UsageError(
            f"A domain is (low, high), a function, or one of {', '.join(map(repr, _NAMED))}; "
            f"not {given!r}."
        )

    def holds(self, array: Array) -> Array:
        values = widen(array).real
        return np.asarray(
            (values >= self.low) & (values <= self.high) | np.isnan(values) & self.takes_nan
        )


_NAMED = {
    "finite": Domain(-_LARGEST, _LARGEST, takes_nan=False),
    "positive": Domain(5e-324, math.inf, takes_nan=False),
    "sorted": Domain(into=lambda array: np.sort(array) if array.ndim else array),
    "fixed": Domain(fixed=True),
}


@dataclass(frozen=True)
class Group:
    """Axes that must have one length."""

    dims: tuple[Dim, ...]
    step: int = 1
    """The length must be a multiple of this."""
    least: int = 0
    most: int = MOST_ELEMENTS
    """Beyond this length the outputs would be too large."""

    def length(self, shapes: Sequence[Shape]) -> int:
        index, axis = self.dims[0]
        return shapes[index][axis]

    def resized(self, shapes: Sequence[Shape], length: int) -> list[Shape]:
        changed = [list(shape) for shape in shapes]
        for index, axis in self.dims:
            changed[index][axis] = -(-max(length, self.least) // self.step) * self.step
        return [tuple(shape) for shape in changed]


@dataclass
class Space:
    example: Arrays
    roles: list[Role]
    domains: dict[int, Domain]
    random: np.random.Generator
    base: list[Shape]
    """The example's shapes, or smaller ones if those are large."""
    groups: list[Group] = field(default_factory=list)
    parted: list[Group] = field(default_factory=list)
    """Axes that are equally long in the example, and have turned out to be independent."""
    masks: dict[int, tuple[float, float]] = field(default_factory=dict)
    structured: set[int] = field(default_factory=set)
    """The inputs whose rows have an invariant, such as a sum of one."""
    packings: dict[int, Packing] = field(default_factory=dict)
    targets: dict[int, Group] = field(default_factory=dict)
    """The axis that each index is known to point into."""
    _pools: dict[int, Array] = field(default_factory=dict)
    _parameters: dict[int, Array] = field(default_factory=dict)

    @property
    def free(self) -> list[int]:
        """The inputs whose shapes may vary."""
        return self.having(Role.DATA, Role.CHOICE, Role.PATTERN)

    def having(self, *roles: Role) -> list[int]:
        return [index for index, role in enumerate(self.roles) if role in roles]

    def fits(self, shapes: Sequence[Shape], elements: int = MOST_ELEMENTS) -> bool:
        return all(math.prod(shapes[at]) <= elements for at in self.free)

    def data(self, *categories: str) -> list[int]:
        return [
            index
            for index, array in enumerate(self.example)
            if self.roles[index] is Role.DATA and category(array.dtype) in categories
        ]

    def all_at(self, length: int) -> list[Shape]:
        """Return the base shapes, with every axis that may vary cut to this length."""
        shapes = self.base
        for group in self.groups:
            shapes = group.resized(shapes, min(length, group.length(shapes)))
        return shapes

    def draw(self, shapes: Sequence[Shape]) -> list[Array]:
        """Draw new values that are spread like the example's."""
        kept = self._parameters  # Parameters may be large, so they are drawn only once.
        arrays = [
            kept[at] if at in kept else self._ordinary(at, shapes) for at in range(len(shapes))
        ]
        kept.update({at: arrays[at] for at in self.having(Role.PARAMETER)})
        return self.confined(arrays, dict(enumerate(arrays)))

    def confined(self, ordinary: Arrays, changed: Mapping[int, Array]) -> list[Array]:
        """Apply the changes to `ordinary`, as far as they keep the inputs valid."""
        arrays = list(ordinary)
        for index, values in changed.items():
            array = np.asarray(values).astype(self.example[index].dtype, order="C")
            if self.roles[index] is Role.CHOICE and (room := self._room(index, ordinary)):
                array = np.where(array >= room, array.astype(np.int64) % room, array)
                array = array.astype(self.example[index].dtype)
            if domain := self.domains.get(index):
                if domain.into:
                    array = np.asarray(domain.into(widen(array))).astype(array.dtype, order="C")
                array = np.where(domain.holds(array), array, ordinary[index])
            arrays[index] = array
        for index, packing in self.packings.items():
            arrays[index] = packing.fitted(arrays[index], arrays)
        return arrays

    def points_outside(self, arrays: Arrays) -> bool:
        """Whether an index may be left with nothing to point at."""
        indices = self.having(Role.CHOICE)
        return any(arrays[at].size and self._room(at, arrays) == 0 for at in indices)

    def _room(self, index: int, arrays: Arrays) -> int | None:
        """Return the exclusive limit of these indices, if an axis that they fit has changed."""
        pool = self.pool(index)
        # A length may equal its axis, which an index may not.
        rooms = [
            now + int(pool[-1] == was)
            for at, (before, after) in enumerate(zip(self.example, arrays, strict=True))
            for was, now in zip(before.shape[::-1], after.shape[::-1], strict=False)
            if at != index and now <= pool[-1] <= was and now < was
        ]
        reach = self._reach(index, [array.shape for array in arrays])
        return reach or min(rooms, default=None)

    def _reach(self, index: int, shapes: Sequence[Shape]) -> int:
        """Return the length of the axis that an index points into, or 0 unless it has grown."""
        target = self.targets.get(index)
        length = target.length(shapes) if target and all(shapes[at] for at, _ in target.dims) else 0
        top = np.iinfo(self.example[index].dtype).max
        return min(length, top) if length > self.pool(index)[-1] + 1 else 0

    def _ordinary(self, index: int, shapes: Sequence[Shape]) -> Array:
        example, role, shape = self.example[index], self.roles[index], shapes[index]
        if role in (Role.FIXED, Role.OFFSETS):
            return example
        if role is Role.PATTERN:
            return _stretched(example, shape)
        pool, kind = self.pool(index), category(example.dtype)
        if role is Role.CHOICE or kind == "bool":
            values = self.random.choice(pool, shape)
            if role is Role.CHOICE and (reach := self._reach(index, shapes)):
                anywhere = self.random.integers(pool[pool >= 0].min(initial=1), reach, shape)
                anywhere.flat[-1:] = reach - 1
                values = np.where(values < 0, values, anywhere)
        elif kind == "integer":
            values = self.random.integers(pool[0], pool[-1], shape, pool.dtype, endpoint=True)
            values = np.where((values == 0) & pool.all(), pool[-1], values)
        elif kind == "complex":
            values = self._spread_as(pool, shape) + 1j * self._spread_as(pool, shape)
        else:
            values = self._spread_as(pool, shape)
        return np.asarray(values).astype(example.dtype)

    def _spread_as(self, pool: Array, shape: Shape) -> Array:
        shares = self.random.random(shape)
        if pool[0] == pool[-1]:
            return np.asarray(pool[0] * (1 - shares / 2) if pool[0] else 0.25 + shares / 2)
        places = shares * (pool.size - 1)
        below = np.asarray(places).astype(np.intp)
        values = pool[below] + (places - below) * np.diff(pool)[below]
        # Values near zero are left to the families of edge values.
        near = typical(pool) * _NEAR_ZERO
        return np.where(np.abs(values) < near, values + np.copysign(near, values), values)

    def pool(self, index: int) -> Array:
        """Return a sorted sample of the example's finite values."""
        if index not in self._pools:
            example = self.example[index]
            values = widen(example.flat[:: max(1, example.size // _POOL) | 1])
            if values.dtype.kind == "c":
                values = values.view(np.float64)
            values = np.sort(values[np.isfinite(values)])
            if values.dtype.kind in "iu" and values.size > 1 and 1 < values[0] == values[-1]:
                # If one length or index is valid, the smaller ones are too.
                values = np.linspace(1, values[0], 7).astype(values.dtype)
            self._pools[index] = values if values.size else np.zeros(1, values.dtype)
        return self._pools[index]


def _stretched(example: Array, shape: Shape) -> Array:
    """Resize by taking the nearest element, so that padding stays at its end."""
    if len(shape) < example.ndim:
        return np.resize(example, shape)
    for axis in range(-example.ndim, 0):
        places = np.arange(shape[axis]) * example.shape[axis] // max(shape[axis], 1)
        example = example.take(places, axis)
    return np.broadcast_to(example, shape).copy()
