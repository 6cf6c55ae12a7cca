"""Work out which cases each file has, and which of them each library can run."""

from collections.abc import Sequence
from itertools import zip_longest
from textwrap import dedent

import msgspec

from opvet.cppdiff.backends import Backend
from opvet.cppdiff.building import BackendSteps
from opvet.cppdiff.cuts import Edits, Problem
from opvet.cppdiff.pruning import BuiltModule, FileBuild, build_all
from opvet.cppdiff.sources import ComparisonSource, written_name
from opvet.findings import Place
from opvet.toolchain.compiler import find_compiler


class WrittenCase(msgspec.Struct, frozen=True):
    """What the source says of one case."""

    place: Place
    fingerprint: str
    can_fail: bool
    """Whether it has a check that leaves no trace when it holds, such as `if (wrong) FAIL()`."""
    statements: int
    quoted: str
    """The body of a case that records one call, since the record's label does not show the call."""


class FilePlan(msgspec.Struct, frozen=True):
    path: str
    cases: dict[str, WrittenCase]
    declared: list[str]
    modules: list[BuiltModule]


def plan_files(
    sources: Sequence[ComparisonSource],
    backends: Sequence[Backend],
    timeout: float,
    hooks: Sequence[Edits] = (),
) -> list[FilePlan]:
    compiler = find_compiler(gtest=True)
    libraries = [BackendSteps(compiler, backend) for backend in backends]
    files = [
        [FileBuild(source, steps, edits or {}) for steps in libraries]
        for source, edits in zip_longest(sources, hooks)
    ]
    build_all(files, timeout)
    return [plan_of(jobs) for jobs in files]


def plan_of(jobs: Sequence[FileBuild]) -> FilePlan:
    """Make the plan of one file from its finished builds."""
    source = jobs[0].source
    places = {name: place for job in reversed(jobs) for name, place in job.listed.items()}
    seen = set(map(written_name, places))
    for name, (file, token) in source.written.items():
        if name not in seen:
            places[name] = file.place(token)
    places |= _lost_macro_cases(jobs, set(places.values()))
    places = places or {"(file)": Place(source.path, 1)}  # Even a file with no case gets a verdict.
    for job in jobs:
        for name, place in places.items():
            if problems := job.module.broken or job.problems_of(name, place) or _lacks(job, name):
                job.module.blocked[name] = problems
            elif name in job.listed:
                job.module.runnable.append(name)
    ordered = sorted(places.items(), key=lambda item: (item[1].file, item[1].line))
    cases = {name: _written(source, name, place) for name, place in ordered}
    return FilePlan(source.path, cases, source.declared, [job.module for job in jobs])


def _lacks(job: FileBuild, case: str) -> list[Problem]:
    """Explain why a parameterised case is not listed, if the list of its values was cut."""
    if case in job.listed:
        return []
    suite = written_name(case).partition(".")[0]
    return [
        problem
        for unit, cut in job.cuts.units.items()
        if unit.name.startswith(("INSTANTIATE_", "TYPED_TEST_")) and suite in cut.file.words(unit)
        for problem in cut.problems
    ]


def _lost_macro_cases(jobs: Sequence[FileBuild], known: set[Place]) -> dict[str, Place]:
    """Name the macro-defined cases that compile on no library after their macro calls."""
    source, lost = jobs[0].source, {}
    for unit, cut in (item for job in jobs for item in job.cuts.units.items()):
        first, last = cut.file.place(unit.first), cut.file.place(unit.last)
        listed = any(x.file == first.file and first.line <= x.line <= last.line for x in known)
        if unit.name in source.test_macros and not listed:
            call = cut.file.tokens.words[unit.first : unit.body or unit.last + 1]
            lost["".join(call).removesuffix(";").replace("::", ":")] = first
    return lost


def _written(source: ComparisonSource, case: str, place: Place) -> WrittenCase:
    found = source.unit_of(case, place)
    words, quoted = found[0].words(found[1]) if found else [], ""
    if found and found[1].body and any(word.startswith("OPVET_RECORD_CALL") for word in words):
        tokens = found[0].tokens
        quoted = dedent(found[0].code[tokens.end(found[1].body) : tokens.starts[found[1].last]])
    can_fail = not source.checks.isdisjoint(words)
    return WrittenCase(place, source.fingerprint(case), can_fail, words.count(";"), quoted.strip())
