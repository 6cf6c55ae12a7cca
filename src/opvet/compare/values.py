"""Compare one array with what it should be, and say what is wrong."""

from dataclasses import dataclass, replace

import numpy as np

from opvet.compare.device import beside, is_on_device, on_host
from opvet.compare.patterns import (
    array_text,
    element_text,
    factor_text,
    index_of,
    numbers_text,
    rearrangement,
    region,
)
from opvet.compare.picture import error_picture
from opvet.compare.precision import Array, is_inexact, precision, sample, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance, tolerance_at_thresholds
from opvet.findings import Element, Finding, Inconclusive, Mismatch, Picture

_SHOWN = 3


@dataclass(frozen=True)
class Pair:
    """Two arrays of one shape that ought to agree."""

    name: str
    actual: Array
    expected: Array
    setting: ErrorModel | None = None

    def picture(self, wrong: Wrong) -> Picture:
        return error_picture(self.name, self.actual, self.expected, wrong.bound)

    def finding(self, kind: str, message: str, wrong: Wrong) -> Finding:
        """A finding that names this pair, and has its picture and its worst element."""
        place = wrong.places[0]
        got, wanted = self.actual.flat[place].item(), self.expected.flat[place].item()
        bound = wrong.bound.at(self.expected, place)
        worst = Element(index_of(self.actual.shape, place), got, wanted, bound)
        return Finding(kind, message, self.picture(wrong), self.name, worst)


def compare_pairs(subject: str, pairs: list[Pair], given: Bound | None) -> None:
    """Raise unless every pair agrees, within the caller's bound or else a derived one."""
    with np.errstate(all="ignore"):
        outcomes = [(pair, _outcome(pair, given)) for pair in pairs]
        findings = [
            pair.finding("value", describe(f"{subject} is wrong", pair, outcome), outcome)
            for pair, outcome in outcomes
            if isinstance(outcome, Wrong)
        ]
        if findings:
            raise Mismatch(*findings)
        blind = [
            pair
            for pair, bound in outcomes
            if isinstance(bound, Bound) and _accepts_zeros(pair, bound)
        ]
    if blind and (given or len(blind) == len(pairs)):
        raise Inconclusive(*(_blind_finding(subject, pair, given) for pair in blind))


def _outcome(pair: Pair, given: Bound | None) -> Wrong | Bound:
    if is_inexact(pair.actual.dtype) and not given:
        setting = pair.setting or ErrorModel(precision(pair.actual.dtype))
        return derive_tolerance(pair.actual, pair.expected, setting)
    if not is_inexact(pair.actual.dtype):
        # A relative tolerance is meant for the floats beside these; indices must stay exact.
        given = Bound(0, given.absolute if given and pair.actual.dtype != bool else 0)
    assert given
    wrong = scan(pair.actual, pair.expected, given)
    if wrong and pair.setting and not is_inexact(pair.actual.dtype):
        return tolerance_at_thresholds(pair.actual, pair.expected, pair.setting, wrong)
    return wrong or given


def _accepts_zeros(pair: Pair, bound: Bound) -> bool:
    """Whether all zeros would pass although they are not the right answer."""
    if is_on_device(pair.actual) and isinstance(bound.absolute, float | int):
        some = sample(pair.expected)  # Nearly always enough, and far less than a block there.
        if scan(np.zeros(some.shape, pair.actual.dtype), some, bound, stop=True):
            return False
    zeros = np.broadcast_to(
        np.zeros((), pair.actual.dtype, like=beside(pair.actual)), pair.actual.shape
    )
    if scan(zeros, pair.expected, bound, stop=True):
        return False
    exact = Bound(0, precision(zeros.dtype).underflow if is_inexact(zeros.dtype) else 0)
    return scan(zeros, pair.expected, exact, stop=True) is not None


def _blind_finding(subject: str, pair: Pair, given: Bound | None) -> Finding:
    reason = (
        f"rtol={given.relative:g} and atol={given.absolute:g} would also accept all zeros. "
        "Tighten them, or leave them out to get derived bounds."
        if given
        else "at these inputs rounding alone could turn the result into all zeros. "
        "Use inputs whose terms cancel less, or a wider dtype."
    )
    where = f"{pair.name} ({array_text(pair.actual)})"
    return Finding(
        "unchecked", f"{subject} was not really checked at {where}:\n  {reason}", tensor=pair.name
    )


def describe(headline: str, pair: Pair, wrong: Wrong, verbs: str = "got {}, expected {}") -> str:
    actual, expected = on_host(pair.actual), on_host(pair.expected)
    pair, wrong = Pair(pair.name, actual, expected), replace(wrong, bound=wrong.bound.on_host())
    share = f"{wrong.count:,} of {actual.size:,} elements"
    lines = [f"{headline} in {share} of {pair.name} ({array_text(actual)})"]
    for place in wrong.places[:_SHOWN]:
        values = numbers_text(actual.flat[place].item(), expected.flat[place].item())
        allowed = wrong.bound.at(expected, place)
        margin = f" ± {allowed:.2g}" if 0 < allowed < np.inf else ""
        where = element_text(pair.name, actual.shape, place)
        lines.append(f"  at {where}: {verbs.format(*values)}{margin}")
    if pattern := _pattern(pair, wrong):
        lines.append(f"  pattern: {pattern}")
    return "\n".join(lines)


def _pattern(pair: Pair, wrong: Wrong) -> str | None:
    def is_right(candidate: Array) -> bool:
        return scan(candidate, pair.expected, wrong.bound, stop=True) is None

    if reordered := rearrangement(pair.actual, is_right):
        return reordered
    found = [region(pair.actual.shape, wrong.box), _factor(pair, wrong)]
    return "; ".join(filter(None, found)) or None


def _factor(pair: Pair, wrong: Wrong) -> str | None:
    if not is_inexact(pair.actual.dtype) or wrong.count < 2:
        return None
    ratios = widen(pair.actual.flat[wrong.places]) / widen(pair.expected.flat[wrong.places])
    factor = float(np.median(ratios.real))
    scatter = 0.02 * abs(factor - 1) + 2 * precision(pair.actual.dtype).eps * abs(factor)
    return (
        factor_text(factor, precision(pair.actual.dtype).eps)
        if np.all(np.abs(ratios - factor) <= scatter)
        else None
    )
