"""Drive one process that launches a kernel many times. Its C++ side is `support/launcher.cpp`."""

import math
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from opvet.ascend.messages import faults_and_remarks
from opvet.compare.precision import Array, DType
from opvet.findings import Finding, UsageError
from opvet.process.cleanup import scratch_folder
from opvet.process.program import Program
from opvet.toolchain.events import death, read_events, stack_text


class Access(StrEnum):
    """What a kernel may do with an allocation. The letters are those of `launcher.cpp`."""

    READ = "I"
    WRITE = "O"
    UPDATE = "U"
    WORKSPACE = "W"
    LIST = "L"
    """It describes a list of tensors, and ends with the numbers of their allocations.
    """


@dataclass(frozen=True)
class Allocation:
    name: str
    access: Access
    shape: tuple[int, ...]
    dtype: DType
    values: Array | None = None

    @staticmethod
    def holding(name: str, access: Access, values: Array) -> "Allocation":
        return Allocation(name, access, values.shape, values.dtype, values)

    @staticmethod
    def workspace(name: str, size: int) -> "Allocation":
        return Allocation(name, Access.WORKSPACE, (size,), np.dtype(np.uint8))


@dataclass(frozen=True)
class Launch:
    """A request for one launch. `words` has a word for each parameter, for `support/entry.cpp`."""

    blocks: int
    key: int
    allocations: Sequence[Allocation]
    words: Sequence[str]
    fields: Sequence[str] = ()
    is_padded: bool = False
    """Whether tensors are padded to 32 bytes, as the runtime pads them."""
    most_steps: int = 0
    """The launch is stopped after this many calls into the model. There is no limit if it is 0."""


@dataclass(frozen=True)
class Launched:
    """The outcome of a launch. Its dicts are keyed by the number of an allocation."""

    findings: list[Finding]
    notes: list[Finding]
    results: dict[int, Array]
    """The allocations that the kernel could write to. There are none if it did not finish."""
    unwritten: dict[int, Array]
    """The flat indices of the elements that the kernel left unwritten, where there are any."""
    steps: int
    """The number of the kernel's calls into the model, which measures the cost of the launch."""
    printed: str


class Launcher:
    """A started program. Each launch runs in a fork of it, so none can affect the next."""

    def __init__(self, path: Path, title: str, timeout: float) -> None:
        self._title, self._timeout = title, timeout
        with ExitStack() as stack:
            self._folder = stack.enter_context(scratch_folder())
            self._program = Program([path], os.environ, self._folder)
            stack.callback(self._program.close)
            self.close = stack.pop_all().close

    def launch(self, launch: Launch) -> Launched:
        __tracebackhide__ = True
        try:
            self._program.send(self._request(launch))
            return self._outcome(launch, self._program.forked_status(self._timeout))
        finally:
            for file in self._folder.iterdir():
                file.unlink()

    def _request(self, launch: Launch) -> bytes:
        counts = launch.is_padded, launch.most_steps, len(launch.allocations), len(launch.words)
        words = [str(int(each)) for each in (launch.blocks, launch.key, *counts)]
        for number, each in enumerate(launch.allocations):
            size = each.dtype.itemsize
            words.append(f"{each.access}:{math.prod(each.shape) * size}:{size}:{each.name}")
            if each.values is not None:
                data = np.ascontiguousarray(each.values, each.dtype).reshape(-1).view(np.uint8)
                (self._folder / str(number)).write_bytes(data.data)
        return "\0".join([*words, *launch.words, *launch.fields, ""]).encode()

    def _outcome(self, launch: Launch, status: int) -> Launched:
        __tracebackhide__ = True
        program = self._program
        events, printed = read_events(program.take_events()), program.take_output()
        said = {event.name: event.fields[0] for event in events if event.raw}
        if "usage" in said:
            raise UsageError(f"{self._title}: {said['usage']}")
        findings, notes = faults_and_remarks(events)
        if status or "done" not in said:
            ending = death(events, status, program.exceeded, printed)
            if status == -signal.SIGALRM and launch.most_steps and not program.exceeded:
                limit = f"{launch.most_steps:,} steps"
                message = f"Stopped after {limit}.{stack_text(ending.places)}"
                ending = Finding("timeout", message, cause=limit, places=ending.places)
            findings.append(ending)
        if status or "done" not in said or said["launch"] == "abandoned":
            return Launched(findings, notes, {}, {}, 0, printed)
        results, unwritten = {}, {}
        for number, each in enumerate(launch.allocations):
            path = self._folder / str(number)
            if each.access in (Access.WRITE, Access.UPDATE):
                results[number] = np.fromfile(path, np.uint8).view(each.dtype).reshape(each.shape)
            if (marks := path.with_suffix(".written")).exists():
                written = np.fromfile(marks, np.uint8).reshape(-1, each.dtype.itemsize)
                unwritten[number] = np.flatnonzero(~written.all(axis=1))
        return Launched(findings, notes, results, unwritten, int(said["done"]), printed)
