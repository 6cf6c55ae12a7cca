"""Run the cases of a GoogleTest program, each in a process of its own with a time limit."""

import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opvet.findings import Finding, Mismatch, Place
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.events import EVENTS_VARIABLE, Event, read_events, stack_text, user_places
from opvet.toolchain.steps import Step, link, support_object

STOP_AT_FIRST_FAILURE = {"OPVET_FAILURE_LIMIT": "1"}

_SHOWN_FAILURES = 3
_KEPT_OUTPUT_BYTES = 1 << 20
# How long a stopped case has to say where it was.
_GRACE_SECONDS = 1.0


def link_tests(compiler: Compiler, title: str, inputs: Sequence[str | Step]) -> Step:
    """Link a `GtestProgram` from objects that hold tests, and the libraries that they need."""
    support = [support_object(compiler, name) for name in ("gtest_main.cpp", "events.cpp")]
    return link(compiler, title, [*support, *inputs, "-Wl,--wrap=main", "-lgtest", "-ldl"])


@dataclass(frozen=True)
class CaseRun:
    """What one case did."""

    events: list[Event]
    output: str
    findings: list[Finding]
    """Failed assertions, uncaught exceptions (kind `error`), a crash or a timeout."""
    skipped: str | None


class GtestProgram:
    """A started program. One that dies before `main` raises `Mismatch`."""

    def __init__(
        self, path: Path, timeout: float, environment: Mapping[str, str] | None = None
    ) -> None:
        self.timeout = timeout
        self._scratch = tempfile.TemporaryDirectory(prefix="opvet-")
        self._events, self._output = (Path(self._scratch.name, each) for each in ("events", "out"))
        self._socket, far_end = socket.socketpair()
        # The GTEST_ variables would filter, repeat or shard the one case that is asked for.
        inherited = {name: each for name, each in os.environ.items() if name[:6] != "GTEST_"}
        ours = {"OPVET_SOCKET": str(far_end.fileno()), EVENTS_VARIABLE: str(self._events)}
        with far_end, self._output.open("ab") as output:
            self._process = subprocess.Popen(
                [path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._scratch.name,
                env={**inherited, **(environment or {}), **ours},
                pass_fds=[far_end.fileno()],
                process_group=0,
            )
        self._running = self._process.pid
        try:
            self._wait()
        except EOFError:
            run = self._result(self._process.wait(), " before any case began")
            self.close()
            raise Mismatch(*run.findings) from None
        listed = (event.fields for event in read_events(self._events) if event.name == "case")
        self.cases = {name: Place(file, int(line)) for name, file, line in listed}

    def run(self, case: str, folder: Path, environment: Mapping[str, str] | None = None) -> CaseRun:
        """Run one case, with `folder` as its working folder."""
        if re.search(r"(^|[./])DISABLED_", case):
            return CaseRun([], "", [], "The case is disabled.")
        for file in (self._events, self._output):
            file.unlink(missing_ok=True)
        settings = [f"{name}={value}" for name, value in (environment or {}).items()]
        request = [case, str(folder), str(self._output), *settings, "", ""]
        self._socket.sendall(os.fsencode("\0".join(request)))
        self._running = self._read(None)
        return self._result(os.waitstatus_to_exitcode(self._wait()), "")

    def close(self) -> None:
        for group in (self._running, self._process.pid):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
        self._scratch.cleanup()

    def _wait(self) -> int:
        self._late = False
        for seconds, stop in ((self.timeout, signal.SIGALRM), (_GRACE_SECONDS, signal.SIGKILL)):
            with suppress(TimeoutError):
                return self._read(seconds)
            self._late = True
            with suppress(ProcessLookupError):
                os.killpg(self._running, stop)
        return self._read(None)

    def _read(self, seconds: float | None) -> int:
        self._socket.settimeout(seconds)
        line = b""
        while not line.endswith(b"\n"):
            if not (letter := self._socket.recv(1)):
                raise EOFError("The test program ended.")
            line += letter
        return int(line)

    def _result(self, status: int, when: str) -> CaseRun:
        events, self._running = read_events(self._events), self._process.pid
        with self._output.open("rb") as file:
            file.seek(max(0, self._output.stat().st_size - _KEPT_OUTPUT_BYTES))
            output = file.read().decode(errors="replace")
        findings = _failures(events)
        if not any(event.name == "done" for event in events):
            limit = self.timeout if self._late else None
            findings.append(death(events, status, limit, output, when))
        skips = [event.fields[2] for event in events if event.name == "skip"]
        return CaseRun(
            events, output, findings, (skips[0].strip() or "Skipped.") if skips else None
        )


def death(
    events: Sequence[Event],
    status: int,
    limit: float | None,
    output: str = "",
    when: str = "",
    modules: Sequence[Path] = (),
) -> Finding:
    """Why a process ended early. `limit` is the time limit, if that is what stopped it."""
    stacks = [event.raw[1] for event in events if event.name == "signal"]
    places = tuple(user_places(stacks[-1], modules)) if stacks else ()
    where = stack_text(places)
    if limit is not None:
        cause = f"{limit:g} s"
        return Finding(
            "timeout", f"Stopped after {cause}{when}.{where}", cause=cause, places=places
        )
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    said = "".join(f"\n  | {line[:300]}" for line in output.strip().splitlines()[-4:])
    message = f"The process died ({cause}){when}.{where}{said}"
    return Finding("crash", message, cause=cause, places=places)


def _failures(events: Sequence[Event]) -> list[Finding]:
    failed = [event for event in events if event.name in ("assertion", "exception")]
    findings = []
    for event in failed[:_SHOWN_FAILURES]:
        file, line, message = event.fields
        message = message.strip()[:2000]
        if file:
            place = Place(file, int(line))
            findings.append(
                Finding("assertion", f"{place}: {message}", cause="assertion", places=(place,))
            )
        else:
            findings.append(Finding("error", message, cause="exception"))
    if more := len(failed) - len(findings):
        findings.append(Finding("assertion", f"At least {more:,} more assertions failed."))
    return findings
