"""Run a draft's function, or one of its tests, on one case."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.call import Call
from opvet.compare.precision import Array, is_inexact, widen
from opvet.findings import Mismatch, ReferenceConflict
from opvet.scaffold.draft import Draft
from opvet.scaffold.examples import Example

Attempt = Callable[[str, Callable[[], object]], BaseException | None]
"""An attempt runs a named trial, and returns the exception that it raised, if any."""
Results = dict[str, Array]

# A remark quotes this much of an error's first line.
_QUOTED_CHARACTERS = 240


class Crashed(Exception):
    """An earlier run of this trial killed the process, or hung."""


class NoValues(Exception):
    """The function took the arguments, but gave nothing that a test could check."""


@dataclass(frozen=True)
class Trials:
    draft: Draft
    attempt: Attempt

    def test(self, test: str, name: str = "plain") -> BaseException | None:
        draft = self.draft
        label = f"{test} {name} of {draft.title} against {draft.reference} knowing {draft.known}"
        arguments = [] if test == "edges" else [name]
        return self.attempt(label, lambda: self._tests[f"test_{test}"](*arguments))

    def run(self, example: Example, *, needs_values: bool = True) -> Results | BaseException:
        outputs: Results = {}

        def run() -> None:
            outputs.update(results_of(self.bound(example)))
            floats = (it for it in outputs.values() if is_inexact(it.dtype))
            is_finite = all(np.isfinite(widen(it)).all() for it in floats)
            if needs_values and not (is_finite and any(it.size for it in outputs.values())):
                raise NoValues("its result is empty, not finite, or not a tensor.")

        return self.attempt(f"{self.draft.title} of {example}", run) or outputs

    def bound(self, example: Example) -> Call:
        scope = self._makers
        scope["random"].seed(0)
        arguments, options = eval(f"case({example})", scope)
        if self.draft.function.is_module:
            return Arguments(scope["operator"](**options), arguments).with_parameters().bind()
        return Arguments(scope["operator"], arguments, options).bind()

    @cached_property
    def _tests(self) -> dict[str, Any]:
        return replace(self.draft, chosen={}, failing={}, fatal={}).loaded()

    @cached_property
    def _makers(self) -> dict[str, Any]:
        """Load the file without its cases, since it then defines all the array makers."""
        return replace(self.draft, cases={}, reference=None).loaded()


def results_of(call: Call) -> Results:
    with call.isolated():
        return {name: array.copy() for name, array in call.run({}).items()}


def is_disagreement(error: BaseException | None) -> bool:
    """Tell whether the results really differ.

    They do not if the reference refused the call, or returned fewer results than the operator.
    """
    if isinstance(error, ReferenceConflict):
        return all(each.kind == "shape" for each in error.findings)
    return isinstance(error, Mismatch) and all(each.kind != "structure" for each in error.findings)


def first_line(error: object) -> str:
    """Quote an error's first line. If a reference raised, its own error is on the second."""
    lines = str(error).strip().splitlines() or [repr(error)]
    count = 2 if isinstance(error, ReferenceConflict) and error.findings[0].cause else 1
    return ": ".join(line.strip(" :") for line in lines[:count])[:_QUOTED_CHARACTERS]
