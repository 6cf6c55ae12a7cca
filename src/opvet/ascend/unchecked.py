"""Tell why a test passes although its kernel's output is wrong, by comparing two traces of it.

A command counts as a comparison if the kernel's output reaches it: when that output is corrupted,
the command reads other bytes or exits with another status. Its name plays no part.
"""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opvet.ascend.trace import Command, FileUse, Trace
from opvet.files import files_under, shown

Form = Literal[
    "status-ignored",
    "script-only-prints",
    "script-breaks",
    "script-never-called",
    "no-comparison",
    "no-data",
]

# A script that never runs can only be judged by its text: it reads files, and compares.
_READS = re.compile(rb"fromfile|frombuffer|load\w*\(|\.read\w*\(|filecmp")
_COMPARES = re.compile(rb"close\(.|equal\w*\(|\bcmp\(|abs\w*\([^\n]*-")
_WRITES = re.compile(rb"tofile|save\w*\(|write_bytes")
_FIX = "\n  `--fix FILE` writes a patch that does so"


@dataclass(frozen=True)
class Comparison:
    """One command, as it ran on the real output and on the corrupted output."""

    real: Command
    corrupted: Command

    @property
    def saved(self) -> list[FileUse]:
        """The files through which the command received the kernel's output."""
        others = {each.path: each.digest for each in self.corrupted.reads}
        return [x for x in self.real.reads if others.get(x.path, x.digest) != x.digest]

    @property
    def notices(self) -> bool:
        return bool(self.corrupted.status) and not self.corrupted.broke_down


@dataclass(frozen=True)
class Diagnosis:
    form: Form
    comparisons: tuple[Comparison, ...] = ()
    broken: Command | None = None
    """The first script that failed with the kernel unchanged, if it gave no verdict."""
    uncalled: tuple[Path, ...] = ()

    @property
    def advice(self) -> str:
        command = self.comparisons[-1].real.text if self.comparisons else ""
        reference = f"{_FIX}, given a golden.py or --ref."
        match self.form:
            case "status-ignored":
                return (
                    f"The test ignores the failure of `{command}`. "
                    f"Write ASSERT_EQ(system(...), 0).{_FIX}."
                )
            case "script-only-prints":
                return (
                    f"`{command}` reads the wrong output, and still exits with 0. Have it exit "
                    f"with 1, and assert on its status.{_FIX}."
                )
            case "script-breaks":
                assert self.broken
                error = self.broken.error
                why = f" ({error.name}: {error.text})" if error else ""
                return (
                    f"`{self.broken.text}` breaks down{why}, so nothing is compared. Mend it, and "
                    "assert on its status.\n  `--fix FILE` writes a patch with the assertion."
                )
            case "script-never-called":
                return (
                    f"The test never runs {shown(self.uncalled[0])}. Save the output, run that "
                    f"script, and assert on its status.{_FIX}."
                )
            case "no-comparison":
                return (
                    "The test fills its inputs, and compares nothing. Compare the output with "
                    f"expected values, in an assertion that can fail.{reference}"
                )
        return (
            "The test neither fills its inputs nor compares its output. Fill them, and compare "
            f"the output with expected values, in an assertion that can fail.{reference}"
        )


def diagnose(real: Trace, corrupted: Trace, test: Path) -> Diagnosis:
    pairs = map(Comparison, real.commands, corrupted.commands)
    comparisons = tuple(
        each
        for each in pairs
        if each.real.launches_before
        and (each.saved or bool(each.real.status) != bool(each.corrupted.status))
    )
    sound = [each.real for each in comparisons if not each.real.broke_down]
    scripts = [each for each in real.commands if each.script or each.error]
    broken = next((each for each in scripts if each.status and each not in sound), None)
    # A data script may break unnoticed where the test does not mean to compare anything.
    if broken and (comparisons or any(each.launches_before for each in scripts)):
        return Diagnosis("script-breaks", comparisons, broken)
    if comparisons:
        noticed = all(each.notices for each in comparisons)
        return Diagnosis("status-ignored" if noticed else "script-only-prints", comparisons)
    if uncalled := _uncalled_scripts(real, test):
        return Diagnosis("script-never-called", broken=broken, uncalled=uncalled)
    inputs = [x for launch in real.launches[:1] for x in launch.tensors if x.read_as]
    has_data = all(each.is_filled for each in inputs)
    return Diagnosis("no-comparison" if has_data else "no-data", broken=broken)


def script_digest(path: Path) -> str:
    """Return the hash by which a trace identifies a script."""
    return hashlib.sha1(path.read_bytes()).hexdigest()


def _uncalled_scripts(trace: Trace, test: Path) -> tuple[Path, ...]:
    ran = {each.script.digest for each in trace.commands if each.script}
    # A folder with an .asc file is a sample, and its scripts are its own.
    found = files_under(test.parent, [".py"], skip=lambda folder: any(folder.glob("*.asc")))
    paths = (path for path in found if path.is_file())
    texts = {path: path.read_bytes() for path in paths if script_digest(path) not in ran}
    return tuple(
        path
        for path, text in texts.items()
        if _READS.search(text) and _COMPARES.search(text) and not _WRITES.search(text)
    )
