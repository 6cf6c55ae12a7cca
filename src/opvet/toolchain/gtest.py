"""Run the cases of a GoogleTest program, each in a process of its own with a time limit."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opvet.findings import Finding, Mismatch, Place
from opvet.process.child import death_cause
from opvet.process.cleanup import scratch_folder
from opvet.process.program import Program
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.events import Event, death, read_events
from opvet.toolchain.steps import Step, link, support_object

STOP_AT_FIRST_FAILURE = {"OPVET_FAILURE_LIMIT": "1"}
LISTING = "-*"
"""Given as a case's name, this makes the program emit a "case" event for each of its cases."""
WRAP_RUN = "-Wl,--wrap=_ZN7testing8UnitTest3RunEv"
"""This linker flag sends `RUN_ALL_TESTS` through support/gtest_main.cpp."""

_SHOWN_FAILURES, _SHOWN_FAILURE_LETTERS = 3, 2000


def link_tests(compiler: Compiler, title: str, inputs: Sequence[str | Step]) -> Step:
    """Link a `GtestProgram` from objects that hold tests, and the libraries that they need."""
    support = [support_object(compiler, name) for name in ("gtest_main.cpp", "events.cpp")]
    return link(
        compiler, title, [*support, *inputs, "-Wl,--wrap=main", WRAP_RUN, "-lgtest", "-ldl"]
    )


@dataclass(frozen=True)
class CaseRun:
    """What one case did."""

    events: list[Event]
    output: str
    findings: list[Finding]
    """Its failed assertions, uncaught exceptions, failure of `main`, crash or timeout."""
    skipped: str | None

    @property
    def listed(self) -> dict[str, Place]:
        """The program's cases, if this run was a listing."""
        cases = (event.fields for event in self.events if event.name == "case")
        return {name: Place(file, int(line)) for name, file, line in cases}


class GtestProgram:
    """A running test program. The constructor raises `Mismatch` if it dies before `main`."""

    def __init__(
        self, path: Path, timeout: float, environment: Mapping[str, str] | None = None
    ) -> None:
        self.timeout = timeout
        # The GTEST_ variables would filter, repeat or shard the one case that is asked for.
        inherited = {name: value for name, value in os.environ.items() if name[:6] != "GTEST_"}
        with ExitStack() as stack:
            self._folder = stack.enter_context(scratch_folder())
            self._program = Program([path], {**inherited, **(environment or {})}, self._folder)
            stack.callback(self._program.close)
            if self._program.receive(timeout) is None:
                raise Mismatch(*self._result(self._program.end()).findings)
            self._program.take_events()  # What came before main belongs to no case.
            self._program.take_output()
            self.close = stack.pop_all().close

    def list_cases(
        self, folder: Path, environment: Mapping[str, str] | None = None
    ) -> dict[str, Place]:
        """List the cases. This calls the program's `main`, which may register some of them."""
        run = self.run(LISTING, folder, environment)
        if run.findings:
            raise Mismatch(*run.findings)
        return run.listed

    def run(self, case: str, folder: Path, environment: Mapping[str, str] | None = None) -> CaseRun:
        """Run one case, with `folder` as its working folder."""
        if re.search(r"(^|[./])DISABLED_", case):
            return CaseRun([], "", [], "The case is disabled.")
        settings = [f"{name}={value}" for name, value in (environment or {}).items()]
        self._program.send(os.fsencode("\0".join([case, str(folder), *settings, ""])))
        return self._result(self._program.forked_status(self.timeout))

    def _result(self, status: int) -> CaseRun:
        program = self._program
        events, output = read_events(program.take_events()), program.take_output()
        names, findings = {event.name for event in events}, _failures(events)
        if "done" not in names or status < 0:
            when = "" if "running" in names else " before any case began"
            findings.append(death(events, status, program.exceeded, output, when))
        elif status and not findings:
            cause = death_cause(status)
            message = f"The case's assertions hold, but the file's main fails ({cause})."
            findings.append(Finding("error", message, cause=cause))
        # GoogleTest also skips the cases of a suite whose set-up failed.
        skips = [event.fields[2].strip() or "Skipped." for event in events if event.name == "skip"]
        return CaseRun(events, output, findings, skips[0] if skips and not findings else None)


def _failures(events: Sequence[Event]) -> list[Finding]:
    failed = [event for event in events if event.name in ("assertion", "exception")]
    findings = []
    for event in failed[:_SHOWN_FAILURES]:
        file, line, text = event.fields
        place, text = Place(file, int(line)), text.strip()[:_SHOWN_FAILURE_LETTERS]
        if file:
            findings.append(
                Finding("assertion", f"{place}: {text}", cause=event.name, places=(place,))
            )
        else:
            findings.append(Finding("error", text, cause=event.name))
    if more := len(failed) - len(findings):
        findings.append(Finding("assertion", f"At least {more:,} more assertions failed."))
    return findings
