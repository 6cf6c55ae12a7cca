"""Check the gradient for one input: in which dtype, with which probes, until when."""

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
from opvet.gradient.upcast import require_same_gradient, upcast

__tracebackhide__ = True

# Beyond this many elements, float32 noise blurs which of them are wrong.
_CROWD = 10_000


def check_argument(variable: Variable, rng: RandomFactors) -> Support:
    """Raise unless the gradient for one input is shown to be right."""
    if not (variable.values.size and variable.point.size):
        # There are no slopes, but the backward must run, and give zeros of the right shape.
        if variable.gradient(variable.point.plain_cotangent(rng)).any():
            message = f"{headline(variable)}\n  the outputs are empty, but the gradient is not zero"
            raise variable.mismatch(Finding("gradient", message))
        return Support.ZERO
    try:
        return _check_as_declared(variable, rng)
    except RoundsInside as found:
        point = replace(variable.point, inner=found.inner)
    return _check_as_declared(replace(variable, point=point), rng)


def _check_as_declared(variable: Variable, rng: RandomFactors) -> Support:
    # Differences in half precision are too blunt to be worth taking if a wider type can serve.
    blunt = variable.working.bits <= 16
    if blunt and (evidence := _through_upcast(variable, rng)):
        require_broadcast_works(variable, None, rng)
        return evidence
    schedule = ProbeSchedule(variable, rng)
    first, second, *further = step_plans(variable.working)
    layout = contiguous if variable.point.backward.takes_strides else scattered
    try:
        schedule.probe(first)
        require_broadcast_works(variable, schedule.probe(second, layout), rng)
    except Mismatch:
        if not blunt and variable.values.size > _CROWD:  # An upcast outlines a fault better.
            _through_upcast(variable, rng)
        raise
    if schedule.coverage.ample:
        return Support.CHECKED
    if not blunt and (evidence := _through_upcast(variable, rng)):
        return evidence
    for plan in further:
        schedule.probe(plan)
        if schedule.coverage.ample:
            return Support.CHECKED
    schedule.probe_between_kinks(second)
    if not schedule.coverage.sharp:
        schedule.probe_along_gradient()
    return schedule.evidence()


def _through_upcast(variable: Variable, rng: RandomFactors) -> Support | None:
    """Check the gradient in a wider dtype, then this one against that; None if that cannot tell."""
    with upcast(variable) as wide:
        if wide is None:
            return None
        try:
            evidence = check_argument(wide, rng)
        except Inconclusive:
            return None
        except Mismatch:
            if variable.working.bits <= 16 and rounds_cotangent(wide, variable.working, rng):
                return None  # Its backward stayed narrow.
            raise
        try:
            require_same_gradient(variable, wide, rng, is_zero=evidence is not Support.CHECKED)
        except Mismatch:
            # Autocast narrows float32 and leaves float64 alone, so only the upcast is exact.
            if variable.working.bits == 32 and (inner := inner_precision(variable, rng)):
                raise RoundsInside(inner) from None
            raise
    return evidence
