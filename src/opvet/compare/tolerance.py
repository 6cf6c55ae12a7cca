"""Derive how much error is fair in each element. docs/methods.md gives the reasoning.

A "rounding" is the largest relative error of rounding once, which is half of `eps`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from opvet.compare.device import is_on_device
from opvet.compare.envelope import Envelope
from opvet.compare.perturb import INPUT_ROUNDINGS, Sensitivity
from opvet.compare.precision import Array, Precision, fits_in, precision, sample, typical, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.findings import UsageError

# The result itself may be off by this many roundings of the accumulator. Vector math libraries
# promise up to 4 ulp.
_RESULT_ROUNDINGS = 16
# When nothing is known of the inputs, cancellation may leave this many roundings of a typical
# element. A float32 matrix product over 4,096 terms needs about 50.
_BLIND_ROUNDINGS = 96
# A float32 product over some thousand terms is off by at most this many roundings of a large
# element.
_SUM_ROUNDINGS = 32
# A value is rounded about three times before a threshold: in a constant, a product and a sum.
_THRESHOLD_ROUNDINGS = 3
# An operator that is its own standard may claim at most this many roundings of its result.
_OWN_SENSITIVITY_CAP = 1024
# A chain of half-precision operators may add this many roundings. JAX's softmax needs 7.
_HALF_ROUNDINGS = 8
# A chain of roundings typically errs by a tenth of its worst case. A sum that is accumulated in
# half precision errs by more.
_BULK_FRACTION = 0.1
# A float32 constant is off by up to 2^-24; this allows for a few, or for one that is squared.
_SINGLE_CONSTANT = 2.0**-22
# This is the largest error of TF32. Triton truncates, so both factors of every term err one way.
TF32 = 2.0**-10
# A sum of n terms in any order strays by about 0.3 * sqrt(n) roundings of a typical result.
_UNORDERED_ROUNDINGS = 6
# A result that strays further than this has lost terms, or is a sum too long for its dtype.
_UNORDERED_LIMIT = 0.25
# Threads add up in any order, which moves a sum by some roundings from run to run.
_REORDERING_ROUNDINGS = 256
# A sum that moves by more than this share between runs has lost terms, however long it is.
_LOST_TERMS = 2e-3
# Inputs move by this share to count the terms of a sum. Even float32 resolves it clearly.
_COUNTING_STEP = 2.0**-10
# An output is a reduction if it has this many times fewer elements than an input.
_REDUCTION = 32
# A fused half-precision kernel misrounds fewer than this share of its elements.
_MISROUNDED = 0.01
# The terms that cancel in an element are taken to be at most this many times a typical element.
_LARGEST_CANCELLED = 32


@dataclass(frozen=True)
class ErrorModel:
    """What is known about how one output was computed."""

    compute_dtype: Precision
    """The least precise type among the inputs and the output."""
    sensitivity: Sensitivity | None = None
    output: int = 0
    """The position of this output among those that `sensitivity` measures."""
    is_own: bool = False
    """Whether `sensitivity` measures the operator itself, so that a noisy one could inflate it."""
    follows_closely: Callable[[], bool] = lambda: True
    """Whether the operator tracks steps that float32 cannot represent."""
    reads_tf32: Callable[[], bool] = lambda: False
    unordered: Callable[[], bool] = lambda: False
    """Whether atomics add the output up, in its own dtype and in any order."""
    narrow: Sensitivity | None = None
    """Measures the reference in the operator's dtypes. The operator may err as much as it does."""


def given_bound(rtol: float | None, atol: float | None) -> Bound | None:
    """Return the user's own tolerance, if they have given one."""
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise UsageError(f"{name} must be a finite number that is not negative, not {value!r}.")
    return None if rtol is None and atol is None else Bound(float(rtol or 0), float(atol or 0))


def derive_tolerance(actual: Array, expected: Array, model: ErrorModel) -> Wrong | Bound:
    """Return the bound that `actual` meets, or the elements that miss even the widest fair one."""
    double = model.compute_dtype.bits == 64
    constants = None
    if double:
        constants = Bound(_SINGLE_CONSTANT, _SINGLE_CONSTANT / 2 * typical(expected))
    for bound in _widening(actual, expected, model):
        if scan(actual, expected, bound, stop=True) is None:
            return bound
        # Float32 constants are common, and cheaper to try than another round of perturbations.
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


def least_tolerance(result: Precision, expected: Array, input_scale: float) -> Bound:
    """Return the part of a derived bound that can be had without running the reference again."""
    unit = result.accumulator.unit
    floor = _floor(expected, np.zeros(0), INPUT_ROUNDINGS * unit, input_scale)
    return _own_rounding(result, unit) + Bound(0, floor)


def _other_errors(envelope: Envelope, model: ErrorModel) -> Iterator[Array]:
    """Yield allowances for the rounding errors that perturbing the inputs does not reveal."""
    if narrow := model.narrow:
        shape = envelope.expected.shape
        yield envelope.formula_error(partial(narrow.result, model.output, shape), narrow.inputs)
    yield envelope.gate_error()
    yield envelope.mask_error()
    yield envelope.position_error()


def _envelope(expected: Array, model: ErrorModel) -> Envelope | None:
    """Return the reference's envelope. An operator gets none, since a fault could widen it."""
    if model.sensitivity is None or model.is_own or is_on_device(expected):
        return None
    standard = partial(model.sensitivity.result, model.output, expected.shape)
    return Envelope(standard, model.sensitivity.inputs, widen(expected), model.compute_dtype)


