"""Build kernel tests, and run their cases."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import SkipTest

from opvet.ascend.building import test_program
from opvet.ascend.layout import KernelTest, describe, find_tests
from opvet.ascend.messages import build_verdict
from opvet.ascend.scratch import data_copies, scratch
from opvet.files import shown
from opvet.findings import Mismatch, UsageError, Verdict
from opvet.suite import Share
from opvet.toolchain.build import Built, build
from opvet.toolchain.compiler import Compiler, all_compilers, find_compiler
from opvet.toolchain.gtest import STOP_AT_FIRST_FAILURE, CaseRun, GtestProgram


@dataclass(frozen=True)
class KernelOptions:
    """The options of the command line."""

    paths: list[str]
    includes: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    soc: str = ""
    timeout: float = 60


@dataclass(frozen=True)
class BuiltTest:
    file: str
    program: str = ""
    """It is empty if the file did not build."""
    log: str = ""
    data: dict[str, str] = field(default_factory=dict)
    """What is copied to each place in the scratch folder."""
    skipped: str = ""
    """Why the file was not built, if it was not."""


class KernelProgram:
    """One test file. It has its cases, or the `problem` that keeps it from having any."""

    def __init__(self, request: KernelOptions, built: BuiltTest, running: ExitStack) -> None:
        """`running` holds one started program at a time, since descriptors are few."""
        self.name, self._request, self._built = shown(built.file), request, built
        self._running, self._copies = running, {to: Path(x) for to, x in built.data.items()}
        self._program: GtestProgram | None = None
        self.cases: list[str] = []
        self.problem: Verdict | SkipTest | None = None
        try:
            with running, scratch(self._copies) as place:
                self.cases = list(self._started().list_cases(place.folder, place.environment))
        except (Verdict, SkipTest) as problem:
            self.problem = problem
        if not (self.cases or self.problem):
            self.problem = SkipTest("The preprocessor leaves out every case.")
        parts = (path.partition("::") for path in request.paths)
        named = [case for file, _, case in parts if case and Path(file).samefile(built.file)]
        if not self.problem and (unknown := set(named) - set(self.cases)):
            raise UsageError(f"{self.name} has no case {unknown.pop()}.")
        self.cases = named if named and not self.problem else self.cases

    def run(self, case: str, mutant: str = "", **settings: str) -> CaseRun:
        """`model/mutants.h` has the names of the mutants."""
        if mutant:
            settings |= {"OPVET_MUTANT": mutant, **STOP_AT_FIRST_FAILURE}
        with scratch(self._copies) as place:
            return self._started().run(case, place.folder, {**place.environment, **settings})

    def _started(self) -> GtestProgram:
        if self._built.skipped:
            raise SkipTest(self._built.skipped)
        if not self._built.program:
            raise build_verdict(self._built.log)
        if not self._program:
            self._running.close()
            self._program = GtestProgram(Path(self._built.program), self._request.timeout)
            self._running.callback(self._program.close)
            self._running.callback(setattr, self, "_program", None)
        return self._program


def launches_in(run: CaseRun) -> list[str]:
    """How each launch ended: "wrote", "idle" or "abandoned"."""
    return [event.fields[0] for event in run.events if event.name == "launch"]


def failed_commands(run: CaseRun) -> list[str]:
    return [event.fields[0] for event in run.events if event.name == "command"]


def ignored_failures(run: CaseRun) -> list[str]:
    """The commands that failed once the outputs were there to compare. `rm` compares nothing."""
    ends = [at for at, event in enumerate(run.events) if event.name == "launch"]
    later = failed_commands(replace(run, events=run.events[max(ends, default=0) :]))
    return [command for command in later if not command.startswith("rm ")]


def killed(run: CaseRun) -> bool:
    """Whether a run with a mutant failed for the mutant's sake: after a launch, not in one."""
    started = sum(event.name == "launching" for event in run.events)
    return bool(run.findings) and 0 < started == len(launches_in(run))


def build_tests(request: KernelOptions, share: Share | None = None) -> list[BuiltTest]:
    for folder in request.includes:
        if not Path(folder).is_dir():
            raise UsageError(f"-I {folder}: there is no such folder.")
    paths = [path.partition("::")[0] for path in request.paths]
    reasons, extra = find_tests(paths, request.soc, request.includes)
    files = (share or Share()).of(list(reasons), lambda file: file.name)
    options = request.soc, request.includes, request.defines
    tests = [describe(file, *options, extra) for file in files if not reasons[file]]
    compiler = find_compiler(gtest=True)
    results = _built(compiler, tests)
    # Tests are written for g++, and now and then hold something that only it accepts.
    failed = [test for test in tests if not results[test.file].path]
    doubtful = [x for x in failed if isinstance(build_verdict(results[x.file].log), Mismatch)]
    if doubtful and (other := next(all_compilers())) != compiler:
        results |= {file: each for file, each in _built(other, doubtful).items() if each.path}
    found = [BuiltTest(str(file), skipped=reasons[file]) for file in files if reasons[file]]
    for test in tests:
        built, data = results[test.file], {to: str(x) for to, x in data_copies(test).items()}
        found.append(BuiltTest(str(test.file), str(built.path or ""), built.log, data))
    return found


def _built(compiler: Compiler, tests: Sequence[KernelTest]) -> dict[Path, Built]:
    steps = {test.file: test_program(compiler, test) for test in tests}
    built = build(steps.values())
    return {file: built[step] for file, step in steps.items()}
