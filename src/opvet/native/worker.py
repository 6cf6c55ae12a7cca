"""The process in which a kernel runs. It is a program of its own, never a fork of the caller."""

import mmap
import os
import signal
import socket
import subprocess
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from opvet.compare.precision import Array
from opvet.findings import Finding, UsageError
from opvet.native.convention import FLOAT_SLOTS, WORD_SLOTS, Frame
from opvet.toolchain.build import build_one
from opvet.toolchain.compiler import Compiler, find_compiler
from opvet.toolchain.events import EVENTS_VARIABLE, read_events
from opvet.toolchain.gtest import death
from opvet.toolchain.steps import compile_source, link, support_object

# The size of `Request` in worker.cpp: two words, the frame, and seven words for each buffer.
_REQUEST_WORDS = 2 + FLOAT_SLOTS + WORD_SLOTS + 7 * WORD_SLOTS
# How long a stopped kernel has to say where it was.
_GRACE_SECONDS = 1.0
# Loading a large library is no fault of the kernel's.
_LEAST_LOAD_SECONDS = 10.0
_KEPT_OUTPUT_BYTES = 1 << 16
# Shared memory beyond this is given back after each call.
_KEPT_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True)
class Region:
    """Where one buffer lies: its pages in the shared memory, and its bytes in those pages."""

    offset: int
    length: int
    start: int
    size: int
    writable: bool
    watched: bool
    """Whether each access to its last page is inspected."""


@dataclass(frozen=True)
class Stray:
    """An access that was stopped, `byte` bytes from the start of a buffer."""

    buffer: int
    byte: int
    verb: str


class Died(Exception):
    def __init__(self, finding: Finding, stray: Stray | None) -> None:
        self.finding, self.stray = finding, stray


class Worker:
    """Starts when it is needed, and again after a death."""

    def __init__(self, library: Path, function: str, timeout: float) -> None:
        self._library, self._function, self._timeout = library, function, timeout
        self._process: _Process | None = None
        self.has_threads = False

    def memory(self, size: int) -> Array:
        """The bytes that `Region`s refer to, in a worker that is ready to run."""
        # A forked copy of the caller must not speak to its parent's worker.
        if self._process is None or self._process.owner != os.getpid():
            self._process = _Process(self._library, self._function)
            self._await(max(self._timeout, _LEAST_LOAD_SECONDS), " while loading")
        return self._process.memory(size)

    def run(self, regions: Sequence[Region], frame: Frame, garbage: int) -> str:
        """Call the kernel once, and return what it printed. `garbage` fills its stack and heap."""
        assert self._process is not None
        words = [len(regions), garbage, *frame.floats, *frame.words]
        for region, slot in zip(regions, frame.pointers, strict=True):
            words += [*vars(region).values(), slot]
        request = np.zeros(_REQUEST_WORDS, np.uint64)
        request[: len(words)] = words
        with suppress(BrokenPipeError):  # Reported below, as a crash.
            self._process.socket.sendall(request.data)
        self._await(self._timeout, "")
        return self._process.printed()

    def rest(self) -> None:
        """Between calls."""
        if self._process and self._process.size > _KEPT_MEMORY_BYTES:
            self._process.resize(mmap.PAGESIZE)

    def stop(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def _await(self, seconds: float, when: str) -> None:
        process = self._process
        assert process is not None
        try:
            answer = process.answer(seconds)
            if answer:
                self.has_threads = answer == b"t"
                return
            if answer is None:
                process.child.send_signal(signal.SIGALRM)
            with suppress(subprocess.TimeoutExpired):
                process.child.wait(_GRACE_SECONDS)
            events, printed = read_events(process.events), process.printed()
        except BaseException:
            self.stop()
            raise
        self.stop()
        for event in events:
            if event.name == "refused":
                raise UsageError(f"{self._function} cannot be run: {event.fields[0]}")
        limit = seconds if answer is None else None
        finding = death(events, process.child.returncode, limit, printed, when, [self._library])
        strays = (event.fields for event in events if event.name == "stray")
        raise Died(finding, next((Stray(int(a), int(b), verb) for a, b, verb in strays), None))


class _Process:
    def __init__(self, library: Path, function: str) -> None:
        program = _program(find_compiler())
        self.owner, self.size = os.getpid(), 0
        # These files have no names, so nothing is left behind when the caller is killed.
        self._shared, self._output, self._events = files = [
            os.memfd_create(name) for name in ("buffers", "output", "events")
        ]
        self.events = Path(f"/proc/self/fd/{self._events}")
        self.socket, far_end = socket.socketpair()
        environment = {
            "OMP_WAIT_POLICY": "passive",  # Idle threads would spin while the caller works.
            **os.environ,
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",  # Cached blocks get no garbage.
            EVENTS_VARIABLE: str(self.events),
        }
        with far_end:
            self.child = subprocess.Popen(
                [program, library, function, str(far_end.fileno()), str(self._shared)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=environment,
                pass_fds=[far_end.fileno(), self._shared, self._events],
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _close, self.owner, self.child, self.socket, files)

    def answer(self, seconds: float) -> bytes | None:
        """Empty if the process has ended, and None if it is still at work."""
        self.socket.settimeout(seconds)
        try:
            return self.socket.recv(1)
        except ConnectionResetError:
            return b""
        except TimeoutError:
            return None

    def memory(self, size: int) -> Array:
        if size >= self.size:
            self.resize(size + mmap.PAGESIZE)
        return self._bytes

    def resize(self, size: int) -> None:
        os.ftruncate(self._shared, size)
        self.size, self._bytes = size, np.frombuffer(mmap.mmap(self._shared, size), np.uint8)

    def printed(self) -> str:
        """What the kernel has printed since this was last asked."""
        end = os.lseek(self._output, 0, os.SEEK_CUR)
        if not end:
            return ""
        text = os.pread(self._output, _KEPT_OUTPUT_BYTES, max(0, end - _KEPT_OUTPUT_BYTES))
        os.ftruncate(self._output, os.lseek(self._output, 0, os.SEEK_SET))
        return text.decode(errors="replace")


def _close(
    owner: int, child: "subprocess.Popen[bytes]", channel: socket.socket, files: list[int]
) -> None:
    if owner == os.getpid():
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    child.wait()  # In a forked copy this returns at once.
    channel.close()
    for file in files:
        os.close(file)


@cache
def _program(compiler: Compiler) -> Path:
    main = compile_source(compiler, Path(__file__).with_suffix(".cpp"), ["-std=c++17", "-O1"])
    events = support_object(compiler, "events.cpp")
    return build_one(link(compiler, "the kernel worker", [main, events, "-ldl", "-rdynamic"]))
