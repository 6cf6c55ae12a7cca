"""Check the gradient for one input: in which dtype, with which probes, until when."""

from opvet.findings import Inconclusive, Mismatch
from opvet.frameworks.layout import scattered
from opvet.gradient.broadcast import require_broadcast_works
from opvet.gradient.directions import (
    ladder,
)
from opvet.gradient.factors import RandomFactors
from opvet.gradient.inner import rounds_cotangent
from opvet.gradient.inquiry import Inquiry, Outcome, RoundsInside
from opvet.gradient.point import Point, Variable
from opvet.gradient.twin import Twins, require_same_gradient, seen_in_twin

# Beyond this many elements, float32 noise blurs which of them are wrong.
_CROWD = 10_000


def check_argument(variable: Variable, twins: Twins, draws: RandomFactors) -> Outcome:
    """Raise unless the gradient for one input is shown to be right."""
    __tracebackhide__ = True
    try:
        return _check_as_declared(variable, twins, draws)
    except RoundsInside as found:
        inner = found.inner
    point = variable.point
    point = Point(point.call, point.wrt, is_backward=point.is_backward, inner=inner)
    return _check_as_declared(Variable(point, variable.index, variable.rtol), twins, draws)


def _check_as_declared(variable: Variable, twins: Twins, draws: RandomFactors) -> Outcome:
    __tracebackhide__ = True
    # Differences in half precision are too blunt to be worth taking if a wider type can serve.
    blunt = variable.working.bits <= 16
    if blunt and (outcome := _through_twin(variable, twins, draws)):
        require_broadcast_works(variable, None, draws)
        return outcome
    inquiry = Inquiry(variable, draws)
    first, second, *further = ladder(variable.working)
    try:
        inquiry.probe(first)
        require_broadcast_works(variable, inquiry.probe(second, scattered), draws)
    except Mismatch:
        if not blunt and variable.values.size > _CROWD:  # A twin outlines the fault more sharply.
            _through_twin(variable, twins, draws)
        raise
    if inquiry.coverage.ample:
        return Outcome.CHECKED
    if not blunt and (outcome := _through_twin(variable, twins, draws)):
        return outcome
    for plan in further:
        inquiry.probe(plan)
        if inquiry.coverage.ample:
            return Outcome.CHECKED
    inquiry.probe_between_kinks(second)
    if not inquiry.coverage.sharp:
        inquiry.probe_along_gradient()
    return inquiry.outcome()


def _through_twin(variable: Variable, twins: Twins, draws: RandomFactors) -> Outcome | None:
    """Check the gradient in a wider dtype, then this one against that; None if that cannot tell."""
    __tracebackhide__ = True
    wide = twins.of(variable)
    if wide is None:
        return None
    try:
        outcome = check_argument(wide, twins, draws)
    except Inconclusive:
        return None
    except Mismatch as mismatch:
        if variable.working.bits <= 16 and rounds_cotangent(
            wide, variable.working, draws
        ):  # Its backward stayed narrow.
            return None
        raise Mismatch(
            *(seen_in_twin(each, variable, wide) for each in mismatch.findings)
        ) from None
    require_same_gradient(variable, wide, draws, is_zero=outcome is not Outcome.CHECKED)
    return outcome
