"""Judge one case from what each library did."""

from collections.abc import Sequence
from dataclasses import replace
from unittest import SkipTest

from opvet.cppdiff.cuts import Problem
from opvet.cppdiff.differences import Difference, Side, differences, is_unstable
from opvet.cppdiff.observation import Observation
from opvet.cppdiff.plan import WrittenCase
from opvet.findings import Finding, Inconclusive, Mismatch, Place
from opvet.toolchain.diagnostics import SHOWN_LETTERS
from opvet.toolchain.events import user_places

# A message shows this many differences or compile errors.
_SHOWN = 3


class Comparison:
    """Two sides, and their differences if both ran to their end."""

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
            return [_listed("differs", f"{first} and {second} differ", stable)]
        if self.found:
            varying = " and ".join(x.name for x in (self.expected, self.actual) if x.seen.unstable)
            headline = f"Records vary from run to run on {varying}, so they cannot be compared"
            return [_listed("nondeterministic", headline, self.found)]
        return []


def judge(written: WrittenCase, sides: Sequence[Side], comparisons: Sequence[Comparison]) -> None:
    """Raise the verdict, unless the case passed."""
    trouble = [
        replace(each, message=f"On {side.name}: {each.message}")
        for side in sides
        for each in side.seen.trouble
    ]
    compared = [finding for each in comparisons for finding in each.findings()]
    if all(side.seen.absent for side in sides):
        raise SkipTest("No library has this case: `#if` leaves it out, or nothing instantiates it.")
    if all(side.seen.skipped or side.seen.absent for side in sides) and not trouble:
        raise SkipTest(next(side.seen.skipped for side in sides if side.seen.skipped))
    lacking = [finding for side in sides for finding in _lacking(side, written)]
    if any(each.kind == "differs" for each in compared) or (trouble and not lacking):
        first, *rest = *trouble, *compared, *lacking
        quoted = "".join(f"\n  > {line}" for line in written.quoted.splitlines())
        raise Mismatch(replace(first, message=first.message + quoted), *rest)
    if lacking or compared:
        raise Inconclusive(*lacking, *trouble, *compared)
    reasons = [why_unchecked(written, side.seen) for side in sides]
    uncompared = list(filter(None, (_why_uncompared(side.seen) for side in sides)))
    if uncompared or all(reasons):
        message = f"{written.place}: {(uncompared or reasons)[0]}"
        raise Inconclusive(Finding("unchecked", message, places=(written.place,)))


def why_unchecked(written: WrittenCase, seen: Observation) -> str:
    """Say why agreement with this observation would show nothing, or return "" if it counts."""
    if reason := _why_uncompared(seen):
        return reason
    if seen.threw:
        return (
            f"{seen.threw[0]} throws on every library, so no result was compared. Mend the call; "
            "or if it is meant to throw, write OPVET_RECORD_MAY_THROW(...)."
        )
    if written.can_fail or seen.has_records or seen.asserted:
        return ""
    return (
        "the case neither records nor asserts, so any library would pass it. "
        "Add OPVET_RECORD(...) or an EXPECT."
    )


def _why_uncompared(seen: Observation) -> str:
    if seen.overflowed:
        return "the case records more than the 256 MiB that opvet compares. Split it up."
    if seen.stray_files:
        return (
            f"the case writes {seen.stray_files[0]}, which is not compared, since it lies outside "
            "the working folder. Give the file a relative path, or use OPVET_RECORD(...)."
        )
    return ""


def _lacking(side: Side, written: WrittenCase) -> list[Finding]:
    if side.seen.absent:
        return [Finding("unsupported", f"{written.place}: the case is left out on {side.name}.")]
    if side.seen.skipped:
        return [Finding("unsupported", f"Skipped on {side.name} only: {side.seen.skipped}")]
    if not (problems := side.seen.unsupported):
        return []
    names = ", ".join(dict.fromkeys(each.missing for each in problems if each.missing))
    headline = f"It does not build on {side.name}" + (f", for want of {names}." if names else ".")
    said = "\n".join(map(problem_text, problems[:_SHOWN]))
    places = (Place(problems[0].file, problems[0].line),)
    return [Finding("unsupported", headline), Finding("compile-error", said, places=places)]


def problem_text(problem: Problem) -> str:
    return f"{Place(problem.file, problem.line)}: {problem.message[:SHOWN_LETTERS]}"


def _listed(kind: str, headline: str, found: Sequence[Difference]) -> Finding:
    """List the first differences. In texts of unequal length, only the first one is meaningful."""
    shifted = [each for each in found if each.shifted][:1]
    found = [*shifted, *(each for each in found if not each.shifted)]
    lines = [each.describe().replace("\n", "\n  ") for each in found[:_SHOWN]]
    if len(found) > _SHOWN:
        lines.append(f"and {len(found) - _SHOWN:,} more")
    places = tuple(user_places(found[0].stack))
    return Finding(kind, "\n  ".join([f"{headline}:", *lines]), places=places)
