"""Describe one call of an operator, the host code's answers, and the request that asks for them."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opvet.ascend.host.definition import Attribute, AttributeValue, Definition, Operand
from opvet.ascend.host.dtypes import enumerator_of
from opvet.findings import Place, UsageError


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str
    format: str = "ND"
    value: bytes | None = None
    """The data of an input that host code reads."""


OperandSpecs = tuple[tuple[TensorSpec, ...], ...]
"""The tensors of each operand: none if it is absent, and any number if it is dynamic."""


@dataclass(frozen=True)
class Node:
    inputs: OperandSpecs
    outputs: OperandSpecs
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict, hash=False)
    """The attributes by name. Those that are left out have their defaults."""


@dataclass(frozen=True)
class Tiling:
    data: bytes
    key: int
    blocks: int
    workspace: int
    """The size of the workspace in bytes, including the system's part if the tiling added it."""
    template_arguments: tuple[str, ...] | None = ()
    """The kernel's template arguments in C++, or None if CANN would build no kernel for the key."""
    struct: str = ""
    """The C++ name of the struct that the data holds, if it is known."""
    needs_atomic: bool = False
    schedule_mode: int = 0


@dataclass(frozen=True)
class Refusal:
    """Host code returned a failure. These are the errors that it logged, and where."""

    reason: str
    places: tuple[Place, ...] = ()


def request_for(action: str, definition: Definition, node: Node) -> bytes:
    """Encode a request as the words that `support/server.cpp` reads."""
    if unknown := set(node.attributes) - {each.name for each in definition.attributes}:
        known = ", ".join(each.name for each in definition.attributes) or "none"
        raise UsageError(f"{definition.name} has no attribute {min(unknown)!r}. It has: {known}.")
    words = [
        action,
        definition.name,
        *_operand_words(definition.inputs, node.inputs),
        *_operand_words(definition.outputs, node.outputs),
        *(word for each in definition.attributes for word in _attribute_words(each, node)),
    ]
    return b" ".join(x if isinstance(x, bytes) else str(x).encode() for x in words)


def _operand_words(operands: Sequence[Operand], groups: OperandSpecs) -> Iterator[object]:
    if len(groups) != len(operands):
        names = ", ".join(each.name for each in operands)
        raise UsageError(f"Expected the tensors of {names}, and got those of {len(groups)}.")
    counts = [len(group) for group in groups]
    yield from (len(counts), *counts, sum(counts))
    for tensor in (tensor for group in groups for tensor in group):
        yield from (enumerator_of(tensor.dtype), tensor.format, len(tensor.shape), *tensor.shape)
        yield from (0,) if tensor.value is None else (1, len(tensor.value), tensor.value)


def _attribute_words(attribute: Attribute, node: Node) -> list[object]:
    value = node.attributes.get(attribute.name, attribute.default)
    if value is None:
        raise UsageError(f"The attribute {attribute.name} has no default. Give it a value.")
    try:
        return [attribute.type, *_value_words(attribute.type, value)]
    except (TypeError, ValueError):
        wanted = attribute.type.replace("list_", "list of ")
        raise UsageError(f"The attribute {attribute.name} takes {wanted}, not {value!r}.") from None


def _value_words(kind: str, value: Any) -> list[object]:
    if isinstance(value, str) != (kind == "string"):
        raise TypeError
    if kind.startswith("list_"):
        inner = kind.removeprefix("list_")
        return [len(value), *(word for item in value for word in _value_words(inner, item))]
    if kind == "string":
        return [len(value.encode()), value]
    if kind == "bool":
        return [[False, True].index(value)]
    return [float(value) if kind == "float" else operator.index(value)]
