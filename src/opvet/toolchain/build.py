"""Run, in parallel, the build steps that the cache has no result for."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path
from threading import Event

from opvet.files import cache_folder
from opvet.findings import UsageError
from opvet.process.child import death_cause
from opvet.process.cleanup import scratch_folder, started
from opvet.process.cores import usable_cores
from opvet.toolchain.cache import Cache, CacheEntry, digest, trim
from opvet.toolchain.compiler import HEADER_SEARCH
from opvet.toolchain.diagnostics import first_errors
from opvet.toolchain.inputs import DEPENDENCY_FILE, reads_of, reporting_flags
from opvet.toolchain.steps import Step, language_of

# Waits wake this often, since an unbounded wait could miss Ctrl-C or the `stop` event.
_WAKE_SECONDS = 0.1
# With its heap in huge pages, clang takes a third of the page faults and a tenth less time.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=4194304"}
_HEADERS = (".gch", ".pcm")
# A failure is remembered only if it blames the code, and not the machine or a missing file.
_IN_THE_CODE = re.compile(r":\d+: error: |undefined (reference|symbol)")
_CUT_SHORT = re.compile(r"fatal error: (?!too many)|internal compiler error|cannot find|unable to")


@dataclass(frozen=True)
class Built:
    path: Path | None
    """This is None if the step failed, or one that it needs did."""
    log: str
    """The compiler's output for this step, or for the first failed step that it needs."""
    inputs: Iterable[str] = ()
    """The files that this step read, apart from those of the steps that it needs."""


def build(steps: Iterable[Step], stop: Event | None = None) -> dict[Step, Built]:
    """Return the results of these steps and of all they need. A failure stops its dependants.

    Ctrl-C ends the compilers. It does not reach a build in another thread, so `stop` does that.
    """
    builder, built = _Builder(stop or Event()), dict[Step, Built]()
    order = TopologicalSorter(_graph(steps))
    order.prepare()
    running: dict[Future[Built], Step] = {}
    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            while order.is_active():
                # Precompiled headers go first, since they are slow and other steps wait for them.
                ready = sorted(order.get_ready(), key=lambda step: step.suffix not in _HEADERS)
                for step in ready:
                    needs = {need: built[need] for need in step.needs}
                    if known := builder.known(step, needs):
                        built[step] = known
                        order.done(step)
                    else:
                        running[pool.submit(builder.execute, step, needs)] = step
                for future in () if ready else wait(running, _WAKE_SECONDS, FIRST_COMPLETED).done:
                    built[running[future]] = future.result()
                    order.done(running.pop(future))
        except BaseException:
            builder.stop.set()
            pool.shutdown(cancel_futures=True)
            raise
    return built


def build_one(step: Step) -> Path:
    """Build a step whose failure ends the command, and raise `UsageError` if it fails."""
    built = build([step])[step]
    if built.path is None:
        raise UsageError(f"{step.title} does not build:\n{first_errors(built.log)}")
    return built.path


def _graph(steps: Iterable[Step]) -> dict[Step, list[Step]]:
    graph: dict[Step, list[Step]] = {}
    for step in steps:
        graph |= {**_graph(step.needs), step: step.needs}
    return graph


class _Builder:
    def __init__(self, stop: Event) -> None:
        self.stop, self._cache = stop, Cache()
        self._plans: dict[tuple[object, ...], str] = {}

    def known(self, step: Step, needs: Mapping[Step, Built]) -> Built | None:
        """Return the cached result, or a failure if a needed step failed. None means run it."""
        if failed := [need for need in needs.values() if need.path is None]:
            return Built(None, failed[0].log)
        entry = self._cache.lookup(self._key(step, needs))
        return _built(entry) if entry else None

    def execute(self, step: Step, needs: Mapping[Step, Built]) -> Built:
        key, began, name = self._key(step, needs), time.time_ns(), f"output{step.suffix}"
        command = [*_command(step, needs), *reporting_flags(step), "-o", name]
        with scratch_folder(cache_folder("work")) as folder:
            status, said, plan = self._run(step, command, folder)
            if entry := Cache().lookup(key):  # Another run was faster, and builds on its result.
                return _built(entry)
            log = os.fsencode(HEADER_SEARCH.sub("", said)).decode(errors="replace")
            listed = folder / DEPENDENCY_FILE
            is_lasting = status == 1 and _IN_THE_CODE.search(log) and not _CUT_SHORT.search(log)
            if not (listed.exists() and (is_lasting if status else (folder / name).exists())):
                return Built(None, log or f"The compiler made nothing ({death_cause(status)}).")
            covered = {path for need in needs.values() for path in need.inputs}
            reads = reads_of(step, os.fsdecode(listed.read_bytes()), plan, said, covered)
            entry = self._cache.remember(key, None if status else folder / name, log, reads, began)
        trim()
        return _built(entry)

    def _run(self, step: Step, command: list[str], folder: Path) -> tuple[int, str, str]:
        """Return the command's exit status, its output, and what `-###` prints for it."""
        options = {
            "cwd": folder,
            "env": {**_HUGE_PAGES, **dict(step.compiler.environment), "TMPDIR": str(folder)},
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        _show_progress(f"building {step.title}")
        # The driver adds nothing for a file of the cache or a folder of quoted includes, so
        # commands that differ only in those share a plan.
        words = (word for before, word in pairwise(command) if before != "-iquote")
        alike = (step.compiler, *(word for word in words if not self._cache.holds(word)))
        with started(command, **options) as real:
            if alike not in self._plans:
                with started([*command, "-###"], **options) as asked:
                    self._plans[alike] = self._output(asked)
            said = self._output(real)
        _show_progress("")
        return real.returncode, said, self._plans[alike]

    def _output(self, process: "subprocess.Popen[bytes]") -> str:
        while not self.stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                return os.fsdecode(process.communicate(timeout=_WAKE_SECONDS)[0])
        raise CancelledError

    def _key(self, step: Step, needs: Mapping[Step, Built]) -> str:
        compiler, command = step.compiler, _command(step, needs)
        parts = [str(self._cache.outputs), compiler.identity, step.suffix, *command]
        if step.source:
            parts.append(compiler.header_search(language_of(step.source)))
            parts.append(self._cache.content(str(step.source)))
        if any(word.endswith("=native") for word in command):
            parts.append(_processor())
        return digest(parts)


def _built(entry: CacheEntry) -> Built:
    return Built(Path(entry.output) if entry.output else None, entry.log, entry.files)


def _command(step: Step, needs: Mapping[Step, Built]) -> list[str]:
    words = [step.compiler.path]
    for argument in step.arguments:
        if isinstance(argument, str):
            words.append(argument)
        elif argument.suffix == ".pcm":  # A module is given by name, as its importers know it.
            words.append(f"-fmodule-file={argument.title}={needs[argument].path}")
        else:  # Compilers find `x.gch` when they are told to include `x`.
            words.append(str(needs[argument].path).removesuffix(".gch"))
    return words


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


@cache
def _processor() -> str:
    """Machines may share a cache folder, and code for one processor may crash on another."""
    features = re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)
    return features[0] if features else ""
