"""Start and drive the process in which a kernel runs. It is never a fork of the caller."""

import mmap
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opvet.compare.precision import Array
from opvet.findings import Finding, UsageError
from opvet.native.convention import Frame
from opvet.process.cores import unshared_environment
from opvet.process.program import Program
from opvet.toolchain.build import build_one
from opvet.toolchain.compiler import Compiler, all_compilers
from opvet.toolchain.events import death, read_events
from opvet.toolchain.steps import compile_source, link, support_object

# A large library may take this long to load, however short the kernel's own time limit is.
_LEAST_LOAD_SECONDS = 10.0
# New pages cost more than most kernels do, so all processes together keep this much shared memory
# between calls. It holds a forward and a backward kernel on 25 million floats.
_KEPT_MEMORY_BYTES = 512 << 20
# Each process takes five descriptors, of the 1,024 that a process is commonly allowed.
_MOST_PROCESSES = 64

_in_order_of_use: "weakref.WeakKeyDictionary[KernelProcess, None]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Region:
    """A region locates one buffer's pages in the shared memory, and its bytes in those pages."""

    offset: int
    length: int
    start: int
    size: int
    writable: bool
    watched: bool
    """If this is true, each access to the last page is inspected."""


@dataclass(frozen=True)
class BadAccess:
    """This is a forbidden read or write, `byte` bytes from the start of a buffer."""

    buffer: int
    byte: int
    verb: str


@dataclass
class KernelDied(Exception):
    finding: Finding
    access: BadAccess | None
    sanitizer_error: str


class KernelProcess:
    """The process starts when it is needed, and again after it has died or been stopped.

    If the library was built with AddressSanitizer, `sanitizer` is the compiler that built it.
    """

    def __init__(
        self, library: Path, function: str, timeout: float, sanitizer: Compiler | None = None
    ) -> None:
        self._library, self._function, self._timeout = library, function, timeout
        self._sanitizer = sanitizer
        self._program: Program | None = None
        self._lock, self._owner = threading.Lock(), os.getpid()
        self._memory: Array = np.empty(0, np.uint8)
        self._resizes = 0
        self.has_threads = False

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Hold the process for the runs of one call."""
        with self._lock:
            _in_order_of_use.pop(self, None)
            _in_order_of_use[self] = None
            resizes = self._resizes
            try:
                yield
            except BaseException:  # A damaged heap must not affect the next call.
                self._stop()
                raise
            if self._resizes != resizes:
                self._limit_kept_memory()

    def memory(self, size: int) -> Array:
        """Make the process ready to run, and return the memory that regions refer to."""
        # A forked copy of the caller must not speak to its parent's process.
        if self._program is None or self._owner != os.getpid():
            self._start()
        if size >= self._memory.size:
            self._resize(size + mmap.PAGESIZE)
        return self._memory

    def run(self, regions: Sequence[Region], frame: Frame, garbage: int) -> str:
        """Call the kernel once, and return what it printed. `garbage` fills its stack and heap."""
        assert self._program is not None
        words = [len(regions), garbage, self._resizes, *frame.floats, *frame.words]
        for region, slot in zip(regions, frame.pointers, strict=True):
            words += [*vars(region).values(), slot]
        self._program.send(np.array(words, np.uint64).tobytes())
        self._await(self._program, self._timeout, "")
        return self._program.take_output()

    def _start(self) -> None:
        self._stop()
        for reference in _in_order_of_use.keyrefs()[:-_MOST_PROCESSES]:
            if (idle := reference()) and idle._lock.acquire(blocking=False):
                idle._stop()
                _in_order_of_use.pop(idle, None)
                idle._lock.release()
        environment = {
            "OMP_WAIT_POLICY": "passive",  # Idle threads would spin while the caller works.
            **unshared_environment(),
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",  # Cached blocks get no garbage.
        }
        command = [str(_worker_program(self._sanitizer)), str(self._library), self._function]
        self._owner, self._shared = os.getpid(), os.memfd_create("buffers")
        self._program = Program([*command, str(self._shared)], environment, None, [self._shared])
        self._await(self._program, max(self._timeout, _LEAST_LOAD_SECONDS), " while loading")

    def _stop(self) -> None:
        if self._program:
            self._program.close()
        self._program, self._memory = None, np.empty(0, np.uint8)

    def _resize(self, size: int) -> None:
        os.ftruncate(self._shared, size)
        # All pages are mapped at once, which is cheaper than a fault for each.
        pages = mmap.mmap(self._shared, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self._memory = np.frombuffer(pages, np.uint8)
        self._resizes += 1

    def _limit_kept_memory(self) -> None:
        """Free the shared memory that does not fit the limit. The latest callers keep theirs."""
        room = _KEPT_MEMORY_BYTES
        for reference in reversed(_in_order_of_use.keyrefs()):
            # A forked copy of the caller must not shrink the files that its parent uses.
            if (process := reference()) is None or process._owner != os.getpid():
                continue
            if process._memory.size <= max(room, mmap.PAGESIZE):
                room -= process._memory.size
            elif process is self:
                self._resize(mmap.PAGESIZE)
            elif process._lock.acquire(blocking=False):
                if process._program:
                    process._resize(mmap.PAGESIZE)
                process._lock.release()

    def _await(self, program: Program, seconds: float, when: str) -> None:
        answer = program.receive(seconds)
        if answer is not None and program.exceeded is None:
            self.has_threads = bool(answer)
            return
        status, events = program.end(), read_events(program.take_events())
        printed = program.take_output()
        self._stop()
        for event in events:
            if event.name == "refused":
                raise UsageError(f"{self._function} cannot be run: {event.fields[0]}")
        finding = death(events, status, program.exceeded, printed, when, [self._library])
        reported = (event.fields for event in events if event.name == "bad-access")
        accesses = (BadAccess(int(buffer), int(byte), verb) for buffer, byte, verb in reported)
        errors = (event.fields[0] for event in events if event.name == "sanitizer")
        raise KernelDied(finding, next(accesses, None), next(errors, ""))


def _worker_program(sanitizer: Compiler | None) -> Path:
    compiler = sanitizer or next(all_compilers())
    names = "worker.cpp", "sanitizer.cpp" if sanitizer else "threads.cpp"
    sources = (Path(__file__).with_name(name) for name in names)
    objects = [compile_source(compiler, source, ["-std=c++17", "-O1"]) for source in sources]
    objects.append(support_object(compiler, "events.cpp"))
    # Linux may load a position-independent program where an older sanitizer keeps its heap.
    flags = ["-fsanitize=address", "-no-pie"] if sanitizer else []
    return build_one(link(compiler, "the kernel worker", [*objects, *flags, "-ldl", "-rdynamic"]))
