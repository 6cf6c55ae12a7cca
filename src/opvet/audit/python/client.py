"""Send requests to `plugin.py`. One child is kept at a time, and started again when needed."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from opvet.audit.python.draws import RECORDED
from opvet.audit.python.plugin import AuditedFile, Listing, serve
from opvet.optest.preload import import_frameworks
from opvet.process.child import Child
from opvet.process.cleanup import scratch_folder


class FileClient:
    def __init__(self) -> None:
        self._file: AuditedFile | None = None
        self._resources = ExitStack()

    def start(self, file: AuditedFile, *, is_baseline: bool) -> Listing:
        self.stop()
        forks = import_frameworks(Path(file.path).resolve())
        scratch = self._resources.enter_context(scratch_folder())
        serving = partial(serve, file, scratch, RECORDED, is_baseline)
        child = Child(serving, file.timeout, spawn=not forks)
        self._child = self._resources.enter_context(closing(child))
        listing: Listing = child.ask(["listing"], "importing the file")
        self._file = file
        return listing

    def ask(self, file: AuditedFile, *request: Any) -> Any:
        """Send a request, which is the name of a method of `AuditPlugin` and then its arguments."""
        if file != self._file:
            self.start(file, is_baseline=request[0] == "observe")
        self._file = None  # A child that does not answer is lost.
        answer = self._child.ask(request, "running this test")
        self._file = file
        return answer

    def stop(self) -> None:
        self._file = None
        self._resources.close()


CLIENT = FileClient()
"""It is shared, so that the child which ran the last baseline can go on to run its mutants."""
