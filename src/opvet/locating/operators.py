"""Name the operator that is wrong inside a faulty module's own code."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opvet.call.backward import Backward
from opvet.findings import Finding, UsageError
from opvet.frameworks.layers import Operator
from opvet.locating.alone import Boundary
from opvet.locating.checks import Bench, Trial
from opvet.locating.recording import Recorder
from opvet.locating.visits import Visit
from opvet.sweep.subject import OperatorRaised


def culprit_text(bench: Bench, visit: Visit, cuts: Sequence[Visit], finding: Finding) -> str:
    """Each operator is its own reference. If none fails so, the custom ones are the suspects."""
    try:
        trial = Trial(bench, visit, Boundary.of(visit, cuts), keeps_values=True)
        calls = _operators(bench, trial)
    except (OperatorRaised, UsageError):
        return ""
    for operator, call in sorted(calls, key=lambda it: not it[0].is_custom):
        with suppress(UsageError):
            # A stock operator may have a gradient that is no derivative on purpose.
            differences = operator.is_custom or not visit.twin
            outcome = Trial(bench, call, Boundary.of(call, [])).outcome(differences=differences)
            if any(operator.is_custom or it.kind == finding.kind for it in outcome.faults):
                return f", in {operator.name}"
    custom = dict.fromkeys(operator.name for operator, _ in calls if operator.is_custom)
    return f", perhaps in {' or '.join(custom)}" if custom else ""


def _operators(bench: Bench, trial: Trial) -> list[tuple[Operator, Visit]]:
    """One call of each operator for each set of shapes."""
    recorder, call = Recorder(bench.framework, bench.layers, [bench.like]), trial.ours.call
    found: dict[object, tuple[Operator, Visit]] = {}

    def note(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = recorder.visit(operator.name, operator.function, operator.function, args, kwargs)
        visit = recorder.outermost.pop()
        is_tracked = any(it.is_tracked for it in visit.outputs.values())
        if visit.inputs and visit.outputs and (operator.is_custom or is_tracked):
            shapes = [it.values.shape for it in visit.inputs.values()]
            found.setdefault((operator.name, *shapes), (operator, visit))
        return result

    def noted(*args: Any, **kwargs: Any) -> Any:
        with bench.framework.uncompiled(), bench.layers.noting_operators(note):
            return call(*args, **kwargs)

    trial.ours.call = noted
    with trial.call.isolated():
        Backward(trial.call, trial.tracked)
    return list(found.values())
