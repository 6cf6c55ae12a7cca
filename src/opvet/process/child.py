"""Run Python code in a child that answers over a pipe. Its crash or hang becomes a finding."""

import faulthandler
import gc
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

from opvet.findings import Finding
from opvet.process.cleanup import adopt_group, kill_group

# These signals come from Ctrl-C, from a cancelled CI job and from a closed terminal.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# poll(2) takes milliseconds in a C int, which is 24 days.
_LONGEST_POLL_SECONDS = 2**31 // 1000
# This is the value of `omp_pause_soft` in the OpenMP 5.0 standard.
_OMP_PAUSE_SOFT = 1
_GNU_OPENMP = re.compile(rb"/.*/libgomp[^/\n]*$", re.MULTILINE)
_SPAWNED = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.spawned()"

_pipes: set[Connection] = set()
"""This process holds these pipes. A fork that kept them open would hide its parent's death."""


class ChildLost(Exception):
    """The child crashed or hung."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class Child:
    """A child runs `serve` in a process group of its own, which never outlives this process.

    It is a fork. With `spawn` it is a new interpreter, and `serve` must be picklable. With `freeze`
    a fork never collects its parent's garbage, whose finalizers may wait for threads that it lacks.
    """

    def __init__(
        self,
        serve: Callable[[Connection], None],
        timeout: float,
        *,
        spawn: bool = False,
        freeze: bool = False,
    ) -> None:
        self._timeout, self._started = timeout, 0.0
        self._status: int | None = None
        self._pipe, far_end = Pipe()
        _pipes.add(self._pipe)
        self._poller = select.poll()  # The pipe's own `poll` sets one up for each message.
        self._poller.register(self._pipe, select.POLLIN)
        with far_end:
            self._process = _spawn(far_end) if spawn else None
            self.pid = self._process.pid if self._process else _fork(serve, far_end, freeze)
        adopt_group(self.pid)
        if spawn:
            self.send(serve)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # The next `receive` reports the crash.
            self._pipe.send(message)

    def ask(self, request: object, activity: str) -> Any:
        self.send(request)
        return self.receive(activity)

    def receive(self, activity: str, *, same_step: bool = False) -> Any:
        """Wait for the next message. The time limit starts again, unless `same_step` is set."""
        if not same_step:
            self._started = time.monotonic()
        try:
            left = poll_seconds(self._started + self._timeout - time.monotonic())
            if self._poller.poll(left and 1000 * left):
                return self._pipe.recv()
        except (EOFError, ConnectionResetError):
            cause = death_cause(self.close())
            message = f"The process died ({cause}) while {activity}."
            raise ChildLost(Finding("crash", message, cause=cause)) from None
        self.close()
        cause = f"{self._timeout:g} s"
        message = f"Stopped after {cause} of {activity}. Raise --timeout if it is slow."
        raise ChildLost(Finding("timeout", message, cause=cause))

    def interrupt(self, seconds: float) -> None:
        """Pass Ctrl-C on, and give the child this many seconds to clean up and end."""
        deadline = time.monotonic() + seconds
        with suppress(EOFError, OSError):
            os.killpg(self.pid, signal.SIGINT)
            while self._poller.poll(1000 * max(deadline - time.monotonic(), 0)):
                self._pipe.recv_bytes()

    def close(self) -> int:
        """End the child, with every process that it started, and give its exit status."""
        if self._status is None:
            kill_group(self.pid)
            if self._process:
                self._status = self._process.wait()
            else:
                self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            _pipes.discard(self._pipe)
            self._pipe.close()
        return self._status


def death_cause(status: int) -> str:
    """Describe an exit status for a message, as `SIGSEGV`, `SIGRTMIN+1` or `exit status 3`."""
    if status >= 0:
        return f"exit status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return names.get(-status, f"SIGRTMIN{-status - signal.SIGRTMIN:+}")


def poll_seconds(timeout: float) -> float | None:
    """Convert a time limit for sockets and pipes. A huge one becomes None, which means no limit."""
    return None if timeout > _LONGEST_POLL_SECONDS else max(timeout, 0)


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Treat every request to stop as Ctrl-C. Under `nohup`, SIGHUP stays ignored."""
    with ExitStack() as stack:
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def threads() -> frozenset[int]:
    """Return the ids of this process's other threads, both Python's and native ones."""
    return frozenset(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}  # noqa: PTH208


def can_fork(harmless: frozenset[int] = frozenset()) -> bool:
    """Tell whether a fork is safe, which it is if only `harmless` threads are running.

    JAX, CUDA and thread pools start threads that a fork would wait for in vain. OpenMP and
    OpenBLAS stop theirs around a fork and start them again, so a trial fork comes first.
    """
    if threads() - harmless:
        Child(lambda pipe: None, 0).close()
    return not threads() - harmless


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from running."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _fork(serve: Callable[[Connection], None], pipe: Connection, freeze: bool) -> int:
    _stop_openmp_threads()
    for stream in filter(None, (sys.stdout, sys.stderr)):  # Or both would write what is buffered.
        stream.flush()
    # Python warns of any thread, even an idle one. Handlers run inside `fork`, and could collect.
    with warnings.catch_warnings(action="ignore"), collector_paused():
        if (pid := os.fork()) == 0 and freeze:
            gc.freeze()
    # Both sides set the group, so that it exists whichever runs first.
    with suppress(ProcessLookupError, PermissionError):
        os.setpgid(pid, pid)
    if pid == 0:
        _live(serve, pipe)
    return pid


def _stop_openmp_threads() -> None:
    """GNU OpenMP hangs in a fork once it has run in parallel, unless its threads were stopped."""
    if not threads():
        return
    import ctypes

    for path in set(_GNU_OPENMP.findall(Path("/proc/self/maps").read_bytes())):
        with suppress(OSError, AttributeError):  # It was deleted, or is older than GCC 9.
            ctypes.CDLL(os.fsdecode(path)).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _spawn(pipe: Connection) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-c", _SPAWNED, str(pipe.fileno()), *sys.path]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, pass_fds=[pipe.fileno()], process_group=0
    )


def spawned() -> NoReturn:
    """Serve the parent. A child that is a new interpreter starts here."""
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    _live(pipe.recv(), pipe)


def _live(serve: Callable[[Connection], None], pipe: Connection) -> NoReturn:
    status = 0
    try:
        _pipes.add(pipe)
        faulthandler.disable()
        with suppress(EOFError, BrokenPipeError):
            serve(pipe)
    except BaseException:
        status = 1
        traceback.print_exc()
    finally:
        os._exit(status)


def _after_fork() -> None:
    while _pipes:
        _pipes.pop().close()
    # A worker that the user's code forks must die of SIGTERM, as it would without opvet.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.default_int_handler:
            signal.signal(number, signal.SIG_DFL)


os.register_at_fork(after_in_child=_after_fork)
