"""Build every file for every library, cutting out what fails until the rest loads."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import msgspec

from opvet.cppdiff.building import BackendSteps
from opvet.cppdiff.cuts import Cuts, Edits, Problem
from opvet.cppdiff.host import CaseOutput, LibraryHost, host
from opvet.cppdiff.sources import ComparisonSource
from opvet.cppdiff.symbols import Symbols
from opvet.findings import Finding, Place, UsageError
from opvet.toolchain.build import Built, build
from opvet.toolchain.compiler import all_compilers
from opvet.toolchain.diagnostics import Diagnostic, Position, first_errors, read_errors
from opvet.toolchain.events import user_places
from opvet.toolchain.gtest import LISTING, CaseRun
from opvet.toolchain.steps import Step

_KEPT_ERRORS = 3
_PLAINLY_WRONG = re.compile(r"^expected|^too (many|few)|^static.assert")
_ABOUT_CONSTEXPR = re.compile(r"const(expr|eval|init|ant)|literal type")


class BuiltModule(msgspec.Struct):
    """One test file, built for one library."""

    backend: str
    host: str = ""
    path: str = ""
    object_path: str = ""
    runnable: list[str] = []
    blocked: dict[str, list[Problem]] = {}
    """The cases whose own code does not build."""
    stubs: list[list[Problem]] = []
    """Why each function was cut, by the number that its stub reports."""
    dropped: list[Problem] = []
    """Includes and registrations that the cases run without."""
    broken: list[Problem] = []
    """Why nothing in the file builds."""
    crash: list[Finding] = []
    """How the module died while it was being loaded, if it did."""


class FileBuild:
    """The rounds of compiling and cutting that one file takes on one library."""

    def __init__(self, source: ComparisonSource, steps: BackendSteps, hooks: Edits) -> None:
        self.source = source
        self.module = BuiltModule(steps.backend.name)
        self.listed: dict[str, Place] = {}
        self._hooks = hooks
        self.begin(steps)

    def begin(self, steps: BackendSteps) -> None:
        self.done, self.module.broken = False, []
        self.steps, self.heavy = steps, steps.heavy_headers(self.source)
        self.cuts = Cuts(self.source, steps.has_header, self._hooks)
        self.rounds: list[list[Diagnostic]] = []

    def plan(self) -> Step:
        self._compiled = self.steps.compile(self.source, self.cuts.store(), self.heavy)
        self._linked = self.steps.module(self.source, self._compiled)
        return self._linked

    def take_build(self, built: dict[Step, Built], timeout: float) -> Future[CaseOutput] | None:
        """Cut what did not compile. If everything did, begin to list the cases."""
        header, linked = built[self.steps.header(self.heavy)], built[self._linked]
        if not (self.heavy or self.steps.lazy_vector):
            _require_prelude(self.module.backend, header)
        if header.path is None and self.heavy:
            self.heavy = ()
        elif linked.path is None:
            errors = [error for error in read_errors(linked.log) if error.position.file]
            if not self.cuts.disambiguate(errors):
                self.rounds.append(errors)
                self._cut(errors, first_errors(linked.log))
        else:
            self.module.path = str(linked.path)
            self.module.object_path = str(built[self._compiled].path)
            settings = {"OPVET_CHECK_SYMBOLS": "1", "OPVET_RUN": "0", "OPVET_RESULT_FILE": "-"}
            return self._host.submit(self.module.path, LISTING, timeout, settings)
        return None

    def take_listing(self, run: CaseRun) -> None:
        events = {event.name: event for event in run.events}
        if "unloadable" in events:
            undefined = self._host.undefined_symbols(self.module.path)
            symbols = Symbols(self.module.object_path)
            errors = symbols.link_errors(undefined, lambda file: bool(self.source.file(file)))
            self._cut(errors, events["unloadable"].fields[0].removeprefix(f"{self.module.path}: "))
        elif stub := events.get("unsupported"):  # A global's initialiser called what was cut.
            causes = list(self.cuts.units.values())[int(stub.fields[0])].problems
            if not self.cuts.blame_global(user_places(stub.raw[1]), causes):
                self.module.broken = causes
                self._finish()
        else:
            self.listed, self.module.crash = run.listed, run.findings
            self._finish()

    def problems_of(self, case: str, place: Place | None) -> list[Problem]:
        """Say why a case was cut, if it was."""
        found = self.source.unit_of(case, self.listed.get(case, place))
        if found and found[1] in self.cuts.units:
            return self.cuts.units[found[1]].problems
        # Another branch of an `#if` may define the same case for this library.
        branches = (cut for unit, cut in self.cuts.units.items() if unit.case == case and cut.whole)
        return next((cut.problems for cut in branches if case not in self.listed), [])

    @property
    def _host(self) -> LibraryHost:
        return host(self.module.backend, self.module.host)

    def _cut(self, errors: Sequence[Diagnostic], said: str) -> None:
        if not self.cuts.blame(errors):
            known = [Problem(x.position.file, x.position.line, x.message) for x in errors]
            self.module.broken = known[:_KEPT_ERRORS] or [Problem(self.source.path, 1, said)]
            self._finish()

    def _finish(self) -> None:
        self.done = True
        cuts = self.cuts
        self.module.stubs = [cut.problems for cut in cuts.units.values()]
        certain = [each for include, each in cuts.includes.items() if not include.directive.depth]
        for cut in cuts.units.values():
            if cut.whole and "AddGlobalTestEnvironment" in cut.file.words(cut.unit):
                self.module.broken = cut.problems  # Every case would run without its checks.
        macros = self.source.test_macros
        self.module.dropped = certain + [
            cut.problems[0]
            for unit, cut in cuts.units.items()
            if cut.whole and unit.name.isupper() and not unit.case and unit.name not in macros
        ]


def build_all(files: Sequence[Sequence[FileBuild]], timeout: float) -> None:
    """Finish every build. `files` holds each file's builds, one for each library.

    The libraries and most tests are written for g++, which accepts more than clang does. An error
    may be clang's alone if it is not about a missing name, and either lies in a library's own code
    or occurs with every library. Such a build starts again with g++. That is several times as
    slow, so the two most common disagreements are worked round with clang first.
    """
    jobs = [job for builds in files for job in builds]
    _start_hosts(jobs)
    _build_jobs(jobs, timeout, len(files))
    doubted = [job for builds in files for job in _at_odds_with_clang(builds)]
    _restart_with_gcc(doubted, len(files))
    _build_jobs(doubted, timeout, len(files))


def _start_hosts(jobs: Sequence[FileBuild]) -> None:
    """Build the hosts and the prelude before the files, since libraries may share their parts."""
    libraries = {job.module.backend: job.steps for job in jobs}
    preludes = {name: steps.header(()) for name, steps in libraries.items()}
    # With g++, a file that has heavy headers does not use the precompiled prelude.
    used = {job.module.backend for job in jobs if job.steps.compiler.is_clang or not job.heavy}
    built = build([*(preludes[name] for name in used), *(x.host for x in libraries.values())])
    for name, steps in libraries.items():
        if name in used:
            _require_prelude(name, built[preludes[name]])
        if built[steps.host].path is None:
            said = first_errors(built[steps.host].log)
            raise UsageError(f"No program can be linked with {name}:\n{said}")
        host(name, str(built[steps.host].path))
    for job in jobs:
        job.module.host = str(built[job.steps.host].path)


def _require_prelude(backend: str, prelude: Built) -> None:
    if prelude.path is None:
        said = first_errors(prelude.log)
        raise UsageError(f"GoogleTest does not compile with the flags for {backend}:\n{said}")


def _build_jobs(jobs: Sequence[FileBuild], timeout: float, files: int) -> None:
    """Give each library a thread, so that none waits for another's rounds."""
    names = dict.fromkeys(job.module.backend for job in jobs)
    groups = [[job for job in jobs if job.module.backend == name] for name in names]
    stop = Event()
    with ThreadPoolExecutor(len(groups) or 1) as threads:
        try:
            list(threads.map(lambda group: _rounds(group, timeout, files, stop), groups))
        finally:
            stop.set()


