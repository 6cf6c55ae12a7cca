"""Run the tests of one operator against a mutant, and count a kill only where it is earned."""

from dataclasses import dataclass, field

from opvet.audit.mutants import Mutant
from opvet.audit.python.advice import advice
from opvet.audit.python.baseline import AuditedOperator, PlannedMutant
from opvet.audit.python.client import CLIENT
from opvet.audit.python.injector import Control
from opvet.audit.python.plugin import AuditedFile, AuditedRun
from opvet.audit.target import Outcome
from opvet.findings import DEATHS, Finding, Inconclusive
from opvet.process.child import ChildLost

# A check that calls itself unable to judge has not seen the mutant.
UNDECIDED = {"unchecked", "unsupported"}
# These come from opvet's guards around a kernel, and not from the test.
_GUARDS = {"out-of-bounds", "unwritten", "uninitialized", "input-modified", *DEATHS}


class _NoVerdict(Exception):
    """The way in which a test ended says nothing about the mutant. The message tells why."""


@dataclass
class MutantTester:
    file: AuditedFile
    operator: AuditedOperator
    scores_alone: bool
    """If this is true, every test is run against every mutant, even after one has killed it."""
    _stateful: set[str] = field(default_factory=set)
    """These tests get a new process for each run."""
    _controlled: set[tuple[str, tuple[str, str]]] = field(default_factory=set)
    """Each of these pairs of a test and a mutant's route has passed a full control run."""
    _probes: dict[tuple[str, Mutant], bool] = field(default_factory=dict)

    def run_mutant(self, plan: PlannedMutant) -> Outcome:
        units = self.operator.units
        killers: dict[str, str] = {}
        survivals: dict[str, AuditedRun] = {}
        obstacle, unmutated = "", ""
        for test in plan.tests:
            unit = units.get(test, test)
            if unit in killers or (killers and not (self.scores_alone and test in units)):
                continue
            try:
                killed, run = self._judge(test, plan.mutant)
            except _NoVerdict as error:
                obstacle = f"{test} {error}"
                continue
            if killed:
                killers[unit] = test
            elif run.effect.reached:
                survivals[test] = run
            if run.effect.obstacle:
                unmutated = f"{test} makes a call that cannot be mutated: {run.effect.obstacle}"
        alone = {unit: unit in killers for unit in units.values()} if self.scores_alone else {}
        if killers:
            return Outcome(True, tests=alone, caught_by=next(iter(killers.values())))
        if (obstacle or unmutated) and not any(run.effect.changed for run in survivals.values()):
            remedy = "Add a test that only calls the operator and compares the result."
            raise _no_verdict(plan.mutant, unmutated or obstacle, remedy)
        if plan.may_be_equivalent:
            reason = "The operator's results never repeat, so this mutant may change nothing."
            remedy = "Draw its random numbers from a global generator, or pass them as an argument."
            raise _no_verdict(plan.mutant, reason, remedy)
        remedy = advice(plan, survivals, self._notices, self._tolerances)
        if unmutated:  # That call's test might have killed it.
            raise _no_verdict(plan.mutant, unmutated, f"It survives the other calls. {remedy}")
        return Outcome(False, remedy, alone)

    def _judge(self, test: str, mutant: Mutant) -> tuple[bool, AuditedRun]:
        """To kill a mutant, a test must fail on what it changed, and then pass a control run."""
        run = self._run(test, mutant)
        kinds = {finding.kind for finding in run.findings} - UNDECIDED
        if not kinds:
            # A test that never met the operator may have kept a result from an earlier run.
            if run.effect.reached or test in self._stateful or test not in self.operator.units:
                return False, run
        elif run.opvets_error:
            raise _NoVerdict(f"meets an error inside opvet: {run.opvets_error}")
        elif self._passes_control(test, mutant):
            is_own = kinds - _GUARDS or mutant.kind == "overwritten-input"
            return run.effect.changed and bool(is_own), run
        if test in self._stateful:
            raise _NoVerdict("fails when it is run alone and wrapped, even on the right values.")
        self._stateful.add(test)
        return self._judge(test, mutant)

    def _passes_control(self, test: str, mutant: Mutant) -> bool:
        """A control run shows that neither the wrappers nor an earlier run made the test fail.

        The wrappers need to be cleared only once for each route, so later sweeps can be brief.
        """
        is_cleared = (test, mutant.route) in self._controlled and test not in self._stateful
        run = self._run(test, mutant, control=Control.BRIEF if is_cleared else Control.FULL)
        if run.status == "passed":
            self._controlled.add((test, mutant.route))
        return run.status == "passed"

    def _run(
        self, test: str, mutant: Mutant, *, control: Control | None = None, watch: bool = False
    ) -> AuditedRun:
        request = test, self.operator.injection, mutant, control, watch
        if test in self._stateful:
            CLIENT.stop()
        try:
            run: AuditedRun = CLIENT.ask(self.file, "attempt", *request)
        except ChildLost as lost:
            raise _NoVerdict(f"ends in a {lost.finding.kind}, which is no assertion.") from None
        if test in self._stateful:  # What it leaves behind must not reach other tests either.
            CLIENT.stop()
        return run

    def _notices(self, test: str, mutant: Mutant) -> bool:
        if (test, mutant) not in self._probes:
            try:
                self._probes[test, mutant] = self._judge(test, mutant)[0]
            except _NoVerdict:
                self._probes[test, mutant] = True
        return self._probes[test, mutant]

    def _tolerances(self, test: str, mutant: Mutant) -> list[dict[str, float]]:
        try:
            return self._run(test, mutant, watch=True).tolerances
        except _NoVerdict:
            return []


def _no_verdict(mutant: Mutant, reason: str, remedy: str) -> Inconclusive:
    message = f"No verdict on {mutant.words}, so it counts as not killed.\n  {reason}\n  {remedy}"
    return Inconclusive(Finding("unchecked", message))
