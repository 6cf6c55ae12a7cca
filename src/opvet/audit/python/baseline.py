"""Run a file unmutated, and plan which mutants to make and which tests to run against each."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from opvet.audit.mutants import Mutant
from opvet.audit.python.applicable import OperatorUse
from opvet.audit.python.checks import RESULT_IN
from opvet.audit.python.client import CLIENT
from opvet.audit.python.draws import RECORDED
from opvet.audit.python.plugin import AuditedFile, Injection, Listing
from opvet.findings import Finding
from opvet.process.child import ChildLost
from opvet.report.findings import finding_to_json
from opvet.suite import BAD


@dataclass(frozen=True)
class PlannedMutant:
    mutant: Mutant
    tests: list[str]
    """These tests are run against it, with the likeliest and cheapest first."""
    hidden: str
    """If no test was seen to show the mutant, this says what is special about the data."""
    may_be_equivalent: bool
    """This is true if only calls whose results never repeat were seen to show the mutant."""


@dataclass(frozen=True)
class AuditedOperator:
    name: str
    plans: list[PlannedMutant]
    units: dict[str, str]
    """This maps each test of the operator to the class or function that shares its score."""
    injection: Injection
    is_swept: bool


@dataclass
class FileBaseline:
    file: AuditedFile
    operators: list[AuditedOperator] = field(default_factory=list)
    problems: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """These are the findings of each test or operator that gets no score, as JSON for workers."""
    unknown: dict[str, str] = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)

    def report(self, name: str, *findings: Finding) -> None:
        self.problems[name] = list(map(finding_to_json, findings))


def run_baseline(file: AuditedFile) -> FileBaseline:
    try:
        listing = CLIENT.start(file, is_baseline=True)
    except ChildLost as lost:
        listing = Listing({}, [lost.finding], {})
    baseline = FileBaseline(file, unknown=listing.unknown)
    if listing.problems:
        baseline.report("(import)", *listing.problems)
    if listing.problems or (file.ops and len(listing.unknown) == len(file.ops)):
        return baseline
    tests = list(listing.tests)
    uses: dict[str, dict[str, OperatorUse]] = defaultdict(dict)
    for test, following in zip(tests, [*tests[1:], None], strict=False):
        for name, use in _observe(baseline, test, following).items():
            uses[name][test] = use
    busy = {test for name in uses if not name.startswith(RESULT_IN) for test in uses[name]}
    idle = [test for test in baseline.passed if test not in busy]
    names = {key: max(use.short_name for use in uses[key].values()) for key in uses}
    bare_names = [short or subject for subject, short in names.items()]
    for subject, by_test in uses.items():
        # Two functions with one bare name must not share a score.
        short = names[subject]
        name = short if bare_names.count(short) == 1 else subject
        if any(use.ran_at_import for use in by_test.values()):
            message = (
                f"{name} is called while the file is imported, where no mutant can reach it, so a "
                "score would be wrong. Move that call into a test or a fixture."
            )
            baseline.report(f"{name}::(operator)", Finding("unchecked", message))
        # Tests that give no function to a check may call this one directly.
        elif plans := _plans(by_test, idle if short else []):
            units = {test: listing.tests[test] for test in by_test}
            written = sorted({argument for use in by_test.values() for argument in use.written})
            injection = Injection(subject, bool(short), written)
            is_swept = any(use.sweeps for use in by_test.values())
            baseline.operators.append(AuditedOperator(name, plans, units, injection, is_swept))
        elif error := max(use.error for use in by_test.values()):
            message = f"No call of {name} can be mutated: {error}. Test it on dense eager tensors."
            baseline.report(f"{name}::(operator)", Finding("unchecked", message))
    return baseline


def _observe(baseline: FileBaseline, test: str, following: str | None) -> dict[str, OperatorUse]:
    """Run one test and record its result. If it passes, return its use of each operator."""
    try:
        run = CLIENT.ask(baseline.file, "observe", test, following)
    except ChildLost as lost:
        baseline.report(test, lost.finding)
        return {}
    RECORDED[baseline.file.path, test] = run.draws
    if run.status in BAD:
        baseline.report(test, *run.findings)
    elif run.status == "passed":
        baseline.passed.append(test)
        try:
            return dict(CLIENT.ask(baseline.file, "uses"))
        except ChildLost as lost:
            message = (
                f"The test passes, but its operator ends in a {lost.finding.kind} on other "
                "arguments, so its mutants are unknown. Have the operator refuse what it cannot "
                "take, or list this case under [[known]]."
            )
            baseline.report(test, Finding("unchecked", message, cause=lost.finding.cause))
    return {}


def _plans(uses: dict[str, OperatorUse], bystanders: list[str]) -> list[PlannedMutant]:
    shown = dict.fromkeys(mutant for use in uses.values() for mutant in use.shown)
    hidden = {mutant: why for use in uses.values() for mutant, why in use.hidden.items()}
    # An optional tensor is an attribute in the calls that leave it out, and an input in the others.
    supplied = {Mutant("ignored-attribute", name) for use in uses.values() for name in use.supplied}
    hidden = {mutant: why for mutant, why in hidden.items() if mutant not in supplied}
    tests = sorted(
        uses, key=lambda test: (uses[test].sweeps, uses[test].backward, uses[test].elements)
    )
    plans = []
    for mutant in sorted({**shown, **hidden}, key=lambda mutant: mutant.in_gradient):
        able = [test for test in tests if uses[test].backward or not mutant.in_gradient]
        able.sort(key=lambda test: (uses[test].sweeps, mutant not in uses[test].shown))
        why = "" if mutant in shown else hidden[mutant]
        unproven = [mutant in use.unproven for use in uses.values() if mutant in use.shown]
        may_be_equivalent = bool(unproven) and all(unproven)
        plans.append(PlannedMutant(mutant, [*able, *bystanders], why, may_be_equivalent))
    return plans
