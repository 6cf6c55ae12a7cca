"""This module stands in for Paddle's `op`, which runs a legacy operator on a scope's variables."""

from typing import Any

from paddle.base import core

from opvet.optest.legacy import describe_op, runnable
from opvet.optest.names import find_protos
from opvet.optest.spec import listed


class _OperatorFactory:
    def __call__(self, *args: str, **given: Any) -> Any:
        """In `Operator("scale", X="x", Out="y", scale=2.0)`, slots name variables of the scope."""
        proto = find_protos(args[0] if args else given.pop("type"))[0]
        slots = {name: listed(value) for name, value in given.items()}
        program = core.ProgramDesc()
        return runnable(describe_op(program.block(0), proto, slots, given))

    def get_op_inputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_protos(op_type)[0].inputs]

    def get_op_outputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_protos(op_type)[0].outputs]

    def get_op_attr_names(self, op_type: str) -> list[str]:
        return [attr.name for attr in find_protos(op_type)[0].attrs]

    def get_op_extra_attr_names(self, op_type: str) -> list[str]:
        return list(core.get_op_extra_attrs(op_type))


Operator = _OperatorFactory()