def _rounds(jobs: Sequence[FileBuild], timeout: float, files: int, stop: Event) -> None:
    while not stop.is_set() and (waiting := [job for job in jobs if not job.done]):
        built = build([job.plan() for job in waiting], stop)
        listings = [(job, job.take_build(built, timeout)) for job in waiting]
        for job, listing in listings:
            if listing:
                job.take_listing(listing.result()[0])
        for job in filter(_needs_lazy_vector, waiting):
            job.begin(BackendSteps(job.steps.compiler, job.steps.backend, lazy_vector=True))
        _restart_with_gcc(list(filter(_needs_gcc, waiting)), files)


def _restart_with_gcc(jobs: Sequence[FileBuild], files: int) -> None:
    if not (jobs and (gcc := next((x for x in all_compilers() if not x.is_clang), None))):
        return
    sharing = Counter(job.module.backend for job in jobs)
    for job in jobs:
        job.begin(BackendSteps(gcc, job.steps.backend))
        # g++ takes twice as long to precompile headers as to read them. That pays if files share
        # the result, or if this one is run alone, as it is while it is being edited.
        if files > 1 and sharing[job.module.backend] == 1:
            job.heavy = ()


def _is_doubtful(error: Diagnostic) -> bool:
    return not (_PLAINLY_WRONG.search(error.message) or error.name)


def _fails_in_library(job: FileBuild) -> bool:
    """Tell whether clang's last round began with a doubtful error that no test code asked for."""
    if not (job.steps.compiler.is_clang and job.rounds and job.rounds[-1]):
        return False
    first = job.rounds[-1][0]
    chain = (first.position, *first.requesters)
    return _is_doubtful(first) and not any(job.source.file(at.file) for at in chain)


def _needs_lazy_vector(job: FileBuild) -> bool:
    """Tell whether a library's header uses a `std::vector` of a type that is still incomplete."""
    if job.steps.lazy_vector or not _fails_in_library(job):
        return False
    first = job.rounds[-1][0]
    return "incomplete type" in first.message and first.position.file.endswith("/stl_vector.h")


def _needs_gcc(job: FileBuild) -> bool:
    if job.steps.lazy_vector:
        messages = (error.message for errors in job.rounds for error in errors)
        if job.module.broken or any(map(_ABOUT_CONSTEXPR.search, messages)):
            return True
    return _fails_in_library(job)


def _at_odds_with_clang(builds: Sequence[FileBuild]) -> list[FileBuild]:
    """Return a file's clang builds if they all have a doubtful error in the same place."""

    def doubts(job: FileBuild) -> set[Position]:
        """Only the first error on a line counts, since the others may follow from it."""
        leading = {each.position.line: each for errors in job.rounds[::-1] for each in errors[::-1]}
        return {each.position for each in leading.values() if _is_doubtful(each)}

    jobs = [job for job in builds if job.steps.compiler.is_clang]
    return jobs if jobs and set.intersection(*map(doubts, jobs)) else []
