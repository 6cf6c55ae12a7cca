"""Judge how likely training is to meet an input, by comparing its values with the example's."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from opvet.compare.precision import Array, is_inexact, precision, typical, widen
from opvet.findings import Finding
from opvet.sweep.sample import Sample
from opvet.sweep.subject import NO_ANSWER, Arrays, OpUnderTest

# Any argument may be this many times as large as in the example, or smaller by the second factor.
_NEARBY, _FAR = 16, 4096
# Among fewer random values, all have one sign more often than once in a hundred.
_FEW = 8
# Activations with outliers, and the masks of float16, reach about 1e4.
_LARGEST = 2.0**14
# The mildest mask in use has this size, and results within a few float32 roundings are the same.
_MASK, _SAME = 1e4, 2.0**-20
# A value below this share of the example's is lost in a float32 sum, and is under any epsilon.
_SMALLEST = 2.0**-24
# Counters, hashes and timestamps stay below the last bits of int64.
_LARGEST_INTEGER = 2**62


class Rarity(IntEnum):
    USUAL = 0
    LARGE = 1
    """An activation is far larger than in the example, as happens in training."""
    UNLIKELY = 2
    """An argument has signs or sizes that the example does not suggest."""
    EXTREME = 3
    """Right formulas differ here."""


@dataclass(frozen=True)
class Oddity:
    rarity: Rarity
    index: int = 0
    """The position of the input that is odd."""
    text: str = ""
    is_small: bool = False


def oddest_of(subject: OpUnderTest, sample: Sample, finding: Finding) -> Oddity:
    """Return the way in which the sample is furthest from the example."""
    oddities = _oddities(subject, sample, finding)
    return max(oddities, key=lambda each: each.rarity, default=Oddity(Rarity.USUAL))


def _oddities(subject: OpUnderTest, sample: Sample, finding: Finding) -> Iterator[Oddity]:
    grown = []
    for index, array in enumerate(sample.arrays):
        if not array.size:
            if not sample.is_empty_batch or finding.kind == "gradient":
                yield Oddity(Rarity.EXTREME, index, "is empty")
        elif array.dtype.kind in "iu":
            if np.abs(array * 1.0).max() >= _LARGEST_INTEGER:
                yield Oddity(Rarity.EXTREME, index, "is at its dtype's limits")
        elif is_inexact(array.dtype) and not sample.ordinary:
            found = list(_of_values(subject, sample, index, finding))
            grown += [index] if any(each.rarity is Rarity.LARGE for each in found) else []
            yield from found
    if sample.cause == "offset":
        pairs = enumerate(zip(sample.arrays, subject.call.inputs, strict=True))
        if len(shifted := [at for at, pair in pairs if _is_shifted(*pair)]) > 1:
            yield Oddity(Rarity.EXTREME, shifted[0], "shares an offset with another argument")
    if grown and any(_overflows(subject, sample)):
        yield Oddity(Rarity.UNLIKELY, grown[0], "is so large that results leave the dtype's range")


def _of_values(
    subject: OpUnderTest, sample: Sample, index: int, finding: Finding
) -> Iterator[Oddity]:
    array, usual = sample.arrays[index], widen(subject.call.inputs[index])
    # An infinity that the example has is no oddity.
    values = widen(array)[~np.isin(widen(array), usual[np.isinf(usual)])]
    usual = usual[np.isfinite(usual)]
    if np.isnan(values).any() or np.isposinf(values.real).any():
        yield Oddity(Rarity.EXTREME, index, "is not finite")
    elif np.isinf(values).any() and not _is_mask(subject, sample, index, finding):
        yield Oddity(Rarity.EXTREME, index, "has a -inf that masks nothing")
    values = values[np.isfinite(values) & (values != 0)]
    if not values.size:
        return
    sizes, top = np.abs(values), np.abs(usual).max(initial=0) or 1.0
    signs = set() if index in subject.call.parameters else _signs(usual)
    largest = min(_LARGEST * max(top, 1), max(precision(array.dtype).largest / _NEARBY, top))
    smallest = min(_SMALLEST * min(typical(usual) or 1, 1), typical(usual, 0) or 1)
    if sizes.max() > largest:
        yield Oddity(Rarity.EXTREME, index, "is huge")
    elif sizes.min() < smallest:
        yield Oddity(Rarity.EXTREME, index, "is tiny", is_small=True)
    elif signs and not _signs(values) <= signs:
        yield Oddity(Rarity.UNLIKELY, index, "has a sign that it lacks in the example")
    elif sizes.max() < top / _FAR:
        yield Oddity(Rarity.UNLIKELY, index, "is far smaller than in the example", is_small=True)
    elif sizes.max() > top * _NEARBY:
        # The range of float16 is so small that any argument may overflow it.
        grows = _is_activation(subject, index, sample) or array.dtype == np.float16
        rarity = Rarity.LARGE if grows else Rarity.UNLIKELY
        yield Oddity(rarity, index, "is far larger than in the example")


def _signs(values: Array) -> set[int]:
    return {sign for sign in (-1, 1) if (values.real * sign > 0).any()}


def _is_shifted(array: Array, usual: Array) -> bool:
    top = np.abs(widen(usual) * 1.0).max(initial=0) or 1
    return is_inexact(array.dtype) and abs(widen(array).mean()) > 2 * top


def _is_activation(subject: OpUnderTest, index: int, sample: Sample) -> bool:
    """Whether an input is an activation.

    Parameters have fewer axes than activations. Probabilities, rates and pixels have one sign.
    """
    example = subject.call.inputs
    ranks = [array.squeeze().ndim if is_inexact(array.dtype) else 0 for array in example]
    if sample.cause != "offset" and sum(is_inexact(array.dtype) for array in example) == 1:
        return True
    values = widen(example[index]).real
    has_both_signs = values.size < _FEW or values.min() < 0 < values.max()
    return ranks[index] == max(ranks) and bool(has_both_signs)


def _is_mask(subject: OpUnderTest, sample: Sample, index: int, finding: Finding) -> bool:
    """Whether -inf masks elements out of a reduction, and leaves the other results finite."""
    masked = np.isinf(widen(sample.arrays[index]))
    is_other = finding.kind == "gradient" and finding.tensor != subject.call.label(index).name
    if subject.properties.pointwise or masked.all() or is_other:
        return False
    usual = widen(subject.call.inputs[index]).real
    if usual.min() >= 0 and usual.any() and not _is_activation(subject, index, sample):
        return False  # Nobody masks pixels or probabilities with -inf.
    # The -inf may reach the output, as in log_softmax, but only from a row with other elements.
    kept = masked & ~masked.all(-1, keepdims=True)
    # Unless a reference says what -inf means, a mask of -1e4 must give the very same results. An
    # angle or a direction only comes near them.
    low = list(sample.arrays)
    if not subject.reference:
        low[index] = np.where(masked, -_MASK, low[index]).astype(low[index].dtype)
    pairs = zip(_results(subject, sample.arrays), _results(subject, low), strict=False)
    for (result, _), (limit, _) in pairs:
        is_alike = result.shape == limit.shape and np.isclose(result, limit, _SAME, _SAME)
        if not (np.isfinite(result) & is_alike | (result.shape == kept.shape and kept)).all():
            return False
    return True


def _overflows(subject: OpUnderTest, sample: Sample) -> Iterator[bool]:
    """Say for each output whether its right value overflows, as it does at a large exponent."""
    for result, largest in _results(subject, sample.arrays):
        yield bool((np.abs(result) > largest).any())


def _results(subject: OpUnderTest, arrays: Arrays) -> Iterator[tuple[Array, float]]:
    """Yield the best known value of each floating output, and the largest that its dtype holds."""
    with suppress(*NO_ANSWER):
        actual = subject.run(arrays)
        right = subject.expect(arrays) if subject.reference else actual
        if not subject.reference and subject.properties.upcasts:
            right = subject.upcast(arrays)
        for name, output in actual.items():
            if is_inexact(output.dtype) and name in right:
                yield widen(right[name]), precision(output.dtype).largest


def domain_without(subject: OpUnderTest, oddity: Oddity) -> str:
    """Return the text of a `domain` option that keeps the argument near the example's values."""
    values = widen(subject.call.inputs[oddity.index]).real * 1.0
    values = values[np.isfinite(values)]
    top = float(f"{_NEARBY * (np.abs(values).max(initial=0) or 1):.0e}")
    low, high = -top if (values < 0).any() else 0, top if not (values < 0).all() else 0
    digits = round(math.log10(_FAR / top))
    domain = f"lambda x: x.round({digits})" if oddity.is_small else f"({low:g}, {high:g})"
    return f"domain={{{subject.call.label(oddity.index).name!r}: {domain}}}"
