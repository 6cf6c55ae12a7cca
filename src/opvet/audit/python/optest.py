"""Plant faults in every mode in which an `OpTest` runs its operator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from paddle.base import core

from opvet.audit.mutants import Attribute, Scene
from opvet.audit.python.functions import tapped_inputs, tapped_outputs
from opvet.audit.python.stage import STAGE, Sample, Sight
from opvet.compare.precision import Array
from opvet.frameworks.call import Call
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
    if sight := STAGE.sight(subject):
        if not hasattr(self, "audited"):
            vars(self)["audited"] = True
            sight.add(lambda: Sample(_scene(self)))
        function = _watched(function, sight)
    elif STAGE.plants(subject):
        function = _faulty(_scene(self), function, self.place)
    return _BIND(self, mode, framework, function)


def _scene(operator: Operator) -> Scene:
    """Legacy mode stands for the operator, since every test has it."""
    spec = operator.spec

    def with_attribute(name: str, value: Any) -> Function:
        attrs = spec.attrs | {name: value}
        return Legacy(replace(spec, attrs=attrs), operator.place, None, operator.hold)

    defaults = core.get_op_attrs_default_value(spec.op_type.encode())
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
    return Scene(replace(call, inputs=inputs), names, attributes, with_attribute, slots)


def _watched(function: Function, sight: Sight) -> Function:
    if not isinstance(function, Legacy | Pir):

        def eager(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            sight.backward |= not all(tensor.stop_gradient for tensor in tensors)
            return function(tensors)

        return eager
    pull = function.pull

    def noted(*given: Any) -> Any:
        sight.backward = True
        return pull(*given)

    vars(function)["pull"] = noted
    return function


def _faulty(scene: Scene, function: Function, place: Any) -> Function:
    """The checks tell the modes apart by type, so those objects are changed and not wrapped."""

    def at(arrays: Sequence[Array]) -> Scene:
        return replace(scene, call=replace(scene.call, inputs=arrays))

    if not isinstance(function, Legacy | Pir):

        def eager(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            now = at([from_paddle(tensor.numpy()) for tensor in tensors])
            outputs = function(tapped_inputs(scene.names, tensors))
            return outputs | tapped_outputs(now, tensors, outputs)

        return eager
    pull = function.pull

    def faulty_pull(arrays: Sequence[Array], wrt: Sequence[int], seeds: dict[str, Array]) -> Any:
        return STAGE.pull(partial(pull, arrays, wrt), [scene.names[at] for at in wrt], seeds)

    vars(function)["pull"] = faulty_pull
    if isinstance(function, Legacy):
        fetch = function.fetch

        def faulty_fetch(arrays: Sequence[Array]) -> dict[str, Any]:
            tensors = fetch(arrays)
            right = {name: as_array(tensor) for name, tensor in tensors.items()}
            for name, array in STAGE.values(at(arrays), right).items():
                fill(tensors[name], np.asarray(array, order="C"), place)
            return tensors

        vars(function)["fetch"] = faulty_fetch
    else:
        run = function._run

        def faulty_run(arrays: Sequence[Array], wrt: Sequence[int], seeds: Any) -> Any:
            right = run(arrays, wrt, seeds)
            return right if wrt else right | STAGE.values(at(arrays), right)

        vars(function)["_run"] = faulty_run
    return function
