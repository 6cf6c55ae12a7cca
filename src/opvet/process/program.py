"""Run a compiled child that answers over a socket, within a time limit and with bounded output.

`toolchain/support/opvet/events.h` is the child's side of it.
"""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from opvet.findings import UsageError
from opvet.process.cleanup import adopt_group, kill_group, started

# A program that is out of time gets SIGALRM, and this long to say where it was.
_GRACE_SECONDS = 1.0
# A program's forks keep its socket open after its death, so its life is checked this often.
_CHECK_SECONDS = 0.2
# Only the end of the output is kept, since a program that hangs may print for ever.
_KEPT_OUTPUT_BYTES = 1 << 20


def time_limit(timeout: object) -> float:
    """Validate the seconds that a user gave as `timeout=`. Infinity means no limit."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return float(min(timeout, sys.float_info.max))


class Program:
    """A program runs in a process group of its own, which ends with `close` or with this process.

    The program inherits `descriptors`, and `close` closes them.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        folder: Path | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self.exceeded: float | None = None
        """If the last `receive` stopped the program, this is the time limit that it exceeded."""
        self._output = bytearray()
        with ExitStack() as stack:
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            events = os.memfd_create("events")
            self._events = stack.enter_context(os.fdopen(events, "r+b", buffering=0))
            self._socket, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._socket)
            ours = {
                "OPVET_SOCKET": str(far_end.fileno()),
                "OPVET_EVENTS": f"/proc/self/fd/{events}",
            }
            child = started(
                command,
                bufsize=0,
                cwd=folder,
                env={**environment, **ours},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[far_end.fileno(), events, *descriptors],
            )
            with far_end:
                self._process = stack.enter_context(child)
            self.close = weakref.finalize(self, stack.pop_all().close)
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._poll = select.poll()
        for source in (self._socket, self._pipe):
            self._poll.register(source, select.POLLIN)

    def send(self, request: bytes) -> None:
        with suppress(ConnectionError):  # `receive` then reports the death.
            self._socket.send(request)

    def receive(self, seconds: float, group: int | None = None) -> int | None:
        """Return the next answer, or None once the program has ended.

        When time is up, the process group `group` is stopped. The default is the program's own.
        """
        self.exceeded = None
        for limit, stop in ((seconds, signal.SIGALRM), (_GRACE_SECONDS, signal.SIGKILL)):
            if self._wait(limit):
                break
            self.exceeded = seconds
            with suppress(ProcessLookupError):
                os.killpg(group or self._process.pid, stop)
        else:
            self._wait(math.inf)
        with suppress(ConnectionError, BlockingIOError):
            if answer := self._socket.recv(32, socket.MSG_DONTWAIT):
                return int(answer)
        return None

    def forked_status(self, seconds: float) -> int:
        """Return the status of the fork that serves a request, or the program's if that ends first.

        The program answers twice: with the fork's process group, and with its wait status.
        """
        if (group := self.receive(math.inf)) is None:
            return self.end()
        try:
            adopt_group(group)
            answer = self.receive(seconds, group)
        finally:
            kill_group(group)
        return self.end() if answer is None else os.waitstatus_to_exitcode(answer)

    def end(self) -> int:
        """Kill the program if it still runs. Return its exit status, or minus the fatal signal."""
        self._process.kill()
        return self._process.wait()

    def take_output(self) -> str:
        """Return what the program has printed since the last call."""
        self._read_output()
        output, self._output = self._output, bytearray()
        return output.decode(errors="replace")

    def take_events(self) -> bytes:
        """Return the events that the program has emitted since the last call."""
        events = self._events.read()
        self._events.truncate(self._events.seek(0))
        return events

    def _wait(self, seconds: float) -> bool:
        """Wait, and tell whether the program answered or ended in time."""
        deadline = time.monotonic() + seconds
        while True:
            left = max(0, deadline - time.monotonic())
            ready = dict(self._poll.poll(1000 * min(left, _CHECK_SECONDS)))
            if self._socket.fileno() in ready or self._process.poll() is not None:
                return True
            if not left:
                return False
            if ready and self._read_output() == b"":
                self._poll.unregister(self._pipe)

    def _read_output(self) -> bytes | None:
        """Return None if nothing has come, and no bytes if the program has closed its output."""
        chunk: bytes | None = self._pipe.read(_KEPT_OUTPUT_BYTES)
        self._output += chunk or b""
        del self._output[:-_KEPT_OUTPUT_BYTES]
        return chunk
