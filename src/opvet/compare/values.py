"""Compare one array with what it should be, and say what is wrong."""

from dataclasses import dataclass, replace

import numpy as np

from opvet.compare import patterns
from opvet.compare.device import on_host
from opvet.compare.picture import error_picture
from opvet.compare.precision import Array, is_inexact, precision, typical, widen
from opvet.compare.scan import Bound, Wrong, blocks, misses, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance, tolerance_at_thresholds
from opvet.findings import Element, Finding, Inconclusive, Mismatch, Picture

_SHOWN = 3


@dataclass(frozen=True)
class Pair:
    """Two arrays of one shape that ought to agree."""

    name: str
    actual: Array
    expected: Array
    model: ErrorModel | None = None

    def picture(self, wrong: Wrong) -> Picture:
        return error_picture(self.name, self.actual, self.expected, wrong.bound)

    def finding(self, kind: str, message: str, wrong: Wrong) -> Finding:
        """Return a finding that names this pair, and has its picture and its worst element."""
        place = wrong.places[0]
        got, wanted = self.actual.flat[place].item(), self.expected.flat[place].item()
        bound = wrong.bound.at(self.expected, place)
        worst = Element(patterns.index_of(self.actual.shape, place), got, wanted, bound)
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
            blind_finding(subject, pair, reason)
            for pair, bound in outcomes
            if isinstance(bound, Bound) and (reason := _blindness(pair, bound, bool(given)))
        ]
    if blind and (given or len(blind) == len(pairs)):
        raise Inconclusive(*blind)


def _outcome(pair: Pair, given: Bound | None) -> Wrong | Bound:
    if is_inexact(pair.actual.dtype) and not given:
        model = pair.model or ErrorModel(precision(pair.actual.dtype))
        return derive_tolerance(pair.actual, pair.expected, model)
    if not is_inexact(pair.actual.dtype):
        # A relative tolerance is meant for the floats beside these; indices must stay exact.
        given = Bound(0, given.absolute if given and pair.actual.dtype != bool else 0)
    assert given
    wrong = scan(pair.actual, pair.expected, given)
    if wrong and pair.model and not is_inexact(pair.actual.dtype):
        return tolerance_at_thresholds(pair.actual, pair.expected, pair.model, wrong)
    return wrong or given


def _blindness(pair: Pair, bound: Bound, is_given: bool) -> str | None:
    """Say why a plainly wrong result would meet the bound too, if it would."""
    if not _accepts_zeros(pair, bound):
        return None
    dtype = pair.actual.dtype
    if not _accepts_zeros(pair, Bound(0, precision(dtype).underflow if is_inexact(dtype) else 0)):
        if not is_given:
            return (
                "at these inputs rounding alone could turn the result into all zeros. "
                "Use inputs whose terms cancel less, or a wider dtype."
            )
        wrong = "all zeros"
    elif is_given and pair.actual.size and np.any(bound.absolute > 1):
        wrong = "all ones, and more, where zeros are expected"
    else:
        return None
    return f"the tolerance would also accept {wrong}. Tighten rtol and atol, or leave them out."


def _accepts_zeros(pair: Pair, bound: Bound) -> bool:
    """Tell whether zeros would pass in place of every finite value."""
    if isinstance(bound.absolute, float | int):  # A sample nearly always decides, and is cheap.
        large = typical(pair.expected, 1)
        if large * (1 - bound.relative) > bound.absolute:
            return False
    return not any(
        np.isfinite(wanted[misses(np.zeros_like(got), wanted, local)[0]]).any()
        for _, got, wanted, local in blocks(pair.actual, pair.expected, bound)
    )


def blind_finding(subject: str, pair: Pair, reason: str) -> Finding:
    where = f"{pair.name} ({patterns.array_text(pair.actual)})"
    message = f"{subject} was not really checked at {where}:\n  {reason}"
    return Finding("unchecked", message, tensor=pair.name)


def describe(headline: str, pair: Pair, wrong: Wrong, verbs: str = "got {}, expected {}") -> str:
    actual, expected = on_host(pair.actual), on_host(pair.expected)
    pair, wrong = Pair(pair.name, actual, expected), replace(wrong, bound=wrong.bound.on_host())
    share = f"{wrong.count:,} of {actual.size:,} elements"
    lines = [f"{headline} in {share} of {pair.name} ({patterns.array_text(actual)})"]
    for place in wrong.places[:_SHOWN]:
        values = patterns.numbers_text(actual.flat[place].item(), expected.flat[place].item())
        allowed = wrong.bound.at(expected, place)
        margin = f" ± {allowed:.2g}" if 0 < allowed < np.inf else ""
        where = patterns.element_text(pair.name, actual.shape, place)
        lines.append(f"  at {where}: {verbs.format(*values)}{margin}")
    if pattern := _pattern(pair, wrong):
        lines.append(f"  pattern: {pattern}")
    return "\n".join(lines)


def _pattern(pair: Pair, wrong: Wrong) -> str | None:
    def is_right(candidate: Array) -> bool:
        return scan(candidate, pair.expected, wrong.bound, stop=True) is None

    if reordered := patterns.rearrangement(pair.actual, is_right):
        return reordered
    found = [patterns.region(pair.actual.shape, wrong.box), _factor(pair, wrong)]
    return "; ".join(filter(None, found)) or None


def _factor(pair: Pair, wrong: Wrong) -> str | None:
    if not is_inexact(pair.actual.dtype) or wrong.count < 2:
        return None
    ratios = widen(pair.actual.flat[wrong.places]) / widen(pair.expected.flat[wrong.places])
    factor = float(np.median(ratios.real))
    scatter = 0.02 * abs(factor - 1) + 2 * precision(pair.actual.dtype).eps * abs(factor)
    if not np.all(np.abs(ratios - factor) <= scatter):
        return None
    return patterns.factor_text(factor, precision(pair.actual.dtype).eps)
