"""Keep the host programs running. Each has a thread, so the libraries work in parallel."""

import os
import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from opvet.findings import Mismatch, UsageError
from opvet.process.cleanup import scratch_folder
from opvet.toolchain.gtest import CaseRun, GtestProgram

# Loading a framework from a cold disk may take far longer than a case is allowed.
_START_SECONDS = 120.0

_running: dict[tuple[str, str, int], "LibraryHost"] = {}

CaseOutput = tuple[CaseRun, dict[str, bytes]]
"""What a case did, and the files that it left in its working folder."""


class LibraryHost:
    def __init__(self, name: str, path: str) -> None:
        self._name, self._path = name, path
        self._thread = ThreadPoolExecutor(1)
        settings = {"LD_BIND_NOW": "", "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
        self._program = self._thread.submit(GtestProgram, Path(path), _START_SECONDS, settings)

    def submit(
        self, module: str, case: str, timeout: float, settings: Mapping[str, str]
    ) -> Future[CaseOutput]:
        return self._thread.submit(self._run, case, timeout, {"OPVET_MODULE": module, **settings})

    def undefined_symbols(self, module: str) -> list[str]:
        """Ask the dynamic linker for a module's undefined symbols, as `ldd -r` does."""
        asking = dict.fromkeys(("LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"), "1")
        folder, name = os.path.split(module)  # LD_PRELOAD cannot hold a space.
        settings = {**os.environ, **asking, "LD_PRELOAD": f"./{name}", "LC_ALL": "C"}
        done = subprocess.run([self._path], cwd=folder, env=settings, capture_output=True)
        said = os.fsdecode(done.stdout + done.stderr)
        return sorted(set(re.findall(rf"undefined symbol: ([^\s,]+).*{name}\)", said)))

    def close(self) -> None:
        with suppress(Mismatch):
            self._program.result().close()
        self._thread.shutdown(cancel_futures=True)

    def _run(self, case: str, timeout: float, settings: Mapping[str, str]) -> CaseOutput:
        try:
            program = self._program.result()
        except Mismatch as error:
            raise UsageError(
                f"A program linked with {self._name} does not start. {error}"
            ) from None
        program.timeout = timeout
        with scratch_folder() as folder:
            run = program.run(case, folder, settings)
            paths = sorted(path for path in folder.rglob("*") if path.is_file())
            return run, {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def host(name: str, path: str, copy: int = 0) -> LibraryHost:
    """Return a host, and start it on first use. Each `copy` has its own addresses and seeds."""
    if (name, path, copy) not in _running:
        _running[name, path, copy] = LibraryHost(name, path)
    return _running[name, path, copy]


def close_hosts() -> None:
    while _running:
        _running.popitem()[1].close()
