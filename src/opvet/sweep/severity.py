"""Whether a defect fails the sweep, or is a note. docs/reference/sweep.md has the table.

Two things decide: what shows that the result is wrong, and how likely training is to meet the
input.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from opvet.compare.envelope import GROSS
from opvet.compare.precision import is_inexact, widen
from opvet.findings import Finding
from opvet.sweep.rarity import Rarity, domain_without, oddest_of
from opvet.sweep.results import Counterexample, Defect, Evidence, name_of
from opvet.sweep.sample import Sample
from opvet.sweep.subject import NO_ANSWER, OpUnderTest
from opvet.sweep.values import are_finite

# One fault's error varies from input to input by less than this factor.
_FAR_WORSE = 16
# Other kinds, such as a crash or a write to an input, fail at any input.
_WEIGHED = ("value", "gradient", "shape", "dtype", "error")

_WEAK = {
    Evidence.SLIGHT: "it has only lost digits",
    Evidence.DOUBTFUL: "the reference may be the one that is off",
    Evidence.SHARED: "right formulas fail there too",
}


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
        note = "" if self.strict else _note(subject, sample, defect)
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
    return ours <= _FAR_WORSE * theirs or not np.isfinite([theirs, finding.worst.expected]).all()


def _note(subject: OpUnderTest, sample: Sample, defect: Defect) -> str:
    """Why the defect does not fail the sweep, or nothing if it does."""
    evidence, kind = defect.evidence, defect.finding.kind
    if sample.cause == "example" or evidence is Evidence.CONTRADICTION or kind not in _WEIGHED:
        return ""
    oddest = oddest_of(subject, sample, defect.finding)
    if kind == "gradient":
        evidence = _of_gradient(subject, sample, defect, oddest.rarity)
    if evidence is Evidence.DIFFERS:
        if oddest.rarity < Rarity.EXTREME or _is_plainly_wrong(subject, sample, defect.finding):
            return ""
        if _hides_nan(subject, sample, defect.finding):
            return ""
    elif evidence is Evidence.PRECISION:
        is_large = oddest.rarity is Rarity.LARGE and _breaks_down(sample, defect.finding)
        if oddest.rarity is Rarity.USUAL or is_large:
            return ""
    reason = _WEAK.get(evidence) or f"{subject.call.label(oddest.index).name} {oddest.text}"
    if oddest.rarity is Rarity.USUAL or not sample.arrays[oddest.index].size:
        return reason
    return f"{reason}; {domain_without(subject, oddest)} keeps it out"


def _of_gradient(subject: OpUnderTest, sample: Sample, defect: Defect, rarity: Rarity) -> Evidence:
    """A backward overflows and cancels more readily than its forward, most of all in a chain."""
    worst, evidence, properties = defect.finding.worst, defect.evidence, subject.properties
    if worst is None or rarity is Rarity.USUAL or evidence is Evidence.SLIGHT:
        return evidence
    if not np.isfinite(worst.actual):
        is_simple = properties.pointwise or len(subject.wrt) == 1
        is_avoidable = subject.against and evidence is Evidence.DIFFERS
        return Evidence.PRECISION if is_simple or is_avoidable else Evidence.SHARED
    if sample.cause == "negatives" or evidence is Evidence.SHARED:
        return evidence
    scale = abs(worst.expected) + properties.gradient_scale
    if sample.cause == "offset" or abs(worst.actual - worst.expected) <= GROSS * scale:
        return Evidence.SLIGHT
    return evidence if rarity is Rarity.LARGE or subject.against else Evidence.PRECISION


def _breaks_down(sample: Sample, finding: Finding) -> bool:
    """Otherwise large scores have merely rounded to ties, which give another finite result."""
    is_finite = finding.worst is not None and np.isfinite(finding.worst.actual)
    has_float16 = any(array.dtype == np.float16 for array in sample.arrays)
    return not is_finite or sample.cause == "offset" or has_float16


def _hides_nan(subject: OpUnderTest, sample: Sample, finding: Finding) -> bool:
    """A NaN may spread in any way. If it leaves no trace, though, a diverged run looks healthy."""
    if finding.kind != "value" or not (finding.worst and np.isnan(finding.worst.expected)):
        return False
    with suppress(*NO_ANSWER):
        return sample.cause == "nan" and are_finite([*subject.run(sample.arrays).values()])
    return False


def _is_plainly_wrong(subject: OpUnderTest, sample: Sample, finding: Finding) -> bool:
    """A function of one number gives a wrong number, where no overflow or epsilon explains it."""
    worst = finding.worst if finding.kind == "value" else None
    floats = [widen(array) for array in sample.arrays if is_inexact(array.dtype)]
    if worst is None or len(floats) != 1 or not subject.properties.pointwise:
        return False
    if floats[0].shape != max(map(np.shape, sample.arrays), key=len):
        return False
    is_tiny = abs(floats[0][worst.index]) < 1
    return bool(np.isfinite(worst.actual)) and not is_tiny
