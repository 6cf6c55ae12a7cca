"""Decide whether a defect fails the sweep or is a note. docs/reference/sweep.md has the table.

That depends on the strength of the evidence, and on how likely training is to meet the input.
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
# Only these kinds can be notes. Others, such as a crash or a write to an input, always fail.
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
    """Gives the user's reason for a finding that is listed as known, or an empty string."""
    _everywhere: list[Counterexample] = field(default_factory=list)

    def weigh(
        self, subject: OpUnderTest, stage: str, sample: Sample, defect: Defect
    ) -> Counterexample:
        """Classify a defect. If it repeats a known fault at ordinary values, return that fault."""
        compiled = bool(subject.eager)
        for earlier in self._everywhere:
            is_alike = _is_like(defect.finding, earlier.defect.finding)
            if is_alike and (earlier.stage, earlier.compiled) == (stage, compiled):
                return earlier
        note = "" if self.strict else _note(subject, sample, defect)
        known = self.listed(name_of(stage, sample, compiled), defect.finding)
        found = Counterexample(stage, compiled, sample, sample, defect, note, known)
        if known and sample.is_plain:
            self._everywhere.append(found)
        return found


def _is_like(finding: Finding, known: Finding) -> bool:
    """Whether a finding has the kind of a known one, and is not far worse."""
    if finding.kind != known.kind or not (finding.worst and known.worst):
        return finding.kind == known.kind
    ours, theirs = (
        abs(it.actual - it.expected) / (abs(it.actual) + abs(it.expected) or 1)
        for it in (finding.worst, known.worst)
    )
    return ours <= _FAR_WORSE * theirs or not np.isfinite([theirs, finding.worst.expected]).all()


def _note(subject: OpUnderTest, sample: Sample, defect: Defect) -> str:
    """Return why the defect is only a note, or an empty string if it fails the sweep."""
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
    """Weaken the evidence at unusual inputs, where a backward overflows and cancels readily."""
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
    """Whether the error is more than large scores that round to ties and give a finite result."""
    is_finite = finding.worst is not None and np.isfinite(finding.worst.actual)
    has_float16 = any(array.dtype == np.float16 for array in sample.arrays)
    return not is_finite or sample.cause == "offset" or has_float16


def _hides_nan(subject: OpUnderTest, sample: Sample, finding: Finding) -> bool:
    """Whether a NaN input reaches no output at all, so that a diverged run would look healthy."""
    if finding.kind != "value" or not (finding.worst and np.isnan(finding.worst.expected)):
        return False
    with suppress(*NO_ANSWER):
        return sample.cause == "nan" and are_finite([*subject.run(sample.arrays).values()])
    return False


def _is_plainly_wrong(subject: OpUnderTest, sample: Sample, finding: Finding) -> bool:
    """Whether a function of one number gives a wrong one that no overflow or epsilon explains."""
    worst = finding.worst if finding.kind == "value" else None
    floats = [widen(array) for array in sample.arrays if is_inexact(array.dtype)]
    if worst is None or len(floats) != 1 or not subject.properties.pointwise:
        return False
    if floats[0].shape != max(map(np.shape, sample.arrays), key=len):
        return False
    is_tiny = abs(floats[0][worst.index]) < 1
    return bool(np.isfinite(worst.actual)) and not is_tiny
