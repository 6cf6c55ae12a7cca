"""Find a steady factor between two results, which the allowance for roundings would hide.

Roundings change when the inputs move a little, and average out. A wrong factor does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opvet.compare.device import beside
from opvet.compare.perturb import Function, perturbed
from opvet.compare.precision import Array, Precision, precision, typical, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.values import Pair
from opvet.findings import Finding

# Roundings of steady bias that are fair: a constant that is rounded to 16 bits, and a truncation.
# In 520 gradients of right kernels the largest was 0.85.
_FAIR_ROUNDINGS = 1.5
# Redraws are worth their cost from this many roundings on.
_SUSPECT_ROUNDINGS = 1.0
_REDRAWS = 8
# The mean of the redraws must clear the limit by this many of its standard errors.
_CONFIDENCE = 3
# Each input is scaled by up to this share, which redraws the roundings of its sums and maxima too.
_REDRAW_SHARE = 1 / 16
# Small enough for a response to be linear, and large enough for float32 to resolve.
_CONDITION_STEP = 2.0**-10
# The fit's noise is far below one rounding at this many elements.
_MOST_FITTED = 1 << 14
# A step of more than this many times `eps` is beyond the bound of an element, and needs no fit.
_SMALL_STEP = 8
# Fewer elements could all be rounded the other way by chance.
_LEAST_MOVES = 16
# Below this share of the largest, an element is what float64 has left of terms that cancel.
_RESIDUE = 2.0**-40
# An element that is off by this share, which is 16 roundings of bfloat16, was not just rounded.
_FAR_OFF = 1 / 16


def scale_error(actual: Array, expected: Array) -> float:
    """Fit the share by which `actual` is too large. Huge elements do not dominate the fit."""
    if actual.shape != expected.shape:
        return np.nan
    got, wanted = _fitted(actual), _fitted(expected)
    # Subnormal numbers have fewer digits, and may be flushed.
    kind, sizes = precision(actual.dtype), np.abs(wanted)
    least = max(kind.underflow / kind.eps, _RESIDUE * typical(sizes, 1))
    usable = np.isfinite(got - wanted) & (sizes > least)
    got, wanted, sizes = got[usable], wanted[usable], sizes[usable]
    if not sizes.size:
        return 0.0
    weights = 1 / (sizes + typical(sizes, 0.75))
    errors = ((got - wanted) * weights * (wanted * weights).conj()).real
    return float(errors.sum() / ((sizes * weights) ** 2).sum())


def _bias(actual: Array, expected: Array) -> float:
    """Fit the scale error. Elements that are far off count only as far as their total size is.

    A tie that breaks the other way moves a gradient from one element to another, and loses none of
    it. The fit alone would see only the element that it left.
    """
    whole = scale_error(actual, expected)
    if np.isnan(whole) or not _far_off(_fitted(actual), _fitted(expected)).any():
        return whole
    got, wanted = widen(actual), widen(expected)
    far, finite = _far_off(got, wanted), np.isfinite(got - wanted)
    gain = (np.abs(got[far]) - np.abs(wanted[far])).sum() / (np.abs(wanted[finite]).sum() or np.inf)
    near = scale_error(np.where(far, wanted, got).astype(actual.dtype), expected)
    # Of the two measures of those elements, the smaller counts, and neither if their signs differ.
    return float(np.median([near, whole, near + gain]))


def _far_off(got: Array, wanted: Array) -> Array:
    """Mark the elements that differ grossly. Which side is the larger one makes no difference."""
    sizes = np.maximum(np.abs(got), np.abs(wanted))
    far: Array = np.abs(got - wanted) > _FAR_OFF * (sizes + typical(sizes, 0.75))
    return far


def lost_step(actual: Array, expected: Array, start: Array) -> float | None:
    """Return the share of its step from `start` that `actual` took, if clearly under a half.

    An optimizer's step in half precision is often within the bound of each element.
    """
    kind = precision(actual.dtype)
    if kind.bits != 16 or (start.shape, start.dtype) != (actual.shape, actual.dtype):
        return None
    before = _fitted(start)
    due = widen(_fitted(expected).astype(actual.dtype)) - before
    moves = np.isfinite(due) & (due != 0)
    if moves.sum() < _LEAST_MOVES or typical(due) > _SMALL_STEP * kind.eps * typical(before):
        return None
    shares = (_fitted(actual) - before)[moves] / due[moves]
    most = shares.mean() + _CONFIDENCE * shares.std() / np.sqrt(shares.size)
    return float(shares.mean()) if most < 1 / 2 else None


def _fitted(array: Array) -> Array:
    step = array.size // _MOST_FITTED | 1  # It is odd, so that it keeps to no column.
    return widen(array.ravel()[::step])


@dataclass(eq=False)
class Bias:
    """Compares an operator in half precision with a wider reference, near `inputs`."""

    narrow: Function
    wide: Function
    inputs: Sequence[Array]
    movable: Sequence[int]
    working: Precision

    def may_show(self, actual: Array, expected: Array) -> bool:
        suspect = _SUSPECT_ROUNDINGS * self.working.unit
        return self.working.bits == 16 and abs(_bias(actual, expected)) > suspect

    def steady(self, output: int, pair: Pair, allowed: float, peer: Array | None) -> float | None:
        """Return the factor by which an output is off, if that is more than is fair and `allowed`.

        `peer` is what the reference gives in half precision. A bias that it shares is fair too.
        """
        expected = pair.expected
        draws = [_bias(pair.actual, expected), *(draw[output] for draw in self._redraws)]
        errors = np.array([error for error in draws if np.isfinite(error)])
        unit = self.working.unit
        # A single draw says nothing of its own noise, which may be that of a few roundings.
        spread = errors.std(ddof=1) / np.sqrt(errors.size) if errors.size > 1 else unit
        shared = 0.0 if peer is None else _bias(peer, expected) * np.sign(errors.mean())
        certain = abs(errors.mean()) - _CONFIDENCE * spread - allowed - np.fmax(shared, 0)
        # A rounded constant that scales an input has as much effect as scaling that input has.
        if certain <= _FAIR_ROUNDINGS * unit or certain <= self._condition(output, expected) * unit:
            return None
        return float(1 + errors.mean())

    def finding(self, kind: str, headline: str, pair: Pair, factor: float) -> Finding:
        roundings = abs(factor - 1) / self.working.unit
        message = (
            f"{headline}\n  it is {factor:.4f} times the right value, also at nearby inputs: a "
            f"steady bias of {roundings:.1f} roundings of {self.working.real}"
        )
        wrong = scan(pair.actual, pair.expected, Bound(self.working.unit / 2))
        assert wrong
        return pair.finding(kind, message, wrong)

    @cached_property
    def _redraws(self) -> list[list[float]]:
        rng, draws = np.random.default_rng(0), []
        for _ in range(_REDRAWS):
            inputs = list(self.inputs)
            for index in self.movable:
                array = inputs[index]
                shares = rng.uniform(-1, 1) + rng.uniform(-1, 1, array.shape) / 4
                shares = np.asarray(shares * _REDRAW_SHARE, like=beside(array))
                inputs[index] = perturbed(array, shares)
            try:
                results = self.narrow(inputs), self.wide(inputs)
            except Exception:  # The inputs have left the domain.
                continue
            draws.append(list(map(_bias, *results)))
        return draws

    def _condition(self, output: int, expected: Array) -> float:
        """Return the most that an output grows, in proportion, when one input does."""
        growths = [0.0]
        for index in self.movable:
            inputs = list(self.inputs)
            inputs[index] = widen(inputs[index])
            inputs[index] *= 1 + _CONDITION_STEP
            try:
                scaled = self.wide(inputs)[output]
            except Exception:  # The input has left the domain.
                continue
            growths.append(abs(scale_error(scaled, expected)) / _CONDITION_STEP)
        return float(np.nanmax(growths))
