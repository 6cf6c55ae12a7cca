"""Run sweeps within one budget, then save what they found and give the verdict."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from opvet.compare.precision import is_inexact
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError, Verdict
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point
from opvet.gradient.point import Point
from opvet.process.supervisor import Steps, Supervisor, survives_fork
from opvet.repro.case import Recipe
from opvet.settings import Known, section
from opvet.sweep.campaign import Campaign, Found, Summary, Tally
from opvet.sweep.fault import VALUE, Fault
from opvet.sweep.generate import Sample
from opvet.sweep.gradients import gradient_scale
from opvet.sweep.infer import Study, Traits
from opvet.sweep.reporting import Reported, reported
from opvet.sweep.space import Domain
from opvet.sweep.subject import OpUnderTest, Outputs, Refused

# How each framework says that an operator has no gradient. Any other error is the backward's own.
_NO_GRADIENT = re.compile(
    r"derivative for .* is not implemented|You must implement either the backward"
    r"|Differentiation rule for .* not implemented|does not support (JVP|differentiation)"
    r"|differentiation does not work|_grad.* (is )?not (registered|found)|has no gradop",
    re.IGNORECASE,
)
# A step that takes longer, in seconds and in runs on the example, is taken for a hang.
_STEP_SECONDS, _RUNS_IN_A_STEP = 12, 500


@dataclass(frozen=True)
class SweepConfig:
    """One operator with one example, ready to be swept."""

    subject: OpUnderTest
    order: int
    compiled: OpUnderTest | None = None
    domains: Mapping[int, Domain] = field(default_factory=dict)
    recipe: Callable[[], Recipe | None] = lambda: None
    cautious: bool = False
    """The operator may crash if its arguments' lengths disagree."""
    values: bool = True
    """False if another sweep answers for the outputs."""


