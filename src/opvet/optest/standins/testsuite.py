"""This module stands in for Paddle's `testsuite`, which sets up a legacy operator on a scope."""

from typing import Any

from opvet.optest.spec import fill, unpacked
from opvet.optest.standins.op import Operator


def create_op(
    scope: Any, op_type: str, inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]
) -> Any:
    slots = {
        slot: [operand.name for operand in unpacked(slot, given)]
        for slot, given in (inputs | outputs).items()
    }
    for names in slots.values():
        for name in names:
            scope.var(name).get_tensor()
    return Operator(op_type, **attrs | slots)


def set_input(scope: Any, op: Any, inputs: dict[str, Any], place: Any) -> None:
    for slot, given in inputs.items():
        for operand in unpacked(slot, given):
            fill(scope.var(operand.name).get_tensor(), operand.array, place, operand.lod)
