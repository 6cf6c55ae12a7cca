"""The kink rule: a gradient lies between the one-sided slopes, and is finite where they are.

At a smooth point the two slopes are one, so the same rule makes the gradient simply right. It holds
for single elements, and for equal elements that move together. docs/methods.md has the reasoning.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.compare.device import largest_known
from opvet.compare.patterns import numbers_text
from opvet.compare.precision import Array, Precision, typical
from opvet.gradient.differences import ALL, SAFETY, Ladder, Move, OneSided, Slopes, norm, shifted
from opvet.gradient.directions import one_sided_steps, restricted
from opvet.gradient.factors import RandomFactors
from opvet.gradient.locate import bisect
from opvet.gradient.point import Point, Variable, dot

# Suspects that are followed up in one input. Each costs about a dozen runs.
_SUSPECTS = 4
# Three opposite pairs of points are tried beside a suspect. Its own input and the others move by
# these shares, so that each of two tied arguments is once the larger.
_NEARBY = (1, 1), (1, 0.25), (0.25, 1)
# They lie as many roundings away as for values, or fewer in half types, whose neighbours are far
# apart. They also lie so many steps away that a step from there does not reach back to the kink.
_ROUNDINGS, _HALF_ROUNDINGS, _STEPS_AWAY = 32, 4, 16
# So few points may show only a quarter of the true spread.
_SPREAD = 4


@dataclass(frozen=True)
class Violation:
    index: int
    place: int
    gradient: float
    slopes: Slopes
    slack: float
    jointly: bool = False
    """The gradient and the slopes are those of all equal elements, moved together."""

    def line(self, variable: Variable, source: str) -> str:
        where, (low, high, _) = variable.element_text(self.place), self.slopes
        got, left, right = numbers_text(self.gradient, float(f"{low:.5g}"), float(f"{high:.5g}"))
        slopes = f"the slopes on either side are {left} and {right}"
        if self.jointly:
            where, got = f"{where} and its equals", f"{got} in all"
            slopes = f"moved together they have the slope {right}"
        elif high - low <= self.slack / 2:
            slopes = f"{source} {(low + high) / 2 + 0.0:.5g}"
        return f"  at {where}: backward gives {got}, but {slopes}"


@dataclass
class KinkRule:
    """Holds the gradients of `point` to the slopes of `sides`, whose inputs may be wider."""

    point: Point
    gradients: dict[int, Array]
    sides: OneSided
    working: Precision
    local: Collection[int]
    """The inputs whose every element moves only the output at its own place."""
    scale: float
    """The size of ordinary values."""
    rtol: float
    atol: float
    intended: Callable[[Sequence[Array]], dict[int, Array]] | None = None
    """This gives a reference's gradients at any inputs.

    Finite ones take the place of the slopes.
    """

    def __post_init__(self) -> None:
        self.stated = self.intended(self.sides.inputs) if self.intended else {}
        self._rng, self._drawn = RandomFactors(0), dict[int, Array]()
        self.judged = False
        """Whether a wrong gradient would have shown at some element."""
        self.sloped: set[int] = set()
        """The inputs for which a gradient of zero would have shown."""

    def slack(self, slopes: Slopes) -> Any:
        return self.rtol * slopes.steepest + self.atol

    def at_elements(self, index: int, places: Array) -> Violation | None:
        """Look at the elements once, then follow up those that seem to break the rule."""
        if not (self.stated or index in self.local):
            places = self._worth_a_look(index, places)
        gradient = self.gradients[index][places]
        if self.stated:
            slopes = Slopes.of(self.stated[index][places])
        else:
            slopes = self._first_look(index, places)
        slack = self.slack(slopes) + slopes.noise
        sharp = (slopes.distance(gradient) <= slack) & (slopes.noise <= self.slack(slopes))
        self.judged |= bool(sharp.any())
        if (sharp & (slopes.distance(0.0) > slack)).any():
            self.sloped.add(index)
        is_suspect = (slopes.distance(gradient) > slack) | ~np.isfinite(gradient)
        suspects = various(self.sides.values(index), places[is_suspect], _SUSPECTS)
        return next(filter(None, (self._follow_up(index, place) for place in suspects)), None)

    def at_tie(self) -> Violation | None:
        """Test equal elements by moving them together, which keeps them clear of their kink.

        The largest such value is tried. Zero is not, since it lies on so many other kinks.
        """
        values = {at: self.sides.values(at) for at in self.gradients}
        joined = np.sort(np.concatenate(list(values.values())))
        tied = joined[1:][(joined[1:] == joined[:-1]) & (joined[1:] != 0)]
        if not tied.size or self._is_vast(value := float(tied[-1])):
            return None
        members = {at: each == value for at, each in values.items()}
        shares = np.concatenate([self.gradients[at][mask] for at, mask in members.items()])
        gradient, errors = float(shares.sum()), self.slack(Slopes.of(shares)).sum()

        def slack(slopes: Slopes) -> float:
            return float(self.rtol * slopes.steepest + errors)

        first = self.sides.of_sum(members, self._first_lengths(abs(value)))
        if self.stated:
            first = Slopes.of(sum(self.stated[at][mask].sum() for at, mask in members.items()))
        if not first.distance(gradient) > slack(first) + first.noise:
            return None
        ladder = Ladder.of(self.sides, members, abs(value), self.scale)
        if not (ladder.finite_slopes(self.working) and (at := ladder.against(gradient, slack))):
            return None
        slopes = ladder.rungs[at]
        if slopes.high - slopes.low > slack(slopes):  # They lie on another kink too, as a clamp's.
            return None
        index = next(at for at, mask in members.items() if mask.any())
        return Violation(index, int(members[index].argmax()), gradient, slopes, slack(slopes), True)

    def is_at_kink(self, index: int, place: int) -> bool:
        return self._is_kink(self._first_look(index, np.array([place])))

    def _is_kink(self, slopes: Slopes) -> bool:
        return bool(slopes.high - slopes.low > self.slack(slopes) + 2 * slopes.noise)

    def _sizes(self, index: int) -> Array:
        """Return the size to which each element's steps are in proportion."""
        values = self.sides.values(index)
        sizes = np.where(values == 0, min(self.scale, typical(values) or 1, 1), np.abs(values))
        return np.where(np.isfinite(sizes), sizes, 0)

    def are_right_together(self, places: Mapping[int, Array]) -> bool:
        """Test several inputs with one move.

        If the answer is False, each must still be tested alone.

        Each input's steps shrink until it has the slack of the others, so none hides behind them.
        """
        if self.stated or self.local or len(places) < 2:
            return False
        steps = {at: restricted(self._steps(at), some) for at, some in places.items()}
        sizes, slacks = zip(*(self._claim(at, places[at]) for at in steps), strict=True)
        if not (math.isfinite(sum(sizes)) and (least := min(slacks)) > 0):
            return False
        move = {at: steps[at] * (least / slack) for at, slack in zip(steps, slacks, strict=True)}
        if not _is_flat(self._beside(move, places), least):
            return False
        self.judged = True
        self.sloped |= {
            at
            for at, size, slack in zip(steps, sizes, slacks, strict=True)
            if size > SAFETY * slack
        }
        return True

    def _steps(self, index: int) -> Array:
        if index not in self._drawn:
            sizes = self._sizes(index)
            self._drawn[index] = np.maximum(sizes, typical(sizes)) * self._rng.factors(sizes.size)
        return self._drawn[index]

    def _claim(self, index: int, places: Array) -> tuple[float, float]:
        """Return the size of the slope that is claimed along those elements, and its slack."""
        steps = self._steps(index)
        size = norm((self.gradients[index] * steps)[places])
        return size, self.rtol * size / SAFETY + self.atol * typical(steps)

    def _beside(self, move: Move, places: Mapping[int, Array]) -> Slopes:
        """Measure the slopes along a move of those elements, less what the gradient claims."""
        low, high, noise = self.sides.of_sum(move, one_sided_steps(self.sides.precision, 1, 1)[1])
        claimed = sum(dot(self.gradients[at][some], move[at][some]) for at, some in places.items())
        return Slopes(low - claimed, high - claimed, noise)

    def _worth_a_look(self, index: int, places: Array) -> Array:
        """Move all elements at once, and choose the few that are worth runs of their own."""
        gradient, (size, slack) = self.gradients[index], self._claim(index, places)

        def beside(some: Array) -> Slopes:
            return self._beside({index: restricted(self._steps(index), some)}, {index: some})

        values, claims = self.sides.values(index)[places], np.abs(gradient[places])
        claims[~np.isfinite(claims)] = np.inf
        picks = [claims.argmax(), claims.argmin(), np.abs(values).argmin(), values.argmax(), -1]
        likeliest = places[np.array(picks)].tolist()
        if math.isfinite(size):
            if _is_flat(whole := beside(places), slack):
                self.judged = True
                self.sloped |= {index} if size > SAFETY * slack else set()
                return places[:0]
            if whole.distance(0.0) > slack + whole.noise:
                likeliest.append(bisect(places, lambda half: max(beside(half).distance(0.0), 0)))
        return np.unique(likeliest)

    def _first_lengths(self, sizes: Array | float) -> Any:
        steps = one_sided_steps(self.sides.precision, 1, 1)
        return self.sides.exact(sizes, sizes * steps[len(steps) // 2 - 1])

    def _first_look(self, index: int, places: Array) -> Slopes:
        lengths = self._first_lengths(self._sizes(index))
        ones = np.ones_like(lengths)
        if index in self.local:
            each = self.sides.of_each({index: restricted(ones, places)}, lengths)
            return Slopes(*(part[places] for part in each))
        found = [self.sides.of_sum({index: restricted(ones, at)}, lengths[at]) for at in places]
        return Slopes(*np.reshape(found, (places.size, len(Slopes._fields))).T)

    def _is_vast(self, value: float) -> bool:
        """Tell whether a value is so large that a fine step may span a whole stair or period."""
        return bool(abs(value) > self.sides.precision.eps**-0.5)

    def _follow_up(self, index: int, place: int) -> Violation | None:
        gradient, values = float(self.gradients[index][place]), self.sides.values(index)
        outputs = slice(place, place + 1) if index in self.local else ALL
        move, size = {index: restricted(np.ones_like(values), place)}, self._sizes(index)[place]
        ladder = Ladder.of(self.sides, move, size, self.scale, outputs)
        slopes = ladder.finite_slopes(self.working)
        if math.isfinite(gradient):
            points = self._nearby(self.sides.inputs, index, place)
            if self.intended and not (slopes and self._is_kink(slopes)):
                slopes = Slopes.of(self.stated[index][place])
                nearby = [Slopes.of(self.intended(inputs)[index][place]) for inputs in points]
            elif (
                slopes and not self._is_vast(size) and (at := ladder.against(gradient, self.slack))
            ):
                slopes, sides = ladder.rungs[at], (replace(self.sides, inputs=it) for it in points)
                nearby = [near.of_sum(move, ladder.lengths[at], outputs) for near in sides]
            else:
                return None
            # The backward may have rounded its way to any of the points nearby.
            drifts = [max(slopes.low - it.low, it.high - slopes.high) - it.noise for it in nearby]
            spread = max(self._own_spread(index, place), *drifts)
            if slopes.distance(gradient) <= _SPREAD * spread + self._summed_rounding(index):
                return None
        elif len(self.gradients) > 1 and size * self.sides.precision.eps > 1:
            return None  # All its neighbours are whole, and the domain may be whole numbers only.
        # A reference whose gradient is finite shows that a singularity nearby can be avoided.
        is_avoidable = (
            self.stated and not self.point.is_backward and np.isfinite(self.stated[index][place])
        )
        if not slopes or (not is_avoidable and self._is_beside_singularity(gradient, outputs)):
            return None
        return Violation(index, place, gradient, slopes, float(self.slack(slopes)))

    def _nearby(self, inputs: Sequence[Array], index: int, place: int) -> Iterator[list[Array]]:
        """Yield inputs that lie a few roundings away.

        Zeros move only if the element is itself zero.
        """
        rng, is_zero = RandomFactors(0), self.sides.values(index)[place] == 0
        size = self.working.unit * (_ROUNDINGS if self.working.bits > 16 else _HALF_ROUNDINGS)
        size = max(size, _STEPS_AWAY * one_sided_steps(self.sides.precision, 1, 1)[-1])
        for own, others in _NEARBY:
            steps = {}
            for at in self.gradients:
                steps[at] = self._sizes(at) * (is_zero | (self.sides.values(at) != 0))
                steps[at] *= rng.factors(steps[at].size) * size * (own if at == index else others)
            for sign in (1, -1):
                yield shifted(inputs, steps, sign)

    def _own_spread(self, index: int, place: int) -> float:
        """Measure how much the backward varies among nearby points, at the element or its equals.

        Where elements are combined, it shows terms that cancel, and kinks that no single element
        crosses, as at the median of three equal values. The point itself is left out, since a
        backward that is wrong at one exact value is not noisy.
        """
        if index in self.local:
            return 0.0
        sizes, gradients = np.abs(self.sides.values(index)), []
        for inputs in self._nearby(self.point.call.inputs, index, place):
            with suppress(Exception):  # Outside the domain.
                gradients.append(self.point.moved_to(inputs).gradient(index, self.sides.cotangent))
        return largest_known(np.ptp(gradients, 0)[sizes == sizes[place]]) if gradients else 0.0

    def _summed_rounding(self, index: int) -> float:
        """Allow one rounding for each of the terms that an element of the gradient adds up."""
        terms = max(it.size for it in self.gradients.values()) / self.gradients[index].size
        largest = max(typical(it[it != 0], 1) for it in self.gradients.values())
        return (terms - 1) * self.working.accumulator.unit * largest

    def _is_beside_singularity(self, gradient: float, outputs: slice) -> bool:
        """Tell whether a singular element may have spoiled this gradient, as 0 times infinity does.

        Likewise a first derivative that jumps, in any input, has no second one to be right about.
        """
        if math.isfinite(gradient) and not self.point.is_backward:
            return False
        rng, move = RandomFactors(0), {}
        for at, others in self.gradients.items():
            moving = (self.point.is_backward or outputs != ALL) | ~np.isfinite(others)
            move[at] = self._sizes(at) * rng.factors(others.size) * moving
        unlimited = replace(self.working, largest=math.inf)
        return not Ladder.of(self.sides, move, 1.0, 1.0, outputs).finite_slopes(unlimited)


def _is_flat(slopes: Slopes, slack: float) -> bool:
    return bool(abs(slopes.low + slopes.high) / 2 + slopes.noise <= slack)


def various(values: Array, places: Array, count: int) -> list[int]:
    """Choose a few of the places from the whole range of their values, and also the last one."""
    distinct = places[np.unique(values[places], return_index=True)[1]].tolist()
    spread = np.linspace(0, len(distinct) - 1, min(count, len(distinct))).astype(int)
    return list(dict.fromkeys([*(distinct[at] for at in spread), *places[-1:].tolist()]))