class Sweep:
    def __init__(
        self, seconds: float, seed: int, known: Mapping[str, str], watch: Steps | None = None
    ) -> None:
        if not isinstance(known, Mapping) or not all(
            isinstance(reason, str) and reason.strip() for reason in known.values()
        ):
            raise UsageError("known must give each finding's name a reason: {'value-nan': 'why'}.")
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._seed, self._known, self._watch = seed, known, watch or Steps()
        self._title, self._operator = "", ""
        self._doubts: list[Finding] = []
        self.summary = Summary()
        self.reported: list[Reported] = []

    @contextmanager
    def variation(self, title: str) -> Iterator[None]:
        """Another dtype or attribute, which the operator is free to refuse."""
        self._title = title
        try:
            yield
        except Mismatch as mismatch:
            for finding in mismatch.findings:
                named = replace(finding, message=f"{finding.message}\n  with {title}")
                self.reported.append(Reported(f"{VALUE}-{finding.kind}", named, None))
        except UsageError:
            raise
        except Exception as error:
            first = str(error).strip().partition("\n")[0][:120]
            self.summary.refused[f"{title}: {type(error).__name__}: {first}"] += 1
        finally:
            self._title = ""

    def add(self, brief: SweepConfig) -> None:
        __tracebackhide__ = True
        subject = brief.subject
        self._operator = subject.call.name
        if self._title and time.monotonic() > self._deadline:
            self.summary.complete = False
            return
        with subject.call.isolated(), warnings.catch_warnings(action="ignore"):
            started = time.monotonic()
            try:
                outputs = subject.run(subject.call.inputs)
            except Refused as refusal:
                raise refusal.__cause__ or refusal from None
            except Mismatch as mismatch:  # A guarded kernel that faults on the example itself.
                trial = Sample(subject.call.inputs, "example", "the example", ordinary=True)
                found = Found(VALUE, False, trial, trial, Fault(mismatch.findings[0]))
                self._report(brief, Traits(), found)
                return
            if not outputs:
                message = f"{subject.call.name} returned no tensor, so nothing was checked."
                raise Inconclusive(Finding("unchecked", f"{message} Missing return?"))
            order, scale = self._derivatives(brief, outputs)
            explore = partial(self._explore, brief, outputs, order, scale)
            tally = self._sheltered(subject, explore, time.monotonic() - started)
            if brief.compiled:
                tally = explore(tally, self._watch)
        self.summary.absorb(tally.summary)
        for found in tally.found:
            self._report(brief, tally.traits, found)
        if order and not tally.judged_gradient and not tally.found:
            message = (
                f"Gradient of {subject.call.name} could not be checked at any input: a zero or "
                "doubled one would pass too.\n  Give ref=, use a wider dtype, or pass order=0."
            )
            self._doubts.append(Finding("unchecked", message))
        if not (subject.reference or tally.traits.twin or brief.compiled or order):
            self._note("with no ref=, no narrow dtype and no gradient, values met no standard")

    def _sheltered(
        self, subject: OpUnderTest, explore: Callable[[None, Steps], Tally], example_seconds: float
    ) -> Tally:
        """In a fork where there can be one, since some kernels crash or hang at an edge."""
        call = subject.call
        if (
            self._watch == Steps()
            and hasattr(os, "fork")
            and call.framework.can_fork(call.templates)
        ):
            patience = max(_STEP_SECONDS, _RUNS_IN_A_STEP * example_seconds)
            # The operator may wait for threads, which a fork lacks.
            if survives_fork(lambda: call.run({}), 1 + 10 * example_seconds):
                with closing(Supervisor(explore, patience)) as worker:
                    tally: Tally = worker.run(None)
                    return tally
        return explore(None, self._watch)

    def _explore(
        self,
        brief: SweepConfig,
        outputs: Outputs,
        order: int,
        gradient_scale: float,
        eager: Tally | None,
        watch: Steps,
    ) -> Tally:
        """The eager operator; or, given what came of that, the compiled one."""
        watch = watch.under(self._title)
        watch.enter("learning")
        timed = brief.subject.until(self._deadline)
        cautious = brief.cautious or "learning" in watch.fatal
        study = Study(timed, outputs, brief.domains, self._seed, watch, cautious=cautious)
        tally = eager or Tally(replace(study.traits, gradient_scale=gradient_scale))
        campaign = Campaign(study, tally, self._seconds, self._deadline, self._seed, watch)
        if eager and brief.compiled:
            campaign.run(brief.compiled, min(order, 1))
        else:
            campaign.run(brief.subject, order, report_values=brief.values)
        return tally

    def verdict(self) -> Summary:
        __tracebackhide__ = True
        faults, doubts = self.outcome()
        if faults or doubts:
            verdict = (
                Mismatch(*(each.finding for each in faults)) if faults else Inconclusive(*doubts)
            )
            verdict.add_note(str(self.summary))
            raise verdict
        if not self.summary.complete:
            warnings.warn(f"opvet.check of {self._operator} {self._overrun}", stacklevel=3)
        return self.summary

    def outcome(self) -> tuple[list[Reported], list[Finding]]:
        """The faults that are not listed as known, and what could not be checked."""
        summary, listed = self.summary, section("known", list[Known])
        if not summary.complete:
            self._note(self._overrun)
        faults = []
        for each in self.reported:
            reasons = [self._known[each.name]] if each.name in self._known else []
            reasons += [
                entry.reason
                for entry in listed
                if "::" in entry.case and entry.names(f"{self._operator}::{each.name}")
                if entry.kind in (None, each.finding.kind)
            ]
            if reasons:
                summary.known.append(each.finding)
                self._note(f"known, {each.name}: {reasons[0]}")
            else:
                faults.append(each)
        for name in self._known.keys() - {each.name for each in self.reported}:
            self._note(f"{name} is listed as known, but was not found; remove it if it is fixed")
        return faults, self._doubts

    @property
    def _overrun(self) -> str:
        return f"stopped after {self._seconds:g} s with inputs left to try; allow it more seconds"

    def _note(self, text: str) -> None:
        if text not in self.summary.notes:
            self.summary.notes.append(text)

    def _derivatives(self, brief: SweepConfig, outputs: Outputs) -> tuple[int, float]:
        """The order that the operator has, of that which was asked for, and its gradient's size."""
        __tracebackhide__ = True
        subject, order = brief.subject, brief.order
        if not (order and subject.wrt and any(is_inexact(each.dtype) for each in outputs.values())):
            return 0, 1.0
        try:
            with subject.call.isolated():
                scale = gradient_scale(subject)
        except Verdict:  # The sweep will meet it again, and say it better.
            return order, 1.0
        except Exception as error:
            if not _NO_GRADIENT.search(str(error)):
                error.add_note("Raised while taking the gradient. Pass order=0 if there is none.")
                raise
            self._note(f"no gradient: {str(error).strip().splitlines()[0][:120]}")
            return 0, 1.0
        try:
            if order == 2:
                with subject.call.isolated():
                    backward_point(Point(subject.call, subject.wrt), RandomFactors(0))
        except Inconclusive as doubt:
            self._doubts += doubt.findings
            return 1, scale
        return order, scale

    def _report(self, brief: SweepConfig, traits: Traits, found: Found) -> None:
        if all(each.name != found.name for each in self.reported):  # Or another variation has it.
            self.reported.append(
                reported(found, brief.subject, traits, brief.recipe, self._title, self._seed)
            )
