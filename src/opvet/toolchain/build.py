"""Run the steps that the cache lacks, through ninja."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ninja

from opvet.files import cache_folder
from opvet.findings import UsageError
from opvet.toolchain.cache import Cache, Record, digest, trim
from opvet.toolchain.compiler import environment
from opvet.toolchain.inputs import dependency_flags, hiding_places, read_inputs
from opvet.toolchain.steps import Step

# Failures that say nothing of the source, or that a new file could cure, are not remembered.
_PASSING_TROUBLE = re.compile(
    r"No space left|Killed|out of memory|Cannot allocate|internal compiler error"
    r"|file not found|No such file|unable to find library|cannot find -l"
)


@dataclass(frozen=True)
class Built:
    path: Path | None
    """None if this step failed, or one that it needs."""
    log: str
    """What the compiler said, or said of the first needed step that failed."""
    inputs: Iterable[str] = ()
    """The files that it read, apart from those that the steps it needs read."""


def build(steps: Iterable[Step]) -> dict[Step, Built]:
    """The result of each step, and of each that they need. A failure stops only its dependants."""
    run = _Run()
    for step in steps:
        run.plan(step)
    if run.pending:
        with tempfile.TemporaryDirectory(dir=cache_folder("work")) as folder:
            run.execute(Path(folder))
        trim()
    return run.built


def build_one(step: Step) -> Path:
    """For code without which nothing can run."""
    built = build([step])[step]
    if built.path is None:
        raise UsageError(f"{step.title} does not build:\n{first_errors(built.log)}")
    return built.path


def first_errors(log: str, lines: int = 12) -> str:
    """The log from its first error on, cut to a readable length."""
    said = log.strip().splitlines()
    start = next((at for at, line in enumerate(said) if re.search("error|undefined", line)), 0)
    return "\n".join(line[:400] for line in said[start : start + lines])


class _Run:
    def __init__(self) -> None:
        self.built: dict[Step, Built] = {}
        self.pending: dict[Step, str] = {}
        """In an order that has each step after those it needs; the value names its files."""
        self._cache = Cache()

    def plan(self, step: Step) -> None:
        if step in self.built or step in self.pending:
            return
        for need in step.needs:
            self.plan(need)
        if all(need in self.built for need in step.needs):
            if self._inherits_failure(step):
                return
            if record := self._cache.lookup(self._key(step), step.suffix):
                self._settle(step, record)
                return
        self.pending[step] = str(len(self.pending))

    def execute(self, folder: Path) -> None:
        rules = ["rule run\n command = $line\n description = building $title\n"]
        rules += [self._rule(step) for step in self.pending]
        (folder / "build.ninja").write_bytes(os.fsencode("".join(rules)))
        command = [str(Path(ninja.BIN_DIR, "ninja")), "-j", str(len(os.sched_getaffinity(0)))]
        shown = sys.stderr if sys.stderr.isatty() else subprocess.DEVNULL
        try:
            subprocess.run(command, cwd=folder, env=environment(), stdout=shown)
        finally:  # What was finished before a Ctrl-C is kept.
            for step, name in self.pending.items():
                if not self._inherits_failure(step):
                    self._collect(step, folder / name)

    def _rule(self, step: Step) -> str:
        name = self.pending[step]
        words = [each if isinstance(each, str) else self._word(each) for each in step.arguments]
        output = [*dependency_flags(step, f"{name}.d"), "-o", name + step.suffix]
        line = shlex.join([step.compiler.path, *words, *output])
        if "\n" in line:
            raise UsageError(f"A path or flag for {step.title} holds a line break.")
        waits = [self.pending[need] + need.suffix for need in step.needs if need in self.pending]
        guards = "".join(f"test -e {wait} && " for wait in waits)
        line = f"{guards}{line} >{name}.log 2>&1; echo $? >{name}.status".replace("$", "$$")
        title = re.sub(r"[^\w .-]", "_", step.title)
        return (
            f"build {name}{step.suffix}: run {' '.join(waits)}\n line = {line}\n title = {title}\n"
        )

    def _word(self, need: Step) -> str:
        """Compilers find `x.gch` when told to include `x`."""
        path = self.pending[need] + need.suffix if need in self.pending else self.built[need].path
        if need.suffix == ".pcm":  # By name, since a module remembers where its imports were built.
            return f"-fmodule-file={need.title}={path}"
        return str(path).removesuffix(".gch")

    def _collect(self, step: Step, stem: Path) -> None:
        status, listing = stem.with_suffix(".status"), stem.with_suffix(".d")
        if not status.exists():
            self.built[step] = Built(None, f"The build of {step.title} was cut short.")
            return
        code, log = status.read_text().strip(), stem.with_suffix(".log").read_text(errors="replace")
        if code != "0" and (code != "1" or _PASSING_TROUBLE.search(log) or not listing.exists()):
            self.built[step] = Built(None, log)
            return
        covered = {path for need in step.needs for path in self.built[need].inputs}
        ours = (str(self._cache.outputs), str(cache_folder("sources")))
        read = [path for path in read_inputs(step, listing) if path.startswith("/")]
        inputs = [path for path in read if path not in covered and not path.startswith(ours)]
        absent = hiding_places(step, read)
        record = self._cache.remember(self._key(step), code == "0", log, inputs, absent)
        if path := self._settle(step, record):
            stem.with_suffix(step.suffix).replace(path)

    def _settle(self, step: Step, record: Record) -> Path | None:
        path = self._cache.outputs / (record.result + step.suffix) if record.succeeded else None
        self.built[step] = Built(path, record.log, record.inputs)
        return path

    def _inherits_failure(self, step: Step) -> bool:
        failed = [self.built[need] for need in step.needs if self.built[need].path is None]
        if failed:
            self.built[step] = Built(None, failed[0].log)
        return bool(failed)

    def _key(self, step: Step) -> str:
        words = [
            each if isinstance(each, str) else self.built[each].path for each in step.arguments
        ]
        source = self._cache.file_digest(str(step.source)) if step.source else ""
        return digest(step.compiler.identity, step.suffix, words, source)