def _on_accelerator(
    actual: Array, expected: Array, model: ErrorModel
) -> tuple[Bound, Bound] | None:
    """Return what TF32 or atomics may add: a bias in all elements, and the worst case for each."""
    if (sensitivity := model.sensitivity) is None:
        return None
    if model.reads_tf32() and sensitivity.terms(model.output, TF32 * 4) > 1:
        moves = [*_movements(expected, model, TF32)]
        return (Bound(2 * TF32), Bound(0, 2 * moves[-1] + typical(moves[-1]))) if moves else None
    if model.unordered():
        return Bound(), unordered_sum(precision(actual.dtype), expected, sensitivity.largest_input)
    return None


def unordered_sum(result: Precision, sums: Array, terms: int) -> Bound:
    """Bound the effect of the order in which `terms` values are added into `sums`."""
    # Elements that nothing was added to take no share of the terms.
    filled = sums.size * np.count_nonzero(sample(sums)) / max(1, sample(sums).size)
    root = math.sqrt(max(1, terms / max(1, filled)))
    share = min(_UNORDERED_ROUNDINGS * result.unit * root, _UNORDERED_LIMIT)
    return Bound(share, share * typical(sums))


def lost_in_sums(actual: Array, expected: Array) -> float:
    """Return an error so small that it vanishes when a model adds an element to its neighbours."""
    return _SUM_ROUNDINGS * precision(actual.dtype).accumulator.unit * typical(expected, 1)


def tolerance_between_runs(first: Array, terms: float) -> Bound:
    """Bound the difference between two runs, in which each element is a sum of `terms` values."""
    result = precision(first.dtype)
    reordering = _REORDERING_ROUNDINGS * result.accumulator.unit * terms**0.5
    slack = max(min(reordering, _LOST_TERMS), 4 * result.eps)
    return Bound(slack, slack * typical(first))


def tolerance_at_thresholds(
    actual: Array, expected: Array, model: ErrorModel, wrong: Wrong
) -> Wrong | Bound:
    """Let an integer or boolean output fall on either side of a threshold within rounding."""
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
    """Yield ever wider bounds. Each costs more runs of the reference than the one before."""
    unit = model.compute_dtype.accumulator.unit
    rounding = _own_rounding(precision(actual.dtype), unit)
    sensitivity, perturbation = model.sensitivity, INPUT_ROUNDINGS * unit
    if sensitivity is None or model.is_own:
        rounding += Bound(perturbation, _BLIND_ROUNDINGS * unit * typical(expected))
    yield rounding
    if sensitivity is None:
        return
    root_terms = 0.0
    for moves in _movements(expected, model, perturbation):
        root_terms = root_terms or math.sqrt(sensitivity.terms(model.output, _COUNTING_STEP))
        usual = sample(moves)[np.abs(widen(sample(expected))) <= typical(expected, 1)]
        floor = _floor(expected, usual, perturbation, sensitivity.input_scale)
        moved = (moves + floor) * (1 + root_terms / INPUT_ROUNDINGS)
        yield rounding + Bound(2 * unit * root_terms, moved)


def _own_rounding(result: Precision, unit: float) -> Bound:
    return Bound(result.eps + _RESULT_ROUNDINGS * unit, result.underflow)


def _floor(expected: Array, moves: Array, perturbation: float, input_scale: float) -> float:
    """Allow for cancellation that perturbing the inputs does not reveal, as in `1 + erf(x)`.

    Its error is a few roundings of a typical intermediate. That is about as large as the larger
    outputs, unless those are far larger than the inputs. `moves` is a sample of how far the
    outputs move under `perturbation`.
    """
    larger, smaller = (
        typical(moves, quantile) + perturbation * typical(expected, quantile) / 4
        for quantile in (0.75, 0.1)
    )
    return min(larger, max(smaller, perturbation * input_scale)) / 2


def _movements(expected: Array, model: ErrorModel, perturbation: float) -> Iterator[Array]:
    """Yield ever better estimates of how far each element moves when the inputs are perturbed."""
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
    # A fused kernel rounds nearly every element correctly, so its few errors are not a chain's.
    misrounded = scan(actual, expected, strict + Bound(-precision(actual.dtype).unit))
    if misrounded is None or misrounded.count < _MISROUNDED * actual.size:
        return wrong
    perturbation = _HALF_ROUNDINGS * unit
    measured = list(_movements(expected, model, perturbation))
    if (
        measured
        and model.sensitivity
        and model.sensitivity.largest_input >= _REDUCTION * actual.size
    ):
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
    """Return the wrong elements, unless the errors look like those of a chain of roundings.

    No element may exceed the chain's worst case, plus `rarely`, and most must stay far below it.
    """
    if not scan(actual, expected, strict + chain * _BULK_FRACTION, stop=True):
        return None
    if wrong := scan(actual, expected, strict + chain + (rarely or Bound())):
        return wrong
    bulk = scan(actual, expected, strict + chain * _BULK_FRACTION)
    return bulk if bulk and bulk.count > actual.size / 3 + math.sqrt(actual.size) else None


def _went_through_single(actual: Array, expected: Array, model: ErrorModel) -> bool:
    """Whether a float64 result was computed in float32. Only its constants may be that narrow."""
    if model.sensitivity is not None:
        return not model.follows_closely()
    return fits_in(actual, np.float32) and not fits_in(expected, np.float32)


def _cancelled(expected: Array, model: ErrorModel) -> float | Array:
    """Estimate the size of the terms that cancel in each element."""
    perturbation = INPUT_ROUNDINGS * model.compute_dtype.unit
    measured = list(_movements(expected, model, perturbation))
    if not measured:
        return typical(expected)
    most = _LARGEST_CANCELLED * typical(expected)
    # Attributes such as an interpolation's ratio are float32 too, and are never perturbed.
    return most if model.is_own else np.asarray(np.minimum(measured[-1] / perturbation, most))
