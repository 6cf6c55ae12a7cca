"""Audit Ascend C gtest files and samples. The model makes each mutant at run time."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self
from unittest import SkipTest

from opvet.ascend.direct.building import BuiltScenario, build_samples
from opvet.ascend.direct.layout import find_samples, holds_sample
from opvet.ascend.direct.running import SampleProgram, programs_of
from opvet.ascend.layout import SUFFIXES, is_kernel_test
from opvet.ascend.messages import model_findings, verdict_of
from opvet.ascend.running import (
    BuiltTest,
    KernelOptions,
    KernelProgram,
    build_tests,
    killed,
    launches_in,
)
from opvet.audit.ascend_mutants import BY_VALUES_ALONE, advice, mutants_in
from opvet.audit.target import MOST_SCORED_ALONE, Options, Outcome, Target, file_of, planted
from opvet.files import files_under, shown
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.process.cleanup import scratch_folder
from opvet.suite import Task
from opvet.toolchain.gtest import CaseRun


@dataclass
class KernelFiles(Target):
    request: KernelOptions
    each: bool
    built: list[BuiltTest] = field(default_factory=list)
    scenarios: list[BuiltScenario] = field(default_factory=list)

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        taken = [path for path in paths if _holds_tests(path, options.includes)]
        kernels = [path for path in paths if taken and _is_kernel(Path(path)) and path not in taken]
        files = [*taken, *kernels]
        request = KernelOptions(
            files, options.includes, options.defines, options.soc, options.timeout
        )
        return cls(request, options.each), files

    def prepare(self) -> None:
        samples, paths = find_samples(self.request)
        self.scenarios = build_samples(samples, self.request)
        for built in build_tests(replace(self.request, paths=paths)) if paths else ():
            # A kernel test for another chip stays, and fails the audit for want of a score.
            if built.skipped and not is_kernel_test(Path(built.file), self.request.includes):
                print(f"{shown(built.file)} is left out. {built.skipped}", file=sys.stderr)
            else:
                self.built.append(built)

    def tasks(self) -> Iterator[Task]:
        running = self._open.enter_context(ExitStack())
        for built in self.built:
            program = KernelProgram(self.request, built, running)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            else:
                yield from self._tasks_of(program)
        for sample in programs_of(self.scenarios, self.request.timeout):
            for case, problem in sample.problems.items():
                yield Task.failing(f"{sample.name}::{case}", problem)
            yield from self._tasks_of(self._open.enter_context(closing(sample)))

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _open(self) -> ExitStack:
        return ExitStack()

    def _tasks_of(self, program: KernelProgram | SampleProgram) -> Iterator[Task]:
        baselines = []
        for case in program.cases:
            try:
                baseline = KernelBaseline(program, case, self._open.enter_context(scratch_folder()))
                problem = baseline.problem()
            except Inconclusive as breakdown:  # A sample's script has broken down.
                problem = breakdown
            if problem:
                yield Task.failing(f"{program.name}::{case}", problem)
            else:
                baselines.append(baseline)
        ask_all = self.each or len(baselines) <= MOST_SCORED_ALONE
        mutants = {name: x for baseline in baselines for name, x in baseline.mutants.items()}
        for name, mutant in mutants.items():
            able = [baseline for baseline in baselines if name in baseline.mutants]
            trial = partial(run_mutant, name, able, ask_all)
            yield planted(program.name, "", name, mutant.words, trial)


class KernelBaseline:
    """This holds one case's run without a mutant, and makes its runs with one."""

    def __init__(self, program: KernelProgram | SampleProgram, case: str, replays: Path) -> None:
        self.case, self._program = case, program
        self._settings = {"OPVET_REPLAYS": str(replays)}
        self.plain = self._run("baseline")
        self.mutants = mutants_in(self.plain.events)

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
            return SkipTest("No kernel writes anything in this test, so it has no mutants.")
        if self._run("none").findings:  # It may need its scripts to really run.
            self._settings = {}
            if again := self._run("none").findings:
                message = "The test cannot be run twice, so every mutant would seem to be killed."
                return Inconclusive(Finding("unchecked", f"{message}\n  {again[0].message}"))
        return None

    @cached_property
    def blind(self) -> CaseRun | None:
        """This is the run with every output wrong, if the test passes even that."""
        corrupted = self._run("corrupt")
        return None if killed(corrupted) else corrupted

    def under(self, name: str) -> CaseRun:
        """Run under a mutant. A test that ignores its scripts' verdict need not wait for them."""
        return self._run(self.mutants[name].setting, OPVET_SKIP_SCRIPTS="1" if self.blind else "")

    def shows_on_other_data(self, name: str) -> bool | None:
        """Tell whether other inputs would show a mutant, or None if they cannot be varied."""
        mutant, varied = self.mutants[name], False
        if mutant.kind not in BY_VALUES_ALONE:
            return True
        for level in "12":
            settings = {"OPVET_OTHER_DATA": level, "OPVET_SKIP_SCRIPTS": "1"}
            right, wrong = (_digests(self._run(x, **settings)) for x in ("none", mutant.setting))
            if right != wrong:
                return True
            varied |= right != _digests(self.plain)[: len(right)]
        return False if varied else None

    def _run(self, mutant: str, **more: str) -> CaseRun:
        return self._program.run(self.case, mutant, **self._settings, **more)


