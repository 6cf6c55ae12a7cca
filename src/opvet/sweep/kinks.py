"""The kink rule: a gradient lies between the one-sided slopes, and is finite where they are.

At a smooth point the two slopes are one, so the same rule makes the gradient simply right.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opvet.compare.precision import Array, coarsest, is_inexact, widen
from opvet.sweep.slopes import OneSidedSlopes, SlopePair
from opvet.sweep.values import all_perturbed

# Elements examined in each input of an operator that is not pointwise, and suspects followed up.
_EXAMINED, _SUSPECTS = 5, 3
# Relative errors that are no fault at an edge. Subtler ones show on ordinary values.
_GROSS = {16: 0.15, 32: 0.01, 64: 0.001}
# Beyond this, the finest step may span a whole period of a sine, or a tread of a staircase.
_RESOLVED = 2.0**24
# With more elements, a gradient may be that much smaller than the example's, as a mean's is.
_LONG = 4000


class Violation(NamedTuple):
    argument: int
    place: int
    gradient: float
    left: float
    right: float
    slack: float = 0.0
    step: float = 0.0
    jointly: bool = False
    """The slopes are those of all equal elements, moved together."""


class KinkRule:
    """Holds gradients to slopes. `sharply` is for locating a fault that is known to exist."""

    def __init__(self, slopes: OneSidedSlopes, gradients: dict[int, Array], sharply: bool) -> None:
        point, properties = slopes.point, slopes.properties
        self._point, self._properties = point, properties
        self._slopes, self._gradients = slopes, gradients
        self._working = coarsest([*point.dtypes, *(point.call.inputs[i].dtype for i in point.wrt)])
        self._gross = _GROSS.get(self._working.bits, 0.5) / (32 if sharply else 1)
        self._examined = 64 if sharply else _EXAMINED
        self._floats = [np.abs(widen(x)) for x in slopes.inputs if is_inexact(x.dtype)]
        self._magnitude = max(x[np.isfinite(x)].max(initial=0) for x in self._floats)
        sizes = np.abs(np.concatenate(list(gradients.values())))
        self._is_finite = np.isfinite(sizes).all()
        shared = not properties.pointwise or point.is_backward
        # A backward subtracts terms as large as the gradient usually is, as in 1 - tanh(x)^2.
        share = max(self._working.eps**0.5, 1e-6) * (4 if point.is_backward else 1)
        self._faint = share * self._usual_terms()
        largest = sizes[np.isfinite(sizes)].max(initial=0) if shared else 0
        self._floor = max(self._faint, share * largest)
        self.judged = False
        """Whether a wrong gradient would have shown at some element."""
        self.sloped: set[int] = set()
        """The inputs for which a gradient of zero would have shown."""

    def violation(self) -> Violation | None:
        found = {index: self._examine(index) for index in self._gradients}
        local = self._slopes.is_local
        for index, (suspects, _) in found.items():
            for suspect in suspects:
                # Zero times an infinite slope is NaN, so a singularity may spoil other gradients.
                spoiled = any(
                    suspect.place in singular if local(at) and local(index) else singular
                    for at, (_, singular) in found.items()
                )
                stands = self._stands(suspect) if np.isfinite(suspect.gradient) else not spoiled
                if (
                    stands
                    and self._is_resolved(suspect)
                    and (local(index) or self._is_continuous())
                ):
                    return suspect
        return self._lost_at_tie()

    def _usual_terms(self) -> float:
        scale, size = self._properties.gradient_scale, max(map(np.size, self._floats))
        if self._properties.pointwise:
            return scale
        if size > _LONG:
            return scale / size
        growth = max(1, self._magnitude / self._properties.input_scale)
        if len(self._floats) > 1:  # One argument's size multiplies the other's rounding.
            return float(scale * max(growth, min(growth, 1e100) ** 2 / 64))
        return float(scale * min(growth, 0.1 / self._working.eps**0.5))

    def _sound(self) -> Array:
        """The outputs whose slopes count."""
        centre = self._slopes.centre
        # Near the end of the range, the terms of a right backward overflow.
        sound = np.abs(centre) < self._working.largest**0.75
        # The slopes of a function that has other values here say nothing.
        near = self._gross * np.abs(centre) + self._working.eps**0.5 * self._properties.output_scale
        sound &= np.abs(centre - self._point.centre) <= near
        return np.asarray(sound)

    def _chosen(self, index: int) -> Array:
        values, sound = self._slopes.values(index), self._sound()
        usable = np.isfinite(values)
        if self._slopes.is_local(index):
            for finite in map(np.isfinite, self._floats):
                usable &= finite.ravel() if finite.size == values.size else finite.all()
            return np.flatnonzero(usable & sound)
        # An infinite mask rightly spoils the gradient of whatever multiplies it.
        masks = sum(not np.isfinite(x).all() for x in self._floats) - (not usable.all())
        places = np.flatnonzero(usable & sound.all() & (not masks))
        if places.size <= self._examined:
            return places
        gradient, values = self._gradients[index][places], values[places]
        special: Any = np.isfinite(gradient).argmin(), np.abs(values).argmin(), values.argmax()
        picks = (
            *special,
            places.size - 1,
            np.abs(np.nan_to_num(gradient)).argmax(),
            places.size // 2,
        )
        return np.asarray(places[list(dict.fromkeys(map(int, picks)))[:_EXAMINED]])

    def _examine(self, index: int) -> tuple[list[Violation], set[int]]:
        """Find the elements that break the rule, and those at a singularity."""
        slopes, gradient, places = self._slopes, self._gradients[index], self._chosen(index)
        if not places.size:
            return [], set()
        lengths = slopes.sizes(index)[places] * 2.0 ** slopes.steps[len(slopes.steps) // 3]
        first, claimed = slopes.read(index, places, lengths), gradient[places]
        slack = self._slack(first)
        passed = first.admits(claimed, slack + first.noise) & np.isfinite(claimed)
        sharp = passed & (first.noise <= slack)
        self.judged |= bool(sharp.any())
        if (sharp & ~first.admits(0.0, slack + first.noise)).any():
            self.sloped.add(index)
        if not slopes.is_local(index):
            passed |= np.cumsum(~passed) > _SUSPECTS
        elif not self._is_finite:  # A jump admits any gradient, and has to be noticed.
            passed &= np.isfinite(slack) & (np.abs(first.left - first.right) <= slack)
        if not (places := places[~passed]).size:
            return [], set()
        readings, claimed = list(slopes.ladder(index, places)), gradient[places]
        confirmed, best = self._confirmed(claimed, readings)
        facts = np.stack([claimed, best.left, best.right, self._slack(best), best.step], 1)
        shown = np.flatnonzero(confirmed)[:: max(1, np.count_nonzero(confirmed) // 4)]
        violations = [Violation(index, int(places[at]), *facts[at].tolist()) for at in shown]
        coarsest_pair, finest = readings[0], readings[-1]
        tame = finest.steepest < 64 * (coarsest_pair.steepest + finest.noise + self._faint)
        singular = ~np.isfinite(claimed) | ~tame & slopes.is_local(index)
        return violations, set(places[singular & ~confirmed].tolist())

    def _confirmed(self, claimed: Array, readings: list[SlopePair]) -> tuple[Array, SlopePair]:
        """Two steps in a row must agree against the gradient, and none may speak for it."""
        finite, refuted = np.isfinite(claimed), np.zeros(claimed.size, bool)
        flat = np.all([pair.steepest == 0 for pair in readings], 0)
        best = SlopePair(*np.full((4, claimed.size), np.nan))
        for fine, coarse in pairwise(reversed(readings)):
            # Against a gradient that is not finite, a cusp must not hide beneath the floor.
            agreement = self._gross * fine.steepest + np.where(finite, self._faint, 0)
            gap = np.maximum(np.abs(coarse.left - fine.left), np.abs(coarse.right - fine.right))
            settled = (gap <= agreement / 2) & (fine.noise <= self._slack(fine) / 2)
            refuted |= settled & fine.admits(claimed, self._slack(fine) + fine.noise)
            best = fine.where(settled & ((fine.steepest > 0) | flat), best)
        for pair in readings:
            close = np.abs(np.stack([pair.left, pair.right]) - claimed)
            close = close <= self._gross * np.abs([pair.left, pair.right]) + self._floor
            refuted |= close.any(0) & finite & (pair.noise <= self._slack(pair))
        # At a smooth extreme the slopes shrink with the step, and never settle.
        first, second, third = readings[-len(self._slopes.steps) :][:3]
        shrinking = second.steepest <= np.maximum(first.steepest / 8, 8 * self._faint)
        shrinking &= np.maximum(second.steepest, third.steepest) <= first.steepest
        shrinking &= ~finite & np.isnan(best.left) & (second.noise <= self._floor)
        best = second.where(shrinking, best)
        # Teeth finer than any step, as in remainder(1, 1e-30), average out to another slope.
        finest = readings[-1]
        limit = np.minimum(4 * best.steepest + self._floor, 64 * first.steepest)
        refuted |= (finest.steepest - finest.noise > limit) & finite & (not self._point.is_backward)
        return (best.steepest < self._working.largest / 64) & ~refuted, best

    def _slack(self, reading: SlopePair) -> Array:
        return np.asarray(self._gross * reading.steepest + self._floor)

    def _is_resolved(self, violation: Violation) -> bool:
        slopes, place, finite = self._slopes, violation.place, np.isfinite(violation.gradient)
        if finite and slopes.is_local(
            violation.argument
        ):  # One argument may be the other's period.
            sizes = [abs(slopes.values(at)[place]) for at in self._gradients if slopes.is_local(at)]
            if max(sizes) > _RESOLVED / 16 * min(filter(None, sizes), default=np.inf):
                return False
        alone = len(self._floats) == 1 and not finite
        return bool(alone or abs(slopes.values(violation.argument)[place]) <= _RESOLVED)

    def _is_continuous(self) -> bool:
        """A first derivative that jumps, in any input, has no second one to be right about."""
        slopes, random = self._slopes, np.random.default_rng(0)
        sizes = {at: np.nan_to_num(slopes.sizes(at), posinf=0) for at in self._gradients}
        steps = {at: size * random.uniform(-1, 1, size.size) for at, size in sizes.items()}

        def moves(factor: float) -> float:
            change, _ = slopes.change({at: step * factor for at, step in steps.items()})
            return float(np.abs(change).max())

        coarse, fine = 2.0 ** slopes.steps[0], 2.0 ** slopes.steps[2]
        signs = (1, -1) if self._point.is_backward else ()
        return all(moves(s * fine) <= moves(s * coarse) / 8 + self._faint / 64 for s in signs)

    def _stands(self, violation: Violation) -> bool:
        """Whether a finite gradient stays wrong, once rounding and ties are allowed for."""
        index, place, gradient, left, right, slack, step, _ = violation
        gap, inherited = min(abs(left - gradient), abs(right - gradient)), 0.0
        if not self._properties.pointwise:
            if len(self._floats) > 1 and self._magnitude > 512 * self._properties.input_scale:
                return False  # Products of such arguments have lost all of their fraction.
            # A backward that reuses its output, as exp(x - logsumexp(x)) does, has its rounding.
            inherited = 4 * self._working.unit * self._magnitude
        if gap <= slack + inherited * np.abs([left, right, gradient]).max():
            return False
        random, kinked = np.random.default_rng(0), abs(left - right) > slack
        size = self._working.unit * (32 if self._working.bits > 16 else 4)
        for _ in range(6):
            nearby = replace(self._slopes, inputs=all_perturbed(self._slopes.inputs, size, random))
            near = nearby.read(index, np.array([place]), np.array([step]))
            moved = np.abs([near.left - left, near.right - right]).min()
            if near.admits(gradient, self._slack(near)).all() or not (kinked or moved < gap / 4):
                return False
        return self._is_additive(index, place, kinked)

    def _is_additive(self, index: int, place: int, kinked: bool) -> bool:
        """Among three equals the middle one moves no output, yet may be given the gradient."""
        slopes, random = self._slopes, np.random.default_rng(0)
        size = abs(slopes.values(index)[place])
        equals = {at: np.abs(slopes.values(at)) == size for at in self._gradients}
        for at in filter(slopes.is_local, equals if slopes.is_local(index) else ()):
            equals[at] &= np.arange(equals[at].size) == place
        if sum(map(np.count_nonzero, equals.values())) < (3 if kinked else 2):
            return True
        length = slopes.sizes(index)[place] * 2.0 ** slopes.steps[2]

        def draw() -> dict[int, Array]:
            return {at: random.uniform(-length, length, on.size) * on for at, on in equals.items()}

        for _ in range(4):
            one, other = draw(), draw()
            both = {at: one[at] + other[at] for at in equals}
            (a, noise), (b, _), (c, _) = map(slopes.change, (one, other, both))
            allowed = 0.01 * np.nanmax(np.abs([a, b]), initial=0) + 4 * noise
            if (np.abs(a + b - c) > allowed + length * self._faint / 64).any():
                return False
        return True

    def _lost_at_tie(self) -> Violation | None:
        """Equal values that move together stay clear of their kink, so some of them has a slope."""
        slopes, gradients = self._slopes, self._gradients
        real = all(x.dtype.kind != "c" for x in slopes.inputs)
        if not (real and self._sound().all()) or self._point.is_backward:
            return None
        joined = np.sort(np.concatenate([slopes.values(at) for at in gradients]))
        tied = joined[1:][(joined[1:] == joined[:-1]) & (np.abs(joined[1:]) < _RESOLVED)]
        if not (tied := tied[tied != 0]).size:
            return None
        members = {at: slopes.values(at) == tied[-1] for at in gradients}
        if any(gradients[at][mask].any() for at, mask in members.items()):
            return None
        found = []
        for length in np.outer(2.0 ** np.array(slopes.steps[1::2]), [-1, 1]).ravel() * tied[-1]:
            change, noise = slopes.change({at: mask * length for at, mask in members.items()})
            if not abs(change.sum()) > max(64 * noise.sum(), 4 * self._floor * abs(length)):
                return None
            found.append(float(change.sum() / length))
        slope = abs(found[0])
        if np.ptp(found) > self._gross * slope or slope > self._working.largest**0.75:
            return None
        index = next(at for at, mask in members.items() if mask.any())
        return Violation(index, int(members[index].argmax()), 0.0, found[2], found[2], jointly=True)
