"""Narrow a probe's alarm down to an entry of the Jacobian that is provably wrong."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from opvet.compare.device import largest
from opvet.compare.precision import Array, typical
from opvet.findings import Element
from opvet.gradient.confirm import Confirmation, Measurement, confirm_element, is_at_a_kink
from opvet.gradient.differences import SAFETY, central, relative_floor
from opvet.gradient.directions import restricted
from opvet.gradient.factors import RandomFactors
from opvet.gradient.groups import Sums, group_outputs
from opvet.gradient.point import Variable, dot
from opvet.gradient.probe import Probe

DerivativeRule = Callable[[Variable], float]
"""Such a function gives what a gradient rule claims for one derivative, at any point."""

# Elements examined for one alarm, and shown in a message.
SUSPECTS = 3
# A step of this share of each value halves it, which moves any sum or mean that it enters.
_SHRINKING = -0.5
# The slope of a sigmoid at 13, where fast kernels stop following it, is 2e-6.
_CLAMPED_SLOPE = 4e-6
# A cotangent this many times larger or smaller than usual still fits every dtype.
_UNUSUAL = 32
# A backward's own noise excuses it up to this many times the root of eps: half its digits.
_NOISE_CAP = 16
# A few points show a quarter of the noise, and a few roundings can lose a whole term.
_FEW = 4
# A backward that lost a tiny term is differenced as it is, but differentiated as it should be. That
# term may be this many times eps, but no more than this share of the other slopes.
_LOST_TERM_IN_EPS, _LOST_TERM = 1e4, 1e-5
# A slope above this share of the others is never negligible, whatever the dtype.
_NEGLIGIBLE = 1 / 32
# A negligible slope is wrong only by a factor that is further from 1 than this, and that stays
# this steady when the element moves by this share, which is no round number.
_LEAST_FACTOR, _STEADY, _ELSEWHERE = 1e-4, 0.02, 1 / 29


@dataclass(frozen=True)
class WrongDerivative:
    """The derivative of `cotangent · outputs` by one element is wrong."""

    place: int
    cotangent: Array
    measurement: Measurement

    def element(self, variable: Variable) -> Element:
        found = self.measurement
        return variable.element(self.place, found.claimed, found.measured, found.bound)


def bisect(places: Array, residual: Callable[[Array], float]) -> int:
    """Follow the larger residual down to one place."""
    while places.size > 1:
        halves = np.array_split(places, 2)
        places = max(halves, key=lambda half: np.nan_to_num(abs(residual(half)), nan=math.inf))
    return int(places[0])


def residual_of(probe: Probe, places: Array | slice) -> float:
    """Return the probe's residual if only the elements at `places` had moved."""
    change = central(probe.variable, restricted(probe.step, places))
    return float(probe.claimed[places].sum() - dot(probe.cotangent, change) / probe.unit)


def _worst_groups(sums: Sums) -> list[int]:
    over = np.flatnonzero(sums.over)
    severity = sums.residual[over] / sums.bound[over]
    worst: list[int] = over[np.argsort(-severity, kind="stable")[:SUSPECTS]].tolist()
    return worst


def is_mixing(probe: Probe, sums: Sums) -> bool:
    """Tell whether the worst groups raised their alarms only because the operator mixes groups.

    A normalisation mixes a row so faintly that most elements pass one by one, and a rotation mixes
    only some. For a cotangent on one group's outputs alone, the identity is exact all the same.
    """
    variable, width = probe.variable, probe.step.size // sums.groups
    for group in _worst_groups(sums):
        outputs = group_outputs(variable, sums.grouping, group)
        gradient = variable.gradient(restricted(probe.cotangent, outputs), probe.layout)
        gap = dot(gradient, probe.step) / probe.unit - sums.measured[group]
        if not abs(gap) <= sums.bound[group]:
            return False
        others = variable.values * _SHRINKING
        others[group * width : (group + 1) * width] = 0
        if not np.nan_to_num(variable.change(variable.representable(others))[outputs]).any():
            return False
    return True


def suspects(probe: Probe, sums: Sums) -> Iterator[tuple[int, int]]:
    """Yield the elements that may be wrong, likeliest first, each with its group."""
    width = probe.step.size // sums.groups
    worst = _worst_groups(sums)
    found: list[int] = []
    for group in worst:
        places = np.arange(group * width, (group + 1) * width, like=probe.step)
        places = places[probe.step[places] != 0]
        while places.size:
            found.append(bisect(places, lambda half: residual_of(probe, half)))
            yield found[-1], group
            places = places[places != found[-1]]
            if len(found) == SUSPECTS:
                return
            if len(worst) == SUSPECTS or not places.size:
                break
            if abs(residual_of(probe, places)) <= sums.bound[group]:
                break