def run_mutant(name: str, baselines: list[KernelBaseline], ask_all: bool) -> Outcome:
    runs: dict[KernelBaseline, CaseRun] = {}
    for baseline in sorted(baselines, key=lambda each: bool(each.blind)):
        runs[baseline] = baseline.under(name)
        if killed(runs[baseline]) and not ask_all:
            break
    tests = {baseline.case: killed(run) for baseline, run in runs.items()}
    if catcher := next((case for case, caught in tests.items() if caught), None):
        return Outcome(True, tests=tests if ask_all else {}, caught_by=catcher)
    felt = [baseline for baseline, run in runs.items() if _reaches_an_output(run)]
    if not felt and (stopped := [run.findings[0] for run in runs.values() if run.findings]):
        message = "The mutant stops the kernel before the test can see any output."
        raise Inconclusive(Finding("unchecked", f"{message}\n  {stopped[0].message}"))
    if not felt:
        raise SkipTest("The mutant reaches no output.")
    changed = [
        baseline for baseline in felt if _digests(runs[baseline]) != _digests(baseline.plain)
    ]
    if not changed:
        _require_visible(name, felt)
    baseline = (changed or felt)[0]
    said = advice(baseline.mutants[name], baseline.plain.events, baseline.blind, bool(changed))
    return Outcome(False, said, tests if ask_all else {})


def _require_visible(name: str, baselines: list[KernelBaseline]) -> None:
    """A mutant that changed no output survives only if other inputs would show it."""
    is_equivalent = True
    for baseline in baselines:
        if shows := baseline.shows_on_other_data(name):
            return
        is_equivalent &= shows is not None
    if is_equivalent:
        raise SkipTest("The mutant changes nothing, on other inputs either.")
    message = (
        "The mutant changes no output. It may be equivalent, but opvet cannot vary these inputs "
        "to find out.\n  Use random values of both signs, or list this case under [[known]]."
    )
    raise Inconclusive(Finding("unchecked", message))


def _digests(run: CaseRun) -> list[str]:
    """Return a digest of what each launch wrote."""
    return [event.fields[0] for event in run.events if event.name == "outcome"]


def _reaches_an_output(run: CaseRun) -> bool:
    return any(event.fields[1] for event in run.events if event.name == "outcome")


def _holds_tests(path: str, includes: list[str]) -> bool:
    if any(is_kernel_test(file, includes) for file in files_under(file_of(path), SUFFIXES)):
        return True
    return holds_sample(path, includes)


def _is_kernel(path: Path) -> bool:
    marks = b"__aicore__", b"__global__"
    return path.suffix in SUFFIXES and path.is_file() and any(x in path.read_bytes() for x in marks)
