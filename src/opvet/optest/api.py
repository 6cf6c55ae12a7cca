"""Call `python_api` with an operator's inputs and attributes, and name what it returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.base import core, framework

from opvet.compare.structure import leaves
from opvet.findings import UsageError
from opvet.frameworks.paddle.tensors import to_tensor
from opvet.frameworks.protocol import Tensor
from opvet.optest.legacy import legacy_attrs
from opvet.optest.names import attributes_of, declared_attributes, legacy_attribute_names
from opvet.optest.spec import Spec, listed, parameters_of

# A parameter with one of these names is never filled by its position in the kernel's signature.
_BY_NAME_ONLY = ("name", "dtype", "out", "output")


class KernelSignature(NamedTuple):
    """A kernel takes and returns these legacy names, in this order."""

    inputs: list[str]
    attrs: list[str]
    outputs: list[str]


class PythonApi:
    """This binds a function to a test's attributes. It takes eager tensors and PIR values alike.

    Legacy names and Python parameters may have nothing in common but their order, which the
    kernel's signature gives: inputs first, then attributes.
    """

    def __init__(
        self, function: Callable[..., Any], spec: Spec, signature: KernelSignature, test: Any
    ) -> None:
        self.function, self.spec = function, spec
        inputs, attrs, outputs = signature
        self._outputs = list(getattr(test, "python_out_sig", outputs))
        self._names = spec.output_names() | getattr(test, "python_out_sig_sub_name", {})
        self._parameters = parameters_of(function)
        # An attribute of the operator that is not in the signature has given way to a tensor.
        passed = spec.attrs.keys() - (attributes_of(spec.proto) - set(attrs))
        self._by_name = passed.union(_BY_NAME_ONLY)
        renamed = legacy_attribute_names(spec.proto)
        taken = {renamed.get(name, name) for name in passed & self._parameters.keys()}
        self._order = [*inputs, *(None if name in taken else name for name in attrs)]

    def __call__(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        arguments, keywords = self.arguments(tensors)
        return self.named(self.function(*arguments, **keywords))

    def arguments(self, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        given: dict[Any, Any] = {name: _for_mode(value) for name, value in self.spec.attrs.items()}
        for slot, items in self.spec.slots(tensors).items():
            given[slot] = items[0] if len(items) == 1 else items
        arguments, keywords = [], {}
        for position, (name, parameter) in enumerate(self._parameters.items()):
            if parameter.kind is not parameter.KEYWORD_ONLY:
                by_name = name in self._by_name or position >= len(self._order)
                default = None if parameter.default is parameter.empty else parameter.default
                arguments.append(given.get(name if by_name else self._order[position], default))
            elif name in given:
                keywords[name] = given[name]
        if not arguments:  # A function without named parameters takes the values as they come.
            arguments = [given.get(name) for name in self._order]
            while arguments and arguments[-1] is None:
                arguments.pop()
        return arguments, keywords

    def named(self, result: Any) -> dict[str, Tensor]:
        results = [result] if len(self._outputs) == 1 else listed(result)
        if len(results) > len(self._outputs):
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


def kernel_signature(spec: Spec) -> KernelSignature:
    """Ask Paddle which kernel it would run. That depends on the attributes and the given inputs."""
    proto, place = spec.proto, paddle.CPUPlace()
    # Paddle reads only what kind of tensor each slot holds, so one element stands for an array.
    tensors = spec.slots(to_tensor(np.zeros(1, it.array.dtype), place) for it in spec.inputs)
    blank = core.eager.Tensor(np.zeros(0, np.float32), place)
    results = {slot: [blank] * len(names) for slot, names in spec.output_names().items()}
    attrs = legacy_attrs(proto, spec.attrs)
    try:
        tracer = framework._dygraph_tracer()
        found = tracer._get_kernel_signature(proto.type, tensors, results, attrs)
    except RuntimeError:  # A custom operator has no phi kernel, and takes what it declares.
        inputs, outputs = ([slot.name for slot in slots] for slots in (proto.inputs, proto.outputs))
        return KernelSignature(inputs, declared_attributes(proto), outputs)
    return KernelSignature(*map(list, found))


def _for_mode(value: Any) -> Any:
    if isinstance(value, core.VarDesc.VarType) and not paddle.in_dynamic_mode():
        return paddle.pir.core.vartype_to_datatype[value]
    if isinstance(value, core.DataType) and paddle.in_dynamic_mode():
        return paddle.pir.core.datatype_to_vartype.get(value, value)
    return value
