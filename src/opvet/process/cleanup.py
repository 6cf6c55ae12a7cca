"""Make process groups and scratch folders end with this process, even if it is killed."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


class _Janitor:
    """This is the link to `janitor.py`. Each process starts its own when it first needs one."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._lock = threading.RLock()

    def tell(self, action: str, entry: int | Path) -> None:
        with self._lock, suppress(BrokenPipeError):  # Without it, a normal exit still cleans up.
            if self._pipe is None:
                self._pipe = self._start()
            os.write(self._pipe, f"{action} {os.fsencode(str(entry)).hex()}\n".encode())

    def disown(self) -> None:
        """A fork that kept the pipe open would hide its parent's death."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe, self._lock = None, threading.RLock()

    @staticmethod
    def _start() -> int:
        far_end, near_end = os.pipe()
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py"))]
        # It must not hold this process's output open, nor die with this process's group.
        silenced = [(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_WRONLY, 0) for each in (1, 2)]
        files = [(os.POSIX_SPAWN_DUP2, far_end, 0), *silenced]
        os.posix_spawn(sys.executable, command, os.environ, file_actions=files, setpgroup=0)
        os.close(far_end)
        return near_end


_JANITOR = _Janitor()
os.register_at_fork(after_in_child=_JANITOR.disown)


def adopt_group(leader: int) -> None:
    """Have a child's process group killed when this process ends, unless `kill_group` is first."""
    _JANITOR.tell("add", leader)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    _JANITOR.tell("drop", leader)


@contextmanager
def scratch_folder(inside: Path | None = None) -> Iterator[Path]:
    folder, owner = Path(tempfile.mkdtemp(prefix="opvet-", dir=inside)).absolute(), os.getpid()
    _JANITOR.tell("add", folder)
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
            _JANITOR.tell("drop", folder)


@contextmanager
def started(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    """Start a command in a group of its own, which dies with the block or with this process."""
    options.setdefault("stdin", subprocess.DEVNULL)
    owner = os.getpid()
    with subprocess.Popen(command, process_group=0, **options) as process:
        try:
            adopt_group(process.pid)
            yield process
        finally:
            if os.getpid() == owner:
                kill_group(process.pid)
