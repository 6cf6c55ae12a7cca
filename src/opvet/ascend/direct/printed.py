"""What a check says, where it only prints its verdict.

No word is taken to mean a pass or a failure. The sample runs with every output wrong, and with the
values that its data script expects in their place. Lines that only the first run prints are its
complaints, and lines that only the second prints are its approval.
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
# Enough for three outputs of one size, in every order.
_MOST_TRIALS = 6


def lines_only_in(output: str, other: str) -> list[str]:
    """Lines count as the same if only their numbers differ."""
    others = _forms(other)
    return [line for form, line in _forms(output).items() if form not in others]


def complaint(program: SampleProgram, case: str, real: CaseRun, wrong: CaseRun) -> str:
    """The line with which the sample rejects the real output, if it can be told that it does."""
    choices = islice(_expected_files(program, case, real), _MOST_TRIALS)
    trials = (_run_with(program, case, files) for files in choices)
    return complaint_in(real.output, wrong.output, [x.output for x in trials if not x.findings])


def complaint_in(real: str, wrong: str, trials: Sequence[str]) -> str:
    """Each trial paired files with outputs. The one least like the wrong run paired them right."""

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
    """The first line of each form."""
    forms: dict[str, str] = {}
    for line in filter(None, map(str.strip, output.splitlines())):
        forms.setdefault(_form(line), line)
    return forms


def _expected_files(
    program: SampleProgram, case: str, real: CaseRun
) -> Iterator[Sequence[Path | None]]:
    """For each copy to the host, a file of its size that the device was not given."""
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
