"""One sweep: go through the trials, keep count, and gather one finding for each cause."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection

import numpy as np

from opvet.compare.precision import is_inexact
from opvet.findings import Finding
from opvet.forking import Fork, Lost
from opvet.sweep.fault import GRADIENT, SECOND, STAGES, VALUE, Fault, Form
from opvet.sweep.gradients import GradientInspection
from opvet.sweep.learn import Study, Traits
from opvet.sweep.outputs import OutputInspection
from opvet.sweep.shrink import Shrinker
from opvet.sweep.subject import Aside, Refused, Subject
from opvet.sweep.trials import Trial, Trials
from opvet.sweep.values import shows

# A gradient check is a dozen runs or more, so it is left out where one run takes longer.
_GRADIENT_RUN_SECONDS = 0.1
# Of the whole budget, what one finding may spend on shrinking.
_SHRINKING_SHARE = 0.25
_FORK_SECONDS = 5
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
    first: Trial
    """Where it was first seen."""
    trial: Trial
    """The least input that shows it."""
    fault: Fault

    @property
    def name(self) -> str:
        """Stable from run to run, so that it can be listed as known."""
        cause = "ordinary" if self.first.cause == "example" else self.first.cause
        causes = [cause] * (cause != "ordinary" or not self.first.layout)
        parts = ["compiled"] * self.compiled + [self.stage, *causes]
        return "-".join(parts + ["layout"] * bool(self.first.layout))


def _unheard(step: str) -> None:
    pass


@dataclass(frozen=True)
class Watch:
    """For a sweep in a worker that may die: `enter` hears of each step before it is taken."""

    enter: Callable[[str], None] = _unheard
    fatal: Mapping[str, Finding] = field(default_factory=dict)
    """Steps that an earlier worker did not survive."""


def examine(
    subject: Subject, traits: Traits, trial: Trial, stage: str, seed: int = 0
) -> Fault | None:
    """One stage at one input, with no account kept. It may raise `Aside` or `Refused`."""
    if stage == VALUE:
        return OutputInspection(subject, traits, trial).fault()
    return GradientInspection(subject, traits, trial, STAGES.index(stage), seed).fault()


@dataclass
class Campaign:
    study: Study
    traits: Traits
    summary: Summary
    seconds: float
    deadline: float
    seed: int
    watch: Watch
    found: list[Found] = field(default_factory=list)
    judged_gradient: bool = False

    def run(self, subject: Subject, order: int, *, report_values: bool = True) -> None:
        self._subject, self._report_values = subject, report_values
        trials = Trials(subject, self.study, gradients=order > 0)
        for number, trial in enumerate(trials):
            self._went_well = False
            if number and time.monotonic() > self.deadline:
                self.summary.complete = False
                return
            if any(each.stage == VALUE and _is_everywhere(each) for each in self.found):
                return
            self._step = f"{'compiled ' * bool(subject.eager)}{number} {trial.label}"
            try:
                self._try(trial, order)
            except Aside as aside:
                self.summary.set_aside[str(aside)] += 1
            except Refused as refusal:
                if trial.cause == "example":
                    raise refusal.__cause__ or refusal from None
                self.summary.refused[str(refusal)] += 1
            trials.went_well = self._went_well

    def _try(self, trial: Trial, order: int) -> None:
        subject, traits = self._subject, self.traits
        if self._is_explained(VALUE, trial):
            return
        self.summary.tried += 1
        outputs = OutputInspection(subject, traits, trial)
        if self._fails(VALUE, trial, outputs.fault):
            return
        self._went_well = True
        if outputs.excuses:
            self.summary.set_aside[min(outputs.excuses)] += 1
        slow = outputs.seconds > _GRADIENT_RUN_SECONDS and max(map(np.size, trial.arrays)) > 4000
        for level, stage in enumerate((GRADIENT, SECOND)[:order], 1):
            if (
                not trial.gradients
                or (slow and trial.cause != "example")
                or self._is_explained(stage, trial)
            ):
                return
            # Each further dtype would cost a compilation, so there the slopes alone decide.
            plain = bool(subject.eager) or (level == 2 and trial.cause == "length")
            chosen = replace(trial, thorough=False) if plain else trial
            gradients = GradientInspection(subject, traits, chosen, level, self.seed)
            try:
                if self._fails(stage, chosen, gradients.fault):
                    return
            except Aside:
                if outputs.excuses:
                    return
                raise
            self.judged_gradient |= gradients.judged

    def _fails(self, stage: str, trial: Trial, inspect: Callable[[], Fault | None]) -> bool:
        subject, step = self._subject, f"{stage}: {self._step}"
        compiled = bool(subject.eager)
        if death := self.watch.fatal.get(step) or self._dies_in_a_fork(trial, inspect):
            where = "" if stage == VALUE else "the backward of "
            fault = Fault(Finding(death.kind, f"{death.message} in {where}{subject.call.name}."))
            if stage != VALUE:
                forms = [
                    Form.of(*each)
                    for each in subject.run(trial.arrays).items()
                    if is_inexact(each[1].dtype)
                ]
                fault = Fault(fault.finding, outputs=forms)
            if stage != VALUE or self._report_values:
                self.found.append(Found(stage, compiled, trial, trial, fault))
            return True
        self.watch.enter(step)
        if (fault := inspect()) is None:
            self.watch.enter(f"after {step}")
            return False
        if stage == VALUE and not self._report_values:
            return True
        shrinker = Shrinker(
            self.study.space,
            trial,
            fault,
            lambda at: examine(subject, self.traits, at, stage, self.seed),
        )
        shrinking = f"shrinking {step}"
        if shrinking not in self.watch.fatal and fault.finding.kind != "timeout":
            self.watch.enter(shrinking)
            shrinker.shrink(min(self.deadline, time.monotonic() + self.seconds * _SHRINKING_SHARE))
        self.watch.enter(f"after {step}")
        self.found.append(Found(stage, compiled, trial, shrinker.trial, shrinker.fault))
        return True

    def _dies_in_a_fork(self, trial: Trial, inspect: Callable[[], object]) -> Finding | None:
        """Inputs without elements or axes kill some kernels, and would take the caller along."""
        call = self._subject.call
        guarded = self.watch.enter is not _unheard or self._subject.eager or not hasattr(os, "fork")
        if (
            guarded
            or trial.cause not in ("empty", "0-d")
            or not call.framework.can_fork(call.templates)
        ):
            return None

        def serve(pipe: Connection) -> None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with suppress(Exception):
                inspect()
            pipe.send(None)

        fork = Fork(serve, _FORK_SECONDS)
        try:
            fork.receive("running")
        except Lost as lost:  # A hang may be the fork's own doing.
            died = lost.finding.kind == "crash"
            return Finding("crash", lost.finding.message.partition(" while ")[0]) if died else None
        fork.close()
        return None

    def _is_explained(self, stage: str, trial: Trial) -> bool:
        """Whether a finding already made would account for a failure here."""
        example = self.study.space.example
        for found in self.found:
            first = found.first
            if found.stage != stage or (first.layout and not trial.layout):
                continue
            if first.ordinary:
                alike = [each.shape for each in first.arrays] == [
                    each.shape for each in trial.arrays
                ]
                if (
                    _is_everywhere(found)
                    or first.layout
                    or alike
                    or {first.cause, trial.cause} <= _LENGTHS
                    or first.cause == trial.cause
                ):
                    return True
            elif first.cause == trial.cause or (
                not trial.ordinary and shows(first.cause, trial.arrays, example)
            ):
                return True
        return False


def _is_everywhere(found: Found) -> bool:
    return found.first.cause in ("example", "ordinary") and not found.first.layout
