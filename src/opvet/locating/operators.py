"""Name the operator that is wrong inside a faulty module's own code."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opvet.call.backward import Backward
from opvet.findings import Finding, UsageError
from opvet.frameworks.layers import NotedOperator
from opvet.locating.alone import Boundary
from opvet.locating.checks import Backend, ModuleCheck
from opvet.locating.recording import VisitRecorder
from opvet.locating.visits import Visit
from opvet.sweep.subject import OperatorRaised


def culprit_text(backend: Backend, visit: Visit, cuts: Sequence[Visit], finding: Finding) -> str:
    """Return the words that name the wrong operator, or nothing if there is no suspect.

    Each operator is checked against its own run in float64. If none fails, the custom operators are
    the suspects.
    """
    try:
        check = ModuleCheck(backend, visit, Boundary.of(visit, cuts), keeps_values=True)
        calls = _operators(backend, check)
    except (OperatorRaised, UsageError):
        return ""
    for operator, call in sorted(calls, key=lambda it: not it[0].is_custom):
        with suppress(UsageError):
            # A stock operator may have a gradient that is no derivative on purpose.
            differences = operator.is_custom or not visit.counterpart
            outcome = ModuleCheck(backend, call, Boundary.of(call, [])).outcome(
                differences=differences
            )
            if any(operator.is_custom or it.kind == finding.kind for it in outcome.faults):
                return f", in {operator.name}"
    custom = dict.fromkeys(operator.name for operator, _ in calls if operator.is_custom)
    return f", perhaps in {' or '.join(custom)}" if custom else ""


def _operators(backend: Backend, check: ModuleCheck) -> list[tuple[NotedOperator, Visit]]:
    """Record one call of each operator for each set of shapes."""
    recorder, call = (
        VisitRecorder(backend.framework, backend.layers, [backend.like]),
        check.ours.call,
    )
    found: dict[object, tuple[NotedOperator, Visit]] = {}

    def note(operator: NotedOperator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = recorder.visit(operator.name, operator.function, operator.function, args, kwargs)
        visit = recorder.outermost.pop()
        is_tracked = any(it.is_tracked for it in visit.outputs.values())
        if visit.inputs and visit.outputs and (operator.is_custom or is_tracked):
            shapes = [it.values.shape for it in visit.inputs.values()]
            found.setdefault((operator.name, *shapes), (operator, visit))
        return result

    def noted(*args: Any, **kwargs: Any) -> Any:
        with backend.framework.uncompiled(), backend.layers.noting_operators(note):
            return call(*args, **kwargs)

    check.ours.call = noted
    with check.call.isolated():
        Backward(check.call, check.tracked)
    return list(found.values())
