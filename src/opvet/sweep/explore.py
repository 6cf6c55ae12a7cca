"""One pass over the samples. It finds one counterexample for each cause, or reasons for doubt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opvet.compare.conventions import reach
from opvet.compare.precision import is_inexact
from opvet.findings import Finding, Inconclusive
from opvet.process.supervisor import Steps, crash_in_fork
from opvet.repro.case import GRADIENT, SECOND, STAGES, VALUE, Form
from opvet.sweep.generate import THOROUGH_ELEMENTS, Sample, SampleGenerator
from opvet.sweep.gradients import GradientChecks
from opvet.sweep.infer import Inference
from opvet.sweep.outputs import OutputChecks
from opvet.sweep.results import Counterexample, Defect, SweepResult, name_of
from opvet.sweep.severity import Severity
from opvet.sweep.shrink import Shrinker
from opvet.sweep.subject import Arrays, Discarded, OperatorRaised, OpUnderTest
from opvet.sweep.values import shows

# Hypothesis's health check asks for as many valid inputs.
_LEAST_JUDGED = 10
# Candidates for shrinking one finding. Each try at a crash costs a process.
_SHRINKS, _CRASH_SHRINKS = 160, 40
# A fault at some lengths shows at other ranks too, since their sizes are odd ones.
_LENGTHS = {"length", "0-d", "rank"}


def examine(subject: OpUnderTest, sample: Sample, stage: str, seed: int) -> Defect | None:
    """Check one stage at one input. This may raise `Discarded` or `OperatorRaised`."""
    if stage == VALUE:
        return OutputChecks(subject, sample).defect()
    return GradientChecks(subject, sample, STAGES.index(stage), seed).defect()


@dataclass
class Exploration:
    """Adds to `result` what comes of `subject`. `values` is False if only gradients count."""

    subject: OpUnderTest
    order: int
    values: bool
    inference: Inference
    result: SweepResult
    seed: int
    steps: Steps
    severity: Severity

    def __post_init__(self) -> None:
        self._samples = SampleGenerator(self.subject, self.inference, gradients=self.order > 0)
        self._judged = dict.fromkeys(STAGES, 0)
        self._unjudged, self._unexplained = 0, 0
        self._accepted: set[tuple[tuple[int, ...], ...]] = set()
        self._strange_refusal: Finding | None = None
        # For each stage: why the example's gradient was inconclusive, and the inputs for which no
        # other sample has made up for that.
        self._blind: dict[str, tuple[list[Finding], set[int]]] = {}

    def run(self) -> None:
        summary = self.result.summary
        for number, sample in enumerate(self._samples):
            if any(found.is_everywhere for found in self._found(VALUE)):
                break
            self._samples.went_well = False
            self._step = f"{self.subject.call.name} {number} {sample.label}"
            try:
                self._try(sample)
                self._accepted.add(tuple(map(np.shape, sample.arrays)))
            except Discarded as reason:
                summary.set_aside[str(reason)] += 1
            except OperatorRaised as refusal:
                # A compiler may lack a backward, which is then one that was never judged.
                if number == 0 and not (self._samples.went_well and self.subject.eager):
                    raise
                summary.refused[str(refusal)] += 1
                self._weigh_refusal(sample, refusal)
            self._unjudged += not self._samples.went_well
        self.result.doubts += self._doubts()

    def _try(self, sample: Sample) -> None:
        if self._is_explained(VALUE, sample):
            return
        self.result.summary.tried += 1
        outputs = OutputChecks(self.subject, sample)
        if self._fails(VALUE, sample, outputs.defect):
            return
        self._samples.went_well = True
        if outputs.excuses:
            self.result.summary.set_aside[min(outputs.excuses)] += 1
        elif outputs.judged and not sample.layout:
            self._judged[VALUE] += 1
        try:
            self._try_gradients(sample)
        except Discarded:
            if not outputs.excuses:  # Otherwise it has been counted.
                raise

    def _try_gradients(self, sample: Sample) -> None:
        subject, properties = self.subject, self.subject.properties
        order, derived = self.order if sample.gradients else 0, sample.cause != "example"
        large = max(map(np.size, sample.arrays)) > THOROUGH_ELEMENTS and not properties.pointwise
        # Half types have neither the range nor the digits for a double backward at an edge.
        half = any(is_inexact(array.dtype) and array.itemsize < 4 for array in sample.arrays)
        if derived and (large or half):
            order = min(order, 1)
        for level, stage in enumerate((GRADIENT, SECOND)[:order], 1):
            if self._is_explained(stage, sample):
                return
            # Each further dtype would cost a compilation, so there the slopes alone decide.
            if subject.eager or (level == 2 and derived):
                sample = replace(sample, thorough=False)
            gradients = GradientChecks(subject, sample, level, self.seed)
            if self._fails(stage, sample, gradients.defect):
                return
            self._judged[stage] += gradients.judged
            if gradients.doubts and not derived:
                self._blind[stage] = gradients.doubts, set(subject.wrt)
            if stage in self._blind:
                self._blind[stage][1].difference_update(gradients.sloped)

    def _weigh_refusal(self, sample: Sample, refusal: OperatorRaised) -> None:
        """A refusal is explained by the forward's `ValueError`, or if there is no sound answer.

        Others are borne while they are a minority, and only at shapes, layouts and extreme values.
        At plain inputs that are known to have an answer, they may as well be a broken path.
        """
        error, in_backward = refusal.__cause__, self._samples.went_well
        if isinstance(error, Inconclusive):  # A kernel took a path that cannot be run here.
            self.result.doubts += error.findings
        known = in_backward or self.subject.reference
        stated = isinstance(error, ValueError) and not in_backward
        if stated or (known and not self.inference.has_answer(sample.arrays)):
            return
        self._unexplained += 1
        plain = tuple(map(np.shape, sample.arrays)) in self._accepted and not sample.layout
        plain |= in_backward and sample.cause in ("ordinary", "length")
        if known and plain and reach(sample.arrays, 4) and not self._strange_refusal:
            who, other = ("The backward of ", "its forward") if in_backward else ("", "ref")
            self._strange_refusal = Finding(
                "unchecked",
                f"{who}{self.subject.call.name} raises on {sample.label}, where {other} has an "
                f"answer: {refusal}\n  If it need not take them, keep them out with domain=.",
            )

    def _doubts(self) -> list[Finding]:
        name, judged = self.subject.call.name, self._judged[VALUE]
        doubts = [self._strange_refusal] if self._strange_refusal else []
        starved = judged < min(_LEAST_JUDGED, self._unjudged) or not judged
        # Where values must fit together, as in a Cholesky factorisation, new ones seldom do.
        if starved or (self._unexplained > judged and self._samples.takes_new_values):
            message = f"{name} could be judged on only {judged} inputs."
            for error, count in self.result.summary.refused.most_common(1):
                message += f" It refused {count} with {error}"
            advice = "Keep derived inputs to those that it and ref take, with domain=."
            if any(found.stage == VALUE and not found.note for found in self.result.found):
                advice = "A fault at ordinary values hides the rest. Mend it, or use xfail."
            doubts.append(Finding("unchecked", f"{message}\n  {advice}"))
        for level, stage in enumerate(STAGES[1 : self.order + 1]):
            reasons, unsloped = self._blind.get(stage, ([], set()))
            if any(found.stage == stage and not found.note for found in self.result.found):
                continue
            if unsloped:
                doubts += reasons
            elif not self._judged[stage]:
                message = (
                    f"The {stage} of {name} could not be checked at any input: a zero or doubled "
                    f"one would pass too.\n  Give ref=, use a wider dtype, or pass order={level}."
                )
                doubts.append(Finding("unchecked", message))
        return doubts

    def _found(self, stage: str) -> list[Counterexample]:
        return [found for found in self.result.found if found.stage == stage and found.fails]

    def _fails(self, stage: str, sample: Sample, check: Callable[[], Defect | None]) -> bool:
        step = f"{stage}: {self._step}"
        death = self.steps.fatal.get(step)
        if death is None:
            self.steps.enter(step)
        defect = self._fatal(stage, death) if death else check()
        if defect and (stage != VALUE or self.values):
            found = self.severity.weigh(self.subject, stage, sample, defect)
            if found.first is sample and not found.note:
                shrunk = self._shrunk(stage, sample, defect, deadly=bool(death))
                found = replace(shrunk, known=found.known)
            self.result.found.append(found)
        self.steps.enter(f"after {step}")
        return defect is not None

    def _fatal(self, stage: str, death: Finding) -> Defect:
        where = "" if stage == VALUE else "the backward of "
        message = f"{death.message} in {where}{self.subject.call.name}."
        return Defect(replace(death, message=message))

    def _shrunk(self, stage: str, first: Sample, defect: Defect, *, deadly: bool) -> Counterexample:
        subject, step = self.subject, f"shrinking {stage}: {self._step}"

        def again(sample: Sample) -> Defect | None:
            self.steps.enter(step)
            run = partial(examine, subject, sample, stage, self.seed)
            if not deadly:
                return run()
            return self._fatal(stage, death) if (death := crash_in_fork(run)) else None

        shrinker = Shrinker(self.inference.space, first, defect, again)
        safe = not deadly or subject.call.framework.can_fork(subject.call.templates)
        if safe and step not in self.steps.fatal and defect.finding.kind != "timeout":
            shrinker.shrink(_CRASH_SHRINKS if deadly else _SHRINKS)
        least, defect = shrinker.sample, shrinker.defect
        if deadly and stage != VALUE:  # Its script needs the outputs' shapes.
            outputs = subject.run(least.arrays).items()
            forms = [Form.of(name, array) for name, array in outputs if is_inexact(array.dtype)]
            defect = replace(defect, outputs=forms)
        return Counterexample(stage, bool(subject.eager), first, least, defect)

    def _is_explained(self, stage: str, sample: Sample) -> bool:
        example = self.inference.space.example
        name = name_of(stage, sample, bool(self.subject.eager))
        if any(found.known and found.name == name for found in self.result.found):
            return True
        return any(_explains(found, sample, example) for found in self._found(stage))


def _explains(found: Counterexample, sample: Sample, example: Arrays) -> bool:
    """Whether a finding already made would account for a failure at this sample."""
    first = found.first
    if first.layout and not sample.layout:
        return False
    if first.cause == sample.cause or found.is_everywhere:
        return True
    if first.ordinary:
        alike = list(map(np.shape, first.arrays)) == list(map(np.shape, sample.arrays))
        return bool(first.layout) or alike or {first.cause, sample.cause} <= _LENGTHS
    special = not sample.ordinary or sample.layout == "broadcast"
    return special and shows(first.cause, sample.arrays, example)
