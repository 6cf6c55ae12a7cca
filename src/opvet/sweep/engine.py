"""Run sweeps within one time limit, then save what they found and give the verdict."""

import logging
import math
import re
import time
import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from opvet.compare.precision import is_inexact
from opvet.findings import NOTES, Finding, Inconclusive, Mismatch, UsageError, Verdict
from opvet.gradient.connected import require_connected
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point
from opvet.gradient.point import Point
from opvet.process.supervisor import Steps, Supervisor, survives_fork
from opvet.repro.case import VALUE
from opvet.settings import Known, section
from opvet.sweep.binding import SweepConfig
from opvet.sweep.explore import Exploration
from opvet.sweep.gradients import gradient_scale
from opvet.sweep.infer import Inference
from opvet.sweep.oracle import require_zeros_to_fail
from opvet.sweep.progress import Progress
from opvet.sweep.results import Counterexample, Defect, Summary, SweepResult
from opvet.sweep.sample import Sample
from opvet.sweep.saving import NamedFinding, save
from opvet.sweep.severity import Severity
from opvet.sweep.subject import (
    Discarded,
    OperatorRaised,
    OpUnderTest,
    OutOfTime,
    Outputs,
    backward_errors,
)

__tracebackhide__ = True

# This is how the frameworks say that an operator has no gradient. Any other error is the backward's
# own.
_NO_GRADIENT = re.compile(
    r"derivative for .* is not implemented|You must implement either the backward"
    r"|Differentiation rule for .* not implemented|does not support (JVP|differentiation)"
    r"|differentiation does not work|_grad.* (is )?not (registered|found)|has no gradop",
    re.IGNORECASE,
)
# The example must run in a fork within this many seconds, plus a multiple of what it took before.
_FORK_SECONDS, _FORK_SLOWDOWN = 5, 10
# This is ten times the slowest compilation of one operator in the catalogue.
_HANG_SECONDS = 120
# Under a long time limit, one input may take this share of it.
_HANG_SHARE = 1 / 5


def step_seconds(seconds: float | None) -> float:
    """Return the time after which one input counts as hanging."""
    return max(_HANG_SECONDS, (seconds or 0) * _HANG_SHARE)


def _dtypes(subject: OpUnderTest) -> list[str]:
    return [array.dtype.name for array in subject.call.inputs]


