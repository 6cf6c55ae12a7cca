"""Run one file's tests, with and without mutants, in the child that has imported the file."""

import os
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from opvet.audit.mutants import Mutant
from opvet.audit.python import checks, draws, named, tolerances
from opvet.audit.python.applicable import MutantFinder, OperatorUse
from opvet.audit.python.frames import is_opvets_error
from opvet.audit.python.importing import IMPORT
from opvet.audit.python.injector import INJECTOR, CallLog, Control, Effect
from opvet.call import hooks
from opvet.findings import REMARKS, Finding, UsageError
from opvet.frameworks.interception import loaded_interceptions
from opvet.runner.server import OpenFile, serve_file
from opvet.suite import BAD

_OP_TEST_CASE = "opvet.optest.case"


@dataclass(frozen=True)
class AuditedFile:
    path: str
    selections: list[str]
    """These name the file, or some tests in it, as pytest's arguments do."""
    ops: list[str]
    timeout: float


@dataclass(frozen=True)
class Listing:
    tests: dict[str, str]
    """This maps each test to the class or function that shares a score with it."""
    problems: list[Finding]
    """These say why the file could not be collected."""
    unknown: dict[str, str]
    """This maps each `--op` name that was not found to the reason."""


@dataclass(frozen=True)
class AuditedRun:
    status: str
    findings: list[Finding]
    """These say why the test did not pass."""
    opvets_error: str
    effect: Effect
    tolerances: list[dict[str, float]] = field(default_factory=list)
    draws: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Injection:
    """This says where an operator's mutants go in, since a new child has run no baseline."""

    subject: str
    is_importable: bool
    written: list[str]


def serve(
    file: AuditedFile, scratch: Path, recorded: draws.Records, is_baseline: bool, pipe: Connection
) -> None:
    """Import the file in this child, and answer the parent's requests until the pipe closes."""
    draws.RECORDED.update(recorded)
    sys.dont_write_bytecode = True
    # Hypothesis must not remember the inputs on which a mutant showed.
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(scratch)
    draws.seed()
    # With --op, the function that it names is the only operator.
    hook = hooks.Hook() if file.ops else checks.AuditHook()
    hook.case_folder = scratch  # A case that shows a mutant must not lie among the user's own.
    options = ["--assert=plain", "-pno:cacheprovider", f"--basetemp={scratch / 'pytest'}", "--"]
    if is_baseline:
        IMPORT.start()
    with hooks.installed(hook):
        serve_file(file.selections, pipe, partial(AuditPlugin, file), options)


class AuditPlugin:
    """It is made once the file is imported, and its public methods answer the parent's requests."""

    def __init__(self, file: AuditedFile, opened: OpenFile) -> None:
        IMPORT.stop()
        self._file, self._opened = file, opened
        self._finders: dict[str, MutantFinder] = defaultdict(MutantFinder)
        self._logs: dict[str, CallLog] = {}
        self._wrapped: set[str] = set()
        self._draws: dict[str, draws.States] = {}
        self._draws_at_import = draws.states()
        self._opvets_error = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._begin("setup")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._begin("call")

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and is_opvets_error(call.excinfo.value):
            self._opvets_error = repr(call.excinfo.value)

    def listing(self) -> Listing:
        """Wrap the operators, and list the tests. This is always the first request."""
        items, unknown = self._opened.items, {}
        for op in self._file.ops if items else ():
            try:
                self._wrap(op)
            except UsageError as error:
                unknown[op] = str(error)
        units = {test: _unit(test, item) for test, item in items.items()}
        return Listing(units, self._opened.problems, unknown)

    def observe(self, test: str, following: str | None) -> AuditedRun:
        """Run a test as it is, in its turn, and record how it uses each operator."""
        INJECTOR.logs = self._logs = {}
        self._draws = draws.RECORDED[self._file.path, test] = {}
        try:
            return replace(self._run(test, following), draws=self._draws)
        finally:
            INJECTOR.logs = None

    def uses(self) -> dict[str, OperatorUse]:
        """Return the last test's use of each operator. This tries other data, which may crash."""
        logs, self._logs = self._logs, {}
        operators = {name: logs[name] for name in logs if not name.startswith(checks.RESULT_IN)}
        saved = draws.states()
        uses = {name: self._finders[name].applicable(logs[name]) for name in operators or logs}
        draws.restore(saved)
        return uses

    def attempt(
        self, test: str, injection: Injection, mutant: Mutant, control: Control | None, watch: bool
    ) -> AuditedRun:
        """Run a test by itself, with its fixtures. `watch` asks for the tolerances that it uses."""
        subject = injection.subject
        INJECTOR.subject, INJECTOR.mutant, INJECTOR.control = subject, mutant, control
        INJECTOR.written[subject].update(injection.written)
        if injection.is_importable and subject not in self._wrapped:
            with suppress(UsageError):  # Direct calls then kill nothing.
                self._wrap(subject)
        self._draws = draws.RECORDED.get((self._file.path, test), {"setup": self._draws_at_import})
        for interception in loaded_interceptions().values() if self._wrapped else ():
            interception.forget_compiled()  # A compiled function holds the last mutant.
        try:
            with ExitStack() as stack, INJECTOR.undo:
                seen = stack.enter_context(tolerances.watching()) if watch else []
                return replace(self._run(test, None), tolerances=seen)
        finally:
            INJECTOR.subject = INJECTOR.control = None

    def _wrap(self, name: str) -> None:
        self._wrapped.add(name)
        first = next(iter(self._opened.items.values()))
        named.install(name, getattr(first, "module", None))

    def _begin(self, phase: str) -> None:
        if INJECTOR.logs is None:
            draws.restore(self._draws.get(phase, {}))
        else:
            self._draws[phase] = draws.states()

    def _run(self, test: str, following: str | None) -> AuditedRun:
        INJECTOR.test, INJECTOR.effect, self._opvets_error = test.partition("[")[0], Effect(), ""
        case = self._opened.run(test, following)
        findings = case.findings if case.status in BAD else []
        reasons = [finding for finding in findings if finding.kind not in REMARKS]
        return AuditedRun(case.status, reasons, self._opvets_error, INJECTOR.effect)


def _unit(test: str, item: pytest.Item) -> str:
    """Name what is scored as one test. An OpTest class is, as its methods share the checks."""
    case = sys.modules.get(_OP_TEST_CASE)
    if case and issubclass(getattr(item, "cls", None) or object, case.OpTest):
        return test.partition("[")[0].rpartition("::")[0]
    return test.partition("[")[0]
