"""Run a file as it is, and plan which faults to plant and which tests to try on each."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opvet.audit.mutants import Mutant
from opvet.audit.python.checks import RESULT_IN
from opvet.audit.python.draws import RECORDED
from opvet.audit.python.host import Run
from opvet.audit.python.runner import RUNNER, Source
from opvet.audit.python.study import Study
from opvet.findings import Finding
from opvet.process.child import ChildLost

# A gradient check moves the inputs, but neither their sizes nor the attributes.
_NOT_IN_THE_VALUES = ("dropped-tail", "ignored-attribute")


@dataclass(frozen=True)
class Plan:
    fault: Mutant
    tests: list[str]
    """Those in which it may change something, the quickest first."""
    hidden: str
    """What is special about the data, if no test was seen to show the fault."""


@dataclass(frozen=True)
class Subject:
    name: str
    plans: list[Plan]
    units: dict[str, str]
    """For each test that uses the operator, the class or function that shares its score."""
    written: list[str]
    origin: str
    bystanders: list[str]
    """Tests that may call it directly, where others give it to a check."""


@dataclass(frozen=True)
class Failure:
    test: str
    status: str
    findings: list[Finding]


@dataclass
class Survey:
    source: Source
    subjects: list[Subject] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)
    passed: int = 0
    seconds: float = 0
    """Of processor time, in the tests that use an operator."""


def survey(source: Source) -> Survey:
    try:
        listing = RUNNER.start(source)
    except ChildLost as lost:
        return Survey(source, failures=[Failure("(import)", "failed", [lost.finding])])
    found = Survey(source, unknown=listing.unknown)
    if listing.problems:
        found.failures.append(Failure("(import)", "failed", listing.problems))
    if listing.problems or (source.ops and len(listing.unknown) == len(source.ops)):
        return found
    tests, runs = list(listing.tests), {}
    studies: dict[str, dict[str, Study]] = defaultdict(dict)
    written: dict[str, set[str]] = defaultdict(set)
    for test, following in zip(tests, [*tests[1:], None], strict=False):
        try:
            runs[test] = RUNNER.ask(source, "observe", test, following)
            RECORDED[str(Path(source.file).resolve()), test] = runs[test].draws
        except ChildLost as lost:
            runs[test] = Run("failed", [lost.finding], 0)
        if runs[test].status == "passed":
            with suppress(ChildLost):
                seen, filled = RUNNER.ask(source, "study")
                for subject, study in seen.items():
                    studies[subject][test] = study
                    written[subject] |= filled.get(subject, set())
        elif runs[test].status != "skipped":
            found.failures.append(Failure(test, runs[test].status, runs[test].findings))
    failing = {listing.tests[failure.test] for failure in found.failures}
    busy = {test for name in studies if not name.startswith(RESULT_IN) for test in studies[name]}
    passed = [test for test in tests if runs[test].status == "passed"]
    found.passed, found.seconds = len(passed), sum(runs[test].seconds for test in busy)
    idle = [test for test in passed if test not in busy and listing.tests[test] not in failing]
    for subject, by_test in studies.items():
        sound = {test: each for test, each in by_test.items() if listing.tests[test] not in failing}
        if plans := _plans(by_test, sound, runs):
            units = {test: listing.tests[test] for test in sound}
            origin = max(study.origin for study in sound.values())
            writes, others = sorted(written[subject]), idle if origin else []
            found.subjects.append(Subject(subject, plans, units, writes, origin, others))
    return found


def _plans(all_: dict[str, Study], sound: dict[str, Study], runs: dict[str, Run]) -> list[Plan]:
    """A failing class still tells which faults there are, but is not tried on them."""
    shown = dict.fromkeys(fault for study in all_.values() for fault in study.shown)
    hidden = {fault: why for study in all_.values() for fault, why in study.hidden.items()}
    quickest = sorted(sound, key=lambda test: (sound[test].backward, runs[test].seconds))
    plans = []
    for fault in sorted({**shown, **hidden} if sound else (), key=lambda each: each.in_gradient):
        if fault.in_gradient:
            plans.append(Plan(fault, [test for test in quickest if sound[test].backward], ""))
            continue
        sure = [test for test in quickest if fault in sound[test].shown]
        maybe = [test for test in quickest if _may_show(sound[test], fault) and test not in sure]
        why = hidden.get(fault, "only a failing test has data that shows it. Fix that test")
        plans.append(Plan(fault, sure + maybe, "" if sure else why))
    return plans


def _may_show(study: Study, fault: Mutant) -> bool:
    is_moved = study.backward and fault.kind not in _NOT_IN_THE_VALUES
    return study.partial or is_moved or bool(study.origin)
