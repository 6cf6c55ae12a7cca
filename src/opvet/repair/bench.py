"""Run and audit the cases of one test file, as it is and with edits."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from unittest import SkipTest

from opvet.ascend.layout import has_cases
from opvet.ascend.running import KernelOptions, KernelProgram, build_tests, killed
from opvet.ascend.suite import judge_traced
from opvet.ascend.trace import Trace, Tracer
from opvet.audit.ascend import KernelBaseline, run_mutant
from opvet.audit.changes import IN_VALUES
from opvet.findings import Inconclusive, Verdict
from opvet.repair.mirror import Mirror
from opvet.repair.patch import Edit, edited
from opvet.suite import Notes

LEAST_SCORE = 0.85
"""A repair that kills a smaller share of the mutants is offered, but it does not pass."""


@dataclass(frozen=True)
class Result:
    """The verdict of `opvet kernel` on one case, which is None for a pass, and its traces."""

    verdict: Verdict | SkipTest | None
    tracer: Tracer

    @property
    def kinds(self) -> set[str]:
        findings = self.verdict.findings if isinstance(self.verdict, Verdict) else []
        return {each.kind for each in findings}

    @property
    def trace(self) -> Trace:
        return self.tracer.traces[""]

    def baseline(self) -> KernelBaseline:
        replays = Path(self.tracer.settings["OPVET_REPLAYS"])
        return KernelBaseline(self.tracer.program, self.tracer.case, replays)


@dataclass(frozen=True)
class Audit:
    """The mutants of one case by name, without the equivalent mutants."""

    killed: list[str] = field(default_factory=list)
    survivors: dict[str, str] = field(default_factory=dict)
    """The audit's advice for each mutant that survived."""
    ignored_outputs: list[str] = field(default_factory=list)
    """The outputs in which every change of the values survived."""

    @property
    def share(self) -> float:
        return len(self.killed) / (len(self.killed) + len(self.survivors) or 1)


class Bench:
    def __init__(
        self, request: KernelOptions, original: KernelProgram, running: ExitStack, folder: Path
    ) -> None:
        self.original, self._request, self._running = original, request, running
        self._folder, self._numbers = folder, count()
        self.mirror = Mirror(folder, Path(original.built.file).parent)

    def as_it_is(self, case: str) -> Result:
        return self._result(self.original, case)

    def with_edits(self, edits: Iterable[Edit], cases: Collection[str]) -> dict[str, Result]:
        """Build and run the cases with these edits. The results are valid until the next call."""
        self.mirror.hold(edited(edits))
        request, image = self._request, self.mirror.image
        named = (Path(each) for each in request.paths if Path(each).is_file())
        kernels = [each for each in named if not has_cases(each, request.includes)]
        file = image(self.original.built.file)
        paths = [str(file), *(str(image(each)) for each in kernels)]
        request = replace(request, paths=paths, includes=[str(image(x)) for x in request.includes])
        built = next(each for each in build_tests(request) if Path(each.file) == file)
        program = KernelProgram(request, built, self._running)
        return {case: self._result(program, case) for case in cases}

    def _result(self, program: KernelProgram, case: str) -> Result:
        (folder := self._folder / str(next(self._numbers))).mkdir()
        (replays := folder / "replays").mkdir()
        tracer = Tracer(program, case, folder, {"OPVET_KEEP": "1", "OPVET_REPLAYS": str(replays)})
        try:
            if program.problem:
                raise program.problem
            judge_traced(tracer, Notes())
        except (Verdict, SkipTest) as verdict:
            return Result(verdict, tracer)
        return Result(None, tracer)


def audit(result: Result, earlier: Audit | None = None) -> Audit:
    """Run a case's mutants. Those that `earlier` killed with fewer assertions are not run again."""
    baseline, found = result.baseline(), Audit(list(earlier.killed) if earlier else [])
    if problem := baseline.problem():
        return Audit([], dict.fromkeys(baseline.mutants, str(problem)))
    for name in earlier.survivors if earlier else baseline.mutants:
        try:
            outcome = run_mutant(name, [baseline], ask_all=False)
        except SkipTest:
            continue
        except Inconclusive as why:
            found.survivors[name] = str(why)
            continue
        if outcome.caught:
            found.killed.append(name)
        else:
            found.survivors[name] = outcome.advice
    return replace(found, ignored_outputs=_ignored_outputs(baseline, found))


def _ignored_outputs(baseline: KernelBaseline, found: Audit) -> list[str]:
    def changed_by(names: Iterable[str]) -> set[int]:
        mutants = (baseline.mutants[name] for name in names if name in baseline.mutants)
        return {serial for each in mutants if each.kind in IN_VALUES for serial in each.numbers}

    ignored = changed_by(found.survivors) - changed_by(found.killed)
    outputs = (event.fields for event in baseline.plain.events if event.name == "output")
    return list(dict.fromkeys(name for serial, name, *_ in outputs if int(serial) in ignored))


def kills(result: Result, names: Iterable[str]) -> int:
    """Return the number of these mutants that a case kills."""
    baseline = result.baseline()
    return sum(killed(baseline.under(name)) for name in names if name in baseline.mutants)
