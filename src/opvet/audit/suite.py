"""Audit any mix of paths, by handing each to its target and then judging the scores."""

import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from opvet.audit.score import counted, score_tables, scores
from opvet.audit.target import Options, Target, file_of
from opvet.findings import UsageError
from opvet.suite import BAD, Case, Suite, Table, Task

TARGETS = [
    "opvet.audit.python.target:PythonFiles",
    "opvet.audit.ascend:KernelFiles",
    "opvet.audit.comparison:ComparisonFiles",
]
"""Each of these names a `Target`. They are asked in this order."""


@dataclass
class Audit(Suite):
    paths: list[str]
    options: Options
    least: float | None
    """This is the lowest score that passes, as a share. With None, no mutant may survive."""
    prepared: dict[str, Any] = field(default_factory=dict)
    """This holds the fields of each target that claimed a path, as plain data for the workers."""

    def prepare(self) -> None:
        for path in self.paths:
            if not file_of(path).exists():
                raise UsageError(f"{path} does not exist. Give a test file, or a folder of them.")
        targets, claimed = {}, set[str]()
        for name in TARGETS:
            free = [path for path in self.paths if path not in claimed or file_of(path).is_dir()]
            if not free:
                break
            target, taken = pkgutil.resolve_name(name).claim(free, self.options)
            if taken:
                targets[name] = target
                claimed.update(taken)
        for path in self.paths:
            if path not in claimed:
                raise UsageError(
                    f"{path} holds no test that can be audited. Give a test file, such as "
                    "test_add.py; a kernel is audited through the test that calls it."
                )
        for name, target in targets.items():
            target.prepare()
            self.prepared[name] = msgspec.to_builtins(target)

    def tasks(self) -> Iterator[Task]:
        for target in self._targets:
            yield from target.tasks()

    def close(self) -> None:
        with ExitStack() as stack:
            for target in self._targets:
                stack.callback(target.close)

    def conclude(self, cases: Sequence[Case]) -> bool:
        """Require a score for every file. A minimum score excuses survivors, and nothing else."""
        tried = [case for case in counted(cases) if case.status in ("passed", "failed")]
        excused = [case for case in cases if case.status == "known"] if tried else []
        unscored = _files_of(cases) - _files_of([*tried, *excused])
        complaints = [f"{file} could not be scored." for file in sorted(unscored)]
        for key, score in scores(cases).items():
            if self.least and score.share < self.least:
                name = "::".join(filter(None, key))
                complaints.append(f"{name} scores below {100 * self.least:g}%.")
        for complaint in complaints:
            print(complaint, file=sys.stderr)
        bad = [case for case in cases if case.status in BAD]
        if self.least is not None:
            bad = [case for case in bad if case.details.get("caught") is not False]
        return bool(tried) and not (complaints or bad)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        return score_tables(cases)

    @cached_property
    def _targets(self) -> list[Target]:
        return [
            msgspec.convert(fields, pkgutil.resolve_name(name))
            for name, fields in self.prepared.items()
        ]


def _files_of(cases: Sequence[Case]) -> set[Path]:
    return {file_of(case.id) for case in cases}
