"""A forked copy of this process that answers requests, and whose crash or hang is a finding."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from opvet.findings import Finding

_PR_SET_PDEATHSIG = 1


class ChildLost(Exception):
    """The child crashed or hung."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Child:
    def __init__(self, serve: Callable[[Connection], None], timeout: float) -> None:
        self._timeout = timeout
        self._pipe, far_end = multiprocessing.Pipe()
        with warnings.catch_warnings(action="ignore"):  # Idle library threads are no hazard.
            self._pid = os.fork()
        if self._pid == 0:
            self._pipe.close()
            _live(far_end, serve)
        far_end.close()

    def ask(self, request: object, activity: str) -> Any:
        with suppress(BrokenPipeError):  # Reported below, as a crash.
            self._pipe.send(request)
        return self.receive(activity)

    def close(self) -> int:
        """End the child, with every process that its tests started."""
        self._pipe.close()
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def receive(self, activity: str) -> Any:
        try:
            if self._pipe.poll(self._timeout):
                return self._pipe.recv()
        except (EOFError, ConnectionResetError):
            code = self.close()
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ChildLost(
                Finding("crash", f"The process died ({cause}) while {activity}.")
            ) from None
        except KeyboardInterrupt:
            self.close()
            raise
        self.close()
        message = f"Stopped after {self._timeout:g} s of {activity}. Raise --timeout if it is slow."
        raise ChildLost(Finding("timeout", message))


def _live(pipe: Connection, serve: Callable[[Connection], None]) -> NoReturn:
    status = 0
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":  # A hung child must not outlive a parent that is killed.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        faulthandler.disable()
        with suppress(EOFError):
            serve(pipe)
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)
