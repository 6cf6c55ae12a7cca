"""Error bounds that nobody types. docs/methods.md gives the reasoning."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, Precision, precision, sample, typical, widen
from opvet.compare.scan import Bound, Wrong, scan

# Roundings, in the accumulator, of a result itself: vector math libraries promise up to 4 ulp.
_RESULT_ROUNDINGS = 16
# Roundings by which each input may be off: a backward-stable algorithm stays well within them.
_INPUT_ROUNDINGS = 32
# Roundings of a typical element that cancellation may leave when nothing is known of the inputs;
# a float32 matrix product over 4,096 terms needs about 50.
_BLIND_ROUNDINGS = 96
# Roundings before a comparison or a cast to integer: a constant, a product and a sum.
_THRESHOLD_ROUNDINGS = 3
# The most that an operator's own spread may claim, in roundings of its result.
_OWN_SPREAD_CAP = 1024
# Roundings to 16 bits that a chain of half-precision operators may add; JAX's softmax needs 7.
_HALF_ROUNDINGS = 8
# A chain of roundings typically errs by a tenth of its worst case, a half accumulator by more.
_BULK_FRACTION = 0.1
# A float32 constant is off by up to 2^-24; this allows for a few, or for one that is squared.
_SINGLE_CONSTANT = 2.0**-22
# The most that TF32 is off by. Triton truncates, so both factors of every term err one way.
TF32 = 2.0**-10
# A sum of n terms in any order strays by about 0.3 * sqrt(n) roundings of a typical result.
_UNORDERED_ROUNDINGS = 6
# A result that strays further than this has lost terms, or is a sum too long for its dtype.
_UNORDERED_LIMIT = 0.25


@dataclass(frozen=True)
class ErrorModel:
    """What is known about how one output was computed."""

    compute_dtype: Precision
    """The coarsest type among the inputs and the output."""
    spread: Sensitivity | None = None
    output: int = 0
    """Which of the spread's outputs this is."""
    own_spread: bool = False
    """The spread is the operator's own, so a noisy operator could inflate it."""
    follows_closely: Callable[[], bool] = lambda: True
    """Whether the operator tracks steps that float32 cannot represent."""
    reads_tf32: Callable[[], bool] = lambda: False
    unordered: Callable[[], bool] = lambda: False
    """Whether it is added up by atomics, in its own dtype and in any order."""


def derive_tolerance(actual: Array, expected: Array, setting: ErrorModel) -> Wrong | Bound:
    """The bound that `actual` meets, or the elements that miss every bound it is entitled to."""
    double = setting.compute_dtype.bits == 64
    constants = (
        Bound(_SINGLE_CONSTANT, _SINGLE_CONSTANT / 2 * typical(expected)) if double else None
    )
    for bound in _widening(actual, expected, setting):
        if scan(actual, expected, bound, stop=True) is None:
            return bound
        # Tried early, since float32 constants are common and further spreads are dear.
        fits = constants and scan(actual, expected, bound + constants, stop=True) is None
        if constants and fits and not _went_through_single(actual, expected, setting):
            return bound + constants
    if double and not _went_through_single(actual, expected, setting):
        bound += Bound(_SINGLE_CONSTANT, _SINGLE_CONSTANT / 2 * _cancelled(expected, setting))
    wrong = scan(actual, expected, bound)
    if wrong and setting.compute_dtype.bits == 16:
        outcome = _as_half_chain(actual, expected, setting, wrong)
    else:
        outcome = wrong or bound
    if isinstance(outcome, Wrong) and (allowed := _on_accelerator(actual, expected, setting)):
        bias, chain = allowed
        return within_chain(actual, expected, bound + bias, chain) or bound + bias + chain
    return outcome


def _on_accelerator(
    actual: Array, expected: Array, setting: ErrorModel
) -> tuple[Bound, Bound] | None:
    """What TF32 or atomics may add: to every element alike, and to each at worst."""
    if (spread := setting.spread) is None:
        return None
    if setting.reads_tf32() and spread.terms(setting.output, TF32 * 4) > 1:
        moves = [*_spreads(expected, setting, TF32)]
        return (Bound(2 * TF32), Bound(0, 2 * moves[-1] + typical(moves[-1]))) if moves else None
    if setting.unordered():
        return Bound(), unordered_sum(precision(actual.dtype), expected, spread.largest_input)
    return None


def unordered_sum(result: Precision, sums: Array, terms: int) -> Bound:
    """The worst that the order of adding `terms` values into `sums` does to them."""
    # Elements that nothing was added to take no share of the terms.
    filled = sums.size * np.count_nonzero(sample(sums)) / max(1, sample(sums).size)
    root = math.sqrt(max(1, terms / max(1, filled)))
    share = min(_UNORDERED_ROUNDINGS * result.unit * root, _UNORDERED_LIMIT)
    return Bound(share, share * typical(sums))


