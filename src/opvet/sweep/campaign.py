"""One sweep: go through the trials, keep count, and gather one finding for each cause."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from opvet.compare.precision import is_inexact
from opvet.findings import Finding
from opvet.process.supervisor import Steps, crash_in_fork
from opvet.sweep.fault import GRADIENT, SECOND, STAGES, VALUE, Fault, Form
from opvet.sweep.generate import THOROUGH_ELEMENTS, Sample, SampleGenerator
from opvet.sweep.gradients import GradientInspection
from opvet.sweep.infer import Study, Traits
from opvet.sweep.outputs import OutputInspection
from opvet.sweep.shrink import Shrinker
from opvet.sweep.subject import Arrays, Aside, OpUnderTest, OutOfTime, Refused
from opvet.sweep.values import shows

# A gradient check is a dozen runs or more, so it is left out where one run takes longer.
_GRADIENT_RUN_SECONDS = 0.1
# Of the whole budget, what one finding may spend on shrinking.
_SHRINKING_SHARE = 0.25
# A fault at some lengths shows at other ranks too, since their sizes are odd ones.
_LENGTHS = {"length", "0-d", "rank"}


@dataclass
class Summary:
    """What a sweep has tried. `opvet.check` returns it."""

    tried: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    """Inputs at which some result could not be judged, by reason."""
    refused: Counter[str] = field(default_factory=Counter)
    """Inputs at which the operator raised an error, by that error."""
    notes: list[str] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    complete: bool = True
    """False if time ran out."""

    def absorb(self, other: "Summary") -> None:
        self.tried += other.tried
        self.set_aside += other.set_aside
        self.refused += other.refused
        self.complete &= other.complete

    def __str__(self) -> str:
        counts = f"{self.set_aside.total()} set aside, {self.refused.total()} refused"
        lines = [f"{self.tried} inputs tried: {counts}"]
        lines += [f"  set aside ({count}): {reason}" for reason, count in self.set_aside.items()]
        lines += [f"  refused ({count}): {error}" for error, count in self.refused.items()]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])


@dataclass(frozen=True)
class Found:
    stage: str
    compiled: bool
    first: Sample
    """Where it was first seen."""
    trial: Sample
    """The least input that shows it."""
    fault: Fault

    @property
    def name(self) -> str:
        """Stable from run to run, so that it can be listed as known."""
        cause = "ordinary" if self.first.cause == "example" else self.first.cause
        causes = [cause] * (cause != "ordinary" or not self.first.layout)
        parts = ["compiled"] * self.compiled + [self.stage, *causes]
        return "-".join(parts + ["layout"] * bool(self.first.layout))


def examine(
    subject: OpUnderTest, traits: Traits, trial: Sample, stage: str, seed: int = 0
) -> Fault | None:
    """One stage at one input, with no account kept. It may raise `Aside` or `Refused`."""
    if stage == VALUE:
        return OutputInspection(subject, traits, trial).fault()
    return GradientInspection(subject, traits, trial, STAGES.index(stage), seed).fault()


@dataclass
class Tally:
    """What a campaign has come to. It is plain data, and can come back from a worker."""

    traits: Traits
    summary: Summary = field(default_factory=Summary)
    found: list[Found] = field(default_factory=list)
    judged_gradient: bool = False


@dataclass
class Campaign:
    study: Study
    tally: Tally
    seconds: float
    deadline: float
    seed: int
    watch: Steps

    def run(self, subject: OpUnderTest, order: int, *, report_values: bool = True) -> None:
        self._report_values = report_values
        try:
            self._run(subject, order)
        except OutOfTime:
            self.tally.summary.complete = False

    def _run(self, subject: OpUnderTest, order: int) -> None:
        timed = subject.until(self.deadline)
        trials = SampleGenerator(timed, self.study, gradients=order > 0)
        for number, trial in enumerate(trials):
            if any(each.stage == VALUE and _is_everywhere(each) for each in self.tally.found):
                return
            # The example is checked however long that takes.
            self._subject, self._went_well = timed if number else subject, False
            self._step = f"{'compiled ' * bool(subject.eager)}{number} {trial.label}"
            try:
                self._try(trial, order)
            except Aside as aside:
                self.tally.summary.set_aside[str(aside)] += 1
            except Refused as refusal:
                if trial.cause == "example" and not (self._went_well and subject.eager):
                    raise refusal.__cause__ or refusal from None
                self.tally.summary.refused[str(refusal)] += 1
            trials.went_well = self._went_well

    def _try(self, trial: Sample, order: int) -> None:
        subject, traits = self._subject, self.tally.traits
        if self._is_explained(VALUE, trial):
            return
        self.tally.summary.tried += 1
        outputs = OutputInspection(subject, traits, trial)
        if self._fails(VALUE, trial, outputs.fault):
            return
        self._went_well = True
        if outputs.excuses:
            self.tally.summary.set_aside[min(outputs.excuses)] += 1
        if max(map(np.size, trial.arrays)) > THOROUGH_ELEMENTS and trial.cause != "example":
            order = min(order, 2 if traits.pointwise else 1)
            order *= outputs.seconds <= _GRADIENT_RUN_SECONDS
        # Half types have neither the range nor the digits for a double backward at an edge.
        if trial.cause != "example" and any(
            is_inexact(each.dtype) and each.itemsize < 4 for each in trial.arrays
        ):
            order = min(order, 1)
        for level, stage in enumerate((GRADIENT, SECOND)[: order * trial.gradients], 1):
            if self._is_explained(stage, trial):
                return
            # Each further dtype would cost a compilation, so there the slopes alone decide.
            plain = bool(subject.eager) or (level == 2 and trial.cause != "example")
            chosen = replace(trial, thorough=False) if plain else trial
            gradients = GradientInspection(subject, traits, chosen, level, self.seed)
            try:
                if self._fails(stage, chosen, gradients.fault):
                    return
            except Aside:
                if outputs.excuses:
                    return
                raise
            self.tally.judged_gradient |= gradients.judged

    def _fails(self, stage: str, trial: Sample, inspect: Callable[[], Fault | None]) -> bool:
        step = f"{stage}: {self._step}"
        death = self.watch.fatal.get(step)
        if death is None:
            self.watch.enter(step)
        fault = self._fatal(stage, death) if death else inspect()
        if fault and (stage != VALUE or self._report_values):
            self.tally.found.append(self._shrunk(stage, trial, fault, bool(death)))
        self.watch.enter(f"after {step}")
        return fault is not None

    def _fatal(self, stage: str, death: Finding) -> Fault:
        where = "" if stage == VALUE else "the backward of "
        return Fault(Finding(death.kind, f"{death.message} in {where}{self._subject.call.name}."))

    def _shrunk(self, stage: str, first: Sample, fault: Fault, deadly: bool) -> Found:
        subject, step = self._subject, f"shrinking {stage}: {self._step}"

        def again(trial: Sample) -> Fault | None:
            run = partial(examine, subject, self.tally.traits, trial, stage, self.seed)
            if not deadly:
                return run()
            return self._fatal(stage, death) if (death := crash_in_fork(run)) else None

        shrinker = Shrinker(self.study.space, first, fault, again)
        safe = not deadly or subject.call.framework.can_fork(subject.call.templates)
        if safe and step not in self.watch.fatal and fault.finding.kind != "timeout":
            self.watch.enter(step)
            share = _SHRINKING_SHARE / (4 if deadly else 1)
            shrinker.shrink(min(self.deadline, time.monotonic() + self.seconds * share))
        trial, fault = shrinker.trial, shrinker.fault
        if deadly and stage != VALUE:  # Its script needs the outputs' shapes.
            outputs = subject.until(math.inf).run(trial.arrays).items()
            fault = Fault(
                fault.finding,
                outputs=[Form.of(*each) for each in outputs if is_inexact(each[1].dtype)],
            )
        return Found(stage, bool(subject.eager), first, trial, fault)

    def _is_explained(self, stage: str, trial: Sample) -> bool:
        example = self.study.space.example
        return any(
            each.stage == stage and _explains(each, trial, example) for each in self.tally.found
        )


def _explains(found: Found, trial: Sample, example: Arrays) -> bool:
    """Whether a finding already made would account for a failure at this trial."""
    first = found.first
    if first.layout and not trial.layout:
        return False
    if first.cause == trial.cause or _is_everywhere(found):
        return True
    if first.ordinary:
        alike = [each.shape for each in first.arrays] == [each.shape for each in trial.arrays]
        return bool(first.layout) or alike or {first.cause, trial.cause} <= _LENGTHS
    special = not trial.ordinary or trial.layout == "broadcast"
    return special and shows(first.cause, trial.arrays, example)


def _is_everywhere(found: Found) -> bool:
    return found.first.cause in ("example", "ordinary") and not found.first.layout
