"""How much error is fair. docs/methods.md gives the reasoning."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from opvet.compare.device import is_on_device
from opvet.compare.envelope import Envelope
from opvet.compare.perturb import INPUT_ROUNDINGS, Sensitivity
from opvet.compare.precision import Array, Precision, precision, sample, typical, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.findings import UsageError

# Roundings, in the accumulator, of a result itself: vector math libraries promise up to 4 ulp.
_RESULT_ROUNDINGS = 16
# Roundings of a typical element that cancellation may leave when nothing is known of the inputs;
# a float32 matrix product over 4,096 terms needs about 50.
_BLIND_ROUNDINGS = 96
# Roundings of a large element that a float32 product over some thousand terms is off by at most.
_SUM_ROUNDINGS = 32
# Roundings before a comparison or a cast to integer: a constant, a product and a sum.
_THRESHOLD_ROUNDINGS = 3
# The most that an operator's own sensitivity may claim, in roundings of its result.
_OWN_SENSITIVITY_CAP = 1024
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
# Threads add up in any order, which moves a sum by some roundings from run to run.
_REORDERING_ROUNDINGS = 256
# A sum that moves by more than this share between runs has lost terms, however long it is.
_LOST_TERMS = 2e-3


@dataclass(frozen=True)
class ErrorModel:
    """What is known about how one output was computed."""

    compute_dtype: Precision
    """The coarsest type among the inputs and the output."""
    sensitivity: Sensitivity | None = None
    output: int = 0
    """The position of this output among those that `sensitivity` measures."""
    is_own: bool = False
    """The sensitivity is the operator's own, so a noisy operator could inflate it."""
    follows_closely: Callable[[], bool] = lambda: True
    """Whether the operator tracks steps that float32 cannot represent."""
    reads_tf32: Callable[[], bool] = lambda: False
    unordered: Callable[[], bool] = lambda: False
    """Whether it is added up by atomics, in its own dtype and in any order."""
    narrow: Sensitivity | None = None
    """The reference in the operator's dtypes, whose own error is fair."""


def given_bound(rtol: float | None, atol: float | None) -> Bound | None:
    """The caller's own tolerance, if there is one."""
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise UsageError(f"{name} must be a finite number that is not negative, not {value!r}.")
    return None if rtol is None and atol is None else Bound(float(rtol or 0), float(atol or 0))


def derive_tolerance(actual: Array, expected: Array, model: ErrorModel) -> Wrong | Bound:
    """The bound that `actual` meets, or the elements that miss every bound it is entitled to."""
    double = model.compute_dtype.bits == 64
    constants = None
    if double:
        constants = Bound(_SINGLE_CONSTANT, _SINGLE_CONSTANT / 2 * typical(expected))
    for bound in _widening(actual, expected, model):
        if scan(actual, expected, bound, stop=True) is None:
            return bound
        # Tried early, since float32 constants are common and further rounds are expensive.
        fits = constants and scan(actual, expected, bound + constants, stop=True) is None
        if constants and fits and not _went_through_single(actual, expected, model):
            return bound + constants
    if double and not _went_through_single(actual, expected, model):
        bound += Bound(_SINGLE_CONSTANT, _SINGLE_CONSTANT / 2 * _cancelled(expected, model))
    outcome = scan(actual, expected, bound) or bound
    if isinstance(outcome, Wrong) and model.compute_dtype.bits == 16:
        outcome = _as_half_chain(actual, expected, model, outcome)
    if isinstance(outcome, Wrong) and (allowed := _on_accelerator(actual, expected, model)):
        bias, chain = allowed
        outcome = within_chain(actual, expected, bound + bias, chain) or bound + bias + chain
    if isinstance(outcome, Wrong) and (envelope := _envelope(expected, model)):
        bound = outcome.bound
        for error in _other_errors(envelope, model):
            bound += Bound(0, error)
            if error.any() and not scan(actual, expected, bound, stop=True):
                return bound
    return outcome


