"""Whether a defect fails the sweep, or is a note. docs/sweep.md has the table.

Two things decide: what shows that the result is wrong, and how likely training is to meet the
input. That is judged from its values beside the example's, whatever family they come from.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from opvet.compare.envelope import GROSS
from opvet.compare.precision import Array, is_inexact, precision, typical, widen
from opvet.findings import Finding
from opvet.repro.case import VALUE
from opvet.sweep.generate import Sample
from opvet.sweep.results import Counterexample, Defect, Evidence, name_of
from opvet.sweep.subject import NO_ANSWER, OpUnderTest

# Any argument may be this many times as large as in the example, or as small.
_NEARBY = 16
# Activations with outliers, and the masks of float16, reach about 1e4.
_LARGEST = 2.0**14
# Beside the example's values, a smaller one is lost in float32, and epsilons are larger.
_SMALLEST = 2.0**-24
# Counters, hashes and timestamps stay below the last bits of int64.
_LARGEST_INTEGER = 2**62
# Other kinds, such as a crash or a write to an input, fail at any input.
_WEIGHED = ("value", "gradient", "shape", "dtype", "error")

_WEAK = {
    Evidence.SLIGHT: "it has only lost digits",
    Evidence.DOUBTFUL: "the reference may be the one that is off",
}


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
    """The input that it is about."""
    text: str = ""


@dataclass
class Severity:
    strict: bool = False
    listed: Callable[[str, Finding], str] = lambda name, finding: ""
    """The reason that the user has given for a finding of that name, if any."""
    _everywhere: list[Counterexample] = field(default_factory=list)

    def weigh(
        self, subject: OpUnderTest, stage: str, sample: Sample, defect: Defect
    ) -> Counterexample:
        """A known fault at ordinary values shows at edges too, and is then given back itself."""
        compiled = bool(subject.eager)
        for earlier in self._everywhere:
            is_alike = _is_like(defect.finding, earlier.defect.finding)
            if is_alike and (earlier.stage, earlier.compiled) == (stage, compiled):
                return earlier
        note = "" if self.strict else _note(subject, stage, sample, defect)
        known = self.listed(name_of(stage, sample, compiled), defect.finding)
        found = Counterexample(stage, compiled, sample, sample, defect, note, known)
        if known and sample.cause in ("example", "ordinary") and not sample.layout:
            self._everywhere.append(found)
        return found


def _is_like(finding: Finding, known: Finding) -> bool:
    """Whether it is of the same kind, and not far worse."""
    if finding.kind != known.kind or not (finding.worst and known.worst):
        return finding.kind == known.kind
    ours, theirs = (
        abs(it.actual - it.expected) / (abs(it.actual) + abs(it.expected) or 1)
        for it in (finding.worst, known.worst)
    )
    return ours <= _NEARBY * theirs or not np.isfinite([theirs, finding.worst.expected]).all()


def _note(subject: OpUnderTest, stage: str, sample: Sample, defect: Defect) -> str:
    """Why the defect does not fail the sweep, or nothing if it does."""
    evidence, kind = defect.evidence, defect.finding.kind
    if sample.cause == "example" or evidence is Evidence.CONTRADICTION or kind not in _WEIGHED:
        return ""
    oddities = list(_oddities(subject, sample, defect))
    oddest = max(oddities, key=lambda each: each.rarity, default=Oddity(Rarity.USUAL))
    if kind == "gradient" and evidence is Evidence.DIFFERS:
        evidence = _of_gradient(subject, sample, defect, oddest.rarity)
    advice = f"; {_domain(subject, oddest.index)} keeps it out" if oddest.rarity else ""
    if evidence in _WEAK:
        return _WEAK[evidence] + advice
    if evidence is Evidence.SHARED and oddest.rarity is not Rarity.LARGE:
        return f"the reference fails there too{advice}"
    if oddest.rarity is Rarity.USUAL:
        return ""
    if oddest.rarity is Rarity.LARGE and not _saturates(sample, defect, evidence):
        return ""
    if evidence is Evidence.DIFFERS:
        is_plain = stage == VALUE and _is_plainly_wrong(subject, sample, defect)
        if oddest.rarity is Rarity.UNLIKELY or is_plain:
            return ""
    if not all(array.size for array in sample.arrays):
        advice = ""
    return f"{subject.call.label(oddest.index).name} {oddest.text}{advice}"


def _of_gradient(subject: OpUnderTest, sample: Sample, defect: Defect, rarity: Rarity) -> Evidence:
    """A backward overflows, or cancels at large values, more readily than its forward."""
    worst = defect.finding.worst
    if worst is None or rarity is Rarity.USUAL:
        return Evidence.DIFFERS
    if not np.isfinite(worst.actual):
        return Evidence.PRECISION
    scale = abs(worst.expected) + subject.properties.gradient_scale
    cancels = sample.cause == "offset" or abs(worst.actual - worst.expected) <= GROSS * scale
    return Evidence.SLIGHT if cancels and sample.cause != "negatives" else Evidence.DIFFERS


def _saturates(sample: Sample, defect: Defect, evidence: Evidence) -> bool:
    """Large scores round to ties, and a right formula then picks another finite result."""
    worst, has_half = defect.finding.worst, any(x.dtype == np.float16 for x in sample.arrays)
    is_finite = worst is not None and bool(np.isfinite(worst.actual))
    return (
        evidence is Evidence.PRECISION and is_finite and sample.cause != "offset" and not has_half
    )


def _is_plainly_wrong(subject: OpUnderTest, sample: Sample, defect: Defect) -> bool:
    """A function of one number gives a wrong number, where no overflow or epsilon explains it."""
    worst = defect.finding.worst
    floats = [widen(array) for array in sample.arrays if is_inexact(array.dtype)]
    if worst is None or len(floats) != 1 or not subject.properties.pointwise:
        return False
    if floats[0].shape != max(map(np.shape, sample.arrays), key=len):
        return False
    is_tiny = abs(floats[0][worst.index]) < 1
    return bool(np.isfinite(worst.actual)) and not is_tiny


def _oddities(subject: OpUnderTest, sample: Sample, defect: Defect) -> Iterator[Oddity]:
    grown = []
    for index, array in enumerate(sample.arrays):
        if not array.size:
            # A batch may be empty, as when no token is routed to an expert.
            is_batch = all(0 not in each.shape[1:] for each in sample.arrays)
            if not (is_batch and index == 0) or defect.finding.kind in ("error", "gradient"):
                yield Oddity(Rarity.EXTREME, index, "is empty")
        elif array.dtype.kind in "iu":
            if np.abs(array * 1.0).max() >= _LARGEST_INTEGER:
                yield Oddity(Rarity.EXTREME, index, "is at its dtype's limits")
        elif is_inexact(array.dtype) and not sample.ordinary:
            found = list(_of_values(subject, sample, index, defect))
            grown += [index] if any(each.rarity is Rarity.LARGE for each in found) else []
            yield from found
    floats = {at: widen(x) for at, x in enumerate(sample.arrays) if is_inexact(x.dtype)}
    if sample.cause == "offset":
        offset = [at for at, x in floats.items() if abs(x.mean()) > _NEARBY / 4 * x.std()]
        if len(offset) > 1:
            yield Oddity(Rarity.UNLIKELY, offset[0], "shares an offset with another argument")
    if grown and any(_overflows(subject, sample)):
        yield Oddity(Rarity.UNLIKELY, grown[0], "is so large that results leave the dtype's range")


def _of_values(
    subject: OpUnderTest, sample: Sample, index: int, defect: Defect
) -> Iterator[Oddity]:
    array, usual = sample.arrays[index], widen(subject.call.inputs[index])
    values, usual = widen(array), usual[np.isfinite(usual)]
    if np.isnan(values).any() or np.isposinf(values.real).any():
        yield Oddity(Rarity.EXTREME, index, "is not finite")
    elif np.isinf(values).any() and not _is_mask(subject, sample, index, defect):
        yield Oddity(Rarity.EXTREME, index, "has a -inf that masks nothing")
    values = values[np.isfinite(values) & (values != 0)]
    if not values.size:
        return
    sizes, top = np.abs(values), np.abs(usual).max(initial=0) or 1.0
    signs = set(np.sign(usual.real).tolist()) - {0}
    largest = min(_LARGEST * max(top, 1), max(precision(array.dtype).largest / _NEARBY, top))
    if sizes.max() > largest:
        yield Oddity(Rarity.EXTREME, index, "is huge")
    elif sizes.min() < _SMALLEST * min(typical(usual) or 1, 1) and not np.isin(
        sizes.min(), abs(usual)
    ):
        yield Oddity(Rarity.EXTREME, index, "is tiny")
    elif signs and not np.isin(np.sign(values.real), list(signs)).all():
        yield Oddity(Rarity.UNLIKELY, index, "has a sign that it lacks in the example")
    elif sizes.max() < top / _NEARBY**2:
        yield Oddity(Rarity.UNLIKELY, index, "is far smaller than in the example")
    elif sizes.max() > top * _NEARBY:
        # Float16 ends so soon that any argument may overflow it.
        grows = _is_activation(subject, index) or array.dtype == np.float16
        rarity = Rarity.LARGE if grows else Rarity.UNLIKELY
        yield Oddity(rarity, index, "is far larger than in the example")


def _is_activation(subject: OpUnderTest, index: int) -> bool:
    """Parameters have fewer axes, and probabilities, rates and pixels have one sign."""
    example = subject.call.inputs
    ranks = [array.squeeze().ndim if is_inexact(array.dtype) else 0 for array in example]
    values = widen(example[index]).real
    has_both_signs = values.size < _NEARBY / 2 or values.min() < 0 < values.max()
    return ranks[index] == max(ranks) and bool(has_both_signs)


def _is_mask(subject: OpUnderTest, sample: Sample, index: int, defect: Defect) -> bool:
    """A mask takes elements out of a reduction, and leaves the other results finite."""
    masked, finding = np.isinf(widen(sample.arrays[index])), defect.finding
    is_other = finding.kind == "gradient" and finding.tensor != subject.call.label(index).name
    if subject.properties.pointwise or masked.all() or is_other:
        return False
    return all(
        (np.isfinite(result) | (masked if result.shape == masked.shape else False)).all()
        for result, _ in _results(subject, sample)
    )


def _overflows(subject: OpUnderTest, sample: Sample) -> Iterator[bool]:
    """An argument that does this is an exponent, which training keeps small."""
    for result, largest in _results(subject, sample):
        yield bool((np.abs(result) > largest).any())


def _results(subject: OpUnderTest, sample: Sample) -> Iterator[tuple[Array, float]]:
    """The right floating results, as far as they are known, each with the most that it can be."""
    with suppress(*NO_ANSWER):
        actual = subject.run(sample.arrays)
        right = subject.expect(sample.arrays) if subject.reference else actual
        if not subject.reference and subject.properties.upcasts:
            right = subject.upcast(sample.arrays)
        for name, output in actual.items():
            if is_inexact(output.dtype) and name in right:
                yield widen(right[name]), precision(output.dtype).largest


def _domain(subject: OpUnderTest, index: int) -> str:
    """A range around the example's values, as the option to type."""
    values = widen(subject.call.inputs[index]).real * 1.0
    values = values[np.isfinite(values)]
    top = float(f"{_NEARBY * (np.abs(values).max(initial=0) or 1):.0e}")
    low, high = -top * (values < 0).any(), top * (values > 0).any() or top * (not values.any())
    return f"domain={{{subject.call.label(index).name!r}: ({low + 0:g}, {high:g})}}"
