"""Check the gradient for one input, and decide which dtype and which probes that takes."""

from dataclasses import replace

from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.frameworks.layout import contiguous, scattered
from opvet.gradient.broadcast import require_broadcast_works
from opvet.gradient.directions import step_plans
from opvet.gradient.explain import headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.inner import inner_precision, rounds_cotangent
from opvet.gradient.point import Variable
from opvet.gradient.search import ProbeSchedule, RoundsInside, Support
from opvet.gradient.upcast import Upcasts

__tracebackhide__ = True

# Beyond this many elements, float32 noise blurs which of them are wrong.
_CROWD = 10_000


def check_argument(variable: Variable, upcasts: Upcasts, rng: RandomFactors) -> Support:
    """Raise unless the gradient for one input is shown to be right."""
    if not (variable.values.size and variable.point.size):
        # There are no slopes, but the backward must run, and give zeros of the right shape.
        if variable.gradient(variable.point.plain_cotangent(rng)).any():
            message = f"{headline(variable)}\n  the outputs are empty, but the gradient is not zero"
            raise variable.mismatch(Finding("gradient", message))
        return Support.ZERO
    try:
        return _check_as_declared(variable, upcasts, rng)
    except RoundsInside as found:
        point = replace(variable.point, inner=found.inner)
    return _check_as_declared(replace(variable, point=point), upcasts, rng)


def _check_as_declared(variable: Variable, upcasts: Upcasts, rng: RandomFactors) -> Support:
    # Differences in half precision are too blunt to be worth taking if a wider type can serve.
    blunt = variable.working.bits <= 16
    if blunt and (evidence := _through_upcast(variable, upcasts, rng)):
        require_broadcast_works(variable, None, rng)
        return evidence
    schedule = ProbeSchedule(variable, rng)
    first, second, *further = step_plans(variable.working)
    layout = contiguous if variable.point.backward.is_steady else scattered
    try:
        schedule.probe(first)
        require_broadcast_works(variable, schedule.probe(second, layout), rng)
    except Mismatch:
        if not blunt and variable.values.size > _CROWD:  # An upcast outlines a fault better.
            _through_upcast(variable, upcasts, rng)
        raise
    if schedule.coverage.ample:
        return Support.CHECKED
    if not blunt and (evidence := _through_upcast(variable, upcasts, rng)):
        return evidence
    for plan in filter(schedule.could_add, further):
        schedule.probe(plan)
        if schedule.coverage.ample:
            return Support.CHECKED
    schedule.probe_between_kinks(second)
    if not schedule.coverage.sharp:
        schedule.probe_along_gradient()
    return schedule.evidence()


def _through_upcast(variable: Variable, upcasts: Upcasts, rng: RandomFactors) -> Support | None:
    """Check the gradient through a wider dtype. Return None if that gives no verdict."""
    with upcasts.of(variable) as upcast:
        if upcast is None:
            return None
        wide = upcast.widened(variable)
        try:
            evidence = check_argument(wide, upcast.further, rng)
        except Inconclusive:
            return None
        except Mismatch:
            if variable.working.bits <= 16 and rounds_cotangent(wide, variable.working, rng):
                return None  # Its backward stayed narrow.
            raise
        try:
            upcast.require_same_gradient(variable, is_zero=evidence is not Support.CHECKED)
        except Mismatch:
            # Autocast narrows float32 and leaves float64 alone, so only the upcast is exact.
            if variable.working.bits == 32 and (inner := inner_precision(variable, rng)):
                raise RoundsInside(inner) from None
            raise
    return evidence
