"""Record one run of a kernel test: its commands, the files that they used, and its launches.

The records come from `model/tracing.h`, `support/model.cpp` and `scripts/opvet_script_log.py`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet.ascend.running import KernelProgram
from opvet.toolchain.gtest import CaseRun


@dataclass(frozen=True)
class FileUse:
    path: str
    """The file's path, relative to the test's working folder."""
    digest: str
    """The hash of the file's content. It is empty if there was no such file."""
    line: int
    """The line of the script that opened it."""


@dataclass(frozen=True)
class ScriptError:
    name: str
    text: str
    is_meant: bool
    """Whether the script raised it on purpose, by `raise` or an assertion."""


@dataclass(frozen=True)
class Command:
    """One call of `system`. The files that it used are known only if it ran a Python script."""

    text: str
    status: int
    launches_before: int = 0
    stack: bytes = b""
    script: FileUse | None = None
    reads: tuple[FileUse, ...] = ()
    writes: tuple[FileUse, ...] = ()
    lists_files: bool = False
    """Whether the script looks for files by a pattern, and so may find none."""
    error: ScriptError | None = None

    @property
    def broke_down(self) -> bool:
        """Whether the script ended in an error that is not a verdict on the files that it read."""
        has_read = any(each.digest for each in self.reads)
        return self.error is not None and not (self.error.is_meant and has_read)


@dataclass(frozen=True)
class Argument:
    """An allocation that a launch was given."""

    position: int
    name: str
    serial: int
    size: int
    is_filled: bool
    read_as: str
    """The C++ type in which the kernel read the allocation. It is empty if the kernel did not."""
    written_as: str
    written: int
    """The number of bytes that the kernel wrote."""
    is_tiling: bool


@dataclass(frozen=True)
class TracedLaunch:
    number: int
    stack: bytes
    arguments: list[Argument | None]
    """The entry is None for the workspace, and for anything but the start of an allocation."""
    result_types: set[str]
    """The C++ types of everything that the kernel wrote, including the tensors in lists."""

    @property
    def tensors(self) -> list[Argument]:
        return [each for each in self.arguments if each and not each.is_tiling]


@dataclass(frozen=True)
class Trace:
    run: CaseRun
    commands: list[Command]
    launches: list[TracedLaunch]
    folder: Path

    def content(self, file: FileUse) -> bytes:
        return (self.folder / file.digest).read_bytes() if file.digest else b""

    def memory(self, launch: TracedLaunch, argument: Argument, *, after: bool) -> bytes:
        """Return an argument's bytes before or after a launch, if the launch got that far."""
        if after and not any(x.arguments for x in self.launches if x.number == launch.number):
            return b""
        stages = ("after", "before") if after else ("before",)
        paths = (self.folder / f"{launch.number}.{argument.position}.{each}" for each in stages)
        return next((path.read_bytes() for path in paths if path.exists()), b"")


@dataclass
class Tracer:
    """It runs one case, and keeps the last trace of each mutant. The plain run's key is ""."""

    program: KernelProgram
    case: str
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)
    """Variables for each run. With OPVET_KEEP, the contents of files and tensors are kept."""
    traces: dict[str, Trace] = field(default_factory=dict)
    _runs: int = 0

    def run(self, mutant: str = "", given: Mapping[tuple[int, int], bytes] | None = None) -> Trace:
        """Run the case. `given` replaces inputs, and is keyed by launch and argument number."""
        self._runs += 1
        (folder := self.folder / str(self._runs)).mkdir()
        for (launch, position), content in (given or {}).items():
            (folder / f"{launch}.{position}.given").write_bytes(content)
        run = self.program.run(self.case, mutant, OPVET_TRACE=str(folder), **self.settings)
        trace = Trace(run, list(_commands(run, folder)), _launches(run), folder)
        if not given:
            self.traces[mutant] = trace
        return trace


def logged_command(folder: Path, text: str, status: int) -> Command:
    """Return the record of a command that was run by itself, with the number 0."""
    return Command(text, status, **_script_fields(_logs(folder)[0]))


def _commands(run: CaseRun, folder: Path) -> Iterator[Command]:
    logs, launches, number = _logs(folder), 0, 0
    for event in run.events:
        launches += event.name == "launch"
        if event.name == "system":
            text, status, _ = event.fields
            yield Command(text, int(status), launches, event.raw[2], **_script_fields(logs[number]))
            number += 1


def _logs(folder: Path) -> dict[int, list[list[Any]]]:
    logs, path = defaultdict(list), folder / "scripts.log"
    # A script that was killed may leave half a line.
    for line in path.read_text().split("\n")[:-1] if path.exists() else ():
        number, *entry = json.loads(line)
        logs[number].append(entry)
    return logs


def _script_fields(log: list[list[Any]]) -> dict[str, Any]:
    def files(wanted: str) -> tuple[FileUse, ...]:
        return tuple(FileUse(*fields) for word, *fields in log if word == wanted)

    errors = (ScriptError(*fields) for word, *fields in log if word == "raised")
    return {
        "script": next(iter(files("script")), None),
        "reads": files("reads"),
        "writes": files("writes"),
        "lists_files": ["lists"] in log,
        "error": next(errors, None),
    }


def _launches(run: CaseRun) -> list[TracedLaunch]:
    launches: list[TracedLaunch] = []
    for event in run.events:
        if event.name == "traced":
            launches.append(TracedLaunch(len(launches), event.raw[0], [], set()))
        elif event.name == "result":
            launches[-1].result_types.add(event.fields[0])
        elif event.name == "argument":
            arguments = launches[-1].arguments
            arguments.append(_argument(len(arguments), *event.fields) if event.raw else None)
    return launches


def _argument(position: int, *fields: str) -> Argument:
    name, serial, size, filled, read_as, written_as, written, tiling = fields
    return Argument(
        position,
        name,
        int(serial),
        int(size),
        bool(filled),
        read_as,
        written_as,
        int(written),
        bool(tiling),
    )