def examine(
    probe: Probe, place: int, outputs: Array, rng: RandomFactors
) -> WrongDerivative | Confirmation:
    """Examine one suspect. `outputs` are those that it ought to affect, going by its group."""
    variable, confirmations = probe.variable, []
    for cotangent in _telling_cotangents(probe, place, outputs, rng):
        # A single output is shown as a plain partial derivative, so its sign is divided out too.
        is_single = np.count_nonzero(cotangent) == 1
        scale = float(cotangent.sum() if is_single else np.abs(cotangent).max())

        def claim(at: Variable, cotangent: Array = cotangent, scale: float = scale) -> float:
            return float(at.gradient(cotangent, probe.layout)[place]) / scale

        confirmation = try_claim(variable, place, cotangent / scale, claim, rng)
        if confirmation.violation:
            return WrongDerivative(place, cotangent, confirmation.violation)
        confirmations.append(confirmation)
    return max(confirmations, key=lambda found: found.strength, default=Confirmation(None))


def _telling_cotangents(
    probe: Probe, place: int, outputs: Array, rng: RandomFactors
) -> Iterator[Array]:
    """Yield cotangents under which the element's gradient may show to be wrong, simplest first."""
    variable, point = probe.variable, probe.variable.point
    column = central(variable, restricted(probe.step, place))
    shares = probe.cotangent * column

    def residual(places: Array) -> float:
        gradient = variable.gradient(restricted(probe.cotangent, places), probe.layout)
        return float(gradient[place] * probe.step[place] - shares[places].sum())

    # The probe's signs are kept, in case they matter, but not its extreme weights.
    plain = point.representable(np.copysign(rng.factors(point.size), probe.cotangent))
    likeliest = int(outputs[np.abs(shares[outputs]).argmax()])
    yield restricted(plain, likeliest)
    moved = np.flatnonzero((column != 0) & ~probe.slopes.rough)
    whole = float(probe.claimed[place] * probe.unit - shares.sum())
    explained = residual(np.array([likeliest], like=shares)) if point.size > 1 else whole
    if abs(explained - whole) > abs(whole) / 2:
        culprit = bisect(np.arange(point.size, like=shares), residual)
        if culprit != likeliest:
            yield restricted(plain, culprit)
        # Some faults need several terms to show: a half-precision accumulator, say.
        if moved.size > 1:
            yield restricted(plain, moved)
    # And some need a large or a small cotangent: a clipped one, say.
    weight = abs(probe.cotangent[likeliest])
    if weight > 1 or weight < 1 / 2:
        yield restricted(plain, likeliest) * (_UNUSUAL if weight > 1 else 1 / _UNUSUAL)


def try_claim(
    variable: Variable, place: int, cotangent: Array, claim: DerivativeRule, rng: RandomFactors
) -> Confirmation:
    """Test a claimed derivative of `cotangent · outputs` by one element."""
    confirmation = confirm_element(variable, place, cotangent, claim(variable))
    if (violation := confirmation.violation) and (
        is_at_a_kink(variable, place)
        or _is_rounding(variable, place, cotangent, claim, violation, rng)
    ):
        return Confirmation(None, math.inf)
    return confirmation


def _is_rounding(
    variable: Variable,
    place: int,
    cotangent: Array,
    claim: DerivativeRule,
    measurement: Measurement,
    rng: RandomFactors,
) -> bool:
    """Tell whether the backward merely lost a slope far smaller than its other ones.

    `1 - sigmoid(x)` is right although it vanishes at x = 40. A tiny slope that is doubled is not.
    """
    working, point = variable.working, variable.point
    if measurement.gap <= _FEW * variable.precision.underflow:
        return True
    sizes = np.abs(variable.gradient(point.plain_cotangent(rng)))
    sizes = sizes[np.isfinite(sizes)]
    scale = min(largest(sizes), max(1.0, typical(sizes)))
    lost = min(_LOST_TERM_IN_EPS * working.eps, _LOST_TERM) if point.is_backward else 0
    if measurement.gap <= lost * max(1, scale):
        return True
    # The original claim is left out: a rule that is wrong at one exact value is not noisy.
    claims = [claim(nearby) for nearby in variable.neighbours(rng)]
    cap = min(_NOISE_CAP * working.eps**0.5, 1 / _NOISE_CAP) * max(1, scale)
    if measurement.gap <= min(_FEW * float(np.ptp(claims or [0])), cap):
        return True
    # A forward that clamps where it saturates stands still, while its backward is merely tiny.
    level = float(np.abs(point.centre[cotangent != 0]).max())
    if measurement.measured == 0 and measurement.gap <= _CLAMPED_SLOPE * min(1.0, level):
        return True
    if measurement.claimed == 0:
        return measurement.gap <= _FEW * working.eps * scale
    if not measurement.gap <= min(SAFETY**2 * relative_floor(working), _NEGLIGIBLE) * scale:
        return False
    if measurement.gap < _LEAST_FACTOR * abs(measurement.measured) or measurement.measured == 0:
        return True
    # Rounding gives another ratio at another point; a wrong factor gives the same.
    values = variable.values.copy()
    values[place] += variable.size_at(place) * _ELSEWHERE
    try:
        elsewhere = variable.moved_to(values)
    except Exception:  # The other point is outside the domain, which leaves the doubt standing.
        return True
    again = confirm_element(elsewhere, place, cotangent, claim(elsewhere)).violation
    if again is None or again.measured == 0:
        return True
    ratio = measurement.claimed / measurement.measured
    return abs(again.claimed / again.measured - ratio) > _STEADY * abs(ratio - 1)
