"""Build kernel tests, and run their cases."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import SkipTest

from opvet.ascend.building import test_inputs
from opvet.ascend.chips import DEFAULT_SOC, Chip, architectures, chip_named
from opvet.ascend.host.building import second_compiler
from opvet.ascend.host.messages import host_build_verdict
from opvet.ascend.host.server import platform_setting
from opvet.ascend.host.sources import HostSources
from opvet.ascend.host.tests import HostTest
from opvet.ascend.layout import (
    KernelTest,
    describe,
    find_tests,
    folders_of_test,
    is_tiling_test,
    operator_of,
)
from opvet.ascend.messages import faults_and_remarks
from opvet.ascend.missing_dtypes import inferred_dtypes
from opvet.ascend.scratch import Scratch, data_copies, scratch
from opvet.files import shown
from opvet.findings import Finding, UsageError, Verdict
from opvet.suite import Share
from opvet.toolchain.build import Built, build
from opvet.toolchain.compiler import Compiler, find_compiler
from opvet.toolchain.gtest import STOP_AT_FIRST_FAILURE, CaseRun, GtestProgram, link_tests
from opvet.toolchain.steps import Step


@dataclass(frozen=True)
class KernelOptions:
    """The options of `opvet kernel`."""

    paths: list[str]
    includes: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    soc: str = ""
    timeout: float = 60

    @property
    def chip(self) -> Chip:
        return chip_named(self.soc or DEFAULT_SOC)

    @property
    def folders(self) -> list[Path]:
        """The header folders that `-I` names, as absolute paths."""
        return [Path(each).resolve() for each in self.includes]

    def require_folders(self) -> None:
        for folder in self.includes:
            if not Path(folder).is_dir():
                raise UsageError(f"-I {folder}: there is no such folder.")


@dataclass(frozen=True)
class BuiltTest:
    """The outcome of building one gtest file, in a form that can be sent to a worker."""

    file: str
    program: str = ""
    """The path of the executable. It is empty if the file did not build."""
    log: str = ""
    data: dict[str, str] = field(default_factory=dict)
    """The file or folder to copy to each place in the scratch folder."""
    skipped: str = ""
    """The reason that the file was not built. It is empty if it was built."""
    is_tiling: bool = False
    """Whether the file tests the operator's tiling, and launches no kernel."""
    environment: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The chips whose host code is missing from the program, by their architecture.
    """
    inferred: list[str] = field(default_factory=list)
    """The DTYPE_ flags that opvet inferred for the build."""


class KernelProgram:
    """A built test file. It has either cases, or a `problem` that keeps it from running."""

    def __init__(self, request: KernelOptions, built: BuiltTest, running: ExitStack) -> None:
        """All programs share `running`, which keeps one of them started, to save descriptors."""
        self.name, self._request, self.built = shown(built.file), request, built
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
        self.all_cases = self.cases
        self.cases = named if named and not self.problem else self.cases

    def run(self, case: str, mutant: str = "", **settings: str) -> CaseRun:
        """Run a case in a new scratch folder. `model/mutants.h` lists the names of mutants."""
        if mutant:
            settings |= {"OPVET_MUTANT": mutant, **STOP_AT_FIRST_FAILURE}
        with self.scratch() as place:
            return self.run_in(place, case, **settings)

    def scratch(self) -> AbstractContextManager[Scratch]:
        return scratch(self._copies)

    def run_in(self, place: Scratch, case: str, **settings: str) -> CaseRun:
        return self._started().run(case, place.folder, {**place.environment, **settings})

    @property
    def timeout(self) -> float:
        return self._request.timeout

    def _started(self) -> GtestProgram:
        if self.built.skipped:
            raise SkipTest(self.built.skipped)
        if not self.built.program:
            raise host_build_verdict(self.built.log)
        if not self._program:
            self._running.close()
            path, timeout = Path(self.built.program), self._request.timeout
            self._program = GtestProgram(path, timeout, self.built.environment)
            self._running.callback(self._program.close)
            self._running.callback(setattr, self, "_program", None)
        return self._program


def launches_in(run: CaseRun) -> list[str]:
    """Return how each launch ended: "wrote", "idle" or "abandoned"."""
    return [event.fields[0] for event in run.events if event.name == "launch"]


def findings_of(run: CaseRun) -> tuple[list[Finding], list[Finding]]:
    """Return the model's faults followed by the test's own failures, and the model's notes.

    If the model abandoned a launch, the test's failures only follow from that, and are left out.
    """
    faults, remarks = faults_and_remarks(run.events)
    if faults and "abandoned" in launches_in(run):
        return faults, remarks
    return [*faults, *run.findings], remarks


def failed_commands(run: CaseRun) -> list[str]:
    return [event.fields[0] for event in run.events if event.name == "command"]


def ignored_failures(run: CaseRun) -> list[str]:
    """Return the commands that failed after the last launch, apart from `rm`."""
    ends = [at for at, event in enumerate(run.events) if event.name == "launch"]
    later = failed_commands(replace(run, events=run.events[max(ends, default=0) :]))
    return [command for command in later if not command.startswith("rm ")]


def killed(run: CaseRun) -> bool:
    """Return whether the test caught a mutant, by failing after a launch and not during one."""
    started = sum(event.name == "launching" for event in run.events)
    return bool(run.findings) and 0 < started == len(launches_in(run))


def build_tests(
    request: KernelOptions, share: Share | None = None, with_tiling: bool = False
) -> list[BuiltTest]:
    """Build the gtest files that the paths name.

    `with_tiling` includes tiling tests.

    A file that fails to build is tried again with inferred dtypes, and then with g++.
    """
    request.require_folders()
    paths = [path.partition("::")[0] for path in request.paths]
    reasons, extra = find_tests(paths, request.soc, request.includes, with_tiling)
    files = (share or Share()).of(list(reasons), lambda file: file.name)
    plans = [_plan(request, file, extra, with_tiling) for file in files if not reasons[file]]
    compiler = find_compiler(gtest=True)
    results = _built(compiler, plans)
    plans = [plan.with_missing_dtypes(results[plan.file]) for plan in plans]
    results |= _built(compiler, [plan for plan in plans if plan.inferred])
    failed = [plan for plan in plans if not results[plan.file].path]
    retries = {plan.file: second_compiler(compiler, results[plan.file].log) for plan in failed}
    for other in filter(None, set(retries.values())):
        again = _built(other, [plan for plan in failed if retries[plan.file]])
        results |= {file: each for file, each in again.items() if each.path}
    skipped = [BuiltTest(str(file), skipped=reasons[file]) for file in files if reasons[file]]
    return [*skipped, *(plan.outcome(results[plan.file]) for plan in plans)]


@dataclass(frozen=True)
class _TestBuild:
    """The kernel's part and the host's part of one test file. Either may be absent."""

    file: Path
    kernel: KernelTest | None
    host: HostTest | None
    inferred: Sequence[str] = ()

    def with_missing_dtypes(self, built: Built) -> "_TestBuild":
        if built.path or not self.kernel or not (flags := inferred_dtypes(self.kernel, built.log)):
            return self
        kernel = replace(self.kernel, defines=[*self.kernel.defines, *flags])
        return replace(self, kernel=kernel, inferred=flags)

    def inputs(self, compiler: Compiler) -> Sequence[str | Step]:
        if self.kernel:
            return test_inputs(compiler, self.kernel, self.host)
        return [self.host.compile(compiler)] if self.host else []

    def outcome(self, built: Built) -> BuiltTest:
        data = {to: str(x) for to, x in data_copies(self.kernel).items()} if self.kernel else {}
        test = BuiltTest(str(self.file), str(built.path or ""), built.log, data)
        test = replace(test, inferred=list(self.inferred))
        if not self.host:
            return test
        sources = self.host.sources
        others = {
            str(x.architecture): x.family
            for x in architectures().values()
            if sources.lacks_code_for(x)
        }
        environment = platform_setting(sources.chip)
        return replace(test, is_tiling=not self.kernel, environment=environment, left_out=others)


def _plan(
    request: KernelOptions, file: Path, extra: Sequence[Path], with_tiling: bool
) -> _TestBuild:
    kernel = None
    if not (with_tiling and is_tiling_test(file, request.includes)):
        kernel = describe(file, request.soc, request.includes, request.defines, extra)
    chip = kernel.chip if kernel else request.chip
    sources = HostSources(operator_of(file) or file.parent, chip, request.folders)
    defines = [f"-D{each}" for each in request.defines]
    host = HostTest(file, sources, folders_of_test(file, request.includes), defines)
    return _TestBuild(file, kernel, host if host.uses_host or not kernel else None)


def _built(compiler: Compiler, plans: Sequence[_TestBuild]) -> dict[Path, Built]:
    """Build everything at once, except the links of host code, which take several passes."""
    inputs = {plan.file: plan.inputs(compiler) for plan in plans}
    links = {x.file: link_tests(compiler, x.file.name, inputs[x.file]) for x in plans if not x.host}
    objects = [each for listed in inputs.values() for each in listed if isinstance(each, Step)]
    built = build([*links.values(), *objects])
    return {
        plan.file: plan.host.link(compiler, inputs[plan.file])
        if plan.host
        else built[links[plan.file]]
        for plan in plans
    }
