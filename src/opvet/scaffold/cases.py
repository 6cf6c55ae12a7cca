"""Vary the plain call, and keep the other shapes, dtypes and options that the function accepts."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from inspect import Parameter

from opvet.call.options import AXIS, TensorGuess, is_of_the_values, other_values
from opvet.call.repeat import difference
from opvet.scaffold.draft import Draft
from opvet.scaffold.examples import Example, other_forms, shapes_in
from opvet.scaffold.function import REQUIRED
from opvet.scaffold.trials import Attempt, Crashed, NoValues, Results, Trials

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_REFUSALS: dict[type, str] = {
    Crashed: "crashes or hangs on",
    NoValues: "gives no finite values for",
}


def with_cases(draft: Draft, attempt: Attempt) -> Draft:
    finder = _CaseFinder(Trials(draft, attempt))
    finder.add_forms()
    finder.add_integers()
    finder.add_options()
    finder.add_all_tensors()
    return replace(draft, cases=finder.cases).with_remarks(*finder.remarks())


class _CaseFinder:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._draft, self._function = trials, trials.draft, trials.draft.function
        self._plain = self._draft.cases["plain"]
        self.cases = {"plain": self._plain}
        self._refusals: dict[str, BaseException] = {}
        self._effective: list[Example] = []
        """Each of these examples has an option that changes the result."""

    def add_forms(self) -> None:
        """Add other shapes and dtypes. One that gives NaN stays, since that may be a fault."""
        has_strides = bool(self._function.spelling.view)
        forms = list(other_forms(self._plain, has_strides))
        for dtype in _DTYPES[_DTYPES.index(self._draft.dtype) + 1 :]:
            forms.append((dtype, self._plain.with_options(dtype=f'"{dtype}"')))
        for name, example in forms:
            if name not in self.cases:
                outcome = self._trials.run(example, needs_values=name == "large values")
                self._record(name, example, outcome)

    def add_integers(self) -> None:
        """Add other values of the small integers among the required arguments, such as an axis."""
        base = self._highest_rank()
        for at, (name, text) in enumerate(zip(self._draft.names, base.arguments, strict=True)):
            if not re.fullmatch(r"-?\d", text):
                continue
            for value in other_values(name, int(text), ()):
                changed = [*base.arguments[:at], str(value), *base.arguments[at + 1 :]]
                example = replace(base, arguments=changed)
                self._record(f"{name}={value}", example, self._trials.run(example))

    def add_options(self) -> None:
        """Add values of each optional parameter, on the first call in which it matters."""
        base = self._highest_rank()
        for parameter in self._optional():
            # Some options matter only together with another, as `keepdim` does with an axis.
            first = (base, self._plain) if AXIS.search(parameter.name) else (self._plain, base)
            calls = {str(example): example for example in (*first, *self._effective)}
            for example in calls.values():
                if self._add_values(parameter, example):
                    break

    def add_all_tensors(self) -> None:
        """Add one case that passes all optional tensors together."""
        tensors = {
            name: text
            for example in self._effective
            if example.arguments == self._plain.arguments
            for name, text in example.options.items()
            if shapes_in([text])
        }
        if len(tensors) > 1:
            example = self._plain.with_options(**tensors)
            self._record(" and ".join(tensors), example, self._trials.run(example))

    def remarks(self) -> Iterator[str]:
        groups = defaultdict(list)
        for name in (name for name in self._refusals if name not in self.cases):
            groups[_REFUSALS.get(type(self._refusals[name]), "does not take")].append(name)
        yield from (f"The function {how} these cases: {', '.join(groups[how])}." for how in groups)
        passed = {name for example in self.cases.values() for name in example.options}
        unused = [each.name for each in self._optional() if each.name not in {*passed, "name"}]
        if names := [name for name in unused if is_of_the_values(name)]:
            yield f"No case passes {', '.join(names)}: no value that was tried changes the result."
        if names := [name for name in unused if not is_of_the_values(name)]:
            yield f"No case passes {', '.join(names)}: storage and randomness are never varied."
        rest = [x.name for it in self._function.overloads() for x in it[len(self._draft.names) :]]
        if self._function.is_module and rest:
            yield f"No case passes {', '.join(rest)} to forward: the options go to the constructor."

    def _highest_rank(self) -> Example:
        return self.cases.get("high rank", self._plain)

    def _optional(self) -> list[Parameter]:
        """List the parameters that neither the plain call nor its wrapper passes."""
        draft, settings = self._draft, self._function.settings()
        given = set(self._plain.options)
        written = f"call({draft.constructor})" if self._function.is_module else draft.wrapper
        calls = [node for node in ast.walk(ast.parse(written)) if isinstance(node, ast.Call)]
        given |= {str(each.arg) for call in calls[:1] for each in call.keywords}
        count = len(calls[0].args if calls else draft.names)
        return [each for each in settings[count:] if each.name not in given]

    def _add_values(self, parameter: Parameter, base: Example) -> bool:
        """Add cases for this option. Return false if all its guessed values change nothing."""
        name, default = parameter.name, None if parameter.default is REQUIRED else parameter.default
        if isinstance(before := self._trials.run(base), BaseException):
            return False
        shapes = [*shapes_in(base.arguments), *(each.shape for each in before.values())]
        guesses = other_values(name, default, shapes, self._function.value.__doc__ or "")
        # A kernel may not broadcast as its reference does, so the likeliest shape comes first:
        # a vector along the last axis, and then the smallest.
        last = shapes[0][-1:] if shapes else ()
        tensors = sorted(
            (each for each in guesses if isinstance(each, TensorGuess)),
            key=lambda each: (each.shape != last, math.prod(each.shape)),
        )
        # A guess at the type of a value makes a case only if it changes the result.
        is_guess, mattered = default is None or isinstance(default, str), False
        for value in [*tensors, *(each for each in guesses if not isinstance(each, TensorGuess))]:
            label = name if isinstance(value, TensorGuess) else f"{name}={value}"
            if label in self.cases and (mattered or is_guess):
                continue
            outcome = self._trials.run(example := base.with_options(**{name: _source_of(value)}))
            matters = isinstance(outcome, dict) and _differ(before, outcome)
            if matters or not (is_guess or label in self.cases):
                self._record(label, example, outcome)
            if matters and not mattered:
                self._effective.append(example)
            mattered |= matters
        return mattered or not guesses

    def _record(self, name: str, example: Example, outcome: Results | BaseException) -> None:
        if isinstance(outcome, BaseException):
            self._refusals[name] = outcome
        else:
            self.cases[name] = example


def _differ(first: Results, second: Results) -> bool:
    pairs = ((name, array, second.get(name)) for name, array in first.items())
    return first.keys() != second.keys() or any(
        b is None or (a.shape, a.dtype) != (b.shape, b.dtype) or difference(name, a, b)
        for name, a, b in pairs
    )


def _source_of(value: object) -> str:
    if not isinstance(value, TensorGuess):
        return repr(value).replace("'", '"')
    sizes = list(map(str, value.shape))
    if value.is_mask:
        return f"mask({', '.join(sizes)})"
    return f"uniform({', '.join(['0.5', '1.5', *sizes])})"
