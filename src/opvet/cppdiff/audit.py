"""Which comparison cases would agree whatever a library did.

Each file is built once more, with taps, for the reference library. Faults are then switched on
through the environment, one call at a time.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from unittest import SkipTest

import msgspec

from opvet.cppdiff.backends import Backend
from opvet.cppdiff.differences import Side, differences, is_unstable
from opvet.cppdiff.plan import FilePlan, plan_files
from opvet.cppdiff.runner import Runner
from opvet.cppdiff.sources import ComparisonSource
from opvet.cppdiff.symbols import Symbols, is_constructor, named_after
from opvet.cppdiff.taps import Handler, Taps
from opvet.cppdiff.verdict import judge
from opvet.files import shown
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.suite import Notes, Task
from opvet.toolchain.outline import Unit
from opvet.toolchain.sources import SourceFile

# The values of `Fault` in tap.h.
_SPOILING, _SKIP = (1, 2, 3, 4), 5
_DECIDING = {"if", "?", "switch", "while", "catch", "OPVET_RECORD", "captureStdout", "writeString"}


class Tapped(msgspec.Struct, frozen=True):
    """One file, ready for its audit."""

    plain: FilePlan
    tapped: FilePlan
    apis: list[str]
    folders: list[str]


def build_tapped(
    sources: Sequence[ComparisonSource], backend: Backend, timeout: float
) -> list[Tapped]:
    plain = plan_files(sources, [backend], timeout)
    apis = [_apis(plan) for plan in plain]
    edits = [_taps(source, names).edits for source, names in zip(sources, apis, strict=True)]
    tapped = plan_files(sources, [backend], timeout, edits)
    folders = [source.folders for source in sources]
    return [Tapped(*each) for each in zip(plain, tapped, apis, folders, strict=True)]


def audit_tasks(files: Sequence[Tapped], timeout: float) -> Iterator[Task]:
    """One for each case. A weak case raises `Mismatch`, with findings of kind `survived`."""
    for file in files:
        audit = _FileAudit(file, timeout)
        for case in file.plain.cases:
            yield Task(f"{shown(file.plain.path)}::{case}", partial(audit.check, case))


def _apis(plan: FilePlan) -> list[str]:
    (module,) = plan.modules
    symbols = Symbols(module.object_path, plan.declared) if module.runnable else None
    found = {api for case in module.runnable if symbols for api in symbols.calls(case).values()}
    return sorted(api for api in found if not is_constructor(api) and "operator" not in api)


def _taps(source: ComparisonSource, apis: Sequence[str]) -> Taps:
    return Taps(source, {api.rpartition("::")[2] for api in apis})


class _FileAudit:
    def __init__(self, file: Tapped, timeout: float) -> None:
        self._file = file
        self._plain, self._tapped = Runner(file.plain, timeout), Runner(file.tapped, timeout)

    @cached_property
    def _source(self) -> ComparisonSource:
        return ComparisonSource(Path(self._file.plain.path), self._file.folders)

    @cached_property
    def _taps(self) -> Taps:
        return _taps(self._source, self._file.apis)

    def check(self, case: str, notes: Notes) -> None:
        written = self._file.plain.cases[case]
        try:
            judge(written, self._plain.run(case), [])
        except Inconclusive as verdict:
            if verdict.findings[0].kind != "unchecked":
                raise
            raise Mismatch(Finding("survived", verdict.findings[0].message)) from None
        home = self._source.unit_of(case, written.place)
        (clean,), (again,) = self._tapped.run(case), self._tapped.run(case)
        if not (clean.seen.finished and home):
            raise SkipTest("Faults cannot be planted in this case.")
        self._tapped.name_apis(case, clean)
        clean.seen.unstable = {each.key for each in differences(clean, again)}
        weaknesses = [*self._swallowed(clean)] or [*self._constant(clean, *home)]
        if weaknesses := weaknesses or self._independent(case, clean, *home):
            raise Mismatch(*(Finding("survived", each) for each in weaknesses))

    def _swallowed(self, clean: Side) -> Iterator[str]:
        """A handler is fair where the throwing call is all that is tried, and it says so."""
        for number in clean.trace.taps.get("caught", ()):
            handler = self._taps.handlers[number]
            skipped = self._skipped(handler, clean)
            if skipped or handler.is_empty:
                lost = f", so {', '.join(skipped)} never ran" if skipped else ""
                yield (
                    f"{handler.text.place(handler.token)}: this catch swallowed an exception"
                    f"{lost}. Any failure at all gives the same records. Use EXPECT_THROW or "
                    "OPVET_RECORD if the call should throw, or GTEST_SKIP() if it needs a device."
                )

    def _skipped(self, handler: Handler, clean: Side) -> list[str]:
        """In `a().b()` the tap of `b` is entered before `a` throws, so the trace decides too."""
        entered = clean.trace.taps.get("entered", ())
        called = {api.rpartition("::")[2] for api, ran in clean.seen.apis.items() if ran}
        return list(
            dict.fromkeys(
                f"{site.name}()"
                for number, site in reversed(list(enumerate(self._taps.sites)))
                if site.text is handler.text and site.token in handler.tried
                if number not in entered or site.name not in called
            )
        )

    def _constant(self, clean: Side, text: SourceFile, unit: Unit) -> Iterator[str]:
        words = text.tokens.words[unit.body : unit.last]
        helpers = {name.rpartition("::")[2] for name in self._source.declared}
        streamed = [
            words[at + 2 : at + 4]
            for at in range(len(words) - 3)
            if words[at : at + 2] == ["<", "<"]
        ]
        literal = all(first[0] == '"' and second in "<;" for first, second in streamed)
        if (
            streamed
            and literal
            and not (
                clean.seen.asserted or set(words) & (_DECIDING | helpers | self._source.checks)
            )
        ):
            yield (
                f"{text.place(unit.first)}: the case records only string literals, so it shows no "
                "more than that it compiles and runs. Record a result, with OPVET_RECORD(...)."
            )

    def _independent(self, case: str, clean: Side, text: SourceFile, unit: Unit) -> list[str]:
        """The call under test is the one that the case is named after, or else any of its own."""
        sites = {number: self._taps.sites[number] for number in clean.trace.taps.get("entered", ())}
        own = {
            n: x for n, x in sites.items() if x.text is text and unit.first <= x.token <= unit.last
        }
        named = named_after(case, {site.name for site in own.values()})
        suspects = {number: site for number, site in own.items() if not named or site.name in named}
        outcomes = []
        for number in suspects:
            outcomes.append(self._matters(case, clean, number))
            if outcomes[-1]:
                return []
        if not outcomes or None in outcomes:
            if any(self._matters(case, clean, number) for number in sites.keys() - suspects):
                return []
            raise SkipTest("No fault can be planted in the calls of this case.")
        first = min(suspects.values(), key=lambda site: site.token)
        names = " or ".join(sorted({f"{site.name}()" for site in suspects.values()}))
        return [
            f"{text.place(first.token)}: the records stay the same when {names} gives a wrong "
            "result or does nothing. Record its effect, with OPVET_RECORD(...)."
        ]

    def _matters(self, case: str, clean: Side, number: int) -> bool | None:
        """None if nothing can be said: no fault fits the call, or one breaks the case."""
        finished = []
        for fault in (_SKIP,) if self._taps.sites[number].is_statement else _SPOILING:
            (faulty,) = self._tapped.run(case, {"OPVET_FAULT": f"{number} {fault}"})
            if any(each.kind == "assertion" for each in faulty.seen.trouble):
                return True
            if not faulty.seen.finished:
                finished.append(False)
            elif number in faulty.trace.taps.get("planted", ()):
                if any(not is_unstable(each, clean) for each in differences(clean, faulty)):
                    return True
                finished.append(True)
        return False if finished and all(finished) else None
