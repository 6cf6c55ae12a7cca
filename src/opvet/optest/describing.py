"""Describe a call of Paddle's Python API in an OpTest's terms, for `opvet new --optest`.

The call is traced into a static program, which names the operator, its inputs and its attributes.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from opvet.optest.names import (
    declared_attributes,
    find_protos,
    legacy_attribute_names,
    legacy_input_names,
)
from opvet.optest.paddle_env import paddle_mode

# A program makes an attribute's value with these, if the operator could also take it as a tensor.
_CONSTANTS = ("pd_op.full", "pd_op.full_int_array")
_LIST = "builtin.combine"
_PLUMBING = ("pd_op.data", _LIST, "builtin.split", *_CONSTANTS)
# These are the codes of INT and LONG in Paddle's `AttrType`.
_INTEGER_ATTRIBUTES = (0, 9)


class NotOneOperator(Exception):
    """The call runs several of Paddle's operators, or none."""


@dataclass(frozen=True)
class Description:
    """All names of slots and attributes here are the legacy ones."""

    op_type: str
    inputs: Mapping[str, str]
    """This maps each input slot to the name of the argument that fills it."""
    attrs: Mapping[str, Any]
    outputs: list[str]
    has_floating_output: bool


def describe(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    positional: Sequence[str],
    arrays: Collection[str],
) -> Description:
    """Trace a call. `positional` and `arrays` name some of the `arguments`."""
    program = paddle.static.Program()
    with paddle_mode(static=True), paddle.static.program_guard(program):
        given = {**arguments, **{name: _placeholder(name, arguments[name]) for name in arrays}}
        leading = [given.pop(name) for name in positional]
        result = function(*leading, **given)
    operator = _only_operator(program)
    proto = find_protos(_name_of(operator))[-1]
    slots, inputs, attrs = legacy_input_names(proto), {}, dict(operator.attrs())
    for operand, source in zip(operator.get_input_names(), operator.operands_source(), strict=True):
        if not source.initialized():
            continue
        maker, slot = source.get_defining_op(), slots.get(operand, operand)
        if maker.name() in _CONSTANTS:
            attrs[operand] = maker.attrs()["value"]
        elif maker.name() == _LIST:
            inputs[slot] = maker.operand_source(0).name.rpartition("_")[0]
        else:
            inputs[slot] = source.name
    results = result if isinstance(result, list | tuple) else [result]
    outputs = [slot.name for slot in proto.outputs if not slot.intermediate][: len(results)]
    is_floating = "float" in str(results[0].dtype).lower()
    return Description(proto.type, inputs, _legacy_attributes(attrs, proto), outputs, is_floating)


def _placeholder(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_placeholder(f"{name}_{at}", array) for at, array in enumerate(value)]
    return paddle.static.data(name, np.shape(value), np.asarray(value).dtype.name)


def _name_of(operator: Any) -> str:
    return str(operator.name()).removeprefix("pd_op.")


def _only_operator(program: Any) -> Any:
    operators = [op for op in program.global_block().ops if op.name() not in _PLUMBING]
    if len(operators) != 1:
        names = ", ".join(dict.fromkeys(map(_name_of, operators)))
        raise NotOneOperator(f"The call is not one operator, but runs these: {names or 'none'}.")
    return operators[0]


def _legacy_attributes(attrs: Mapping[str, Any], proto: Any) -> dict[str, Any]:
    renamed, declared = legacy_attribute_names(proto), declared_attributes(proto)
    integers = {attr.name for attr in proto.attrs if attr.type in _INTEGER_ATTRIBUTES}
    legacy = {renamed.get(name, name): value for name, value in attrs.items()}
    return {
        name: int(value) if name in integers and isinstance(value, float) else value
        for name, value in legacy.items()
        if name in declared and isinstance(value, int | float | str | list)
    }
