"""Judge one case from what each library did."""

from collections.abc import Sequence
from typing import NoReturn
from unittest import SkipTest

from opvet.cppdiff.cuts import Problem
from opvet.cppdiff.differences import Difference, Side, differences, is_unstable
from opvet.cppdiff.plan import Written
from opvet.findings import Finding, Inconclusive, Mismatch, Place

_SHOWN = 3


class Comparison:
    """Two sides that both ran to their end."""

    def __init__(self, expected: Side, actual: Side) -> None:
        self.expected, self.actual = expected, actual
        finished = expected.seen.finished and actual.seen.finished
        self.found = differences(expected, actual) if finished else []

    @property
    def stable(self) -> list[Difference]:
        return [each for each in self.found if not is_unstable(each, self.expected, self.actual)]

    def findings(self) -> list[Finding]:
        first, second = self.expected.name, self.actual.name
        if stable := self.stable:
            return [Finding("differs", _listed(f"{first} and {second} differ", stable))]
        if self.found:
            varying = " and ".join(x.name for x in (self.expected, self.actual) if x.seen.unstable)
            headline = f"Records vary from run to run on {varying}, so they cannot be compared"
            return [Finding("nondeterministic", _listed(headline, self.found))]
        return []


def judge(written: Written, sides: Sequence[Side], comparisons: Sequence[Comparison]) -> None:
    """Returns only if the case passed."""
    trouble = [
        Finding(each.kind, f"On {side.name}: {each.message}")
        for side in sides
        for each in side.seen.trouble
    ]
    compared = [finding for each in comparisons for finding in each.findings()]
    if all(side.seen.absent for side in sides):
        raise SkipTest("The preprocessor leaves the case out on every library.")
    if all(side.seen.skipped or side.seen.absent for side in sides) and not trouble:
        raise SkipTest(next(side.seen.skipped for side in sides if side.seen.skipped))
    lacking = [finding for side in sides for finding in _lacking(side, written)]
    if any(each.kind == "differs" for each in compared) or (trouble and not lacking):
        raise Mismatch(*trouble, *compared, *lacking)
    if lacking or compared:
        raise Inconclusive(*lacking, *trouble, *compared)
    checked = (side.seen.has_records or side.seen.asserted for side in sides)
    if not (written.can_fail or any(checked)):
        _unchecked(written)


def _unchecked(written: Written) -> NoReturn:
    message = (
        f"{written.place}: the case neither records nor asserts, so any library would pass it. "
        "Add OPVET_RECORD(...) or an EXPECT."
    )
    raise Inconclusive(Finding("unchecked", message))


def _lacking(side: Side, written: Written) -> list[Finding]:
    if side.seen.absent:
        return [Finding("unsupported", f"{written.place}: the case is left out on {side.name}.")]
    if side.seen.skipped:
        return [Finding("unsupported", f"Skipped on {side.name} only: {side.seen.skipped}")]
    if not (problems := side.seen.unsupported):
        return []
    names = ", ".join(dict.fromkeys(each.missing for each in problems if each.missing))
    headline = f"It does not build on {side.name}" + (f", for want of {names}." if names else ".")
    lines = [problem_text(each) for each in problems[:_SHOWN]]
    return [Finding("unsupported", headline), Finding("compile-error", "\n".join(lines))]


def problem_text(problem: Problem) -> str:
    return f"{Place(problem.file, problem.line)}: {problem.message[:400]}"


def _listed(headline: str, found: Sequence[Difference]) -> str:
    """After texts of unequal length part, only the first unequal word means anything."""
    shifted = [each for each in found if each.shifted][:1]
    found = [*shifted, *(each for each in found if not each.shifted)]
    lines = [each.describe().replace("\n", "\n  ") for each in found[:_SHOWN]]
    more = [f"and {len(found) - _SHOWN:,} more"] * (len(found) > _SHOWN)
    return "\n  ".join([f"{headline}:", *lines, *more])
