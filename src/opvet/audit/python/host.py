"""The process that imports one test file once, and runs its tests with and without mutants."""

import os
import sys
import tempfile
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
from opvet.audit.python.applicable import MutantFinder, OperatorUse
from opvet.audit.python.frames import is_opvets_error
from opvet.audit.python.injector import INJECTOR, CallLog, Effect
from opvet.audit.python.wrapper import Wrapper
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
class AuditedRun:
    status: str
    """passed, failed, inconclusive or skipped."""
    findings: list[Finding]
    opvets_error: str
    effect: Effect = field(default_factory=Effect)
    tolerances: list[dict[str, float]] = field(default_factory=list)
    draws: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Injection:
    subject: str
    mutant: Mutant
    placebo: bool
    written: list[str]
    origin: str


def serve(
    file: Path, selections: list[str], ops: list[str], scratch: Path, pipe: Connection
) -> None:
    """In a fork. The user's own pytest settings, plugins and `conftest.py` apply."""
    sys.dont_write_bytecode = True
    sys.path.append(str(Path.cwd()))
    # Inputs on which a mutant showed are nothing to remember.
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
        host = AuditPlugin(file, ops, pipe)
        pytest.main([*quiet, f"--basetemp={scratch / 'pytest'}", "--", *selections], plugins=[host])
        if not host.served:
            printed.seek(0)
            pipe.send(Listing({}, [Finding("error", printed.read().strip())], {}))


class AuditPlugin:
    """A pytest plugin. A request names one of its methods, and gives the arguments."""

    def __init__(self, file: Path, ops: list[str], pipe: Connection) -> None:
        self._file, self._ops, self._pipe = file, ops, pipe
        self._problems: list[Finding] = []
        self._reports: list[pytest.TestReport] = []
        self._finders: dict[str, MutantFinder] = defaultdict(MutantFinder)
        self._logs: dict[str, CallLog] = {}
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

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and is_opvets_error(call.excinfo.value):
            self._opvets_error = repr(call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = in_paddles_order(self._file, session.items)
        self._items = {item.nodeid.partition("::")[2]: item for item in items}
        apply_early_flags(self._file)
        unknown = {}
        for op in self._ops if items else ():
            try:
                named.install(op, getattr(items[0], "module", None), partial(Wrapper, subject=op))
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

    def observe(self, test: str, following: str | None) -> AuditedRun:
        """Run a test as it is, in its turn, and record how it uses each operator."""
        INJECTOR.logs = self._logs = {}
        self._draws = draws.RECORDED[str(self._file), test] = {}
        try:
            return replace(self._run(test, following), draws=self._draws)
        finally:
            INJECTOR.logs = None

    def uses(self) -> dict[str, OperatorUse]:
        """The last test's use of each operator. It is asked apart, as other data may be fatal."""
        logs, self._logs = self._logs, {}
        operators = {name: logs[name] for name in logs if not name.startswith(checks.RESULT_IN)}
        saved = draws.states()
        uses = {name: self._finders[name].applicable(logs[name]) for name in operators or logs}
        draws.restore(saved)
        return uses

    def attempt(self, test: str, injection: Injection, watch: bool) -> AuditedRun:
        """Run a test by itself, fixtures and all. `watch` asks for the tolerances that it uses."""
        subject, origin = injection.subject, injection.origin
        INJECTOR.subject, INJECTOR.mutant = subject, injection.mutant
        INJECTOR.placebo = injection.placebo
        INJECTOR.written.setdefault(subject, set()).update(injection.written)
        if origin and origin not in self._origins:
            self._origins.add(origin)
            with suppress(UsageError):  # Direct calls then kill nothing.
                module = getattr(self._items[test], "module", None)
                named.install(origin, module, partial(checks.DirectWrapper, subject=subject))
        self._draws = draws.RECORDED.get((str(self._file), test), {"setup": self._imported})
        if (self._ops or self._origins) and (jax := sys.modules.get("jax")):
            jax.clear_caches()  # A compiled function holds the last mutant.
        try:
            with ExitStack() as stack:
                seen = stack.enter_context(tolerances.watching()) if watch else []
                run = self._run(test, None)
        finally:
            INJECTOR.subject = None
        return replace(run, effect=INJECTOR.effect, tolerances=seen)

    def _begin(self, phase: str) -> None:
        if INJECTOR.logs is None:
            draws.restore(self._draws.get(phase, {}))
        else:
            self._draws[phase] = draws.states()

    def _run(self, test: str, following: str | None) -> AuditedRun:
        item, self._opvets_error = self._items[test], ""
        INJECTOR.test, INJECTOR.effect, self._reports = test.partition("[")[0], Effect(), []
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
        return AuditedRun(status, findings, self._opvets_error)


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
