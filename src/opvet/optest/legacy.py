"""Run an operator by its legacy name on a scope, which is far cheaper than building a program."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from opvet.call.hooks import UNTAPPED, Tap
from opvet.compare.precision import Array
from opvet.frameworks.explicit import Differentiable
from opvet.optest.names import attributes_of
from opvet.optest.spec import Passes, Spec, as_array, fill, types_of

_GRAD = core.grad_var_suffix()


def describe_op(
    block: Any, proto: Any, slots: Mapping[str, Sequence[str]], attrs: Mapping[str, Any]
) -> Any:
    """Append an operator to `block`. `slots` gives variable names for inputs and outputs alike."""
    op = block.append_op()
    op.set_type(proto.type)
    for declared, assign in ((proto.inputs, op.set_input), (proto.outputs, op.set_output)):
        for slot in declared:
            assign(slot.name, list(slots.get(slot.name, [])))
    for name, value in legacy_attrs(proto, attrs).items():
        op._set_attr(name, value)
    op.check_attrs()
    return op


def legacy_attrs(proto: Any, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that the legacy operator has, each in the type that it expects."""
    integer_lists = (int(core.AttrType.INTS), int(core.AttrType.LONGS))
    lists = {attr.name for attr in proto.attrs if attr.type in integer_lists}
    plain = {}
    for name in attributes_of(proto) & attrs.keys():
        value = attrs[name]
        if isinstance(value, core.DataType):
            value = paddle.pir.core.datatype_to_vartype[value]
        elif isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if value is not None:
            plain[name] = [value] if name in lists and isinstance(value, int) else value
    return dict(framework.canonicalize_attrs(plain, proto))


def runnable(op: Any) -> Any:
    return core.Operator.create(op.serialize_to_string())


@dataclass
class Legacy(Differentiable):
    spec: Spec
    place: Any
    only: Collection[str] | None
    reset_rng: Callable[[], None]
    """This is called before each run, to fix the random state."""
    tap: Tap = UNTAPPED

    def __post_init__(self) -> None:
        self._inputs = [f"input_{at}" for at in range(len(self.spec.inputs))]
        self._program = core.ProgramDesc()
        self._op: Any = None
        self.scope: Any = None

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return {name: as_array(tensor) for name, tensor in self.fetch(arrays).items()}

    def fetch(self, arrays: Sequence[Array]) -> dict[str, Any]:
        """Return the outputs as Paddle's tensors, which have a LoD and live in `self.scope`."""
        self.scope = self._forward(arrays)
        tensors = self._outputs(self.scope)
        if self.tap is not UNTAPPED:
            own = _copies(tensors)
            for name, array in self.tap.forward(lambda _: own, arrays).items():
                if array is not own[name]:
                    fill(tensors[name], np.asarray(array, order="C"), self.place)
        return tensors

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> list[Array | None]:
        return self._backward(self._forward(arrays), wrt, cotangents)

    def both_passes(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Passes | None:
        """Run the operator and its backward once. Return None if the cotangents do not fit."""
        scope = self._forward(arrays)
        outputs = _copies(self._outputs(scope))
        if types_of(outputs) != types_of(cotangents):
            return None
        return Passes(outputs, self._backward(scope, wrt, cotangents))

    def _outputs(self, scope: Any) -> dict[str, Any]:
        names = [output.name for output in self.spec.outputs] or self._op.output_arg_names()
        wanted = [name for name in names if self.only is None or name in self.only]
        return {name: scope.find_var(name).get_tensor() for name in wanted}

    def _backward(
        self, scope: Any, wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> list[Array | None]:
        for name, seed in cotangents.items():
            tensor = scope.var(name + _GRAD).get_tensor()
            fill(tensor, seed, self.place)
            tensor.set_lod(scope.find_var(name).get_tensor().lod())
        frozen = {name + _GRAD for at, name in enumerate(self._inputs) if at not in wrt}
        for op in core.get_grad_op_desc(self._op, frozen, [])[0]:
            for name in op.input_arg_names():
                source = scope.find_var(name.removesuffix(_GRAD))
                if not scope.find_var(name) and source and source.get_tensor()._is_initialized():
                    zeros = np.zeros_like(as_array(source.get_tensor()))
                    fill(scope.var(name).get_tensor(), zeros, self.place)
            for name in set(op.output_arg_names()) - {core.empty_var_name()}:
                scope.var(name).get_tensor()
            runnable(op).run(scope, self.place)
        variables = [scope.find_var(self._inputs[index] + _GRAD) for index in wrt]
        return [_written(variable.get_tensor()) if variable else None for variable in variables]

    def _forward(self, arrays: Sequence[Array]) -> Any:
        spec, scope = self.spec, core.Scope()
        if self._op is None:
            block, slots = self._program.block(0), spec.slots(self._inputs) | spec.output_names()
            for name in (name for names in slots.values() for name in names):
                block.var(name.encode())
            self._op = describe_op(block, spec.proto, slots, spec.attrs)
        for name, array, operand in zip(self._inputs, arrays, spec.inputs, strict=True):
            fill(scope.var(name).get_tensor(), array, self.place, operand.lod)
        for name in self._op.output_arg_names():
            scope.var(name).get_tensor()
        self.reset_rng()
        runnable(self._op).run(scope, self.place)
        return scope


def _copies(tensors: Mapping[str, Any]) -> dict[str, Array]:
    return {name: as_array(tensor).copy() for name, tensor in tensors.items()}


def _written(tensor: Any) -> Array | None:
    """A tensor that was never written has the shape [0]. One that is empty has a shape to check."""
    empty = 0 in tensor.shape() and tensor.shape() != [0]
    return as_array(tensor) if empty or tensor._is_initialized() else None
