"""Try one fault on the tests of one operator, and give credit only where it is earned."""

from dataclasses import dataclass, field
from unittest import SkipTest

from opvet.audit.mutants import Mutant
from opvet.audit.python.advice import advice
from opvet.audit.python.host import Plant, Run
from opvet.audit.python.runner import RUNNER, Source
from opvet.audit.python.survey import Plan, Subject
from opvet.audit.target import Outcome
from opvet.process.child import ChildLost

# What opvet's guards find in a kernel that is handed a faulty result.
_GUARDS = {"out-of-bounds", "unwritten", "uninitialized", "input-modified", "crash", "timeout"}


class _Unsteady(Exception):
    """The test does not pass by itself, so its failure shows nothing."""


@dataclass
class Trials:
    """`each` asks every test about every fault, and not only until one catches it."""

    source: Source
    subject: Subject
    each: bool
    _needs_fresh_host: set[str] = field(default_factory=set)
    _unsteady: set[str] = field(default_factory=set)
    _probes: dict[tuple[str, Mutant], bool] = field(default_factory=dict)

    def outcome(self, plan: Plan) -> Outcome:
        units = self.subject.units
        catchers: dict[str, str] = {}
        survivals: dict[str, Run] = {}
        obstacle = ""
        for test in [*plan.tests, *self.subject.bystanders]:
            unit = units.get(test, test)
            if unit in catchers or (catchers and not (self.each and test in units)):
                continue
            try:
                caught, run = self._judged(test, plan.fault)
            except _Unsteady:
                obstacle = f"{test} does not pass when it is run by itself"
            except ChildLost as lost:
                obstacle = f"it ends in a {lost.finding.kind}, which is no assertion"
            else:
                if caught:
                    catchers[unit] = test
                elif run.effect.reached:
                    survivals[test] = run
                if run.effect.blocked and not run.effect.changed:
                    obstacle = "it cannot be planted in traced or symbolic code"
        alone = {unit: unit in catchers for unit in units.values()} if self.each else {}
        if catchers:
            return Outcome(True, tests=alone, caught_by=next(iter(catchers.values())))
        if obstacle and not any(run.effect.changed for run in survivals.values()):
            raise SkipTest(f"A fault in {self.subject.name} is not counted: {obstacle}.")
        return Outcome(False, advice(plan, survivals, self._notices, self._tolerances), alone)

    def _judged(self, test: str, fault: Mutant) -> tuple[bool, Run]:
        """To catch a fault, a test must fail on what it changed, and then pass without it."""
        if test in self._unsteady:
            raise _Unsteady
        run = self._attempt(test, fault)
        is_fresh = test in self._needs_fresh_host
        if _is_blind(run):
            # A test that never met the operator has kept a result from an earlier run.
            if run.effect.reached or is_fresh or test not in self.subject.units:
                return False, run
        elif self._attempt(test, None).status == "passed":
            by_guards = all(finding.kind in _GUARDS for finding in run.findings)
            return run.effect.changed and not by_guards, run
        (self._unsteady if is_fresh else self._needs_fresh_host).add(test)
        return self._judged(test, fault)

    def _attempt(self, test: str, fault: Mutant | None, watch: bool = False) -> Run:
        is_fresh = test in self._needs_fresh_host
        if is_fresh:
            RUNNER.stop()
        subject = self.subject
        plant = Plant(subject.name, fault, subject.written, subject.origin) if fault else None
        run: Run = RUNNER.ask(self.source, "attempt", test, plant, watch)
        if is_fresh:  # What it leaves behind must not reach other tests either.
            RUNNER.stop()
        return run

    def _notices(self, test: str, fault: Mutant) -> bool:
        if (test, fault) not in self._probes:
            try:
                self._probes[test, fault] = self._judged(test, fault)[0]
            except (ChildLost, _Unsteady):
                self._probes[test, fault] = True
        return self._probes[test, fault]

    def _tolerances(self, test: str, fault: Mutant) -> list[dict[str, float]]:
        try:
            return self._attempt(test, fault, watch=True).tolerances
        except ChildLost:
            return []


def _is_blind(run: Run) -> bool:
    """A check that calls itself too weak to judge has not seen the fault either."""
    return all(finding.kind == "unchecked" for finding in run.findings)
