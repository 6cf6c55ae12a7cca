"""Drive the process that runs an operator's host code. Its C++ side is `support/server.cpp`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from opvet.ascend.chips import Chip, architectures
from opvet.ascend.host.definition import Described
from opvet.ascend.host.messages import unsupported_calls
from opvet.findings import Inconclusive, Mismatch
from opvet.process.program import Program
from opvet.toolchain.events import Event, death, read_events


def platform_setting(chip: Chip) -> dict[str, str]:
    """Return the variable from which `support/platform.cpp` takes the chip's figures."""
    workspaces = {str(x.architecture): x.system_workspace_bytes for x in architectures().values()}
    sections: dict[str, Mapping[str, object]] = {**chip.platform, "system_workspace": workspaces}
    words = (f"{label} {key} {x}" for label, each in sections.items() for key, x in each.items())
    return {"OPVET_PLATFORM": " ".join(words)}


class Server:
    """The process starts at the first request, and again after a request that ended it."""

    def __init__(self, path: Path, chip: Chip, timeout: float) -> None:
        self._path, self._chip, self._timeout = path, chip, timeout
        self._program: Program | None = None
        self._requests = -1

    def ask(self, request: bytes) -> tuple[Described, list[Event]]:
        program = self._program or self._start()
        os.truncate(self._requests, 0)
        os.pwrite(self._requests, request, 0)
        try:
            program.send(b"?")
            events = self._events(program, " in the operator's host code", needs_answer=True)
        except KeyboardInterrupt:  # The answer would be taken for that of the next request.
            self.close()
            raise
        return json.loads(events[-1].fields[0]), events

    def close(self) -> None:
        if self._program:
            self._program.close()
        self._program = None

    def _start(self) -> Program:
        self._requests = os.memfd_create("requests")
        command = [str(self._path), f"/proc/self/fd/{self._requests}"]
        environment = {**os.environ, **platform_setting(self._chip)}
        self._program = program = Program(command, environment, descriptors=[self._requests])
        self._events(program, " as the operator's host code started", needs_answer=False)
        return program

    def _events(self, program: Program, when: str, needs_answer: bool) -> list[Event]:
        """Wait for the program and return its events, or raise the verdict if it did not finish."""
        answer = program.receive(self._timeout)
        status = program.end() if answer is None else os.waitstatus_to_exitcode(answer)
        events, output = read_events(program.take_events()), program.take_output()
        if answer is None:
            self.close()
        if unsupported := unsupported_calls(events):
            raise Inconclusive(*unsupported)
        is_done = bool(events) and events[-1].name == "done"
        if answer is None or (needs_answer and not is_done):
            raise Mismatch(death(events, status, program.exceeded, output, when))
        return events
