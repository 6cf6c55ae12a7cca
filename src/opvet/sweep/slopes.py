"""One-sided slopes of `cotangent · outputs`, element by element."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opvet.compare.precision import Array, Precision, typical
from opvet.gradient.point import Point, as_reals, from_reals
from opvet.sweep.subject import NO_ANSWER, Arrays, Evaluate, OpProperties

STEPS = {64: (-8, -13, -18, -23, -28, -33), 32: (-5, -8, -11, -14)}
"""As powers of two of each value, by the width of the dtype in which slopes are measured."""


class SlopePair(NamedTuple):
    """The slopes to the left and right of some elements, at one step each."""

    left: Array
    right: Array
    noise: Array
    step: Array

    @property
    def steepest(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.left), np.abs(self.right)))

    def admits(self, gradient: Array | float, slack: Array) -> Array:
        low, high = np.minimum(self.left, self.right), np.maximum(self.left, self.right)
        return np.asarray((gradient >= low - slack) & (gradient <= high + slack))

    def where(self, chosen: Array, other: "SlopePair") -> "SlopePair":
        return SlopePair(*np.where(chosen, self, other))


@dataclass
class OneSidedSlopes:
    """`function` gives the outputs of `point` at `inputs`, with the precision `measuring`."""

    point: Point
    cotangent: Array
    function: Evaluate
    inputs: Arrays
    measuring: Precision
    properties: OpProperties

    def __post_init__(self) -> None:
        self.steps, self.centre = STEPS[self.measuring.bits], self._joined(self.inputs)

    def values(self, index: int) -> Array:
        return as_reals(self.inputs[index]).astype(np.float64, copy=False)

    def is_local(self, index: int) -> bool:
        """Whether every element can be moved at once."""
        point, array = self.point, self.inputs[index]
        real = array.dtype.kind != "c" and len(point.outputs) == 1
        return index in self.properties.spanning and real and point.size == array.size

    def sizes(self, index: int) -> Array:
        """The size to which each element's steps are in proportion."""
        values, scale = self.values(index), self.properties.input_scale
        return np.where(values == 0, min(scale, typical(values) or 1, 1), np.abs(values))

    def ladder(self, index: int, places: Array) -> Iterator[SlopePair]:
        """Measure slopes at steps from coarse to fine."""
        sizes, scale = self.sizes(index)[places], self.properties.input_scale
        if (sizes < scale / 64).any():  # Steps of its own size may move nothing.
            for power in self.steps[:3]:
                yield self.read(index, places, np.maximum(sizes, scale) * 2.0**power)
        for power in self.steps:
            yield self.read(index, places, sizes * 2.0**power)

    def read(self, index: int, places: Array, lengths: Array) -> SlopePair:
        values, local = self.values(index), self.is_local(index)
        sides, noise = np.empty((2, places.size)), np.zeros(places.size)
        order = np.arange(places.size)
        for row, sign in zip(sides, (-1, 1), strict=True):
            ends = (values[places] + sign * lengths).astype(self.measuring.real)
            taken = ends - values[places]
            for batch in [order] if local else order[:, None]:
                step = np.zeros(values.size)
                step[places[batch]] = taken[batch]
                change, rounding = self.change({index: step})
                row[batch] = (change[places] if local else change.sum()) / taken[batch]
                rounding = rounding[places] if local else np.sqrt(np.square(rounding).sum())
                noise[batch] = np.maximum(noise[batch], rounding / lengths[batch])
        return SlopePair(sides[0], sides[1], noise, lengths)

    def change(self, steps: Mapping[int, Array]) -> tuple[Array, Array]:
        """For each output, its weighted change and how much of that may be rounding."""
        moved = list(self.inputs)
        for index, step in steps.items():
            moved[index] = from_reals(as_reals(moved[index]) + step, moved[index])
        change = self._joined(moved) - self.centre
        # Outputs that stand still are exact, unless all do: then a change may have been lost.
        stirred = change != 0 if change.any() and not self.properties.spanning else True
        rounding = np.abs(self.centre * self.cotangent) * stirred * (8 * self.measuring.unit)
        return change * self.cotangent, rounding

    def _joined(self, inputs: Arrays) -> Array:
        outputs, wide = {}, {}
        with suppress(*NO_ANSWER):
            outputs = self.function(inputs)
        for output in self.point.outputs:
            like, values = output.array, outputs.get(output.name)
            if values is None or values.size != like.size:  # Outside the domain is no slope.
                return np.full(self.point.size, np.nan)
            dtype = np.complex128 if like.dtype.kind == "c" else np.float64
            wide[output.name] = np.asarray(values, dtype).reshape(like.shape)
        return self.point.joined(wide)