def _other_errors(envelope: Envelope, model: ErrorModel) -> Iterator[Array]:
    """Roundings that no change of the inputs shows."""
    if narrow := model.narrow:
        shape = envelope.expected.shape
        yield envelope.formula_error(partial(narrow.result, model.output, shape), narrow.inputs)
    yield envelope.mask_error()
    yield envelope.position_error()


def _envelope(expected: Array, model: ErrorModel) -> Envelope | None:
    """An operator's own results are no envelope: a wrong one could widen it."""
    if model.sensitivity is None or model.is_own or is_on_device(expected):
        return None
    standard = partial(model.sensitivity.result, model.output, expected.shape)
    return Envelope(standard, model.sensitivity.inputs, widen(expected), model.compute_dtype)


def _on_accelerator(
    actual: Array, expected: Array, model: ErrorModel
) -> tuple[Bound, Bound] | None:
    """What TF32 or atomics may add: to every element alike, and to each at worst."""
    if (sensitivity := model.sensitivity) is None:
        return None
    if model.reads_tf32() and sensitivity.terms(model.output, TF32 * 4) > 1:
        moves = [*_movements(expected, model, TF32)]
        return (Bound(2 * TF32), Bound(0, 2 * moves[-1] + typical(moves[-1]))) if moves else None
    if model.unordered():
        return Bound(), unordered_sum(precision(actual.dtype), expected, sensitivity.largest_input)
    return None


def unordered_sum(result: Precision, sums: Array, terms: int) -> Bound:
    """The worst that the order of adding `terms` values into `sums` does to them."""
    # Elements that nothing was added to take no share of the terms.
    filled = sums.size * np.count_nonzero(sample(sums)) / max(1, sample(sums).size)
    root = math.sqrt(max(1, terms / max(1, filled)))
    share = min(_UNORDERED_ROUNDINGS * result.unit * root, _UNORDERED_LIMIT)
    return Bound(share, share * typical(sums))


def lost_in_sums(actual: Array, expected: Array) -> float:
    """An error that vanishes once an element is added to its neighbours, as it is in a model."""
    return _SUM_ROUNDINGS * precision(actual.dtype).accumulator.unit * typical(expected, 1)


def tolerance_between_runs(first: Array, terms: float) -> Bound:
    """How far a second run may stray from the first, where each element sums `terms` values."""
    result = precision(first.dtype)
    reordering = _REORDERING_ROUNDINGS * result.accumulator.unit * terms**0.5
    slack = max(min(reordering, _LOST_TERMS), 4 * result.eps)
    return Bound(slack, slack * typical(first))


def tolerance_at_thresholds(
    actual: Array, expected: Array, model: ErrorModel, wrong: Wrong
) -> Wrong | Bound:
    """An integer or boolean decided within rounding of a threshold may fall on either side."""
    if not (envelope := _envelope(expected, model)):
        return wrong
    step = _THRESHOLD_ROUNDINGS * model.compute_dtype.unit
    admitted = envelope.decides_as(actual, exact=True, step=step)
    if narrow := model.narrow:
        admitted = admitted | (
            narrow.result(model.output, actual.shape, list(narrow.inputs)) == actual
        )
    return scan(actual, np.where(admitted, actual, expected), wrong.bound) or wrong.bound


def _widening(actual: Array, expected: Array, model: ErrorModel) -> Iterator[Bound]:
    """Bounds from tight to wide. Each costs more to derive, so they are derived on demand."""
    result, unit = precision(actual.dtype), model.compute_dtype.accumulator.unit
    rounding = Bound(result.eps + _RESULT_ROUNDINGS * unit, result.underflow)
    sensitivity, perturbation = model.sensitivity, INPUT_ROUNDINGS * unit
    if sensitivity is None or model.is_own:
        rounding += Bound(perturbation, _BLIND_ROUNDINGS * unit * typical(expected))
    yield rounding
    if sensitivity is None:
        return
    root_terms = 0.0
    for moves in _movements(expected, model, perturbation):
        root_terms = root_terms or math.sqrt(sensitivity.terms(model.output, 2.0**-10))
        # Cancellation that the inputs do not show, as in 1 + erf(x), errs by roundings of a
        # typical intermediate. That lies near the larger outputs, unless they dwarf the inputs.
        usual = sample(moves)[np.abs(widen(sample(expected))) <= typical(expected, 1)]
        larger, smaller = (
            typical(usual, q) + perturbation * typical(expected, q) / 4 for q in (0.75, 0.1)
        )
        floor = min(larger, max(smaller, perturbation * sensitivity.input_scale)) / 2
        moved = (moves + floor) * (1 + root_terms / INPUT_ROUNDINGS)
        yield rounding + Bound(2 * unit * root_terms, moved)


