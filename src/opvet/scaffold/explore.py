"""Try a draft's own tests on the real function, and keep what it shows them to be good for."""

import ast
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opvet.compare.precision import is_inexact, widen
from opvet.findings import Mismatch, UsageError, Verdict
from opvet.frameworks.call import Arguments
from opvet.scaffold.draft import TESTS, Draft
from opvet.scaffold.examples import Example, guesses, other_options, other_shapes
from opvet.scaffold.function import REQUIRED, Function
from opvet.scaffold.references import entries_of, formulas, namesakes

Attempt = Callable[[str, Callable[[], object]], BaseException | None]
"""Runs a named trial, and gives what it raised."""

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_TAKEN = ("options", "np", "torch", "paddle", "jax", "renamed")


class Crashed(Exception):
    """Stands for a trial that killed the process, or hung."""


@dataclass(frozen=True)
class Explorer:
    function: Function
    attempt: Attempt

    def draft(self, given: str) -> Draft:
        draft = self._with_boundaries(self._start(given))
        remarks = list(draft.remarks)
        chosen: dict[str, list[str]] = {test: [] for test in (*TESTS, "edges")}
        disputed: dict[str, dict[str, str]] = {test: {} for test in chosen}
        trials = [(test, name, [name]) for test in TESTS for name in draft.cases]
        for test, name, arguments in [*trials, ("edges", "plain", [])]:
            if test == "values" and not draft.reference:
                chosen[test].append(name)
                continue
            error = self._test(draft, test, *arguments)
            if name == "plain" and "nondeterministic" in _kinds(error):
                raise UsageError(str(error).replace("operator", self.function.path, 1))
            if _is_disagreement(error):
                disputed[test][name] = _first_line(error)
            elif isinstance(error, Crashed):
                remarks.append(f"test_{test} leaves out {name}, which crashed or hung.")
            if error is None or name in disputed[test]:
                chosen[test].append(name)
        if not (draft.reference or chosen["gradient"] or chosen["edges"]):
            raise UsageError(
                f"{self.function.path} runs, but has no known reference and no gradient that can "
                "be checked, so a test of it would prove nothing."
            )
        used = {name for names in chosen.values() for name in names}
        cases = {name: example for name, example in draft.cases.items() if name in used}
        return replace(draft, cases=cases, chosen=chosen, disputed=disputed, remarks=remarks)

    def _start(self, given: str) -> Draft:
        """A plain case that runs, with a reference that agrees if one can be found."""
        drafts = [*self._guessed(given), *([] if given else self._catalogued())]
        if not drafts:
            raise UsageError(
                f"No arguments were found that {self.function.path} takes and gives finite "
                'tensors for. Give some, as in --args "normal(6, 7), integers(0, 5, 6), -1".'
            )
        # Calls with floating tensors have gradients to check too.
        drafts.sort(key=lambda it: not re.search("normal|uniform|definite", str(it.cases["plain"])))
        for draft in drafts:
            if draft.reference and not self._test(draft, "values", "plain"):
                return self._symmetrised(draft)
        bare = replace(drafts[0], reference=None)
        for formula in formulas(bare.names):
            draft = replace(bare, reference=formula)
            # With no name to go by, agreeing on ordinary values is too little.
            if not (self._test(draft, "values", "plain") or self._test(draft, "edges")):
                remark = "The reference was chosen because it agrees. Make sure that it is meant."
                return replace(draft, remarks=[remark])
        return self._symmetrised(bare)

    def _symmetrised(self, draft: Draft) -> Draft:
        """A function of symmetric matrices defines its gradient for symmetric steps only."""
        first, documented = draft.names[0], (self.function.value.__doc__ or "")[:400]
        if not re.search("symmetric|hermitian", documented, re.I):
            return draft
        old, new = f"({first}, ", f"(({first} + {first}.T) / 2, "
        reference = draft.reference and draft.reference.replace(old, new)
        changed = replace(draft, operator=draft.operator.replace(old, new), reference=reference)
        helps = self._test(draft, "gradient", "plain") and not self._test(
            changed, "gradient", "plain"
        )
        return changed if helps else draft

    def _test(self, draft: Draft, test: str, *name: str) -> BaseException | None:
        label = f"{test} {name} of {draft.operator} against {draft.reference}"
        return self.attempt(label, lambda: draft.loaded()[f"test_{test}"](*name))

    def _guessed(self, given: str) -> Iterator[Draft]:
        for overload in self.function.overloads():
            required = [each for each in overload if each.default is REQUIRED]
            examples = [_parsed(given)] if given else list(guesses(required))
            count = len(examples[0].arguments)
            names = [_usable(each.name) for each in overload[:count]]
            names += [f"arg{at}" for at in range(len(names), count)]
            operator = f"{self.function.path}({', '.join(names)}, **options)"
            draft = self._running(Draft(self.function, names, operator), examples, must=bool(given))
            if draft:
                yield from (replace(draft, reference=it) for it in namesakes(self.function, names))
                yield draft
                return

    def _catalogued(self) -> Iterator[Draft]:
        for entry, operator in entries_of(self.function):
            draft = Draft(
                self.function, list(entry.example), operator, entry.ref, domain=entry.domain
            )
            if running := self._running(draft, [Example(list(entry.example.values()))]):
                yield running

    def _running(self, draft: Draft, examples: list[Example], must: bool = False) -> Draft | None:
        for dtype in _DTYPES[:2]:
            draft = replace(draft, dtype=dtype)
            scope = replace(draft, reference=None).loaded()
            for example in examples:
                if not (error := self._run(draft, scope, example, needs_elements=True)):
                    return replace(draft, cases={"plain": example})
        if must:
            raise UsageError(f"{draft.function.path}({example}) failed: {_first_line(error)}")
        return None

    def _with_boundaries(self, draft: Draft) -> Draft:
        scope, plain = replace(draft, cases={}).loaded(), draft.cases["plain"]
        cases, refusals = dict(draft.cases), {}

        def add(name: str, example: Example) -> None:
            if name not in cases:
                refusals[name] = self._run(draft, scope, example, needs_elements=name != "empty")
                if not refusals[name]:
                    cases[name] = example

        for name, example in other_shapes(plain):
            add(name, example)
        for dtype in _DTYPES[_DTYPES.index(draft.dtype) + 1 :]:
            add(dtype, replace(plain, options={**plain.options, "dtype": f'"{dtype}"'}))
        boundaries = list(refusals)
        parameters = [each for overload in self.function.overloads() for each in overload]
        for base in cases.get("high rank", plain), plain:
            for name, example in other_options(base, draft.names, parameters):
                add(name, example)
        remarks = draft.remarks + [
            f"The case {name} is left out, because it crashed or hung."
            for name, error in refusals.items()
            if isinstance(error, Crashed)
        ]
        if refused := [
            name
            for name in boundaries
            if name not in cases and not isinstance(refusals[name], Crashed)
        ]:
            remarks.append(f"The function does not take these cases: {', '.join(refused)}.")
        return replace(draft, cases=cases, remarks=remarks)

    def _run(
        self, draft: Draft, scope: dict[str, Any], example: Example, *, needs_elements: bool
    ) -> BaseException | None:
        def run() -> None:
            scope["random"].seed(0)
            arguments, options = eval(f"case({example})", scope)
            call = Arguments(partial(scope["operator"], **options), tuple(arguments)).bind()
            with call.isolated():
                outputs = list(call.run({}).values())
            finite = (np.isfinite(widen(it)).all() for it in outputs if is_inexact(it.dtype))
            if needs_elements and not (any(it.size for it in outputs) and all(finite)):
                raise ValueError("its result is empty, not finite, or not a tensor.")

        return self.attempt(f"{draft.operator} of {example} in {draft.dtype}", run)


def _is_disagreement(error: BaseException | None) -> bool:
    """A reference that returns less than the operator does is incomplete, and no witness."""
    return isinstance(error, Mismatch) and "structure" not in _kinds(error)


def _kinds(error: BaseException | None) -> list[str]:
    return [finding.kind for finding in error.findings] if isinstance(error, Verdict) else []


def _first_line(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0].rstrip(":")


def _usable(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in _TAKEN else name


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
