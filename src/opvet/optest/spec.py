"""Validate an OpTest's inputs, outputs and attributes, and translate them once."""

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opvet.call.arguments import signature_of
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks.layout import aligned
from opvet.frameworks.paddle.tensors import BFLOAT16, LEAST_SHARED, shared_view
from opvet.optest import names
from opvet.optest.names import unknown


@dataclass(frozen=True)
class Operand:
    """An operand is one array of `self.inputs` or `self.outputs`."""

    slot: str
    name: str
    """This is the slot's name, or the array's own where the slot holds a list."""
    array: Array
    lod: list[list[int]] | None


@dataclass(frozen=True)
class Spec:
    op_type: str
    proto: Any
    """This is Paddle's description of the legacy operator."""
    inputs: list[Operand]
    outputs: list[Operand]
    attrs: dict[str, Any]
    """Each is listed under its legacy name, and also under the name that the test gave it."""

    def slots(self, items: Iterable[Any]) -> dict[str, list[Any]]:
        """Group one item for each input by slot."""
        grouped: dict[str, list[Any]] = {}
        for operand, item in zip(self.inputs, items, strict=True):
            grouped.setdefault(operand.slot, []).append(item)
        return grouped

    def output_names(self) -> dict[str, list[str]]:
        """Name, by slot, the expected outputs and those that the operator always has."""
        by_slot = {slot.name: [slot.name] for slot in self.proto.outputs if not slot.dispensable}
        for slot in {output.slot for output in self.outputs}:
            by_slot[slot] = [output.name for output in self.outputs if output.slot == slot]
        return by_slot


@dataclass(frozen=True)
class Passes:
    """These are the results of a forward pass and of the backward pass that follows it."""

    outputs: dict[str, Array]
    gradients: list[Array | None]


