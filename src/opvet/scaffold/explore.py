"""Try a draft's own tests on the real function, and keep what it shows them to be good for."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.call import Call
from opvet.call.repeat import difference, randomness
from opvet.catalog.entry import FRAMEWORKS
from opvet.compare.precision import Array, is_inexact, widen
from opvet.findings import Mismatch, UsageError
from opvet.scaffold.draft import Draft
from opvet.scaffold.examples import Example, guesses, other_options, other_shapes
from opvet.scaffold.function import REQUIRED, TestedFunction
from opvet.scaffold.references import entries_of, formulas, namesakes

Attempt = Callable[[str, Callable[[], object]], BaseException | None]
"""Runs a named trial, and gives what it raised."""

_TESTS = ("values", "gradient", "edges")
# A remark quotes this much of an error's first line.
_QUOTED_CHARACTERS = 240
_DTYPES = ("float64", "float32", "float16", "bfloat16")
_TAKEN = ("options", "np", "renamed", *FRAMEWORKS)


class Crashed(Exception):
    """Stands for a trial that killed the process, or hung."""


class _NoValues(Exception):
    """The function took the arguments, but gave nothing that a test could check."""


_REFUSALS: dict[type, str] = {
    Crashed: "crashes or hangs on",
    _NoValues: "gives no finite values for",
}


@dataclass(frozen=True)
class Explorer:
    function: TestedFunction
    attempt: Attempt

    def draft(self, given: str) -> Draft:
        draft = self._with_boundaries(self._start(given))
        draft = draft.remarking(*_gaps(draft))
        chosen: dict[str, list[str]] = {test: [] for test in _TESTS}
        disputed: dict[str, dict[str, str]] = {test: {} for test in _TESTS}
        left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        for test in _TESTS:
            for name in ["plain"] if test == "edges" else draft.cases:
                is_skipped = test == "values" and not draft.reference
                error = None if is_skipped else self._test(draft, test, name)
                if _is_disagreement(error):
                    disputed[test][name] = _first_line(error)
                elif error:
                    left_out[test, _first_line(error)].append(name)
                    continue
                chosen[test].append(name)
        remarks = [
            f"test_{test} leaves out {', '.join(names)}: {reason}"
            for (test, reason), names in left_out.items()
        ]
        if not (draft.reference or chosen["gradient"] or chosen["edges"]):
            raise UsageError(
                f"{self.function.path} runs, but has no known reference and no gradient that can "
                f"be checked, so a test of it would prove nothing.\n  {remarks[0]}"
            )
        if disputed["edges"]:
            remarks.append("While test_edges is expected to fail, it shows no other fault.")
        return replace(draft, chosen=chosen, disputed=disputed).remarking(*remarks)

    def _start(self, given: str) -> Draft:
        """A plain case that runs, with a reference if one can be found."""
        refusals: Counter[str] = Counter()
        catalogued = [] if given else list(self._catalogued(refusals))
        drafts = [*self._guessed(given, refusals), *catalogued]
        if not drafts:
            reason = refusals.most_common(1)[0][0]
            if given:
                raise UsageError(f"{self.function.path}({given}) failed: {reason}")
            raise UsageError(
                f"No arguments were found that {self.function.path} takes and gives finite tensors "
                f"for. The commonest error was: {reason}\n"
                '  Give some, as in --args "normal(6, 7), integers(0, 5, 6), -1".'
            )
        # Calls with floating tensors have gradients to check too.
        drafts.sort(key=lambda it: not re.search("normal|uniform|definite", str(it.cases["plain"])))
        self._refuse_random(drafts[0])
        bare, doubted = replace(drafts[0], reference=None), []
        for draft in (draft for draft in drafts if draft.reference):
            if not (error := self._test(draft, "values")):
                return self._symmetrised(draft)
            if _is_disagreement(error):
                doubted.append(draft)
                bare = bare.remarking(f"{draft.reference} disagrees: {_first_line(error)}")
        # The catalogue's reference for this very function is no guess, so this is a fault.
        if vouched := [draft for draft in doubted if draft in catalogued]:
            return self._symmetrised(vouched[0])
        for formula in formulas(bare.names):
            draft = replace(bare, reference=formula)
            # With no name to go by, agreeing on ordinary values is too little.
            if not (self._test(draft, "values") or self._test(draft, "edges")):
                remark = "The reference was chosen because it agrees. Make sure that it is meant."
                return draft.remarking(remark)
        return self._symmetrised(bare)

    def _refuse_random(self, draft: Draft) -> None:
        """Results that vary even from one state of the random generators are a fault, to keep."""

        def run() -> None:
            call = _bound(draft.loaded(), draft.cases["plain"])
            first, second = _results(call), _results(call)
            repeats = not any(difference(name, first[name], second[name]) for name in first)
            if repeats and (finding := randomness(call)):
                raise Mismatch(finding)

        if isinstance(self.attempt(f"repeating {draft.operator}", run), Mismatch):
            raise UsageError(
                f"{self.function.path} is random. Write a function that seeds it, and name that."
            )

    def _symmetrised(self, draft: Draft) -> Draft:
        """A function of symmetric matrices defines its gradient for symmetric steps only."""
        first, documented = draft.names[0], (self.function.value.__doc__ or "")[:400]
        if not re.search("symmetric|hermitian", documented, re.I):
            return draft
        old, new = f"({first}, ", f"(({first} + {first}.T) / 2, "
        reference = draft.reference and draft.reference.replace(old, new)
        changed = replace(draft, operator=draft.operator.replace(old, new), reference=reference)
        helps = self._test(draft, "gradient") and not self._test(changed, "gradient")
        return changed if helps else draft

    def _test(self, draft: Draft, test: str, name: str = "plain") -> BaseException | None:
        label = f"{test} {name} of {draft.operator} against {draft.reference}"
        arguments = [] if test == "edges" else [name]
        return self.attempt(label, lambda: draft.loaded()[f"test_{test}"](*arguments))

    def _guessed(self, given: str, refusals: Counter[str]) -> Iterator[Draft]:
        for overload in self.function.overloads():
            required = [each for each in overload if each.default is REQUIRED]
            examples = [_parsed(given)] if given else list(guesses(required))
            count = len(examples[0].arguments)
            names = [f"{it.name}_" if it.name in _TAKEN else it.name for it in overload[:count]]
            names += [f"arg{at}" for at in range(len(names), count)]
            operator = f"{self.function.path}({', '.join(names)}, **options)"
            if draft := self._running(Draft(self.function, names, operator), examples, refusals):
                yield from (replace(draft, reference=it) for it in namesakes(self.function, names))
                yield draft
                return

    def _catalogued(self, refusals: Counter[str]) -> Iterator[Draft]:
        for entry, operator in entries_of(self.function):
            names, example = list(entry.example), Example(list(entry.example.values()))
            draft = Draft(self.function, names, operator, entry.ref, domain=entry.domain)
            if running := self._running(draft, [example], refusals):
                yield running

    def _running(
        self, draft: Draft, examples: list[Example], refusals: Counter[str]
    ) -> Draft | None:
        """The draft with the first example that runs. `refusals` counts why others do not."""
        for dtype in _DTYPES[:2]:
            draft = replace(draft, dtype=dtype)
            scope = replace(draft, reference=None).loaded()
            for example in examples:
                if not (error := self._run(draft, scope, example, needs_values=True)):
                    return replace(draft, cases={"plain": example})
                refusals[_first_line(error)] += 1
        return None

    def _with_boundaries(self, draft: Draft) -> Draft:
        scope, plain = replace(draft, cases={}).loaded(), draft.cases["plain"]
        cases = dict(draft.cases)
        refusals: dict[str, BaseException] = {}

        def add(name: str, example: Example, *, needs_values: bool) -> None:
            if name in cases:
                return
            if error := self._run(draft, scope, example, needs_values=needs_values):
                refusals[name] = error
            else:
                cases[name] = example

        # At another shape or dtype a NaN may be a fault, which a reference will tell.
        for name, example in other_shapes(plain):
            add(name, example, needs_values=not draft.reference and name != "empty")
        for dtype in _DTYPES[_DTYPES.index(draft.dtype) + 1 :]:
            example = replace(plain, options={**plain.options, "dtype": f'"{dtype}"'})
            add(dtype, example, needs_values=not draft.reference)
        parameters = [each for overload in self.function.overloads() for each in overload]
        for base in cases.get("high rank", plain), plain:
            for name, example in other_options(base, draft.names, parameters):
                add(name, example, needs_values=True)
        groups = defaultdict(list)
        for name in (name for name in refusals if name not in cases):
            groups[_REFUSALS.get(type(refusals[name]), "does not take")].append(name)
        remarks = (f"The function {how} these cases: {', '.join(groups[how])}." for how in groups)
        return replace(draft, cases=cases).remarking(*remarks)

    def _run(
        self, draft: Draft, scope: dict[str, Any], example: Example, *, needs_values: bool
    ) -> BaseException | None:
        def run() -> None:
            outputs = _results(_bound(scope, example)).values()
            finite = (np.isfinite(widen(it)).all() for it in outputs if is_inexact(it.dtype))
            if needs_values and not (any(it.size for it in outputs) and all(finite)):
                raise _NoValues("its result is empty, not finite, or not a tensor.")

        return self.attempt(f"{draft.operator} of {example} in {draft.dtype}", run)


def _bound(scope: dict[str, Any], example: Example) -> Call:
    scope["random"].seed(0)
    arguments, options = eval(f"case({example})", scope)
    return Arguments(partial(scope["operator"], **options), tuple(arguments)).bind()


def _results(call: Call) -> dict[str, Array]:
    with call.isolated():
        return {name: array.copy() for name, array in call.run({}).items()}


def _gaps(draft: Draft) -> Iterator[str]:
    """Say which parts of the function no case reaches."""
    body = ast.parse(draft.operator, mode="eval").body
    if not isinstance(body, ast.Call):
        yield "`operator` keeps only a part of the function's result. The rest is unchecked."
    call = next(node for node in ast.walk(body) if isinstance(node, ast.Call))
    passed = {"name", *(keyword.arg for keyword in call.keywords)}
    passed.update(option for example in draft.cases.values() for option in example.options)
    rest = [each for overload in draft.function.overloads() for each in overload[len(call.args) :]]
    optional = dict.fromkeys(each.name for each in rest if each.default is not REQUIRED)
    if unused := [name for name in optional if name not in passed]:
        yield f"No case passes these arguments: {', '.join(unused)}."


def _is_disagreement(error: BaseException | None) -> bool:
    """A reference that returns less than the operator does is incomplete, and no witness."""
    return isinstance(error, Mismatch) and all(each.kind != "structure" for each in error.findings)


def _first_line(error: BaseException | None) -> str:
    lines = str(error).strip().splitlines() or [repr(error)]
    return lines[0].rstrip(":")[:_QUOTED_CHARACTERS]


def _parsed(given: str) -> Example:
    try:
        call = ast.parse(f"call({given})", mode="eval").body
    except SyntaxError:
        call = None
    if not isinstance(call, ast.Call) or not call.args or call.keywords:
        raise UsageError(
            f'--args takes positional arguments, such as "normal(6, 7), -1", not {given!r}.'
        )
    return Example(list(map(ast.unparse, call.args)))
