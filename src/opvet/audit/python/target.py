"""Audit Python test files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from opvet.audit.python.baseline import FileBaseline, run_baseline
from opvet.audit.python.client import CLIENT
from opvet.audit.python.plugin import AuditedFile
from opvet.audit.python.tester import UNDECIDED, MutantTester
from opvet.audit.target import MOST_SCORED_ALONE, Options, Target, file_of, planted
from opvet.files import files_under, shown
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.optest.paddle_env import is_paddles_helper
from opvet.report.findings import finding_from_json
from opvet.runner.server import python_files_setting
from opvet.suite import Task


@dataclass
class PythonFiles(Target):
    files: list[AuditedFile]
    named: list[str]
    """The user named these files themselves, and not only a folder that holds them."""
    options: Options
    baselines: list[FileBaseline] = field(default_factory=list)

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        found = {path: _test_files(file_of(path)) for path in paths}
        chosen: dict[str, list[str]] = {}
        for path in paths:
            test = "".join(path.partition("::")[1:])
            for file in map(shown, found[path]):
                chosen.setdefault(file, []).append(file + test)
        files = [
            AuditedFile(file, [file] if file in tests else tests, options.ops, options.timeout)
            for file, tests in chosen.items()
        ]
        taken = [path for path in paths if found[path]]
        return cls(files, [shown(file_of(path)) for path in taken], options), taken

    def prepare(self) -> None:
        try:
            baselines = list(map(run_baseline, self.files))
            imported = [each for each in baselines if each.passed or each.unknown]
            for op in self.options.ops if imported else ():
                if all(op in baseline.unknown for baseline in imported):
                    raise UsageError(imported[0].unknown[op])
            self.baselines = list(filter(self._concerns_the_audit, baselines))
            if not self.baselines:
                raise UsageError(_uncalled(self.options.ops))
        except BaseException:
            self.close()
            raise

    def tasks(self) -> Iterator[Task]:
        for baseline in self.baselines:
            yield from self._unscored(baseline)
            yield from self._mutants(baseline)
        audited = {operator.name for each in self.baselines for operator in each.operators}
        for op in self.options.ops if audited else ():
            if op not in audited:
                yield _unchecked(f"{op}::(operator)", _uncalled([op]))

    def close(self) -> None:
        CLIENT.stop()

    def _concerns_the_audit(self, baseline: FileBaseline) -> bool:
        """With `--op`, leave out a folder's files that neither call nor name the function."""
        path, ops = baseline.file.path, self.options.ops
        if not ops or path in self.named:
            return True
        words = set(re.findall(r"\w+", Path(path).read_text("utf-8", "replace")))
        is_mentioned = any(re.split("[.:]", op)[-1] in words for op in ops)
        return is_mentioned or bool(baseline.operators or baseline.problems)

    def _unscored(self, baseline: FileBaseline) -> Iterator[Task]:
        path = baseline.file.path
        note = Finding("note", "This counts towards no score, and fails the audit.")
        for name, stored in baseline.problems.items():
            findings = list(map(finding_from_json, stored))
            verdict = Inconclusive if all(each.kind in UNDECIDED for each in findings) else Mismatch
            yield Task.failing(f"{path}::{name}", verdict(*findings, note))
        if baseline.operators or baseline.problems:
            return
        if self.options.ops:
            reason = _uncalled(self.options.ops)
        elif baseline.passed:
            reason = (
                "No test runs an OpTest's operator, an opvet check or a native kernel. "
                "Name the function under test with --op module.function."
            )
        else:
            reason = "The file has no test, or skips them all. `opvet run` on it tells why."
        yield _unchecked(f"{path}::(operator)", reason)

    def _mutants(self, baseline: FileBaseline) -> Iterator[Task]:
        units = {unit for operator in baseline.operators for unit in operator.units.values()}
        for operator in baseline.operators:
            is_cheap = len(units) <= MOST_SCORED_ALONE and not operator.is_swept
            scores_alone = self.options.each or is_cheap
            tester = MutantTester(baseline.file, operator, scores_alone)
            for plan in operator.plans:
                mutant, trial = plan.mutant, partial(tester.run_mutant, plan)
                yield planted(baseline.file.path, operator.name, mutant.name, mutant.words, trial)


def _unchecked(case: str, reason: str) -> Task:
    return Task.failing(case, Inconclusive(Finding("unchecked", reason)))


def _uncalled(ops: list[str]) -> str:
    return f"No passing test calls {' or '.join(ops)} and gets a tensor from it."


def _test_files(path: Path) -> list[Path]:
    files = list(files_under(path, [".py"]))
    if path.is_file() or not files:
        return files
    patterns = python_files_setting(path)
    tests = (file for file in files if any(map(file.match, patterns)))
    return [file for file in tests if not is_paddles_helper(file)]