def types_of(values: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    """Return the dtype and the shape of each named array or PIR value."""
    return {name: (value.dtype, *value.shape) for name, value in values.items()}


def positions(wanted: Iterable[str], operands: list[Operand], role: str) -> list[int]:
    """Find the named arrays. A slot's name stands for all of its arrays."""
    found: list[int] = []
    for name in wanted:
        matches = [at for at, operand in enumerate(operands) if operand.name == name]
        matches = matches or [at for at, operand in enumerate(operands) if operand.slot == name]
        if not matches:
            raise unknown(f"{role} of this test", name, [operand.name for operand in operands])
        found += matches
    return list(dict.fromkeys(found))


def read_spec(test: Any, notes: list[str], *, prefer_yaml: bool = False) -> Spec:
    """Whatever the test gives and the operator does not take is an error, or is put in `notes`."""
    op_type, api = getattr(test, "op_type", None), getattr(test, "python_api", None)
    if not isinstance(op_type, str):
        raise UsageError(f"{type(test).__name__} must set self.op_type to the operator's name.")
    if api is not None and not callable(api):
        raise UsageError("self.python_api must be the function itself, such as paddle.trace.")
    parts = {name: getattr(test, name, {}) for name in ("inputs", "outputs", "attrs")}
    for name, part in parts.items():
        if not isinstance(part, Mapping):
            raise UsageError(f"self.{name} must be a dict from names to values.")
    given = {name: value for name, value in parts["attrs"].items() if value is not None}
    protos = names.find_protos(op_type)
    misfits = partial(_misfits, parts["inputs"], given)
    proto = min(reversed(protos) if prefer_yaml else protos, key=misfits)
    inputs = _operands(parts["inputs"], "input", proto.inputs, op_type, notes)
    outputs = _operands(parts["outputs"], "output", proto.outputs, op_type, notes)
    renamed = names.legacy_attribute_names(proto)
    defaults = {} if proto.type == op_type else names.yaml_defaults(op_type)
    attrs = {renamed.get(name, name): value for name, value in (defaults | given).items()}
    _account_for_attributes(op_type, proto, attrs, parameters_of(api), notes)
    return Spec(op_type, proto, inputs, outputs, attrs | given)


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    """Return a function's named parameters. A built-in one may not say what they are."""
    found = signature_of(function) if function else {}
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {name: parameter for name, parameter in found.items() if parameter.kind not in starred}


def _misfits(inputs: Mapping[str, Any], attrs: Collection[str], proto: Any) -> int:
    """Count the inputs and attributes that an operator lacks, to tell two of one name apart."""
    slots = {(slot.name, slot.duplicable) for slot in proto.inputs}
    strays = {(slot, _is_list(given)) for slot, given in inputs.items()} - slots
    taken = names.attributes_of(proto).union(names.legacy_attribute_names(proto))
    return len(strays) + len(set(attrs) - taken)


def _account_for_attributes(
    op_type: str, proto: Any, attrs: Collection[str], parameters: Collection[str], notes: list[str]
) -> None:
    """Tests carry attributes that their operator once had, or that a related one has.

    Such a leftover is a name that Paddle knows. Any other name is a mistake, and so is one that
    resembles an attribute which the test leaves at its default.
    """
    declared = names.declared_attributes(proto)
    unset = [name for name in declared if name not in attrs]
    for name in sorted(set(attrs) - names.attributes_of(proto)):
        if name in parameters:
            notes.append(f"attribute {name!r}: python_api takes it, but the legacy mode does not")
        elif names.resembles(name, unset) or name not in names.all_attributes():
            raise unknown(f"attribute of {op_type} or parameter of python_api", name, declared)
        else:
            notes.append(f"attribute {name!r}: neither {op_type} nor python_api takes it")


def _operands(
    given: Mapping[str, Any], role: str, slots: Any, op_type: str, notes: list[str]
) -> list[Operand]:
    known = [slot.name for slot in slots]
    missing = [name for name in known if name not in given]
    needed = [s.name for s in slots if role == "input" and s.name in missing and not s.dispensable]
    for name in (name for name in given if name not in known):
        if needed or missing == known or names.resembles(name, missing):
            raise unknown(f"{role} of {op_type}", name, known)
        notes.append(f"{role} {name!r}: {op_type} has none of that name")
    if needed:
        raise UsageError(f"{op_type} needs the input {needed[0]!r}; add it to self.inputs.")
    return [operand for slot in given if slot in known for operand in unpacked(slot, given[slot])]


def unpacked(slot: str, given: Any) -> Iterator[Operand]:
    for name, item in given if _is_list(given) else [(slot, given)]:
        array, lod = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
        if array is not None:
            lengths = None if lod is None else [[int(size) for size in level] for level in lod]
            yield Operand(slot, name, np.asarray(from_paddle(array), order="C"), lengths)


def _is_list(given: Any) -> bool:
    """Tell whether a slot holds pairs of a name and an array."""
    return isinstance(given, list | tuple) and all(
        isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)
        for item in given
    )


def listed(value: Any) -> list[Any]:
    """Paddle's tests give one item or several, and None for no items."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def from_paddle(array: Any) -> Array:
    """Paddle's tests hold bfloat16 in arrays of uint16."""
    values = np.asarray(array)
    return values.view(BFLOAT16) if values.dtype == np.uint16 else values


def to_paddle(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def as_array(tensor: Any) -> Array:
    """Return the values of one of Paddle's DenseTensors. A large one gives a read-only view."""
    if not tensor._is_initialized():
        return np.zeros(tensor.shape() if 0 in tensor.shape() else 0)
    view = shared_view(tensor)
    return from_paddle(np.array(tensor)) if view is None else view


def fill(tensor: Any, array: Array, place: Any, lod: list[list[int]] | None = None) -> Any:
    """Put a copy of an array into one of Paddle's DenseTensors."""
    if array.size >= LEAST_SHARED and place.is_cpu_place():
        own = aligned(array.size, array.dtype).reshape(array.shape)
        own[...] = array
        tensor.set(to_paddle(own), place, zero_copy=True)
    else:
        tensor.set(to_paddle(array), place)
    if lod:
        tensor.set_recursive_sequence_lengths(lod)
    return tensor
