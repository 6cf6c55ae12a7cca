"""The process that imports one test file once, and runs its tests with and without faults."""

import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from opvet.audit.mutants import Mutant
from opvet.audit.python import checks, draws, named, tolerances
from opvet.audit.python.functions import Site
from opvet.audit.python.stage import STAGE, Effect, Sight
from opvet.audit.python.study import Student, Study
from opvet.findings import REMARKS, Finding, UsageError, failure_kind
from opvet.optest.imports import StandIns
from opvet.optest.paddle_env import apply_early_flags, as_paddles_runner, in_paddles_order

_OP_TEST_CASE = "opvet.optest.case"


@dataclass(frozen=True)
class Listing:
    tests: dict[str, str]
    """For each test, the class or function that shares a score with it."""
    problems: list[Finding]
    """Why the file could not be collected."""
    unknown: dict[str, str]
    """Why each of some `--op` names could not be found."""


@dataclass(frozen=True)
class Run:
    status: str
    """passed, failed, inconclusive or skipped."""
    findings: list[Finding]
    seconds: float
    effect: Effect = field(default_factory=Effect)
    tolerances: list[dict[str, float]] = field(default_factory=list)
    draws: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Plant:
    subject: str
    fault: Mutant
    written: list[str]
    origin: str


def serve(
    file: Path, selections: list[str], ops: list[str], scratch: Path, pipe: Connection
) -> None:
    """In a fork. The user's own pytest settings, plugins and `conftest.py` apply."""
    sys.dont_write_bytecode = True
    sys.path.append(str(Path.cwd()))
    # Inputs on which a planted fault showed are nothing to remember.
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(scratch)
    draws.seed()
    StandIns(overrule=True).install()
    if not ops:
        checks.install(scratch)
    with tempfile.TemporaryFile("w+") as printed, as_paddles_runner(file):
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
        sys.stdout = sys.stderr = printed
        quiet = ["-qq", "--tb=native", "--assert=plain", "--color=no", "-n0", "-pno:cacheprovider"]
        host = Host(file, ops, pipe)
        pytest.main([*quiet, f"--basetemp={scratch / 'pytest'}", "--", *selections], plugins=[host])
        if not host.served:
            printed.seek(0)
            pipe.send(Listing({}, [Finding("error", printed.read().strip())], {}))


class Host:
    """A pytest plugin. A request names one of its methods, and gives the arguments."""

    def __init__(self, file: Path, ops: list[str], pipe: Connection) -> None:
        self._file, self._ops, self._pipe = file, ops, pipe
        self._problems: list[Finding] = []
        self._reports: list[pytest.TestReport] = []
        self._students: dict[str, Student] = defaultdict(Student)
        self._sights: dict[str, Sight] = {}
        self._origins: set[str] = set()
        self._draws: dict[str, draws.States] = {}
        self.served = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems.append(Finding("error", _tail(report.longreprtext)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._begin("setup")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._begin("call")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = in_paddles_order(self._file, session.items)
        self._items = {item.nodeid.partition("::")[2]: item for item in items}
        apply_early_flags(self._file)
        unknown = {}
        for op in self._ops if items else ():
            try:
                named.install(op, getattr(items[0], "module", None), partial(Site, subject=op))
            except UsageError as error:
                unknown[op] = str(error)
        if not self._ops and _OP_TEST_CASE in sys.modules:
            import_module("opvet.audit.python.optest").install()
        self._imported = draws.states()
        units = {test: _unit(test, item) for test, item in self._items.items()}
        self._pipe.send(Listing(units, self._problems, unknown))
        self.served = True
        while True:
            try:
                method, *arguments = self._pipe.recv()
            except EOFError:
                return True
            self._pipe.send(getattr(self, method)(*arguments))

    def observe(self, test: str, following: str | None) -> Run:
        """Run a test as it is, in its turn, and record how it uses each operator."""
        STAGE.sights = self._sights = {}
        self._draws = draws.RECORDED[str(self._file), test] = {}
        try:
            return replace(self._run(test, following), draws=self._draws)
        finally:
            STAGE.sights = None

    def study(self) -> tuple[dict[str, Study], dict[str, set[str]]]:
        """Of the test just observed. Asked apart, since other data may crash an operator."""
        sights, self._sights = self._sights, {}
        operators = {
            name: at for name, at in sights.items() if not name.startswith(checks.RESULT_IN)
        }
        saved = draws.states()
        studies = {
            name: self._students[name].study(at) for name, at in (operators or sights).items()
        }
        draws.restore(saved)
        return studies, STAGE.written

    def attempt(self, test: str, plant: Plant | None, watch: bool) -> Run:
        """Run a test by itself, fixtures and all. `watch` asks for the tolerances that it uses."""
        if plant:
            STAGE.subject, STAGE.fault = plant.subject, plant.fault
            STAGE.written.setdefault(plant.subject, set()).update(plant.written)
        if plant and plant.origin and plant.origin not in self._origins:
            self._origins.add(plant.origin)
            with suppress(UsageError):
                module = getattr(self._items[test], "module", None)
                named.install(plant.origin, module, partial(checks.Outside, subject=plant.subject))
        self._draws = draws.RECORDED.get((str(self._file), test), {"setup": self._imported})
        if (self._ops or self._origins) and (jax := sys.modules.get("jax")):
            jax.clear_caches()  # A compiled function holds the last fault.
        try:
            with ExitStack() as stack:
                seen = stack.enter_context(tolerances.watching()) if watch else []
                run = self._run(test, None)
        finally:
            STAGE.subject = None
        return replace(run, effect=STAGE.effect, tolerances=seen)

    def _begin(self, phase: str) -> None:
        if STAGE.sights is None:
            draws.restore(self._draws.get(phase, {}))
        else:
            self._draws[phase] = draws.states()

    def _run(self, test: str, following: str | None) -> Run:
        item, started = self._items[test], time.process_time()
        STAGE.test, STAGE.effect, self._reports = test.partition("[")[0], Effect(), []
        # A test's instance and its earlier failures are kept on the item, which is run many times.
        if hasattr(item, "_instance"):
            del item._instance
            vars(item)["_obj"] = None
        vars(item).pop("_excinfo", None)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._items.get(following or ""))
        failed = [report for report in self._reports if report.failed]
        status = "skipped" if any(report.skipped for report in self._reports) else "passed"
        if failed:
            doubted = all(getattr(each, "opvet_error", "") == "Inconclusive" for each in failed)
            status = "inconclusive" if doubted else "failed"
        findings = [finding for report in failed[:3] for finding in _findings(report)]
        return Run(status, findings, time.process_time() - started)


def _unit(test: str, item: pytest.Item) -> str:
    """An OpTest class has its forward check in one method, and its gradient check in another."""
    case = sys.modules.get(_OP_TEST_CASE)
    if case and issubclass(getattr(item, "cls", None) or object, case.OpTest):
        return test.partition("[")[0].rpartition("::")[0]
    return test.partition("[")[0]


def _findings(report: pytest.TestReport) -> list[Finding]:
    carried = [Finding(*each) for each in getattr(report, "opvet_findings", ())]
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    kind = failure_kind(crash)
    own = [finding for finding in carried if finding.kind not in REMARKS]
    return own or [Finding(kind, _tail(report.longreprtext))]


def _tail(text: str) -> str:
    """From the last frame of a traceback that is not a library's."""
    lines = text.strip().splitlines()
    frames = [at for at, line in enumerate(lines) if line.startswith('  File "')]
    own = [at for at in frames if "/lib/python" not in lines[at] and "<frozen" not in lines[at]]
    return "\n".join(lines[(own or frames or [0])[-1] :][:40])
