"""The kink rule: a gradient lies between the one-sided slopes, and is finite where they are.

At a smooth point the two slopes are one, so the same rule makes the gradient simply right.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opvet.compare.precision import Array, coarsest, is_inexact, precision, typical, widen
from opvet.gradient.point import Point, as_reals, from_reals
from opvet.sweep.learn import Traits
from opvet.sweep.subject import Arrays, Evaluate

# Elements examined in each input of an operator that is not pointwise.
_EXAMINED = 5
# Relative errors that are no fault at an edge. Subtler ones show on ordinary values.
_GROSS = {16: 0.15, 32: 0.01, 64: 0.001}
# Beyond this, the finest step may span a whole period of a sine, or a tread of a staircase.
_RESOLVED = 2.0**24
_LONG = 4000
# Steps as powers of two of each value, by the width in which the slopes are measured.
_STEPS = {64: (-8, -13, -18, -23, -28, -33), 32: (-5, -8, -11, -14)}


@dataclass(frozen=True)
class Breach:
    index: int
    places: list[int]
    """One element, or equal ones that move together."""
    gradient: float
    left: float
    right: float
    slack: float
    step: float = 0.0


@dataclass(frozen=True)
class _Reading:
    left: Array
    right: Array
    noise: Array
    step: Array

    def admits(self, gradient: Array, slack: Array) -> Array:
        low, high = np.minimum(self.left, self.right), np.maximum(self.left, self.right)
        return np.asarray((gradient >= low - slack) & (gradient <= high + slack))

    @property
    def steepest(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.left), np.abs(self.right)))


class Slopes:
    """Of `cotangent · outputs` at a point. `function` gives the outputs, in float64 if `wide`.

    `sharply` is for naming an element of a gradient that is already known to be wrong.
    """

    def __init__(
        self,
        point: Point,
        cotangent: Array,
        function: Evaluate,
        traits: Traits,
        *,
        wide: bool,
        sharply: bool = False,
    ) -> None:
        self._point, self._cotangent, self._function, self._traits = (
            point,
            cotangent,
            function,
            traits,
        )
        self._inputs = [widen(each) if wide else each for each in point.call.inputs]
        self._working = coarsest(
            [*point.dtypes, *(point.call.inputs[at].dtype for at in point.wrt)]
        )
        self._measuring = precision(np.dtype(np.float64)) if wide else self._working
        self._centre = self._joined(self._inputs)
        floats = [np.abs(widen(each)) for each in self._inputs if is_inexact(each.dtype)]
        self._magnitude = max(each[np.isfinite(each)].max(initial=0) for each in floats)
        self._gross = _GROSS.get(self._working.bits, 0.5) / (32 if sharply else 1)
        self._examined = 64 if sharply else _EXAMINED
        # A backward that reuses its output, as exp(x - logsumexp(x)) does, inherits its rounding.
        self._inherited = 0 if traits.pointwise else 4 * self._working.unit * self._magnitude
        self.judged = 0

    def breach(self, gradients: dict[int, Array]) -> Breach | None:
        if self._measuring.bits not in _STEPS:
            return None
        sizes = np.abs(np.concatenate([*gradients.values(), [0]]))
        local = self._traits.pointwise and not self._point.is_backward
        largest = 0 if local else sizes[np.isfinite(sizes)].max()
        # A backward subtracts terms as large as the gradient usually is, as in 1 - tanh(x)^2.
        self._floor = max(self._working.eps**0.5, 1e-6) * max(self._usual(local), largest)
        self._is_finite = np.isfinite(sizes).all()
        found = {at: self._examine(at, gradient) for at, gradient in gradients.items()}
        # Zero times an infinite slope is NaN, so a true singularity may spoil other gradients.
        singular = {at: spoiled for at, (_, spoiled) in found.items()}
        for index, (breaches, _) in found.items():
            for breach in breaches:
                near = any(
                    breach.places[0] in spoiled
                    if self._is_local(at) and self._is_local(index)
                    else spoiled
                    for at, spoiled in singular.items()
                )
                if self._stands(breach) if np.isfinite(breach.gradient) else not near:
                    return breach
        return self._lost_at_tie(gradients)

    def _usual(self, local: bool) -> float:
        """The size of the terms that make up a gradient here."""
        scale = self._traits.gradient_scale
        if local:
            return scale
        if (size := max(map(np.size, self._inputs))) > _LONG:  # As in a mean.
            return scale / size
        return scale * np.clip(
            self._magnitude / self._traits.input_scale, 1, 0.1 / self._working.eps**0.5
        )

    def _examine(self, index: int, gradient: Array) -> tuple[list[Breach], set[int]]:
        """Elements that break the rule, and those whose gradient is rightly not finite."""
        places = self._chosen(index, gradient)
        if not places.size:
            return [], set()
        claimed, steps = gradient[places], _STEPS[self._measuring.bits]
        first = self._read(index, places, self._size(index, places) * 2.0 ** steps[len(steps) // 3])
        slack = self._slack(first)
        passed = first.admits(claimed, slack + first.noise) & np.isfinite(claimed)
        if self._is_local(index) and not self._is_finite:  # A jump admits any gradient.
            passed &= np.abs(first.left - first.right) <= slack
        self.judged += np.count_nonzero(passed & (first.noise <= slack))
        if not self._is_local(index):
            passed |= np.cumsum(~passed) > 3
        if not (places := places[~passed]).size:
            return [], set()
        claimed = gradient[places]
        readings = [self._read(index, places, lengths) for lengths in self._ladder(index, places)]
        convicted, best = self._convicted(claimed, readings)
        slack = self._slack(best)
        breaches = [
            Breach(
                index,
                [int(places[at])],
                claimed[at],
                best.left[at],
                best.right[at],
                slack[at],
                best.step[at],
            )
            for at in np.flatnonzero(convicted)[:: max(1, np.count_nonzero(convicted) // 4)]
        ]
        coarse, fine = readings[0].steepest, readings[-1].steepest
        jumps = ~(fine <= 64 * (coarse + readings[-1].noise + self._floor)) & self._is_local(index)
        return breaches, set(places[(~np.isfinite(claimed) | jumps) & ~convicted].tolist())

    def _convicted(self, claimed: Array, readings: list[_Reading]) -> tuple[Array, _Reading]:
        """Two steps in a row must agree against the gradient, and none may speak for it."""
        best = _Reading(*np.full((4, claimed.size), np.nan))
        acquitted = np.zeros(claimed.size, bool)
        for coarse, fine in zip(readings[-2::-1], readings[:0:-1], strict=True):
            # Against a gradient that is not finite, a cusp must not hide beneath the floor.
            slack = np.where(np.isfinite(claimed), self._slack(fine), self._gross * fine.steepest)
            gap = np.maximum(np.abs(coarse.left - fine.left), np.abs(coarse.right - fine.right))
            settled = (gap <= slack / 2) & (fine.noise <= self._slack(fine) / 2)
            acquitted |= settled & fine.admits(claimed, slack + fine.noise)
            settled &= (fine.steepest > 0) | np.all([each.steepest == 0 for each in readings], 0)
            best = _Reading(
                *np.where(settled, list(vars(fine).values()), list(vars(best).values()))
            )
        for each in readings:
            for side in (each.left, each.right):
                close = np.abs(side - claimed) <= self._gross * np.abs(side) + self._floor
                acquitted |= close & np.isfinite(claimed) & (each.noise <= self._slack(each))
        # At a smooth minimum the slopes shrink with the step and never settle, but none grows.
        start = readings[-len(_STEPS[self._measuring.bits]) :][:3]
        shrinking = (start[1].steepest <= start[0].steepest) & (
            start[2].steepest <= start[0].steepest
        )
        shrinking &= (start[1].steepest <= self._floor * 8) | (
            start[1].steepest * 8 <= start[0].steepest
        )
        shrinking &= ~np.isfinite(claimed) & np.isnan(best.left) & (start[1].noise <= self._floor)
        best = _Reading(
            *np.where(shrinking, list(vars(start[1]).values()), list(vars(best).values()))
        )
        # Teeth finer than any step, as in remainder(1e9, 1e-9), average out to another slope.
        unresolved = readings[-1].steepest > 4 * best.steepest + self._floor + readings[-1].noise
        acquitted |= unresolved & np.isfinite(claimed) & (not self._point.is_backward)
        return (best.steepest < self._working.largest / 64) & ~acquitted, best

    def _stands(self, breach: Breach) -> bool:
        """Whether a finite gradient stays wrong once rounding and other elements are allowed for."""
        index, places = breach.index, np.array(breach.places)
        lengths = np.array([breach.step])
        if abs(self._values(index)[places[0]]) > _RESOLVED:
            return False
        random, claimed = np.random.default_rng(0), np.array([breach.gradient])
        gap = min(abs(breach.gradient - breach.left), abs(breach.gradient - breach.right))
        if gap <= breach.slack + self._inherited * max(
            abs(breach.left), abs(breach.right), abs(breach.gradient)
        ):
            return False
        nudge = 32 * self._working.unit if self._working.bits > 16 else 4 * self._working.unit
        kinked = abs(breach.left - breach.right) > breach.slack
        for _ in range(6):
            inputs = [
                (each * (1 + nudge * random.uniform(-1, 1, each.shape))).astype(each.dtype)
                if is_inexact(each.dtype)
                else each
                for each in self._inputs
            ]
            near = self._read(index, places, lengths, inputs)
            moved = np.abs([near.left - breach.left, near.right - breach.right]).min()
            if near.admits(claimed, self._slack(near)).all() or (
                not kinked and not moved < gap / 4
            ):
                return False
        return self._traits.pointwise or self._is_additive(breach)

    def _is_additive(self, breach: Breach) -> bool:
        """Among three equals the middle one moves no output, yet may be given the gradient."""
        values = self._values(breach.index)
        equals = np.flatnonzero(np.abs(values) == abs(values[breach.places[0]]))
        if equals.size < 3:
            return True
        random = np.random.default_rng(0)
        length = self._size(breach.index, equals[:1])[0] * 2.0 ** _STEPS[self._measuring.bits][2]

        def slope(direction: Array) -> float:
            step = np.zeros(values.size)
            step[equals] = direction * length
            return float(self._change(self._inputs, {breach.index: step})[0].sum() / length)

        for _ in range(4):
            one, other = random.uniform(-1, 1, (2, equals.size))
            slopes = slope(one), slope(other), -slope(one + other)
            if not abs(sum(slopes)) <= self._gross * max(map(abs, slopes)) + self._floor:
                return False
        return True

    def _lost_at_tie(self, gradients: dict[int, Array]) -> Breach | None:
        """Equal values that move together stay clear of their kink, so one of them has the slope."""
        if not np.isfinite(self._centre).all() or any(
            each.dtype.kind == "c" for each in self._inputs
        ):
            return None
        joined = np.sort(np.concatenate([self._values(at) for at in gradients]))
        tied = joined[1:][(joined[1:] == joined[:-1]) & np.isfinite(joined[1:]) & (joined[1:] != 0)]
        if not tied.size or (self._traits.pointwise and len(gradients) < 2):
            return None
        members = {at: self._values(at) == tied[-1] for at in gradients}
        claimed = sum(np.abs(gradients[at][mask]).sum() for at, mask in members.items())
        if claimed != 0:
            return None
        slopes = []
        for power in _STEPS[self._measuring.bits][1:3]:
            for length in abs(tied[-1]) * 2.0**power * np.array([-1, 1]):
                change, noise = self._change(
                    self._inputs, {at: each * length for at, each in members.items()}
                )
                slopes.append(
                    change.sum() / length if abs(change.sum()) > 64 * noise.sum() else 0.0
                )
        if not (
            np.ptp(slopes) <= self._gross * abs(slopes[0]) and abs(slopes[0]) > 64 * self._floor
        ):
            return None
        index = next(at for at, mask in members.items() if mask.any())
        places = np.flatnonzero(members[index]).tolist()
        return Breach(index, places * (1 + (len(places) == 1)), 0.0, slopes[2], slopes[3], 0.0)

    def _chosen(self, index: int, gradient: Array) -> Array:
        values = self._values(index)
        usable = np.isfinite(values)
        # Near the end of the range, the terms of a right backward overflow.
        moderate = np.abs(self._centre) < self._working.largest**0.75
        # The slopes of a function that has other values here say nothing.
        near = (
            self._gross * np.abs(self._centre) + self._working.eps**0.5 * self._traits.output_scale
        )
        moderate &= np.abs(self._centre - self._point.centre) <= near
        if self._is_local(index):
            for other in self._inputs:
                if is_inexact(other.dtype):
                    usable &= (
                        np.isfinite(other).ravel()
                        if other.size == values.size
                        else np.isfinite(other).all()
                    )
            return np.flatnonzero(usable & moderate)
        # An infinite mask rightly spoils the gradient of whatever multiplies it.
        masked = [at for at, each in enumerate(self._inputs) if not np.isfinite(widen(each)).all()]
        places = np.flatnonzero(usable & moderate.all() & (masked in ([], [index])))
        if places.size <= self._examined:
            return places
        own, sizes = gradient[places], np.abs(values[places])
        picks = [
            np.argmin(np.isfinite(own)),
            np.argmin(sizes),
            np.argmax(values[places]),
            places.size - 1,
        ]
        picks += [np.argmax(np.abs(np.nan_to_num(own))), places.size // 2, places.size // 5]
        return np.asarray(places[list(dict.fromkeys(map(int, picks)))[:_EXAMINED]])

    def _ladder(self, index: int, places: Array) -> Iterator[Array]:
        sizes, steps = self._size(index, places), _STEPS[self._measuring.bits]
        if (sizes < self._traits.input_scale / 64).any():  # Its own size may move nothing.
            for power in steps[:3]:
                yield np.maximum(sizes, self._traits.input_scale) * 2.0**power
        for power in steps:
            yield sizes * 2.0**power

    def _size(self, index: int, places: Array) -> Array:
        values = self._values(index)
        scale = min(self._traits.input_scale, typical(values) or np.inf, 1.0)
        return np.where(values[places] == 0, scale, np.abs(values[places]))

    def _slack(self, reading: _Reading) -> Array:
        return np.asarray(self._gross * reading.steepest + self._floor)

    def _read(
        self, index: int, places: Array, lengths: Array, inputs: Arrays | None = None
    ) -> _Reading:
        values = self._values(index)
        sides, noise = np.empty((2, places.size)), np.zeros(places.size)
        batches = (
            [np.arange(places.size)] if self._is_local(index) else np.arange(places.size)[:, None]
        )
        for row, sign in zip(sides, (-1, 1), strict=True):
            ends = (values[places] + sign * lengths).astype(self._measuring.real)
            taken = ends - values[places]
            for batch in batches:
                step = np.zeros(values.size)
                step[places[batch]] = taken[batch]
                change, rounding = self._change(inputs or self._inputs, {index: step})
                if self._is_local(index):
                    change, rounding = change[places], rounding[places]
                else:
                    change, rounding = change.sum(), np.sqrt(np.square(rounding).sum())
                row[batch] = change / taken[batch]
                noise[batch] = np.maximum(noise[batch], rounding / lengths[batch])
        return _Reading(sides[0], sides[1], noise, lengths)

    def _change(self, inputs: Arrays, steps: dict[int, Array]) -> tuple[Array, Array]:
        """For each output, the weighted change and how much of it may be rounding."""
        centre = self._centre if inputs is self._inputs else self._joined(inputs)
        moved = list(inputs)
        for index, step in steps.items():
            moved[index] = from_reals(as_reals(inputs[index]) + step, inputs[index])
        change = self._joined(moved) - centre
        # Outputs that stand still are exact, unless all do: then a change may have been lost.
        stirred = change != 0 if change.any() and not self._traits.pointwise else True
        rounding = np.abs(centre * self._cotangent) * stirred * (8 * self._measuring.unit)
        return change * self._cotangent, rounding

    def _joined(self, inputs: Arrays) -> Array:
        point = self._point
        try:
            outputs = self._function(inputs)
        except Exception:  # Outside the domain, where there is no slope.
            outputs = {}
        if (
            any(np.shape(outputs.get(each.name, ())) != each.array.shape for each in point.outputs)
            or not outputs
        ):
            return np.full(point.size, np.nan)
        wide = {
            each.name: np.asarray(
                outputs[each.name], np.complex128 if each.array.dtype.kind == "c" else np.float64
            )
            for each in point.outputs
        }
        return point.joined(wide)

    def _values(self, index: int) -> Array:
        return as_reals(self._inputs[index]).astype(np.float64, copy=False)

    def _is_local(self, index: int) -> bool:
        """Whether every element can be moved at once, each showing in an output of its own."""
        point, array = self._point, self._inputs[index]
        real = array.dtype.kind != "c" and len(point.outputs) == 1
        return self._traits.pointwise and real and point.size == array.size
