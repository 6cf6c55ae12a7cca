"""Understand a sample's check when it only prints its verdict.

No word is assumed to mean a pass or a failure. The sample runs once with every output corrupted,
and once with its data script's expected values in place of the outputs. Lines that only the first
run prints are its complaints, and lines that only the second prints are its approval.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path

from opvet.ascend.direct.running import SampleProgram
from opvet.process.cleanup import scratch_folder
from opvet.toolchain.gtest import CaseRun

_NUMBER = r"[-+]?(?:0x[\da-f]+|\d[\d.]*(?:e[-+]?\d+)?|\b(?:nan|inf)\b)"
_NUMBERS = re.compile(rf"(?i)\s*{_NUMBER}(?:[\s,]+{_NUMBER})*\s*")
# This is enough to try three outputs of one size in every order.
_MOST_TRIALS = 6


def lines_only_in(output: str, other: str) -> list[str]:
    """Return the lines of `output` that `other` lacks, ignoring differences in their numbers."""
    others = _forms(other)
    return [line for form, line in _forms(output).items() if form not in others]


def complaint(program: SampleProgram, case: str, real: CaseRun, wrong: CaseRun) -> str:
    """Return the line with which the sample rejects the real output, if it clearly does."""
    choices = islice(_expected_files(program, case, real), _MOST_TRIALS)
    trials = (_run_with(program, case, files) for files in choices)
    return complaint_in(real.output, wrong.output, [x.output for x in trials if not x.findings])


def complaint_in(real: str, wrong: str, trials: Sequence[str]) -> str:
    """Return the complaint that the real run prints, if any.

    Each trial matched the expected files to the outputs in another way, and the trial least like
    the corrupted run is the right one.
    """

    def distance(trial: str) -> int:
        return len(_forms(trial).keys() ^ _forms(wrong).keys())

    said, right = _forms(real), max(trials, key=distance, default=wrong)
    # A check may list a few wrong elements, and pass all the same.
    approval = lines_only_in(right, wrong)
    if approval and all(_form(line) in said for line in approval):
        return ""
    made = [said[form] for form in map(_form, lines_only_in(wrong, right)) if form in said]
    return made[-1] if made else ""


def _form(line: str) -> str:
    return _NUMBERS.sub("#", line)


def _forms(output: str) -> dict[str, str]:
    """Map each line without its numbers to the first line that has that form."""
    forms: dict[str, str] = {}
    for line in filter(None, map(str.strip, output.splitlines())):
        forms.setdefault(_form(line), line)
    return forms


def _expected_files(
    program: SampleProgram, case: str, real: CaseRun
) -> Iterator[Sequence[Path | None]]:
    """Yield ways to give each copy to the host a file of its size that was not an input."""
    files = sorted(each for each in program.prepared(case).folder.rglob("*") if each.is_file())
    for size, head in (event.raw for event in real.events if event.name == "to device"):
        same = [x for x in files if x.stat().st_size == int(size) and _starts_with(x, head)]
        files = [each for each in files if each not in same[:1]]
    sizes = [int(event.fields[0]) for event in real.events if event.name == "to host"]
    alike = ([x for x in files if x.stat().st_size == size] for size in sizes)
    choices: list[Sequence[Path | None]] = [each if each else (None,) for each in alike]
    for chosen in islice(product(*choices), _MOST_TRIALS**3):
        named = list(filter(None, chosen))
        if named and len(set(named)) == len(named):
            yield chosen


def _starts_with(file: Path, head: bytes) -> bool:
    with file.open("rb") as content:
        return content.read(len(head)) == head


def _run_with(program: SampleProgram, case: str, files: Sequence[Path | None]) -> CaseRun:
    with scratch_folder() as folder:
        for number, file in enumerate(files):
            if file:
                (folder / str(number)).symlink_to(file)
        return program.run(case, "none", OPVET_RESULTS=str(folder))
