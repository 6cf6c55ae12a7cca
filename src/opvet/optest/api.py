"""Call `python_api` with an operator's inputs and attributes, and name what it returns."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.base import core, framework

from opvet.compare.structure import leaves
from opvet.findings import UsageError
from opvet.frameworks.paddle import to_tensor
from opvet.frameworks.protocol import Tensor
from opvet.optest.spec import Spec

# These take a position in the kernel's signature, but never the value that stands there.
_BY_NAME_ONLY = ("name", "dtype", "out", "output")
_ABSENT: Any = object()


class Api:
    """Works on eager tensors and on PIR values alike.

    Legacy names and Python parameters have nothing in common but their order, which the kernel's
    signature gives: inputs first, then attributes.
    """

    def __init__(self, spec: Spec, test: Any) -> None:
        self.spec = spec
        self._inputs, self._attrs, outputs = _kernel_signature(spec)
        self._outputs = list(getattr(test, "python_out_sig", outputs))
        self._names = spec.output_names() | getattr(test, "python_out_sig_sub_name", {})

    @property
    def is_mapped(self) -> bool:
        return bool(self._inputs or self._attrs or self._outputs)

    def call(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return self.named(function(*self.arguments(function, tensors)))

    def arguments(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Any]:
        slots = {
            slot: items[0] if len(items) == 1 else items
            for slot, items in self.spec.slots(tensors).items()
        }
        attrs = self.spec.attrs
        values = [slots.get(name, _ABSENT) for name in self._inputs]
        values += [attrs.get(name, slots.get(name, _ABSENT)) for name in self._attrs]
        parameters = _parameters(function)
        if parameters is None:  # A built-in without a signature takes them just as they come.
            while values and values[-1] is _ABSENT:
                values.pop()
            return [None if value is _ABSENT else _for_mode(value) for value in values]
        if not parameters:
            return values
        arguments = []
        for position, parameter in enumerate(parameters):
            name = parameter.name
            if name in _BY_NAME_ONLY or (name in self._attrs and name in attrs):
                value = attrs.get(name, _ABSENT)
            elif position < len(values):
                value = values[position]
            else:
                value = attrs.get(name, slots.get(name, _ABSENT))
            if value is _ABSENT:
                value = None if parameter.default is parameter.empty else parameter.default
            arguments.append(_for_mode(value))
        return arguments

    def named(self, result: Any) -> dict[str, Tensor]:
        results = list(result) if isinstance(result, list | tuple) else [result]
        if len(self._outputs) == 1:
            results = [results]
        elif len(results) > len(self._outputs):
            raise UsageError(
                f"python_api returned {len(results)} results for the outputs {self._outputs}. "
                "Set self.python_out_sig to their names, in order."
            )
        return {
            name: tensor
            for slot, part in zip(self._outputs, results, strict=False)
            for name, (_, tensor) in zip(self._names.get(slot, [slot]), leaves(part), strict=False)
            if _holds_values(tensor)
        }


def _holds_values(tensor: Any) -> bool:
    if isinstance(tensor, paddle.pir.Value):
        return bool(tensor.initialized())
    return isinstance(tensor, paddle.Tensor) and (tensor._is_initialized() or 0 in tensor.shape)


def _kernel_signature(spec: Spec) -> tuple[list[str], list[str], list[str]]:
    """Which legacy names reach the kernel, and in what order, depends on the values."""
    inputs = spec.slots(to_tensor(value.array, paddle.CPUPlace()) for value in spec.inputs)
    outputs = {
        slot: [core.eager.Tensor() for _ in names] for slot, names in spec.output_names().items()
    }
    attrs = framework.canonicalize_attrs(legacy_attrs(spec), spec.proto)
    try:
        found = framework._dygraph_tracer()._get_kernel_signature(
            spec.op_type, inputs, outputs, attrs
        )
    except RuntimeError:  # The operator has no phi kernel.
        return [], [], []
    return list(found[0]), list(found[1]), list(found[2])


def legacy_attrs(spec: Spec) -> dict[str, Any]:
    return {
        name: paddle.pir.core.datatype_to_vartype[value]
        if isinstance(value, core.DataType)
        else value
        for name, value in spec.attrs.items()
    }


def _for_mode(value: Any) -> Any:
    if isinstance(value, core.VarDesc.VarType) and not paddle.in_dynamic_mode():
        return paddle.pir.core.vartype_to_datatype[value]
    if isinstance(value, core.DataType) and paddle.in_dynamic_mode():
        return paddle.pir.core.datatype_to_vartype.get(value, value)
    return value


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    if function not in _PARAMETERS:
        try:
            found = inspect.signature(function).parameters.values()
            _PARAMETERS[function] = [each for each in found if each.kind < each.VAR_POSITIONAL]
        except ValueError:
            _PARAMETERS[function] = None
    return _PARAMETERS[function]


_PARAMETERS: dict[Callable[..., Any], list[inspect.Parameter] | None] = {}
