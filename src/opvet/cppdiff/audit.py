"""Find the comparison cases that would agree whatever a library did.

Each file is built once more, with hooks, for the reference library. Mutants are then switched on
through the environment, one call at a time.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from opvet.cppdiff.backends import Backend
from opvet.cppdiff.differences import Side, differences, is_unstable
from opvet.cppdiff.hooks import CallHooks, CatchBlock, HookedCall
from opvet.cppdiff.plan import FilePlan, plan_files
from opvet.cppdiff.running import CaseRunner
from opvet.cppdiff.sources import ComparisonSource
from opvet.cppdiff.symbols import Symbols, is_constructor, named_after
from opvet.cppdiff.verdict import judge
from opvet.findings import Finding, Inconclusive, Place
from opvet.toolchain.outline import Unit
from opvet.toolchain.sources import SourceFile

# The values of `CallMutant` in hook.h: wrong values, shape or dtype, or no result; and no call.
_WRONG_RESULTS, _SKIP = (1, 2, 3, 4), 5
_DECIDING = {"if", "?", "switch", "while", "catch", "captureStdout", "writeString"}
_EXPECTS_A_THROW = re.compile(r"(EXPECT|ASSERT)_(ANY_)?THROW")
_COMPARES = re.compile(r'OPVET_RECORD|FileManerger|#\s*include\s*[<"](ATen|c10|torch)/')


class HookedFile(msgspec.Struct, frozen=True):
    """One file, ready for its audit."""

    plain: FilePlan
    hooked: FilePlan
    apis: list[str]
    folders: list[str]


def compares(source: ComparisonSource) -> bool:
    """Tell whether a GoogleTest file records results, or uses a library that can be compared."""
    return any(_COMPARES.search(file.code) for file in source.files)


def build_hooked(
    sources: Sequence[ComparisonSource], backend: Backend, timeout: float
) -> list[HookedFile]:
    plain = plan_files(sources, [backend], timeout)
    apis = [_apis(plan) for plan in plain]
    edits = [_hooks(source, names).edits for source, names in zip(sources, apis, strict=True)]
    hooked = plan_files(sources, [backend], timeout, edits)
    folders = [source.folders for source in sources]
    return [HookedFile(*each) for each in zip(plain, hooked, apis, folders, strict=True)]


def _apis(plan: FilePlan) -> list[str]:
    (module,) = plan.modules
    symbols = Symbols(module.object_path, plan.declared) if module.runnable else None
    found = {api for case in module.runnable if symbols for api in symbols.calls(case).values()}
    return sorted(api for api in found if not is_constructor(api) and "operator" not in api)


def _hooks(source: ComparisonSource, apis: Sequence[str]) -> CallHooks:
    return CallHooks(source, {api.rpartition("::")[2] for api in apis})


def _untried(place: Place, why: str) -> Inconclusive:
    advice = "Keep a library function's result in a variable, and record that."
    return Inconclusive(Finding("unchecked", f"{place}: {why}. {advice}", places=(place,)))


def _is_noticed(clean: Side, mutated: Side) -> bool:
    """Tell whether a case's records or assertions show a mutant. A crash does not count."""
    found = differences(clean, mutated) if mutated.seen.finished else []
    has_failed = any(each.kind == "assertion" for each in mutated.seen.trouble)
    return has_failed or any(not is_unstable(each, clean) for each in found)


