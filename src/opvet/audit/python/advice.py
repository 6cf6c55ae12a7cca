"""Find out why a mutant survived, by trying cruder ones, and say what to add."""

import re
from bisect import bisect_left
from collections.abc import Callable

from opvet.audit.mutants import Mutant
from opvet.audit.python.baseline import PlannedMutant
from opvet.audit.python.plugin import AuditedRun
from opvet.audit.python.tolerances import ABSOLUTE, RELATIVE

# These mutants change only some elements, so a test may miss them by not reading those.
_LOCAL = (
    "dropped-tail",
    "skipped-tile",
    "one-element",
    "last-element",
    "nan",
    "gradient-element",
    "transposed",
)
# This many tests are run again to explain one survivor. It does not affect the verdict.
_ASKED = 8


def advice(
    plan: PlannedMutant,
    survivals: dict[str, AuditedRun],
    notices: Callable[[str, Mutant], bool],
    tolerances: Callable[[str, Mutant], list[dict[str, float]]],
) -> str:
    """Say why a mutant survived.

    `notices` tells whether a test fails under a mutant, and `tolerances` which ones it then uses.
    """
    mutant = plan.mutant
    changed = [test for test, run in survivals.items() if run.effect.changed][:_ASKED]
    if plan.hidden and not changed:
        return f"This test's data hides it: {plan.hidden}."
    if mutant.in_cotangent:
        return _about_cotangent(mutant, bool(survivals), bool(changed))
    if mutant.kind == "overwritten-input":
        return f"Nothing looks at {mutant.part} after the call. Use check_output, which does."
    if mutant.in_gradient:
        crude = Mutant("gradient-garbage", mutant.part)
    else:
        crude = Mutant("garbage", mutant.output)
    # A statistic may be blind to either of these, but not to both.
    zeros = crude._replace(kind="gradient-zero" if mutant.in_gradient else "zeros")
    asked = changed or list(survivals)[:_ASKED]
    readers = (test for test in asked if notices(test, crude) or notices(test, zeros))
    test = next(readers, None)
    if test is None and mutant.in_gradient:
        return f"There is no gradient check for {mutant.part}. Add one, such as check_grad."
    if test is None:
        return (
            f"No assertion depends on the values of {crude.part or 'the result'}. "
            "Compare them with a reference that does not call the operator."
        )
    effect = survivals[test].effect
    if not effect.changed:
        return "This test's data hides it. Use random values of both signs, drawn for each input."
    if (
        mutant.kind in _LOCAL
        and notices(test, crude)
        and not notices(test, crude._replace(start=effect.size - 1))
    ):
        return _about_unread(effect.size, lambda at: not notices(test, crude._replace(start=at)))
    if mutant.kind == "nan":
        return "The comparison lets a NaN pass, or skips that element. Use opvet.assert_close."
    if loose := _accepting(tolerances(test, mutant), effect.errors):
        return f"{loose} accepts {mutant.words}. Tighten it, or let opvet's checks derive a bound."
    worst = max((error for error, _ in effect.errors), default=0)
    return (
        f"{test} accepts errors of up to {worst:.2g}, or skips those elements. "
        "Compare each element with a reference, within a tighter bound."
    )


def _about_unread(size: int, is_unread_from: Callable[[int], bool]) -> str:
    read = 1 if is_unread_from(1) else bisect_left(range(size), True, key=is_unread_from)
    fact = "only element 0" if read == 1 else f"nothing after element {read - 1:,}"
    return f"Of {size:,} elements, {fact} is read. Compare every element."


def _about_cotangent(mutant: Mutant, runs_backward: bool, changed: bool) -> str:
    if runs_backward and not changed and mutant.kind == "cotangent-strides":
        return "Every cotangent is contiguous. Pass a transposed one, or use check_grad."
    if runs_backward and not changed:
        return (
            "This test's data hides it: every cotangent is all ones, as from .sum().backward(), "
            "or none is sent. Pass a random one, or use check_grad."
        )
    return "There is no gradient check that reads the result. Add one, such as check_grad."


def _accepting(seen: list[dict[str, float]], errors: list[tuple[float, float]]) -> str | None:
    """Name the tolerances of one comparison that are enough to let the errors through."""
    for given in seen if errors else ():
        for names in [*([name] for name in given), list(given)]:
            absolute = sum(given[name] for name in names if name in ABSOLUTE)
            relative = sum(given[name] for name in names if name in RELATIVE)
            if all(error <= absolute + relative * size for error, size in errors):
                return " with ".join(f"{name} {_short(given[name])}" for name in names)
    return None


def _short(number: float) -> str:
    """Format a number as people write tolerances, such as 1e-2."""
    return re.sub(r"\.?0*e-0?", "e-", f"{number:.2e}") if number < 0.1 else f"{number:g}"
