"""The inputs that an operator can be expected to take: what may vary, and within what limits."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from opvet.compare.precision import Array, category, typical, widen
from opvet.findings import UsageError
from opvet.sweep.subject import Arrays

Shape: TypeAlias = tuple[int, ...]
Dim: TypeAlias = tuple[int, int]
"""An input, and one of its axes counted from the end, so that leading axes may be added."""

# No derived input, or output of one, has more elements.
MOST_ELEMENTS = 1 << 20
_LARGEST = float(np.finfo(np.float64).max)


class Role(Enum):
    DATA = auto()
    CHOICE = auto()
    """An index, a label or a mask: it takes the example's values only."""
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


def fits(shapes: Sequence[Shape], elements: int = MOST_ELEMENTS) -> bool:
    return all(math.prod(shape) <= elements for shape in shapes)


@dataclass
class Space:
    example: Arrays
    roles: list[Role]
    domains: dict[int, Domain]
    random: np.random.Generator
    base: list[Shape]
    """The example's shapes, or handier ones."""
    groups: list[Group] = field(default_factory=list)
    _pools: dict[int, Array] = field(default_factory=dict)

    @property
    def free(self) -> list[int]:
        return [index for index, role in enumerate(self.roles) if role is not Role.FIXED]

    def data(self, *categories: str) -> list[int]:
        return [
            index
            for index, array in enumerate(self.example)
            if self.roles[index] is Role.DATA and category(array.dtype) in categories
        ]

    def all_at(self, length: int) -> list[Shape]:
        """The base shapes, with every axis that may vary cut to this length."""
        shapes = self.base
        for group in self.groups:
            shapes = group.resized(shapes, min(length, group.length(shapes)))
        return shapes

    def draw(self, shapes: Sequence[Shape]) -> list[Array]:
        """Ordinary values: new ones, spread as the example's are."""
        arrays = [self._ordinary(index, shape) for index, shape in enumerate(shapes)]
        return self.confined(arrays, dict(enumerate(arrays)))

    def confined(self, ordinary: Arrays, changed: Mapping[int, Array]) -> list[Array]:
        """`ordinary` with the changes, as far as their domains allow."""
        arrays = list(ordinary)
        for index, values in changed.items():
            array = np.asarray(values).astype(self.example[index].dtype, order="C")
            if self.roles[index] is Role.CHOICE and (room := self._room(index, ordinary)):
                array = np.asarray(np.fmod(array, room), array.dtype)
            if domain := self.domains.get(index):
                array = np.where(domain.holds(array), array, ordinary[index])
                if domain.into:
                    array = np.asarray(domain.into(widen(array))).astype(array.dtype, order="C")
            arrays[index] = array
        return arrays

    def points_outside(self, arrays: Arrays) -> bool:
        """Whether an index may be left with nothing to point at."""
        return any(
            role is Role.CHOICE and arrays[index].size and self._room(index, arrays) == 0
            for index, role in enumerate(self.roles)
        )

    def _room(self, index: int, arrays: Arrays) -> int | None:
        """The least length to which an axis that these integers may index has been cut."""
        if category(self.example[index].dtype) != "integer" or not self.example[index].size:
            return None
        pool = self._pool(index)
        top = max(int(pool[-1]), -int(pool[0]))
        return min(
            (
                now
                for at, (before, after) in enumerate(zip(self.example, arrays, strict=True))
                for was, now in zip(before.shape[::-1], after.shape[::-1], strict=False)
                if at != index and now <= top < was
            ),
            default=None,
        )

    def _ordinary(self, index: int, shape: Shape) -> Array:
        example, role = self.example[index], self.roles[index]
        if role is Role.FIXED:
            return example
        pool, kind = self._pool(index), category(example.dtype)
        if role is Role.CHOICE or kind == "bool":
            values = self.random.choice(pool, shape)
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
        values = np.interp(shares * (pool.size - 1), np.arange(pool.size), pool)
        # Nearness to zero is for other families to try.
        near = typical(pool) / 16
        return np.where(np.abs(values) < near, values + np.copysign(near, values), values)

    def _pool(self, index: int) -> Array:
        """The example's finite values, in order."""
        if index not in self._pools:
            example = self.example[index]
            values = widen(example.flat[:: max(1, example.size // 4096) | 1])
            if values.dtype.kind == "c":
                values = values.view(np.float64)
            values = np.sort(values[np.isfinite(values)])
            self._pools[index] = values if values.size else np.zeros(1, values.dtype)
        return self._pools[index]
