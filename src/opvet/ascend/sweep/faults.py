"""Turn failing trials into one finding for each cause, at the smallest lengths that show it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from opvet.ascend.messages import verdict_of
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.forms import Lengths
from opvet.ascend.sweep.trials import Trial, largest
from opvet.findings import Finding, Inconclusive, Place
from opvet.sweep.results import Defect
from opvet.sweep.sample import Sample
from opvet.sweep.shrink import Shrinker
from opvet.sweep.space import Group, Role, Space

CERTAIN_KINDS = ("dtype", "queue", "compile-error", "unsupported", "structure", "usage")
"""No wrong guess at shapes or values explains a finding of these kinds."""
FINAL_KINDS = ("compile-error", "unsupported", "usage", "timeout")
"""After a finding of these kinds, other shapes would only cost time."""

# Shrinking may try this many shapes, and fewer if the failing one has over `_LONG` elements.
_SHAPES, _LONG_SHAPES, _LONG = 20, 6, 100_000
# A kernel that is stopped on tensors this small has hung. On larger ones it may only be slow.
_HANGS_BELOW = 4096

Symptom = tuple[str, tuple[Place, ...], str]
Examine = Callable[[Lengths], Trial | None]


def symptom(finding: Finding) -> Symptom:
    return finding.kind, finding.places[:1], finding.tensor.partition("[")[0]


@dataclass
class Faults:
    runtime: Runtime
    faults: list[Finding] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)
    """The findings that would be faults if the inputs were known to be valid and modelled."""
    is_stuck: bool = False
    """Whether a launch has timed out, as longer ones would too."""
    _seen: set[Symptom] = field(default_factory=set)

    def add(self, trial: Trial, examine: Examine | None = None) -> None:
        """Shrink and report a trial's new findings.

        Those beside a known fault are put down to it.
        """
        self.is_stuck |= any(each.kind == "timeout" for each in trial.findings)
        # A certain fault shows at every shape, and must not hide those that show only at some.
        for is_certain in (True, False):
            group = _group(trial, is_certain)
            if group and self._seen.isdisjoint(map(symptom, group)):
                least = trial
                if examine and group[0].kind not in FINAL_KINDS:
                    least = _shrunk(trial, group[0], examine)
                self._report(least, symptom(group[0]))
                group += _group(least, is_certain)
            self._seen.update(map(symptom, group))

    def _report(self, trial: Trial, wanted: Symptom) -> None:
        verdict = verdict_of([next(x for x in trial.findings if symptom(x) == wanted)])
        finding = verdict.findings[0]
        if trial.plan:
            finding = self.runtime.described(finding, trial.plan)
        if isinstance(verdict, Inconclusive):
            self.doubts.append(finding)
        elif why := _doubt(trial, finding):
            message = f"{why} Otherwise this is a fault:\n{finding.message}"
            self.doubts.append(replace(finding, kind="unchecked", message=message))
        else:
            self.faults.append(finding)


def _group(trial: Trial, is_certain: bool) -> list[Finding]:
    """Return the certain or the uncertain findings. An `unsupported` one hides all others."""
    findings = [each for each in trial.findings if each.kind == "unsupported"] or trial.findings
    return [each for each in findings if (each.kind in CERTAIN_KINDS) == is_certain]


def _doubt(trial: Trial, finding: Finding) -> str:
    """Return the reason that a finding may not be the operator's fault, if there is one."""
    if finding.kind == "compile-error":
        return "opvet supplies the macros and tiling structs of this build, and may lack some."
    if finding.kind == "usage":
        return "A sweep cannot launch a kernel that reports the shapes of its outputs."
    if trial.form.unsure and finding.kind not in CERTAIN_KINDS:
        names = ", ".join(trial.form.unsure)
        return f"What was guessed for {names} may not be valid; state a form in opvet.toml."
    if finding.kind == "timeout" and trial.plan and largest(trial.plan) >= _HANGS_BELOW:
        return "The kernel may only be too slow for the model at this size."
    return ""


def _shrunk(trial: Trial, finding: Finding, examine: Examine) -> Trial:
    """Return the smallest trial with the same symptom.

    The shrinker works on arrays, so each axis is given to it as an array of that length.
    """
    failing: dict[Lengths, Trial | None] = {trial.lengths: trial}

    def defect(sample: Sample) -> Defect | None:
        lengths = tuple(map(len, sample.arrays))
        if lengths not in failing:
            tried = examine(lengths)
            fails = tried and symptom(finding) in map(symptom, tried.findings)
            failing[lengths] = tried if fails else None
        return Defect(finding) if failing[lengths] else None

    axes = [np.zeros(length, bool) for length in trial.lengths]
    space = Space(
        axes, [Role.PATTERN] * len(axes), {}, np.random.default_rng(0), [x.shape for x in axes]
    )
    space.groups = [Group(((at, -1),)) for at in range(len(axes))]
    shrinker = Shrinker(space, Sample(axes, "shape", ""), Defect(finding), defect)
    shapes = _LONG_SHAPES if trial.plan and largest(trial.plan) > _LONG else _SHAPES
    shrinker.shrink(8 * shapes, shapes)
    return failing[tuple(map(len, shrinker.sample.arrays))] or trial
