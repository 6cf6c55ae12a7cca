"""An OpTest's attributes, validated and translated once."""

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
from paddle.base import core
from paddle.base.framework import OpProtoHolder

from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks.paddle import BFLOAT16

# Attributes that every operator has, and that no test means to set.
_BOOKKEEPING = ("op_role", "op_namescope", "op_callstack", "op_device", "with_quant_attr")


@dataclass(frozen=True)
class Value:
    """One array of `self.inputs` or `self.outputs`."""

    slot: str
    name: str
    """The slot's name, or the array's own where the slot holds a list."""
    array: Array
    lod: list[list[int]] | None


@dataclass(frozen=True)
class Spec:
    op_type: str
    proto: Any
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, Any]

    def positions(self, names: Iterable[str], values: list[Value], role: str) -> list[int]:
        """Where the named arrays are; a slot's name stands for all of its arrays."""
        found: list[int] = []
        for name in names:
            matches = [at for at, value in enumerate(values) if value.name == name]
            matches = matches or [at for at, value in enumerate(values) if value.slot == name]
            if not matches:
                raise unknown(f"{role} of this test", name, [value.name for value in values])
            found += matches
        return list(dict.fromkeys(found))

    def slots(self, items: Iterable[Any]) -> dict[str, list[Any]]:
        """Group one item for each input by slot."""
        grouped: dict[str, list[Any]] = {}
        for value, item in zip(self.inputs, items, strict=True):
            grouped.setdefault(value.slot, []).append(item)
        return grouped

    def output_names(self) -> dict[str, list[str]]:
        """Names by slot for the expected outputs, and for those that the operator always has."""
        names = {slot.name: [slot.name] for slot in self.proto.outputs if not slot.dispensable}
        for slot in {value.slot for value in self.outputs}:
            names[slot] = [value.name for value in self.outputs if value.slot == slot]
        return names


def read_spec(test: Any) -> Spec:
    op_type = getattr(test, "op_type", None)
    if not isinstance(op_type, str):
        raise UsageError(f"{type(test).__name__} must set self.op_type to the operator's name.")
    proto = find_proto(op_type)
    inputs = _values(getattr(test, "inputs", {}), "input", proto.inputs, op_type)
    outputs = _values(getattr(test, "outputs", {}), "output", proto.outputs, op_type)
    if not isinstance(getattr(test, "attrs", {}), Mapping):
        raise UsageError("self.attrs must be a dict from names to values.")
    if not callable(getattr(test, "python_api", None) or print):
        raise UsageError("self.python_api must be the function itself, such as paddle.trace.")
    attrs = {key: value for key, value in getattr(test, "attrs", {}).items() if value is not None}
    # python_api may take attributes by name that the legacy operator does not know.
    code = getattr(inspect.unwrap(getattr(test, "python_api", print)), "__code__", None)
    _require_spelt_rightly(
        op_type, proto, attrs.keys() - set(code.co_varnames if code else ()), attrs
    )
    return Spec(op_type, proto, inputs, outputs, attrs)


def find_proto(op_type: str) -> Any:
    protos = OpProtoHolder.instance().op_proto_map
    if op_type not in protos:
        raise unknown("operator in this Paddle build", op_type, protos)
    return protos[op_type]


def unknown(what: str, name: str, known: Collection[str]) -> UsageError:
    by_folded = {each.lower(): each for each in known}
    near = get_close_matches(str(name).lower(), by_folded, n=5, cutoff=0.6 if len(known) > 1 else 0)
    near.sort(key=lambda each: sorted(each) != sorted(str(name).lower()))  # Swapped letters first.
    near = near or [each for each in by_folded if str(name).lower() in each][:1]
    hint = f" Did you mean {by_folded[near[0]]!r}?" if near else ""
    listing = f" There are: {', '.join(known) or 'none'}." if len(known) < 20 else ""
    return UsageError(f"{name!r} is no {what}.{hint}{listing}")


def from_paddle(array: Any) -> Array:
    """Paddle's tests hold bfloat16 in arrays of uint16."""
    values = np.asarray(array)
    return values.view(BFLOAT16) if values.dtype == np.uint16 else values


def to_paddle(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def as_array(tensor: Any) -> Array:
    """The values of one of Paddle's DenseTensors."""
    if not tensor._is_initialized():
        return np.zeros(tensor.shape() if 0 in tensor.shape() else 0)
    return from_paddle(np.array(tensor))


def fill(tensor: Any, array: Array, place: Any, lod: list[list[int]] | None = None) -> Any:
    tensor.set(to_paddle(array), place)
    if lod:
        tensor.set_recursive_sequence_lengths(lod)
    return tensor


def _values(given: Any, role: str, slots: Any, op_type: str) -> list[Value]:
    if not isinstance(given, Mapping):
        raise UsageError(f"self.{role}s must be a dict from names to arrays.")
    known = [slot.name for slot in slots]
    missing = [slot.name for slot in slots if slot.name not in given]
    required = [slot.name for slot in slots if slot.name not in given and not slot.dispensable]
    for name in given:
        # Tests carry leftovers from older versions of an operator; those harm nothing.
        near = get_close_matches(name.lower(), [each.lower() for each in missing], cutoff=0.8)
        if name not in known and (near or (required and role == "input") or missing == known):
            raise unknown(f"{role} of {op_type}", name, known)
    if required and role == "input":
        raise UsageError(f"{op_type} needs the input {required[0]!r}; add it to self.inputs.")
    return [value for slot in given if slot in known for value in unpacked(slot, given[slot])]


def unpacked(slot: str, given: Any) -> Iterator[Value]:
    def is_named(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)

    listed = isinstance(given, list | tuple) and all(map(is_named, given))
    for name, item in given if listed else [(slot, given)]:
        array, lod = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
        if array is not None:
            lengths = None if lod is None else [[int(size) for size in level] for level in lod]
            yield Value(slot, name, np.asarray(from_paddle(array), order="C"), lengths)


def _require_spelt_rightly(
    op_type: str, proto: Any, names: Collection[str], attrs: dict[str, Any]
) -> None:
    """An unknown attribute that resembles an unset one leaves that at its default, unnoticed."""
    known = [attr.name for attr in proto.attrs if not attr.name.startswith(_BOOKKEEPING)]
    extra = core.get_op_extra_attrs(op_type)
    unset = [name for name in known if name not in attrs]
    for name in sorted(names):
        if name not in known and name not in extra and get_close_matches(name, unset, cutoff=0.75):
            raise unknown(f"attribute of {op_type}", name, unset)
