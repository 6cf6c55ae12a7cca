"""Try each sample in turn, and keep one counterexample for each cause of failure."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from opvet.compare.precision import is_inexact
from opvet.findings import Finding, Inconclusive
from opvet.process.supervisor import Steps, crash_in_fork
from opvet.repro.case import GRADIENT, SECOND, STAGES, VALUE, Claim, Form
from opvet.sweep.binding import SweepConfig
from opvet.sweep.doubts import needs_distinct_knots, slow_or_hung
from opvet.sweep.generate import SampleGenerator
from opvet.sweep.gradients import GradientChecks
from opvet.sweep.infer import Inference
from opvet.sweep.outputs import OutputChecks
from opvet.sweep.progress import run_as
from opvet.sweep.refusals import Refusals, raised
from opvet.sweep.results import Counterexample, Defect, Evidence, SweepResult, name_of
from opvet.sweep.sample import Sample
from opvet.sweep.severity import Severity
from opvet.sweep.shapes import ROOMY_ELEMENTS, THOROUGH_ELEMENTS
from opvet.sweep.shrink import Shrinker
from opvet.sweep.subject import Arrays, Discarded, OperatorRaised, OpUnderTest, most_elements
from opvet.sweep.values import shows
from opvet.sweep.ways import WAYS, contradiction, left_behind

# Hypothesis's health check asks for as many valid inputs.
_LEAST_JUDGED = 10
# These limit the candidates for shrinking one finding. Each try at a crash costs a process, and
# each new shape may cost a compilation.
_SHRINKS, _CRASH_SHRINKS, _COMPILED_SHAPES = 160, 40, 10
# A full gradient check of a smooth operator takes fewer runs than this for each input. Among many
# kinks it takes thousands, so after one such check only the kink rule is used.
_SMOOTH_RUNS = 200
# A fault with one of these causes tends to show with the others too, since all change the shapes.
_SHAPES = {"length", "0-d", "rank", "broadcast", "packed"}


def examine(subject: OpUnderTest, sample: Sample, stage: str, seed: int) -> Defect | None:
    """Check one stage at one input that is known to be valid. This may raise `Discarded`."""
    try:
        if stage != VALUE:
            return GradientChecks(subject, sample, STAGES.index(stage), seed).defect()
        if sample.cause in WAYS or sample.earlier:
            return _contradiction(contradiction(subject, sample))
        return OutputChecks(subject, sample).defect()
    except OperatorRaised as refusal:
        return raised(subject, sample, stage, refusal)


def _contradiction(finding: Finding | None) -> Defect | None:
    if finding is None:
        return None
    return Defect(finding, Claim.of(finding), evidence=Evidence.CONTRADICTION)


class _KeptState(Exception):
    """The operator has kept state from an earlier call, so later results would mean nothing."""


@dataclass
class Exploration:
    """Sweeps `subject`, which is the eager or the compiled form, and adds to `result`."""

    subject: OpUnderTest
    order: int
    config: SweepConfig
    inference: Inference
    result: SweepResult
    seed: int
    steps: Steps
    severity: Severity

    def __post_init__(self) -> None:
        # Inputs are first tried in the framework's quickest way, which for JAX is one compiled
        # function. A defect must then also show when the operator is called as the user calls it.
        self._quick = self.subject
        if not self.subject.eager:
            self._quick = self.subject.through(self.inference.subject.call.function)
        self._samples = SampleGenerator(
            self.subject, self.inference, autocast=self.config.autocast, strict=self.severity.strict
        )
        self._refusals = Refusals(self.subject, self.inference)
        self._judged, self._unjudged = dict.fromkeys(STAGES, 0), 0
        self._is_rough = False
        # An input of this many elements has run out of time, so none as large is tried again.
        self._too_slow = math.inf
        # For each stage, this holds why the example's gradient was inconclusive, and the inputs
        # whose gradient no later sample has been able to check either.
        self._blind: dict[str, tuple[list[Finding], set[int]]] = {}

    def run(self) -> None:
        summary = self.result.summary
        for number, sample in enumerate(islice(self._samples, self.config.budget)):
            if any(found.is_everywhere for found in self._found(VALUE)):
                break
            self._samples.went_well, self._stage = False, VALUE
            self._step = f"{self.subject.call.name} {number} {sample.label}"
            try:
                self._try(sample)
            except _KeptState:
                return
            except Discarded as reason:
                summary.set_aside[str(reason)] += 1
                self._refusals.note_discarded(sample)
            except OperatorRaised as refusal:
                if number == 0 and not self._samples.went_well:  # The example's forward raised.
                    raise
                if isinstance(refusal.__cause__, Inconclusive):  # A kernel cannot run here.
                    self.result.doubts += refusal.__cause__.findings
                summary.refused[str(refusal)] += 1
                self._refusals.note_raised(sample, self._stage, refusal)
            self._unjudged += not (self._samples.went_well or sample.cause in WAYS)
        for stage, sample, defect in self._refusals.faults():
            if not (self._is_explained(stage, sample) or self._passes_unfused(stage, sample)):
                self._add(stage, sample, defect)
        self.result.doubts += self._doubts()

    @property
    def _is_fused(self) -> bool:
        return self._quick.call.function is not self.subject.call.function

    def _passes_unfused(self, stage: str, sample: Sample) -> bool:
        """Whether an error came only from opvet's compiling of the function."""
        with suppress(Discarded):
            return self._is_fused and not examine(self.subject, sample, stage, self.seed)
        return False

    def _try(self, sample: Sample) -> None:
        if self._is_explained(VALUE, sample):
            return
        self.result.summary.tried += 1
        outputs = OutputChecks(self._quick, sample)
        in_a_way = partial(contradiction, self._quick, sample)
        check = (lambda: _contradiction(in_a_way())) if sample.cause in WAYS else outputs.defect
        if self._fails(VALUE, sample, check):
            return
        self._samples.went_well = True
        self._refusals.note_taken(sample)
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
        subject, properties = self._quick, self.subject.properties
        order, derived = self.order if sample.gradients else 0, sample.cause != "example"
        large = most_elements(sample.arrays) > THOROUGH_ELEMENTS and not properties.pointwise
        # Half types have neither the range nor the digits for a double backward at an edge.
        half = any(is_inexact(array.dtype) and array.itemsize < 4 for array in sample.arrays)
        if derived and (large or half):
            order = min(order, 1)
        for level, stage in enumerate((GRADIENT, SECOND)[:order], 1):
            # A second derivative is compared with the backward's own slopes, so it is checked even
            # if the gradient was wrong.
            if self._is_explained(stage, sample):
                continue
            # A full check would compile another dtype or take too many runs, so only the slopes
            # decide.
            if subject.eager or (derived and (level == 2 or self._is_rough)):
                sample = replace(sample, thorough=False)
            gradients = GradientChecks(subject, sample, level, self.seed)
            if self._fails(stage, sample, gradients.defect):
                if self.result.found[-1].defect.finding.kind != "gradient":  # It may have crashed.
                    return
                continue
            self._judged[stage] += gradients.judged
            self._is_rough |= level == 1 and gradients.runs > _SMOOTH_RUNS * len(subject.wrt)
            if gradients.doubts and not derived:
                self._blind[stage] = gradients.doubts, set(subject.wrt)
            if stage in self._blind:
                self._blind[stage][1].difference_update(gradients.sloped)

    def _doubts(self) -> list[Finding]:
        name, judged, doubts = self.subject.call.name, self._judged[VALUE], []
        starved = judged < min(_LEAST_JUDGED, self._unjudged) or not judged
        # Where values must fit together, as in a Cholesky factorisation, new ones seldom do. Many
        # refusals are then expected.
        if starved or (self._refusals.unexplained > judged and self._samples.takes_new_values):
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
        """Run one check, record any defect, and say whether the sample counts as failed."""
        step, self._stage = f"{stage}: {self._step}", stage
        death = self.steps.fatal.get(step)
        if death is None:
            self.steps.enter(step)
        defect = self._fatal(stage, death) if death else run_as(step, check)
        is_fused = self._is_fused and not death
        if defect and is_fused and not self.severity.weigh(self._quick, stage, sample, defect).note:
            defect = examine(self.subject, sample, stage, self.seed)
        if stage == VALUE and self.config.values and not death:
            self._require_no_state(sample, defect)
        if defect and (stage != VALUE or self.config.values):
            self._add(stage, sample, defect, deadly=bool(death))
        self.steps.enter(f"after {step}")
        # After a note at ordinary values, the gradients and the edge values are still tried.
        is_noted = defect and self.config.values and self.result.found[-1].note
        return defect is not None and not (is_noted and sample.ordinary and sample.cause != "empty")

    def _require_no_state(self, sample: Sample, defect: Defect | None) -> None:
        """Run the example again, and blame an earlier call if its result has changed."""
        subject, inference = self.subject, self.inference
        is_small = most_elements(subject.call.inputs) <= ROOMY_ELEMENTS
        is_cheap = is_small and not self._samples.is_interpreted
        is_unsteady = defect and defect.finding.kind in ("nondeterministic", "uninitialized")
        if subject.eager or is_unsteady or not (defect or is_cheap or sample.cause == "length"):
            return
        earlier = max(sample.arrays, inference.heaviest, key=lambda some: sum(map(np.size, some)))
        earlier, inference.heaviest = [np.asarray(x, order="C") for x in earlier], ()
        again = Sample(subject.call.inputs, "state", "the example", ordinary=True, earlier=earlier)
        if state := _contradiction(left_behind(subject, again, inference.first_outputs)):
            self.result.found.append(found := self.severity.weigh(subject, VALUE, again, state))
            if found.known:
                message = (
                    f"State that {subject.call.name} keeps hides the rest. Mend it, or use xfail."
                )
                self.result.doubts.append(Finding("unchecked", message))
            raise _KeptState

    def _add(self, stage: str, sample: Sample, defect: Defect, *, deadly: bool = False) -> None:
        found = self.severity.weigh(self.subject, stage, sample, defect)
        if found.fails and (doubt := self._doubt(stage, sample, defect)):
            found = replace(found, note="opvet cannot tell whether that input is fair")
            if not any(earlier.note == found.note for earlier in self.result.found):
                self.result.doubts.append(Finding("unchecked", doubt))
        if found.first is sample and not found.note:
            found = replace(self._shrunk(stage, sample, defect, deadly=deadly), known=found.known)
        self.result.found.append(found)

    def _doubt(self, stage: str, sample: Sample, defect: Defect) -> str:
        """Return the reason why a failure makes the sweep inconclusive, if there is one."""
        if doubt := slow_or_hung(self.subject, sample, defect.finding):
            self._too_slow = min(self._too_slow, most_elements(sample.arrays))
            return doubt
        if self.severity.strict:
            return ""
        inferred = sorted(self.inference.space.domains.keys() - self.config.domains.keys())
        again = partial(examine, self.subject, stage=stage, seed=self.seed)
        return needs_distinct_knots(self.subject, sample, defect, inferred, again)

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
            compiles = subject.eager or subject.call.framework.compiles
            shrinker.shrink(
                _CRASH_SHRINKS if deadly else _SHRINKS, _COMPILED_SHAPES if compiles else _SHRINKS
            )
        least, defect = shrinker.sample, shrinker.defect
        if deadly and stage != VALUE:  # Its script needs the outputs' shapes.
            outputs = subject.run(least.arrays).items()
            forms = [Form.of(name, array) for name, array in outputs if is_inexact(array.dtype)]
            defect = replace(defect, outputs=forms)
        return Counterexample(stage, bool(subject.eager), first, least, defect)

    def _is_explained(self, stage: str, sample: Sample) -> bool:
        example = self.inference.space.example
        name = name_of(stage, sample, bool(self.subject.eager))
        if most_elements(sample.arrays) >= self._too_slow:
            return True
        if any(found.known and found.name == name for found in self.result.found):
            return True
        return any(_explains(found, sample, example) for found in self._found(stage))


def _explains(found: Counterexample, sample: Sample, example: Arrays) -> bool:
    """Whether a finding already made would account for a failure at this sample."""
    first = found.first
    if first.layout and not sample.layout:
        return sample.cause in ("address", "far-stride", "surrounded") and first.ordinary
    if (first.cause, sample.cause) == ("address", "surrounded"):  # That has an offset too.
        return True
    if first.cause == sample.cause or found.is_everywhere or (first.layout and first.ordinary):
        return True
    if first.cause in _SHAPES or first.cause == "empty":
        alike = first.shapes == sample.shapes
        long = first.cause == "length" and most_elements(sample.arrays) > THOROUGH_ELEMENTS
        return alike or long or {first.cause, sample.cause} <= _SHAPES
    special = not sample.ordinary or sample.layout == "broadcast" or sample.cause == "aliased"
    return special and shows(first.cause, sample.arrays, example)
