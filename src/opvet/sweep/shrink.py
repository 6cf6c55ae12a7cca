"""Reduce a failing input, first to fewer elements and then to plainer values."""

import cmath
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from opvet.compare.precision import Array, is_inexact, widen
from opvet.sweep.results import Defect
from opvet.sweep.sample import Sample
from opvet.sweep.space import Group, Space
from opvet.sweep.subject import Arrays, Discarded, OutOfTime
from opvet.sweep.values import shows

Examine = Callable[[Sample], Defect | None]

# Nobody reads more values than this, so a longer array is only tried as a repeated pattern.
_MOST_READ = 1024
# A candidate must miss its bound by this factor, or by half the factor of the first failure.
_CLEAR_FAILURE = 16
# An array of more elements than this is long enough to be made of equal values.
_SHORT = 16
# Values are simplified in this many pieces, and so many blocks are dropped one at a time.
_PIECES = 8


class _OutOfTries(Exception):
    pass


class Shrinker:
    """Keeps the smallest `sample` that has been found so far, and its `defect`.

    A candidate is kept only if it fails in the same way, fails clearly, and still has the special
    values that name the finding.
    """

    def __init__(self, space: Space, sample: Sample, defect: Defect, examine: Examine) -> None:
        self._space, self._examine = space, examine
        self.sample, self.defect = sample, defect
        self._shapes = {sample.shapes}
        # An input that barely fails makes a poor report.
        self._least_severity = min(_severity(defect) / 2, _CLEAR_FAILURE)
        self._must_show = shows(sample.cause, sample.arrays, space.example)

    def shrink(self, tries: int, shapes: int) -> None:
        """Try at most `tries` candidates, in at most `shapes` distinct shapes."""
        self._tries_left, self._most_shapes = tries, shapes
        with suppress(_OutOfTries, OutOfTime):
            self._plain_layout()
            if self.defect.finding.kind == "error":  # A smaller input may break a precondition.
                return
            self._drop_leading_axes()
            for group in sorted(self._space.groups, key=self._length, reverse=True):
                self._shorten(group)
            for index in self._space.data("floating", "complex", "integer"):
                self._simplify(index)

    def _keeps_failing(self, arrays: Arrays, sample: Sample | None = None) -> bool:
        if not self._tries_left:
            raise _OutOfTries
        shapes = tuple(map(np.shape, arrays))
        if shapes not in self._shapes and len(self._shapes) > self._most_shapes:
            return False
        self._shapes.add(shapes)
        self._tries_left -= 1
        arrays = [np.array(array, order="C") for array in arrays]
        if self._must_show and not shows(self.sample.cause, arrays, self._space.example):
            return False
        sample = (sample or self.sample).moved_to(arrays)
        try:
            defect = self._examine(sample)
        except Discarded:
            return False
        if defect is None or _symptom(defect) != _symptom(self.defect):
            return False
        if _severity(defect) < self._least_severity:
            return False
        self.sample, self.defect = sample, defect
        return True

    def _plain_layout(self) -> None:
        sample = self.sample
        for index in sample.laid if len(sample.laid) > 1 else ():
            if self._keeps_failing(sample.arrays, replace(sample, laid=[index])):
                return

    def _drop_leading_axes(self) -> None:
        while True:
            pairs = list(zip(self.sample.arrays, self._space.example, strict=True))
            lower = [array[-1] if array.ndim > usual.ndim else array for array, usual in pairs]
            if all(x.ndim <= usual.ndim for x, usual in pairs) or not self._keeps_failing(lower):
                return

    def _length(self, group: Group) -> int:
        shapes = self.sample.shapes
        lengths = {shapes[at][axis] if len(shapes[at]) >= -axis else 0 for at, axis in group.dims}
        return lengths.pop() if len(lengths) == 1 else 0

    def _shorten(self, group: Group) -> None:
        step, usual = group.step, group.length(self._space.base)
        # The first length that fails beyond one that passes shows the size of a block.
        if self.sample.cause == "length" and self._length(group) > usual:
            group = replace(group, least=max(group.least, usual + 1))
        while (count := self._length(group) // step) > 1:
            half = (count + 1) // 2
            windows = [range(1), range(count - 1, count), range(half), range(count - half, count)]
            if not any(self._keep(group, each) for each in dict.fromkeys(windows)):
                break
        # Neither half fails, so the fault needs a least length or needs both ends.
        for from_end in (True, False):
            low, high = (self._length(group) // step + 1) // 2, self._length(group) // step
            while high - low > 1:
                middle = (low + high) // 2
                if self._keep(group, range(high - middle, high) if from_end else range(middle)):
                    high = middle
                else:
                    low = middle
        for dropped in (
            range(count := self._length(group) // step)[::-1] if count <= _PIECES else ()
        ):
            kept = [at for at in range(self._length(group) // step) if at != dropped]
            if kept and 0 < dropped < len(kept):
                self._keep(group, kept)

    def _keep(self, group: Group, blocks: range | list[int]) -> bool:
        if len(blocks) * group.step < group.least:
            return False
        places = (np.array(blocks)[:, None] * group.step + np.arange(group.step)).ravel()
        arrays = list(self.sample.arrays)
        for index, axis in group.dims:
            arrays[index] = arrays[index].take(places, axis)
        free = {at: arrays[at] for at in self._space.free}
        return self._keeps_failing(self._space.confined(arrays, free))

    def _simplify(self, index: int) -> None:
        for change in self._changes(index):
            array = self.sample.arrays[index]
            arrays = self._space.confined(self.sample.arrays, {index: change(widen(array))})
            if arrays[index].tobytes() != array.tobytes():
                self._keeps_failing(arrays)

    def _changes(self, index: int) -> Iterator[Callable[[Array], Array]]:
        array = self.sample.arrays[index]
        places = np.arange(array.size).reshape(array.shape)
        # Equal values are a special case of their own, so only long arrays are made of them.
        plain = places % 7 + 1 if array.size <= _SHORT else np.ones_like(places)
        yield lambda x: plain
        if array.size > _SHORT:
            yield lambda x: np.full_like(x, x.flat[-1])
            yield lambda x: places % 7 + 1
        if array.size > _MOST_READ:
            return
        for piece in (
            np.array_split(places.ravel(), min(array.size, _PIECES)) if array.size > 1 else ()
        ):
            yield partial(_with_values, np.isin(places, piece), plain)
        if is_inexact(array.dtype):
            yield np.round
            for digits in (1, 2, 3, 5):
                yield partial(_to_digits, digits=digits)


def _with_values(chosen: Array, plain: Array, values: Array) -> Array:
    return np.where(chosen, plain, values)


def _to_digits(values: Array, digits: int) -> Array:
    if values.dtype.kind == "c":
        return _to_digits(values.real, digits) + 1j * _to_digits(values.imag, digits)
    usable = np.isfinite(values) & (values != 0)
    unit = 10.0 ** (np.floor(np.log10(np.abs(np.where(usable, values, 1)))) - digits + 1)
    return np.where(usable, np.round(values / unit) * unit, values)


def _symptom(defect: Defect) -> tuple[str, bool]:
    """Return the way in which a defect fails. Two inputs show one fault only if that is equal."""
    worst = defect.finding.worst
    return defect.finding.kind, worst is None or cmath.isfinite(worst.actual)


def _severity(defect: Defect) -> float:
    """Return the error as a multiple of what was allowed."""
    worst = defect.finding.worst
    if worst is None or not 0 < worst.bound < math.inf:
        return math.inf
    error = abs(worst.actual - worst.expected)
    return error / worst.bound if error < math.inf else math.inf
