"""`opvet run --sweep`: a check's inputs as the example of a sweep, with no reference."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import paddle

from opvet.compare.precision import is_inexact
from opvet.compare.structure import leaves
from opvet.findings import Mismatch
from opvet.frameworks.call import Call
from opvet.frameworks.repeat import randomness
from opvet.optest.api import Api
from opvet.optest.modes import EAGER, LEGACY, Operator, Request
from opvet.optest.outputs import updated_inputs
from opvet.process.supervisor import Steps, Supervisor
from opvet.sweep.check import config_for
from opvet.sweep.engine import Sweep, SweepConfig
from opvet.sweep.subject import OpUnderTest

# With a step's own limit, well within the minute that a case is allowed by default.
_SECONDS, _STEP_SECONDS = 10, 10


def sweep_operator(
    operator: Operator, request: Request, outputs: Collection[str], inputs: Sequence[str] = ()
) -> None:
    """Sweep values, or if `inputs` names some, their gradients."""
    __tracebackhide__ = True
    if not operator.ran:
        return

    def work(_: object, watch: Steps | None) -> tuple[list[Any], list[str]]:
        brief = _brief(operator, request, outputs, inputs)
        if isinstance(brief, str):
            return [], [brief]
        sweep = Sweep(_SECONDS, 0, {}, watch)
        sweep.add(brief)
        faults = [each.finding for each in sweep.outcome()[0]]
        return faults, [] if sweep.summary.complete else [f"time ran out after {_SECONDS} s"]

    # A process that has opened an accelerator cannot be forked.
    if isinstance(operator.place, paddle.CPUPlace) and hasattr(os, "fork"):
        worker = Supervisor(work, _STEP_SECONDS)
        try:
            faults, notes = worker.run(None)
        finally:
            worker.close()
    else:
        faults, notes = work(None, None)
    operator.notes.extend(f"sweep: {note}" for note in notes)
    if faults:
        raise Mismatch(*faults)


def _brief(
    operator: Operator, request: Request, outputs: Collection[str], inputs: Sequence[str]
) -> SweepConfig | str:
    """The sweep, or why there is none."""
    spec = operator.spec
    if not spec.inputs or any(value.lod for value in spec.inputs):
        return "the operator has no inputs" if not spec.inputs else "inputs with a LoD cannot vary"
    operator.hold = lambda: None
    wrt = [
        at
        for at in spec.positions(inputs, spec.inputs, "input")
        if is_inexact(spec.inputs[at].array.dtype)
    ]
    if inputs and not wrt:
        return "the inputs are integers"
    calls = operator.calls(Request(eager=request.eager), outputs)
    for mode in (EAGER, LEGACY):
        try:
            if mode not in calls or not calls[mode].run({}):
                continue
        except Exception:  # The check itself has noted that this mode has no kernel.
            continue
        if randomness(calls[mode]):
            return "the operator is random"
        if mode == LEGACY:
            brief = SweepConfig(OpUnderTest(calls[mode], wrt=wrt), int(bool(wrt)))
        else:
            brief = _eager(operator, calls[mode], outputs, wrt)
        return replace(brief, cautious=True, values=not inputs)
    return "neither the eager nor the legacy mode runs"


def _eager(
    operator: Operator, call: Call, outputs: Collection[str], wrt: Sequence[int]
) -> SweepConfig:
    """As a plain call of `python_api`, so that a saved case needs no test to replay it."""
    api, function = Api(operator.spec, operator.test), operator.test.python_api
    args = tuple(api.arguments(function, tensors := call.tensors({})))
    fresh = api.arguments(function, call.tensors({}))
    result = function(*fresh)
    named = {id(tensor) for name, tensor in api.named(result).items() if name in outputs}
    kept = [path for path, leaf in leaves(result, "out") if id(leaf) in named]
    brief = config_for(function, args, None, 0, False, kept=kept)
    places = {id(tensor): at for at, tensor in enumerate(brief.subject.call.templates)}

    def moved(indices: Collection[int]) -> list[int]:
        return [places[id(tensors[at])] for at in indices if id(tensors[at]) in places]

    subject = replace(
        brief.subject,
        call=replace(brief.subject.call, name=operator.spec.op_type),
        writable=moved(updated_inputs(operator)),
        wrt=moved(wrt),
    )
    return replace(brief, subject=subject, order=int(bool(subject.wrt)))
