"""Find one ordinary call that runs, for each way in which the function may be tested."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opvet.call.repeat import difference, randomness
from opvet.findings import Mismatch, UsageError
from opvet.frameworks.spelling import PACKAGES
from opvet.scaffold.draft import Draft, Reference
from opvet.scaffold.examples import Example, constructors, guesses
from opvet.scaffold.function import REQUIRED, TestedFunction
from opvet.scaffold.references import entries_of
from opvet.scaffold.trials import Attempt, Trials, first_line, results_of

# The written file uses these names itself, so an argument cannot have them.
_RESERVED_NAMES = ("options", "np", "renamed", "dtype", *PACKAGES)


@dataclass(frozen=True)
class Starts:
    function: TestedFunction
    attempt: Attempt
    _refusals: Counter[str] = field(default_factory=Counter)

    def drafts(self, given: str) -> list[Draft]:
        """Return drafts with one plain case each, from guessed arguments and from the catalogue."""
        drafts = [*self._guessed(given), *(() if given else self._catalogued())]
        if not drafts:
            raise UsageError(self._why_none_runs(given))
        # Calls with floating tensors come first, since they have gradients to check too.
        drafts.sort(key=lambda it: not re.search("normal|uniform|definite", str(it.cases["plain"])))
        self._refuse_random(drafts[0])
        return drafts

    def _why_none_runs(self, given: str) -> str:
        path, reason = self.function.path, self._refusals.most_common(1)[0][0]
        if given:
            return f"{path}({given}) failed: {reason}"
        advice = 'Give some, as in --args "normal(6, 7), integers(0, 5, 6), -1".'
        if self.function.is_module:
            advice += f' Give constructor arguments, as in "{path}(7, 5)".'
        return (
            f"No arguments were found for which {path} returns finite tensors. "
            f"The commonest error was: {reason}\n  {advice}"
        )

    def _guessed(self, given: str) -> Iterator[Draft]:
        function = self.function
        built = [function.constructor or ""]
        if function.is_module and function.constructor is None:
            built = constructors([each for each in function.settings() if each.default is REQUIRED])
        for overload in function.overloads():
            required = [each for each in overload if each.default is REQUIRED]
            examples = [_parsed(given)] if given else list(guesses(required))
            count = len(examples[0].arguments)
            names = [
                f"{it.name}_" if it.name in _RESERVED_NAMES else it.name for it in overload[:count]
            ]
            names += [f"arg{at}" for at in range(len(names), count)]
            for constructor in built:
                if draft := self._running(
                    Draft(function, names, constructor=constructor), examples
                ):
                    yield draft
                    return

    def _catalogued(self) -> Iterator[Draft]:
        for entry, wrapper in entries_of(self.function):
            names, example = list(entry.example), Example(list(entry.example.values()))
            is_plain = wrapper.endswith(f"{self.function.name}({', '.join(names)}, **options)")
            reference = Reference(str(entry.ref), is_trusted=True)
            draft = Draft(self.function, names, "" if is_plain else wrapper, reference=reference)
            if running := self._running(replace(draft, domain=entry.domain), [example]):
                yield running

    def _running(self, draft: Draft, examples: list[Example]) -> Draft | None:
        """Give the draft the first example that runs, in the widest dtype in which any does."""
        for dtype in ("float64", "float32", "float16"):
            trials = Trials(replace(draft, dtype=dtype), self.attempt)
            for example in examples:
                if not isinstance(error := trials.run(example), BaseException):
                    return self._differentiable(replace(trials.draft, cases={"plain": example}))
                self._refusals[first_line(error)] += 1
        return None

    def _differentiable(self, draft: Draft) -> Draft:
        """Switch to float32 if the kernel accepts float64 but has no backward for it."""
        if draft.dtype != "float64":
            return draft
        error = Trials(draft, self.attempt).test("gradient")
        if not error or isinstance(error, Mismatch):
            return draft
        narrow = replace(draft, dtype="float32")
        if Trials(narrow, self.attempt).test("gradient"):
            return draft
        remark = f"The cases are in float32, since in float64: {first_line(error)}"
        return narrow.with_remarks(remark)

    def _refuse_random(self, draft: Draft) -> None:
        """Refuse a function that draws random numbers.

        One whose results vary even with the same seed is kept, since its test shows a fault.
        """

        def run() -> None:
            call = Trials(draft, self.attempt).bound(draft.cases["plain"])
            first, second = results_of(call), results_of(call)
            repeats = not any(difference(name, first[name], second[name]) for name in first)
            if repeats and (finding := randomness(call)):
                raise Mismatch(finding)

        if isinstance(self.attempt(f"repeating {draft.title}", run), Mismatch):
            raise UsageError(
                f"{self.function.path} is random. Write a function that seeds it, and name that."
            )


def _parsed(given: str) -> Example:
    try:
        call = ast.parse(f"call({given})", mode="eval").body
    except SyntaxError:
        call = None
    if not isinstance(call, ast.Call) or not call.args or not all(x.arg for x in call.keywords):
        raise UsageError(f'--args takes arguments such as "normal(6, 7), axis=-1", not {given!r}.')
    options = {str(each.arg): ast.unparse(each.value) for each in call.keywords}
    return Example(list(map(ast.unparse, call.args)), options)