def tolerance_at_thresholds(
    actual: Array, expected: Array, setting: ErrorModel, wrong: Wrong
) -> Wrong | Bound:
    """An integer or boolean decided within rounding of a threshold may fall on either side."""
    if not setting.own_spread:
        for moves in _spreads(expected, setting, _THRESHOLD_ROUNDINGS * setting.compute_dtype.unit):
            if scan(actual, expected, wrong.bound + Bound(0, moves), stop=True) is None:
                return wrong.bound + Bound(0, moves)
    return wrong


def _widening(actual: Array, expected: Array, setting: ErrorModel) -> Iterator[Bound]:
    """Bounds from tight to wide. Each costs more to derive, so they are derived on demand."""
    result, unit = precision(actual.dtype), setting.compute_dtype.accumulator.unit
    rounding = Bound(result.eps + _RESULT_ROUNDINGS * unit, result.underflow)
    spread, nudge = setting.spread, _INPUT_ROUNDINGS * unit
    if spread is None or setting.own_spread:
        rounding += Bound(nudge, _BLIND_ROUNDINGS * unit * typical(expected))
    yield rounding
    if spread is None:
        return
    root_terms = 0.0
    for moves in _spreads(expected, setting, nudge):
        root_terms = root_terms or math.sqrt(spread.terms(setting.output, 2.0**-10))
        # Cancellation that the inputs do not show, as in 1 + erf(x), errs by roundings of a
        # typical intermediate. That lies near the larger outputs, unless they dwarf the inputs.
        usual = sample(moves)[np.abs(widen(sample(expected))) <= typical(expected, 1)]
        larger, smaller = (
            typical(usual, q) + nudge * typical(expected, q) / 4 for q in (0.75, 0.1)
        )
        floor = min(larger, max(smaller, nudge * spread.input_scale)) / 2
        moved = (moves + floor) * (1 + root_terms / _INPUT_ROUNDINGS)
        yield rounding + Bound(2 * unit * root_terms, moved)


def _spreads(expected: Array, setting: ErrorModel, nudge: float) -> Iterator[Array]:
    if setting.spread is None:
        return
    for moves in setting.spread.growing(setting.output, nudge):
        if moves.size != expected.size:
            return
        moves = moves.reshape(expected.shape)
        if setting.own_spread:
            cap = _OWN_SPREAD_CAP / _INPUT_ROUNDINGS * nudge
            moves = np.fmin(moves, cap * (np.abs(widen(expected)) + typical(expected)))
        yield np.asarray(moves)


def _as_half_chain(
    actual: Array, expected: Array, setting: ErrorModel, wrong: Wrong
) -> Wrong | Bound:
    """Allow for intermediates rounded to 16 bits, but not for sums kept in 16 bits."""
    unit, strict = setting.compute_dtype.unit, wrong.bound
    # A fused kernel rounds nearly every element correctly, and then has no excuse for the rest.
    misrounded = scan(actual, expected, strict + Bound(-precision(actual.dtype).unit))
    if misrounded is None or misrounded.count * 100 < actual.size:
        return wrong
    nudge = _HALF_ROUNDINGS * unit
    measured = list(_spreads(expected, setting, nudge))
    if measured and setting.spread and setting.spread.largest_input >= 32 * actual.size:
        # In a reduction the roundings of the terms average out, and only the last few remain.
        bound = strict + Bound(2 * unit, measured[-1] / _HALF_ROUNDINGS)
        return scan(actual, expected, bound) or bound
    larger = typical(expected, 0.75)
    chain = Bound(nudge, nudge * larger)
    if measured:
        shortfall = np.fmax(larger - np.abs(widen(expected)), 0)
        chain = Bound(nudge, np.asarray(measured[-1] + nudge * shortfall))
    exact = strict + Bound(-precision(actual.dtype).eps)
    return within_chain(actual, expected, exact, chain) or exact + chain


def within_chain(
    actual: Array, expected: Array, strict: Bound, chain: Bound, rarely: Bound | None = None
) -> Wrong | None:
    """No element may exceed the worst case of a chain of roundings, and most stay far below."""
    if wrong := scan(actual, expected, strict + chain + (rarely or Bound())):
        return wrong
    bulk = scan(actual, expected, strict + chain * _BULK_FRACTION)
    return bulk if bulk and bulk.count > actual.size / 3 + math.sqrt(actual.size) else None


def _went_through_single(actual: Array, expected: Array, setting: ErrorModel) -> bool:
    """Float32 constants in a float64 kernel are allowed for; float32 arithmetic is not."""
    if setting.spread is not None:
        return not setting.follows_closely()
    return _fits_single(actual) and not _fits_single(expected)


def _fits_single(array: Array) -> bool:
    values = sample(array).real
    return bool(np.array_equal(values.astype(np.float32), values, equal_nan=True))


def _cancelled(expected: Array, setting: ErrorModel) -> float | Array:
    """The size of the terms that each element is a difference of, as far as is known."""
    nudge = _INPUT_ROUNDINGS * setting.compute_dtype.unit
    measured = list(_spreads(expected, setting, nudge))
    if not measured:
        return typical(expected)
    most = 32 * typical(expected)
    # Attributes such as an interpolation's ratio are float32 too, and no nudge reaches them.
    return most if setting.own_spread else np.asarray(np.minimum(measured[-1] / nudge, most))
