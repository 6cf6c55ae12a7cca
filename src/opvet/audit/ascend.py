"""Ascend C gtest files. The host model plants each fault at run time, in the one build."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Self
from unittest import SkipTest

from opvet.ascend.layout import is_kernel_test, tests_in
from opvet.ascend.messages import model_findings, verdict_of
from opvet.ascend.running import (
    BuiltTest,
    KernelOptions,
    TestProgram,
    build_tests,
    killed,
    launches_in,
)
from opvet.ascend.source import SUFFIXES
from opvet.audit.ascend_faults import BY_VALUES_ALONE, KernelFault, advice, faults_in
from opvet.audit.target import Options, Outcome, Target, file_of, planted
from opvet.findings import Mismatch
from opvet.suite import Task
from opvet.toolchain.gtest import CaseRun

# Each test gets its own score, unless asking all of them would take longer than this.
_SECONDS_FOR_EACH = 5


@dataclass
class KernelFiles(Target):
    request: KernelOptions
    each: bool
    built: list[BuiltTest] = field(default_factory=list)

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        taken = [path for path in paths if _holds_tests(file_of(path), options.soc)]
        kernels = [path for path in paths if taken and _is_kernel(Path(path)) and path not in taken]
        files = [*taken, *kernels]
        request = KernelOptions(
            files, options.includes, options.defines, options.soc, options.timeout
        )
        return cls(request, options.each), files

    def prepare(self) -> None:
        self.built = build_tests(self.request)

    def tasks(self) -> Iterator[Task]:
        for built in self.built:
            program = TestProgram(self.request, built)
            if program.problem:
                yield Task.failing(program.name, program.problem)
                continue
            yield from self._tasks_of(program)

    def close(self) -> None:
        TestProgram.close_open()
        self._replays.cleanup()

    @cached_property
    def _replays(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="opvet-")

    def _tasks_of(self, program: TestProgram) -> Iterator[Task]:
        studies = []
        for case in program.cases:
            study = _Study(program, case, Path(tempfile.mkdtemp(dir=self._replays.name)))
            if problem := study.problem():
                yield Task.failing(f"{program.name}::{case}", problem)
            else:
                studies.append(study)
        cost = sum(study.seconds * len(study.faults) for study in studies)
        ask_all = self.each or cost < _SECONDS_FOR_EACH
        for name, fault in {
            name: x for study in studies for name, x in study.faults.items()
        }.items():
            able = [study for study in studies if name in study.faults]
            yield planted(program.name, "", name, fault.words, partial(_trial, name, able, ask_all))


class _Study:
    """One case, run as it is."""

    def __init__(self, program: TestProgram, case: str, replays: Path) -> None:
        self.case, self._program = case, program
        self._settings = {"OPVET_REPLAYS": str(replays)}
        started = time.monotonic()
        self.plain = program.run(case, "survey", settings=self._settings)
        self.seconds = time.monotonic() - started
        self.faults: dict[str, KernelFault] = faults_in(self.plain.events)

    def problem(self) -> Exception | None:
        launches = launches_in(self.plain)
        if "abandoned" in launches or (self.plain.findings and not launches):
            unmuted = self._program.run(self.case)
            return verdict_of(model_findings(unmuted.events) or unmuted.findings)
        if self.plain.findings:
            return Mismatch(*self.plain.findings)
        if self.plain.skipped:
            return SkipTest(self.plain.skipped)
        if "wrote" not in launches:
            return SkipTest("No kernel writes anything in this test, so no fault can be planted.")
        return None

    @cached_property
    def blind(self) -> CaseRun | None:
        """Its run with every output wrong, if it passes even that."""
        if self._run("none").findings:  # It needs its scripts to really run.
            self._settings = {}
        corrupted = self._run("corrupt")
        return None if killed(corrupted) else corrupted

    def under(self, name: str) -> CaseRun:
        """A test that is blind to its scripts' verdict need not wait for them."""
        return self._run(self.faults[name].setting, OPVET_SKIP_SCRIPTS="1" if self.blind else "")

    def may_differ(self, name: str) -> bool:
        """Whether other inputs may show a fault that the test's own do not."""
        fault, varied = self.faults[name], False
        if fault.kind not in BY_VALUES_ALONE:
            return True
        for level in "12":
            settings = {"OPVET_OTHER_DATA": level, "OPVET_SKIP_SCRIPTS": "1"}
            right, wrong = (_outcomes(self._run(x, **settings), 0) for x in ("none", fault.setting))
            if right != wrong:
                return True
            varied |= right != _outcomes(self.plain, 0)[: len(right)]
        return not varied

    def _run(self, fault: str, **more: str) -> CaseRun:
        # A fault may keep a kernel going for ever.
        return self._program.run(
            self.case, fault, 2 + 10 * self.seconds, {**self._settings, **more}
        )


def _trial(name: str, studies: list[_Study], ask_all: bool) -> Outcome:
    runs: dict[_Study, CaseRun] = {}
    for study in sorted(studies, key=lambda each: bool(each.blind)):
        runs[study] = study.under(name)
        if killed(runs[study]) and not ask_all:
            break
    tests = {study.case: killed(run) for study, run in runs.items()}
    if catcher := next((case for case, caught in tests.items() if caught), None):
        return Outcome(True, tests=tests if ask_all else {}, caught_by=catcher)
    felt = [study for study, run in runs.items() if any(_outcomes(run, 1))]
    if not felt:
        raise SkipTest("The fault reaches no output, or crashes the kernel before it can.")
    changed = [study for study in felt if _outcomes(runs[study], 0) != _outcomes(study.plain, 0)]
    if not changed and not any(study.may_differ(name) for study in felt[:2]):
        raise SkipTest("The fault changes nothing, on other inputs either.")
    study = (changed or felt)[0]
    said = advice(study.faults[name], study.plain.events, study.blind, bool(changed))
    return Outcome(False, said, tests if ask_all else {})


def _outcomes(run: CaseRun, part: int) -> list[str]:
    """For each launch: a digest of what it wrote, or whether the fault reached that."""
    return [event.fields[part] for event in run.events if event.name == "outcome"]


def _holds_tests(path: Path, soc: str) -> bool:
    return bool(tests_in(path, soc)) if path.is_dir() else is_kernel_test(path)


def _is_kernel(path: Path) -> bool:
    return path.suffix in SUFFIXES and path.is_file() and b"__aicore__" in path.read_bytes()