class Sweep:
    """Gathers the findings of an example and its variations.

    A caller that already runs under a `Supervisor` passes its `steps`, and then no fork is made.
    """

    def __init__(
        self,
        seconds: float | None,
        seed: int,
        known: Mapping[str, str],
        steps: Steps | None = None,
        *,
        strict: bool = False,
    ) -> None:
        reasons = known.values() if isinstance(known, Mapping) else [None]
        if not all(isinstance(reason, str) and reason.strip() for reason in reasons):
            raise UsageError("known must give each finding's name a reason: {'value-nan': 'why'}.")
        self._seconds, self._deadline = seconds, time.monotonic() + (seconds or math.inf)
        self._seed, self._known, self._steps = seed, known, steps
        self._severity = Severity(strict, self._listed)
        self._progress = Progress()
        self._dtypes: list[str] = []
        self._notes: dict[str, str] = {}
        self._title, self._operator = "", ""
        self._findings: dict[str, NamedFinding] = {}
        self._doubts: list[Finding] = []
        self.summary = Summary()
        self.has_gradient = False
        """Whether the example has floating inputs and outputs in a framework with gradients."""

    def add(self, config: SweepConfig, title: str = "") -> None:
        """Sweep the example, or a variation of it that has a `title`.

        An exception on the example itself reaches the caller.
        """
        subject, waiting = config.subject, time.monotonic()
        self._operator, self._title, result = subject.call.name, title, SweepResult()
        self._dtypes, doubts = self._dtypes or _dtypes(subject), len(self._doubts)
        try:
            with subject.call.isolated(gradients=False), warnings.catch_warnings(action="ignore"):
                self._deadline += time.monotonic() - waiting  # Other threads have had their turn.
                result = self._result(config)
        except OperatorRaised as refusal:
            self._refused(config, refusal)
        except Mismatch as mismatch:
            if not title:
                raise
            self.fail(mismatch.findings[0])
        except Inconclusive as doubt:
            self.doubt(*doubt.findings)
        finally:
            self._progress.close()
        self.summary.absorb(result.summary)
        self.doubt(*result.doubts)
        if not config.is_asked_for:
            del self._doubts[doubts:]
        subject, self._title = replace(subject, properties=result.properties), ""
        for found in result.found:
            if found.note and not found.known:
                self._notes.setdefault(found.name, found.note_text(title))
            elif found.name not in self._findings:  # Another variation may have it.
                saved = save(found, subject, config.source(), title, self._seed)
                self._findings[found.name] = saved

    def doubt(self, *findings: Finding) -> None:
        self._doubts += map(self._titled, findings)

    def verdict(self) -> Summary:
        faults, doubts = self.outcome()
        if not (faults or doubts):
            return self.summary
        named = (replace(each.finding, name=each.name) for each in faults)
        verdict = Mismatch(*named) if faults else Inconclusive(*doubts)
        verdict.add_note(str(self.summary))
        raise verdict

    def outcome(self) -> tuple[list[NamedFinding], list[Finding]]:
        """Return the faults that are not listed as known, and the reasons to be inconclusive."""
        notes, faults = self.summary.notes, []
        notes += [text for name, text in self._notes.items() if name not in self._findings]
        for name, fault in self._findings.items():
            if reason := self._listed(name, fault.finding):
                self.summary.known.append(fault.finding)
                notes.append(f"known, {name}: {reason}")
            else:
                faults.append(fault)
        for name in self._known.keys() - self._findings.keys():
            notes.append(f"{name} is listed as known, but was not found; remove it if it is fixed")
        if self._seconds and not self.summary.complete:
            message = (
                f"The sweep of {self._operator} was stopped after {self._seconds:g} s with inputs "
                f"left to try.\n  Allow it more, as with seconds={10 * self._seconds:g}, or give "
                "it a smaller example."
            )
            self.doubt(Finding("unchecked", message))
        for note in notes:
            logging.getLogger(NOTES).info("%s: %s", self._operator, note)
        return faults, list(dict.fromkeys(self._doubts))

    def _refused(self, config: SweepConfig, refusal: OperatorRaised) -> None:
        """Judge an exception on the example or on a variation of it.

        An operator may lack a dtype. It must accept any attribute that its reference accepts, and a
        port must accept every call that its original does.
        """
        subject = config.subject
        reference, text = subject.reference, f"{self._operator} raises {refusal}"
        is_port = reference and reference.is_foreign
        is_attribute = self._title and (_dtypes(subject) == self._dtypes or not config.is_asked_for)
        if is_port or (reference and is_attribute):
            with suppress(Discarded):
                subject.expect(subject.call.inputs)
                cause = type(refusal.__cause__).__name__
                self.fail(Finding("error", f"{text}\n  The reference has an answer.", cause=cause))
                return
        if not self._title:
            raise refusal.__cause__ or refusal from None
        advice = "Mend it, or leave that out of dtypes= or attributes=."
        self.doubt(Finding("unsupported", f"{text}\n  {advice}"))

    def fail(self, finding: Finding, name: str = "") -> None:
        """Record a fault at the example itself, where there is nothing to shrink or save."""
        name = name or f"{VALUE}-{finding.kind}"
        title = self._title and f", with {self._title}"
        message = f"{finding.message}\n  finding {name}, from the example{title}"
        self._findings.setdefault(name, NamedFinding(name, replace(finding, message=message)))

    def _listed(self, name: str, finding: Finding) -> str:
        """Return the reason that `known=` or opvet.toml gives for a finding, if either does."""
        case = f"{self._operator}::{name}"
        entries = [entry for entry in section("known", list[Known]) if "::" in entry.case]
        reasons = (it.reason for it in entries if it.names(case) and it.excuses(finding.kind))
        return self._known.get(name) or next(reasons, "")

    def _titled(self, finding: Finding) -> Finding:
        titled = replace(finding, message=f"{finding.message}\n  with {self._title}")
        return titled if self._title else finding

    def _result(self, config: SweepConfig) -> SweepResult:
        subject, started = config.subject, time.monotonic()
        try:
            outputs = subject.run(subject.call.inputs)
        except Mismatch as mismatch:  # A guarded kernel faults on the example itself.
            sample, defect = Sample.of_example(subject), Defect(mismatch.findings[0])
            message = "A fault on the example hides the rest. Mend it, or use xfail."
            found = Counterexample(VALUE, False, sample, sample, defect)
            return SweepResult(found=[found], doubts=[Finding("unchecked", message)])
        example_seconds = time.monotonic() - started
        if not outputs:
            message = f"{subject.call.name} returned no tensor, so nothing was checked."
            raise Inconclusive(Finding("unchecked", f"{message} Missing return?"))
        config.require_comparable()
        if subject.rtol:
            require_zeros_to_fail(subject.call.name, outputs, subject.rtol)
        order, scale = self._derivatives(config, outputs)
        explore = partial(self._explore, replace(config, order=order), outputs, scale)
        call, steps = subject.call, self._steps or Steps()
        # A fork contains the kernels that crash or hang at an edge. Some kernels wait for threads
        # that a fork lacks, so the example is tried in one first.
        forks = self._steps is None and call.framework.can_fork(call.templates)
        patience = _FORK_SECONDS + _FORK_SLOWDOWN * example_seconds
        if forks and survives_fork(lambda: call.run({}), patience):
            with closing(Supervisor(explore, step_seconds(self._seconds))) as supervisor:
                result: SweepResult = supervisor.run(None)
        else:
            result = explore(None, steps)
        if config.compiled:
            result = explore(result, steps)
        standards = subject.reference, result.properties.upcasts, config.compiled, config.verified
        if not (order or any(standards)) and result.summary.complete:
            message = (
                f"The values of {call.name} were held to no standard: it has no ref=, no float64 "
                "form to compare a narrower one with, and no gradient.\n  Give ref=."
            )
            result.doubts.append(Finding("unchecked", message))
        return result

    def _explore(
        self,
        config: SweepConfig,
        outputs: Outputs,
        scale: float,
        eager: SweepResult | None,
        steps: Steps,
    ) -> SweepResult:
        """Sweep the eager operator, or the compiled one if the `eager` result is given."""
        steps, result = self._watched(steps.under(self._title)), eager or SweepResult()
        subject, order, seed = config.subject, config.order, self._seed
        try:
            inference = Inference(subject, outputs, config.domains, seed, steps, config.cautious)
            if eager and config.compiled:
                subject, order = config.compiled, min(order, 1)
            else:
                result.properties = replace(inference.properties, gradient_scale=scale)
            dtypes = {name: output.dtype.name for name, output in outputs.items()}
            subject = replace(subject, properties=result.properties, dtypes=dtypes)
            Exploration(
                subject, order, config, inference, result, seed, steps, self._severity
            ).run()
        except OutOfTime:
            result.summary.complete = False
        return result

    def _watched(self, steps: Steps) -> Steps:
        def enter(step: str) -> None:
            if time.monotonic() > self._deadline:
                raise OutOfTime
            self._progress.show(step)
            steps.enter(step)

        return Steps(enter, steps.fatal)

    def _derivatives(self, config: SweepConfig, outputs: Outputs) -> tuple[int, float]:
        """Return the highest order that can be checked, and the size of the example's gradient."""
        subject, call = config.subject, config.subject.call
        has_floats = any(is_inexact(output.dtype) for output in outputs.values())
        if not (config.order and subject.wrt and has_floats):
            return 0, 1.0
        self.has_gradient |= not self._title
        try:
            with backward_errors(call), call.isolated():
                scale = gradient_scale(subject)
        except Verdict:  # The sweep will find it again, and report it in more detail.
            return config.order, 1.0
        except OperatorRaised as refusal:
            assert refusal.__cause__
            if not _NO_GRADIENT.search(str(refusal.__cause__)):
                advice = "Raised while taking the gradient. Pass order=0 if there is none."
                refusal.__cause__.add_note(advice)
                raise
            message = f"{call.name} has no gradient: {refusal}\n  Give it one, or pass order=0."
            self.doubt(Finding("unsupported", message))
            return 0, 1.0
        try:
            with call.isolated():
                if not config.verified:
                    require_connected(Point(call, subject.wrt))
                if config.order == 2:
                    backward_point(Point(call, subject.wrt), RandomFactors(0))
        except Inconclusive as doubt:
            self.doubt(*doubt.findings)
            return 1, scale
        return config.order, scale
