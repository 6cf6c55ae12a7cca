"""Measure how far a function's results move when its inputs are off by a few roundings."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opvet.compare.device import beside
from opvet.compare.precision import Array, is_inexact, is_mask, precision, typical, widen

Function = Callable[[list[Array]], Sequence[Array]]
_Movement = tuple[list[Array], list[Array] | None]
"""The signs of one perturbation, and how far each output moved unless it left the domain."""

INPUT_ROUNDINGS = 32
"""Each input may be off by so many roundings. A backward-stable algorithm stays well within."""

# Bounds are tried after this many perturbations. Most right results need only the first few.
_STAGES = (1, 2, 3, 4, 6, 16)
# Perturbing one input in this many moves most outputs only if each reads dozens of inputs.
_SPARSE = 32
# Beyond the usual thresholds of activations and clamps, and finite in float16.
_FAR = 1e4


def perturbed(array: Array, shares: Array) -> Array:
    """Return a copy with each element multiplied by `1 + share`, and rounded to its dtype again."""
    return np.asarray(array * (1 + shares), like=beside(array)).astype(array.dtype, copy=False)


def replacements(array: Array) -> Iterator[Array]:
    """Yield very different values. A function that ignores all of them does not read the array."""
    negated = perturbed(array, np.asarray(-2.0, like=beside(array)))
    yield negated
    for value in (0, 1, _FAR, -_FAR, math.nan):
        filled = np.empty_like(negated)
        filled[...] = value
        yield filled


class Sensitivity:
    """Measures `function` around `inputs`, which keep their dtypes and are never changed."""

    def __init__(self, function: Function, inputs: Sequence[Array], seed: int) -> None:
        self._function = function
        self._inputs = inputs
        self._random = np.random.default_rng(seed)
        self._measured: dict[float, list[_Movement]] = {}

    @property
    def inputs(self) -> Sequence[Array]:
        return self._inputs

    def result(self, output: int, shape: tuple[int, ...], inputs: list[Array]) -> Array | None:
        """Return one output at other inputs, or None if they are outside the domain."""
        try:
            result = widen(self._function(inputs)[output])
        except Exception:
            return None
        return result.reshape(shape) if result.size == math.prod(shape) else None

    @property
    def largest_input(self) -> int:
        return max((array.size for array in self._inputs), default=0)

    @property
    def input_scale(self) -> float:
        """Return the size of the inputs, leaving out any mask such as 0 and -1e9."""
        inexact = [array for array in self._inputs if is_inexact(array.dtype)]
        scales = [typical(array, 0.75) for array in inexact if not is_mask(array)]
        return max(scales, default=0.0)

    def estimates(self, output: int, size: float) -> Iterator[Array]:
        """Yield ever better estimates of how far an output moves if the inputs move by `size`."""
        measured = self._measured.setdefault(size, [])
        widest = None
        for done in range(_STAGES[-1]):
            if done == len(measured):
                measured.append(self._movement(size, measured[-1][0] if done % 2 else None))
            moves = measured[done][1]
            if moves is not None and (widest is None or moves[output].shape == widest.shape):
                widest = moves[output] if widest is None else np.maximum(widest, moves[output])
            if widest is not None and done + 1 in _STAGES:
                yield widest

    def terms(self, output: int, size: float) -> float:
        """Estimate how many values are added up into one element of an output."""
        chosen = [self._random.random(array.shape) < 1 / _SPARSE for array in self._inputs]
        moves = self._distance(self.perturbed(chosen, size), self.perturbed(chosen, 0))
        if moves is None or np.count_nonzero(moves[output]) < moves[output].size / 4:
            return 1
        longest_axis = max(max(array.shape, default=1) for array in self._inputs)
        return max(longest_axis, self.largest_input / moves[output].size)

    def depends(self, output: int, index: int) -> bool:
        """Tell whether an output is seen to depend on an input. An error shows that it was read."""
        if not self._inputs[index].size:
            return False

        def result(values: Array) -> Array:
            inputs = [array.copy() for array in self._inputs]
            inputs[index] = values
            return widen(self._function(inputs)[output])

        before = result(self._inputs[index].copy())
        try:
            results = map(result, replacements(self._inputs[index]))
            return not all(np.array_equal(before, after, equal_nan=True) for after in results)
        except Exception:
            return True

    def signs(self) -> list[Array]:
        bits = [self._random.integers(0, 2, array.shape, np.int8) for array in self._inputs]
        return [np.asarray(drawn * 2 - 1, like=beside(self._inputs[0])) for drawn in bits]

    def perturbed(self, signs: list[Array], size: float | None) -> list[Array]:
        """Return the inputs times `1 + sign * size`. None stands for each dtype's least step."""
        return [
            perturbed(array, sign * (precision(array.dtype).eps if size is None else float(size)))
            if is_inexact(array.dtype) and size != 0
            else array.copy()
            for array, sign in zip(self._inputs, signs, strict=True)
        ]

    def _movement(self, size: float, opposite_of: list[Array] | None) -> _Movement:
        signs = self.signs() if opposite_of is None else [-sign for sign in opposite_of]
        # Measured from the least step, not from the inputs themselves: an input exactly on a
        # jump, such as round(2.5), has one right answer, and the jump must not widen its bound.
        return signs, self._distance(self.perturbed(signs, size), self.perturbed(signs, None))

    def _distance(self, here: list[Array], there: list[Array]) -> list[Array] | None:
        try:
            first, second = [[widen(out) for out in self._function(at)] for at in (here, there)]
        except Exception:  # That side has left the domain, and says nothing.
            return None
        if not _same_shapes(first, second):
            return None
        return [_finite_distance(one, other) for one, other in zip(first, second, strict=True)]


def _same_shapes(first: list[Array], second: list[Array]) -> bool:
    return [array.shape for array in first] == [array.shape for array in second]


def _finite_distance(one: Array, other: Array) -> Array:
    distance = np.abs(one * 1.0 - other)
    return np.where(distance < math.inf, distance, 0.0)
