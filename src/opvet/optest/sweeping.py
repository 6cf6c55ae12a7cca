"""For `opvet run --sweep`, use a check's inputs as the example of a sweep with no reference."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import paddle

from opvet.call.arguments import Arguments
from opvet.call.call import Call
from opvet.call.repeat import randomness
from opvet.compare.precision import is_inexact
from opvet.compare.structure import leaves
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.optest.intent import family_checks_gradient
from opvet.optest.modes import EAGER, LEGACY, Operator
from opvet.optest.outputs import updated_inputs
from opvet.optest.spec import positions
from opvet.process.supervisor import Steps, Supervisor
from opvet.sweep.binding import SweepConfig, config_for
from opvet.sweep.engine import Sweep
from opvet.sweep.subject import OpUnderTest, least_values

__tracebackhide__ = True

# A step that takes longer is a hang. The whole sweep has no limit but the case's own `--timeout`.
_STEP_SECONDS = 30


def sweep_operator(operator: Operator, outputs: Collection[str], inputs: Sequence[str]) -> None:
    """Sweep values, or if `inputs` names some, their gradients."""
    if not operator.spec.inputs:
        operator.notes.append("sweep: the operator has no inputs to vary")
        return

    # Values that have no wider dtype are held to their gradient, which has a sweep of its own.
    floating = any(is_inexact(operand.array.dtype) for operand in operator.spec.inputs)
    has_standard = bool(inputs) or (floating and family_checks_gradient(type(operator.test)))

    def work(_: object, steps: Steps | None) -> None:
        sweep, config = Sweep(None, 0, {}, steps), _config(operator, outputs, inputs)
        sweep.add(replace(config, cautious=True, values=not inputs, verified=has_standard))
        faults, doubts = sweep.outcome()
        if faults:
            raise Mismatch(*(fault.finding for fault in faults))
        if doubts:
            raise _unswept(operator, "its sweep proves too little", *doubts)

    if isinstance(operator.place, paddle.CPUPlace):
        with closing(Supervisor(work, _STEP_SECONDS)) as supervisor:
            supervisor.run(None)
    else:  # A process that has opened an accelerator cannot be forked.
        work(None, None)


def _config(operator: Operator, outputs: Collection[str], inputs: Sequence[str]) -> SweepConfig:
    spec = operator.spec
    operator.reset_rng = lambda: None
    mode = EAGER if EAGER in operator.checked else LEGACY
    call = operator.calls([mode], outputs)[mode]
    if any(operand.lod for operand in spec.inputs):
        raise _unswept(operator, "a sweep cannot vary inputs that have a LoD")
    if inputs and not operator.has_true_gradient:
        raise _unswept(operator, "user_defined_grads is no derivative, so it cannot be swept")
    if randomness(call):
        raise _unswept(operator, "it is random, so it cannot be swept")
    wrt = [
        at for at in positions(inputs, spec.inputs, "input") if is_inexact(call.inputs[at].dtype)
    ]
    if mode == LEGACY:
        subject = OpUnderTest(call, wrt=wrt, least=least_values(call.inputs))
        return SweepConfig(subject, order=1 if wrt else 0)
    return _eager_config(operator, call, outputs, wrt)


def _unswept(operator: Operator, reason: str, *doubts: Finding) -> Inconclusive:
    message = (
        f"{operator.spec.op_type} passes on the test's own inputs, but {reason}.\n"
        "  Run this test without --sweep, or sweep the operator with opvet.check."
    )
    return Inconclusive(Finding("unchecked", message), *doubts)


def _eager_config(
    operator: Operator, call: Call, outputs: Collection[str], wrt: Sequence[int]
) -> SweepConfig:
    """Sweep a plain call of `python_api`, so that a saved case needs no test to replay it."""
    api = operator.api(operator.test.python_api)
    arguments, keywords = api.arguments(tensors := call.tensors({}))
    function = partial(api.function, **keywords) if keywords else api.function
    result = function(*api.arguments(call.tensors({}))[0])
    named = {id(tensor) for name, tensor in api.named(result).items() if name in outputs}
    kept = [path for path, leaf in leaves(result, "out") if id(leaf) in named]
    config = config_for(Arguments(function, arguments), order=0, kept=kept)
    places = {id(tensor): at for at, tensor in enumerate(config.subject.call.templates)}

    def moved(indices: Collection[int]) -> list[int]:
        return [places[id(tensors[at])] for at in indices if id(tensors[at]) in places]

    subject = replace(
        config.subject,
        call=replace(config.subject.call, name=operator.spec.op_type),
        writable=moved(updated_inputs(operator)),
        wrt=moved(wrt),
    )
    return replace(config, subject=subject, order=1 if wrt else 0)
