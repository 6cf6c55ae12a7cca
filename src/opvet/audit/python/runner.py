"""The near end of `host.py`: one host at a time, started again whenever it is lost."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opvet.audit.python.host import Listing, serve
from opvet.optest.paddle_env import import_frameworks
from opvet.process.child import Child, ChildLost


@dataclass(frozen=True)
class AuditedFile:
    path: str
    selections: list[str]
    """The file, or some tests in it, as pytest takes them."""
    ops: list[str]
    timeout: float


class Runner:
    def __init__(self) -> None:
        self._source: AuditedFile | None = None
        self._fork: Child | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def start(self, source: AuditedFile) -> Listing:
        self.stop()
        file = Path(source.path).resolve()
        import_frameworks(file)
        self._scratch = tempfile.TemporaryDirectory(prefix="opvet-", ignore_cleanup_errors=True)
        scratch = Path(self._scratch.name)
        fork = Child(partial(serve, file, source.selections, source.ops, scratch), source.timeout)
        listing: Listing = fork.receive("importing the file")
        self._source, self._fork = source, fork
        return listing

    def ask(self, source: AuditedFile, *request: Any) -> Any:
        if self._fork is None or source != self._source:
            self.start(source)
        assert self._fork is not None
        try:
            return self._fork.ask(request, "running this test")
        except (ChildLost, KeyboardInterrupt):
            self._fork = None
            raise

    def stop(self) -> None:
        if self._fork:
            self._fork.close()
        if self._scratch:
            self._scratch.cleanup()
        self._fork = self._scratch = None


RUNNER = Runner()
"""Shared, so that the host which ran the last baseline can go on to run its mutants."""