def _movements(expected: Array, model: ErrorModel, perturbation: float) -> Iterator[Array]:
    if model.sensitivity is None:
        return
    for moves in model.sensitivity.estimates(model.output, perturbation):
        if moves.size != expected.size:
            return
        moves = moves.reshape(expected.shape)
        if model.is_own:
            cap = _OWN_SENSITIVITY_CAP / INPUT_ROUNDINGS * perturbation
            moves = np.fmin(moves, cap * (np.abs(widen(expected)) + typical(expected)))
        yield np.asarray(moves)


def _as_half_chain(
    actual: Array, expected: Array, model: ErrorModel, wrong: Wrong
) -> Wrong | Bound:
    """Allow for intermediates rounded to 16 bits, but not for sums kept in 16 bits."""
    unit, strict = model.compute_dtype.unit, wrong.bound
    # A fused kernel rounds nearly every element correctly, and then has no excuse for the rest.
    misrounded = scan(actual, expected, strict + Bound(-precision(actual.dtype).unit))
    if misrounded is None or misrounded.count * 100 < actual.size:
        return wrong
    perturbation = _HALF_ROUNDINGS * unit
    measured = list(_movements(expected, model, perturbation))
    if measured and model.sensitivity and model.sensitivity.largest_input >= 32 * actual.size:
        # In a reduction the roundings of the terms average out, and only the last few remain.
        bound = strict + Bound(2 * unit, measured[-1] / _HALF_ROUNDINGS)
        return scan(actual, expected, bound) or bound
    larger = typical(expected, 0.75)
    chain = Bound(perturbation, perturbation * larger)
    if measured:
        shortfall = np.fmax(larger - np.abs(widen(expected)), 0)
        chain = Bound(perturbation, np.asarray(measured[-1] + perturbation * shortfall))
    exact = strict + Bound(-precision(actual.dtype).eps)
    return within_chain(actual, expected, exact, chain) or exact + chain


def within_chain(
    actual: Array, expected: Array, strict: Bound, chain: Bound, rarely: Bound | None = None
) -> Wrong | None:
    """No element may exceed the worst case of a chain of roundings, and most stay far below."""
    if not scan(actual, expected, strict + chain * _BULK_FRACTION, stop=True):
        return None
    if wrong := scan(actual, expected, strict + chain + (rarely or Bound())):
        return wrong
    bulk = scan(actual, expected, strict + chain * _BULK_FRACTION)
    return bulk if bulk and bulk.count > actual.size / 3 + math.sqrt(actual.size) else None


def _went_through_single(actual: Array, expected: Array, model: ErrorModel) -> bool:
    """Float32 constants in a float64 kernel are allowed for; float32 arithmetic is not."""
    if model.sensitivity is not None:
        return not model.follows_closely()
    return _fits_single(actual) and not _fits_single(expected)


def _fits_single(array: Array) -> bool:
    values = sample(array).real
    return bool(np.array_equal(values.astype(np.float32), values, equal_nan=True))


def _cancelled(expected: Array, model: ErrorModel) -> float | Array:
    """The size of the terms that each element is a difference of, as far as is known."""
    perturbation = INPUT_ROUNDINGS * model.compute_dtype.unit
    measured = list(_movements(expected, model, perturbation))
    if not measured:
        return typical(expected)
    most = 32 * typical(expected)
    # Attributes such as an interpolation's ratio are float32 too, and are never perturbed.
    return most if model.is_own else np.asarray(np.minimum(measured[-1] / perturbation, most))