class ComparisonAudit:
    def __init__(self, file: HookedFile, timeout: float) -> None:
        self._cases = file.plain.cases
        self._source = ComparisonSource(Path(file.plain.path), file.folders)
        self._hooks = _hooks(self._source, file.apis)
        self._plain = CaseRunner(file.plain, timeout)
        self._hooked = CaseRunner(file.hooked, timeout)

    def weaknesses(self, case: str) -> list[str]:
        """List the ways in which a case is too weak. If it fails or cannot be tried, raise that."""
        written = self._cases[case]
        try:
            judge(written, self._plain.run(case), [])
        except Inconclusive as verdict:
            if verdict.findings[0].kind != "unchecked":
                raise
            return [str(verdict)]
        home = self._source.unit_of(case, written.place)
        (clean,), (again,) = self._hooked.run(case), self._hooked.run(case)
        if not (clean.seen.finished and home):
            raise _untried(written.place, "the case does not build or finish with hooks in it")
        self._hooked.name_apis(case, clean)
        clean.seen.unstable = {each.key for each in differences(clean, again)}
        weaknesses = [*self._swallowed(clean)] or [*self._constant(clean, *home)]
        return weaknesses or self._independent(case, clean, *home)

    def tensor_functions(self) -> dict[str, dict[str, Side]]:
        """Find the tensor-returning functions that cases are named after, and run each case.

        A mutant makes a copy of the tensor, so these runs are made with a copy too.
        """
        found: dict[str, dict[str, Side]] = defaultdict(dict)
        for case, written in self._cases.items():
            home = self._source.unit_of(case, written.place)
            own = self._own_calls(range(len(self._hooks.calls)), *home) if home else {}
            for name in named_after(case, {call.name for call in own.values()}):
                (copied,), (again,) = (self._changed(case, name, "none") for _ in range(2))
                if copied.seen.finished and "tensor" in copied.trace.hooks:
                    copied.seen.unstable = {each.key for each in differences(copied, again)}
                    found[name][case] = copied
        return found

    def kills(self, case: str, copied: Side, function: str, change: str) -> bool | None:
        """Tell whether a case notices a change of a function's results, or None if none changed."""
        (mutated,) = self._changed(case, function, change)
        return _is_noticed(copied, mutated) if "mutated" in mutated.trace.hooks else None

    def _changed(self, case: str, function: str, change: str) -> list[Side]:
        return self._hooked.run(case, {"OPVET_CHANGE": f"{function} {change}"})

    def _own_calls(
        self, numbers: Iterable[int], file: SourceFile, unit: Unit
    ) -> dict[int, HookedCall]:
        calls, inside = (
            ((at, self._hooks.calls[at]) for at in numbers),
            range(unit.first, unit.last + 1),
        )
        return {at: call for at, call in calls if call.file is file and call.token in inside}

    def _swallowed(self, clean: Side) -> Iterator[str]:
        """Report each handler that ran, if it is empty or the exception skipped library calls."""
        for number in clean.trace.hooks.get("caught", ()):
            handler = self._hooks.handlers[number]
            skipped = self._skipped(handler, clean)
            if skipped or handler.is_empty:
                lost = f", so {', '.join(skipped)} never ran" if skipped else ""
                yield (
                    f"{handler.file.place(handler.token)}: this catch swallowed an exception"
                    f"{lost}. Any failure at all gives the same records. Use EXPECT_THROW "
                    "if the call should throw, or GTEST_SKIP() if it needs a device."
                )

    def _skipped(self, handler: CatchBlock, clean: Side) -> list[str]:
        """List the calls in a `try` block that never ran.

        In `a().b()`, the hook of `b` is entered before `a` throws, so the call trace is read too.
        """
        entered = clean.trace.hooks.get("entered", ())
        called = {api.rpartition("::")[2] for api, ran in clean.seen.apis.items() if ran}
        unrun = (
            f"{call.name}()"
            for number, call in reversed(list(enumerate(self._hooks.calls)))
            if call.file is handler.file and call.token in handler.tried
            if number not in entered or call.name not in called
        )
        return list(dict.fromkeys(unrun))

    def _constant(self, clean: Side, file: SourceFile, unit: Unit) -> Iterator[str]:
        words = file.tokens.words[unit.body : unit.last]
        helpers = {name.rpartition("::")[2] for name in self._source.declared}
        shifts = (at for at in range(len(words) - 3) if words[at : at + 2] == ["<", "<"])
        streamed = [words[at + 2 : at + 4] for at in shifts]
        literal = all(first[0] == '"' and second in "<;" for first, second in streamed)
        deciding = set(words) & (_DECIDING | helpers | self._source.checks)
        if streamed and literal and not (clean.seen.asserted or clean.seen.values or deciding):
            yield (
                f"{file.place(unit.first)}: the case records only string literals, so it shows no "
                "more than that it compiles and runs. Record a result, with OPVET_RECORD(...)."
            )

    def _independent(self, case: str, clean: Side, file: SourceFile, unit: Unit) -> list[str]:
        """Report a case whose records do not depend on the call under test.

        That is the call that the case is named after, or else any of the case's own calls.
        """
        calls = set(clean.trace.hooks.get("entered", ()))
        own = self._own_calls(sorted(calls), file, unit)
        named = named_after(case, {call.name for call in own.values()})
        suspects = {number: call for number, call in own.items() if not named or call.name in named}
        outcomes = []
        for number in suspects:
            outcomes.append(self._matters(case, clean, number))
            if outcomes[-1]:
                return []
        if not outcomes or None in outcomes:
            # A call that throws has no result to mutate, but a library that returned would fail.
            refused = any(value.kind == "refusal" for value in clean.seen.values.values())
            if refused or any(map(_EXPECTS_A_THROW.fullmatch, file.words(unit))):
                return []
            if any(self._matters(case, clean, number) for number in calls - suspects.keys()):
                return []
            raise _untried(file.place(unit.first), "no mutant fits the calls of this case")
        first = min(suspects.values(), key=lambda call: call.token)
        names = " or ".join(sorted({f"{call.name}()" for call in suspects.values()}))
        return [
            f"{file.place(first.token)}: the records stay the same when {names} gives a wrong "
            "result or does nothing. Record its effect, with OPVET_RECORD(...)."
        ]

    def _matters(self, case: str, clean: Side, number: int) -> bool | None:
        """Tell whether a mutant of this call is noticed, or None if none applies or one crashes."""
        finished = []
        for mutant in (_SKIP,) if self._hooks.calls[number].is_statement else _WRONG_RESULTS:
            (mutated,) = self._hooked.run(case, {"OPVET_MUTANT": f"{number} {mutant}"})
            is_mutated = number in mutated.trace.hooks.get("mutated", ())
            if is_mutated and _is_noticed(clean, mutated):
                return True
            if is_mutated or not mutated.seen.finished:
                finished.append(mutated.seen.finished)
        return False if finished and all(finished) else None
