"""Mutate an `OpTest`'s operator in every mode in which it runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from paddle.base import core

from opvet.audit.mutants import Attribute, RecordedCall
from opvet.audit.python.injector import INJECTOR, CallLog
from opvet.audit.python.wrapper import hooked_inputs, mutated_outputs
from opvet.call.call import Call
from opvet.compare.precision import Array
from opvet.frameworks.explicit import Explicit
from opvet.frameworks.protocol import Framework, Function, Tensor
from opvet.optest.case import OpTest
from opvet.optest.legacy import Legacy
from opvet.optest.modes import LEGACY, Operator
from opvet.optest.pir import Pir
from opvet.optest.spec import as_array, fill, from_paddle

_BIND = Operator._call


def install() -> None:
    Operator._call = _bind  # type: ignore[method-assign]
    # Here a missing gradient check costs a score, and does not fail the forward check.
    OpTest._require_gradient_test = lambda self: None  # type: ignore[method-assign]


def _bind(self: Operator, mode: str, framework: Framework, function: Function) -> Call:
    subject = self.spec.op_type
    if log := INJECTOR.log(subject):
        if not hasattr(self, "audited"):
            vars(self)["audited"] = True
            log.add(lambda: _recorded(self))
        function = _watched(function, log)
    elif INJECTOR.mutates(subject):
        function = _mutated(_recorded(self), function, self.place)
    return _BIND(self, mode, framework, function)


def _recorded(operator: Operator) -> RecordedCall:
    """Legacy mode stands for the operator, since every test has it."""
    spec = operator.spec

    def with_attribute(name: str, value: Any) -> Function:
        attrs = spec.attrs | {name: value}
        return Legacy(replace(spec, attrs=attrs), operator.place, None, operator.hold)

    defaults = core.get_op_attrs_default_value(spec.proto.type.encode())
    declared = {attr.name for attr in spec.proto.attrs} & defaults.keys()
    attributes = {
        name: Attribute(value, defaults[name])
        for name, value in spec.attrs.items()
        if name in declared
    }
    # What an operator keeps for its backward is no result, though the backward may show it wrong.
    order = [slot.name for slot in spec.proto.outputs if not slot.intermediate]
    slots = {value.name: slot for slot in order for value in spec.outputs if value.slot == slot}
    slots = slots or {value.name: value.slot for value in spec.outputs}
    call = _BIND(operator, LEGACY, Explicit(), with_attribute("", None))
    inputs = [array.copy() for array in call.inputs]
    names = [value.slot for value in spec.inputs]
    return RecordedCall(replace(call, inputs=inputs), names, attributes, with_attribute, slots)


def _watched(function: Function, log: CallLog) -> Function:
    if not isinstance(function, Legacy | Pir):

        def eager(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            log.backward |= not all(tensor.stop_gradient for tensor in tensors)
            return function(tensors)

        return eager
    pull = function.pull

    def noted(*given: Any) -> Any:
        log.backward = True
        return pull(*given)

    vars(function)["pull"] = noted
    return function


def _mutated(recorded: RecordedCall, function: Function, place: Any) -> Function:
    """The checks tell the modes apart by type, so those objects are changed and not wrapped."""
    if not isinstance(function, Legacy | Pir):

        def eager(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            now = recorded.at([from_paddle(tensor.numpy()) for tensor in tensors])
            outputs = function(hooked_inputs(recorded.names, tensors))
            return outputs | mutated_outputs(now, tensors, outputs)

        return eager
    pull = function.pull

    def mutated_pull(arrays: Sequence[Array], wrt: Sequence[int], seeds: dict[str, Array]) -> Any:
        return INJECTOR.pull(partial(pull, arrays, wrt), [recorded.names[at] for at in wrt], seeds)

    vars(function)["pull"] = mutated_pull
    if isinstance(function, Legacy):
        fetch = function.fetch

        def mutated_fetch(arrays: Sequence[Array]) -> dict[str, Any]:
            tensors = fetch(arrays)
            right = {name: as_array(tensor) for name, tensor in tensors.items()}
            for name, array in INJECTOR.values(recorded.at(arrays), right).items():
                fill(tensors[name], np.asarray(array, order="C"), place)
            return tensors

        vars(function)["fetch"] = mutated_fetch
    else:
        run = function._run

        def mutated_run(arrays: Sequence[Array], wrt: Sequence[int], seeds: Any) -> Any:
            right = run(arrays, wrt, seeds)
            return right if wrt else right | INJECTOR.values(recorded.at(arrays), right)

        vars(function)["_run"] = mutated_run
    return function
