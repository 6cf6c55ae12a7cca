"""Python test files as a target of the audit."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self
from unittest import SkipTest

from opvet.audit.python.runner import RUNNER, Source
from opvet.audit.python.survey import Survey, survey
from opvet.audit.python.trial import Trials
from opvet.audit.target import Options, Target, file_of, planted
from opvet.files import shown
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.optest.paddle_env import is_paddles_helper
from opvet.suite import Task

# Asking every test about every fault takes time in proportion to their product.
# Unasked, it is done for up to so many tests that take up to so many seconds together.
_SCORED_ALONE = ((12, 0.2), (4, 2.0))
_NOT_THE_USERS = ("__pycache__", "node_modules", "build", "dist", "site-packages")


@dataclass
class PythonFiles(Target):
    sources: list[Source]
    named: list[str]
    """The files that were asked for themselves, and not found in a folder."""
    each: bool
    surveys: list[Survey] = field(default_factory=list)

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        chosen: dict[str, list[str]] = {}
        taken = []
        for path in paths:
            files = list(_test_files(file_of(path)))
            taken += [path] * bool(files)
            for file in files:
                test = "".join(path.partition("::")[1:])
                chosen.setdefault(shown(file), []).append(shown(file) + test)
        sources = [
            Source(file, [file] if file in tests else tests, options.ops, options.timeout)
            for file, tests in chosen.items()
        ]
        named = [shown(file_of(path)) for path in taken]
        return cls(sources, named, options.each), taken

    def prepare(self) -> None:
        try:
            self.surveys = [survey(source) for source in self.sources]
            imported = [each for each in self.surveys if each.passed or each.unknown]
            for op in self.sources[0].ops if imported else ():
                if all(op in each.unknown for each in imported):
                    raise UsageError(imported[0].unknown[op])
        except BaseException:
            self.close()
            raise

    def tasks(self) -> Iterator[Task]:
        for each in self.surveys:
            file = each.source.file
            for failure in each.failures:
                verdict = Inconclusive if failure.status == "inconclusive" else Mismatch
                note = Finding("note", "A test that fails as it is gets no score.")
                yield Task.failing(f"{file}::{failure.test}", verdict(*failure.findings, note))
            if each.passed and not (each.subjects or each.failures):
                yield Task.failing(f"{file}::(operator)", self._nothing_to_plant(each.source))
            units = {unit for subject in each.subjects for unit in subject.units.values()}
            small = any(len(units) <= n and each.seconds < s for n, s in _SCORED_ALONE)
            for subject in each.subjects:
                trials = Trials(each.source, subject, self.each or small)
                for plan in subject.plans:
                    trial, fault = partial(trials.outcome, plan), plan.fault
                    yield planted(file, subject.name, fault.name, fault.words, trial)
        audited = {subject.name for each in self.surveys for subject in each.subjects}
        for op in self.sources[0].ops if audited else ():
            if op not in audited:
                yield Task.failing(
                    f"{op}::(operator)", Inconclusive(Finding("unchecked", _uncalled(op)))
                )

    def close(self) -> None:
        RUNNER.stop()

    def _nothing_to_plant(self, source: Source) -> Exception:
        if source.ops:
            message = _uncalled(" or ".join(source.ops))
        else:
            message = (
                "No test runs an OpTest's operator, an opvet check or a native kernel. "
                "Name the function under test with --op module.function."
            )
        is_named = source.file in self.named
        return Inconclusive(Finding("unchecked", message)) if is_named else SkipTest(message)


def _uncalled(op: str) -> str:
    return f"No passing test calls {op} and gets a tensor from it."


def _test_files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield from [path] * (path.suffix == ".py")
    for folder, inner, names in os.walk(path):
        is_environment = "pyvenv.cfg" in names
        inner[:] = sorted(
            name
            for name in inner
            if not (is_environment or name[0] == "." or name in _NOT_THE_USERS)
        )
        files = (Path(folder, name) for name in sorted(names))
        for file in files:
            if (file.match("test_*.py") or file.match("*_test.py")) and not is_paddles_helper(file):
                yield file
