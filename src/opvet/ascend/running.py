"""Build kernel tests, and run their cases."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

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
    """From the command line."""

    paths: list[str]
    includes: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    soc: str = ""
    timeout: float = 60


@dataclass(frozen=True)
class BuiltTest:
    file: str
    extra: list[str]
    program: str
    """Empty if it did not build."""
    log: str


class TestProgram:
    """One test file. It has its cases, or the `problem` that keeps it from having any."""

    __test__ = False  # Not one of pytest's.
    _latest: ClassVar["TestProgram | None"] = None

    def __init__(self, request: KernelOptions, built: BuiltTest) -> None:
        self.name, self._request, self._built = shown(built.file), request, built
        self._program: GtestProgram | None = None
        self.cases: list[str] = []
        self.problem: Verdict | None = None
        try:
            with closing(self):
                self.cases = list(self._started().cases)
        except Verdict as verdict:
            self.problem = verdict
        parts = (path.partition("::") for path in request.paths)
        named = [case for file, _, case in parts if case and Path(file).samefile(built.file)]
        if not self.problem and (unknown := set(named) - set(self.cases)):
            raise UsageError(f"{self.name} has no case {unknown.pop()}.")
        self.cases = named if named and not self.problem else self.cases

    def run(
        self,
        case: str,
        fault: str = "",
        timeout: float | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> CaseRun:
        """`fault` is planted by the model; `model/faults.h` has its names."""
        planted = {"OPVET_FAULT": fault, **STOP_AT_FIRST_FAILURE} if fault else {}
        program = self._started()
        program.timeout = timeout or self._request.timeout
        with scratch(self._copies) as place:
            return program.run(
                case, place.folder, {**place.environment, **planted, **(settings or {})}
            )

    @classmethod
    def close_open(cls) -> None:
        """Files run in turn, and a folder may hold more of them than there are descriptors."""
        if cls._latest:
            cls._latest.close()

    def close(self) -> None:
        if self._program:
            self._program.close()
        self._program = None

    @cached_property
    def _copies(self) -> dict[str, Path]:
        extra = [Path(each) for each in self._built.extra]
        return data_copies(_described(self._request, Path(self._built.file), extra))

    def _started(self) -> GtestProgram:
        if not self._built.program:
            raise build_verdict(self._built.log)
        if not self._program:
            self.close_open()
            self._program = GtestProgram(Path(self._built.program), self._request.timeout)
            TestProgram._latest = self
        return self._program


def launches_in(run: CaseRun) -> list[str]:
    """How each ended: "wrote", "idle" or "abandoned"."""
    return [event.fields[0] for event in run.events if event.name == "launch"]


def failed_commands(run: CaseRun) -> list[str]:
    return [event.fields[0] for event in run.events if event.name == "command"]


def killed(run: CaseRun) -> bool:
    """Whether a run with a planted fault failed for its sake: after a launch, and not in one."""
    started = sum(event.name == "launching" for event in run.events)
    return bool(run.findings) and 0 < started == len(launches_in(run))


def build_tests(request: KernelOptions, share: Share | None = None) -> list[BuiltTest]:
    for folder in request.includes:
        if not Path(folder).is_dir():
            raise UsageError(f"-I {folder}: there is no such folder.")
    files, extra = find_tests([path.partition("::")[0] for path in request.paths], request.soc)
    files = (share or Share()).of(files, lambda file: file.name)
    tests = [_described(request, file, extra) for file in files]
    compiler = find_compiler(gtest=True)
    results = _built(compiler, tests)
    # Tests are written for g++, and now and then hold something that only it accepts.
    doubtful = [
        test
        for test in tests
        if not results[test.file].path
        and isinstance(build_verdict(results[test.file].log), Mismatch)
    ]
    if doubtful and (other := next(all_compilers())) != compiler:
        results |= {file: each for file, each in _built(other, doubtful).items() if each.path}
    return [
        BuiltTest(str(file), [str(each) for each in extra], str(built.path or ""), built.log)
        for file, built in results.items()
    ]


def _described(request: KernelOptions, file: Path, extra: Sequence[Path]) -> KernelTest:
    return describe(file, request.soc, request.includes, request.defines, extra)


def _built(compiler: Compiler, tests: Sequence[KernelTest]) -> dict[Path, Built]:
    steps = {test.file: test_program(compiler, test) for test in tests}
    built = build(steps.values())
    return {file: built[step] for file, step in steps.items()}
