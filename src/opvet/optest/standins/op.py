"""What test files import from `op`: a legacy operator that runs on the variables of a scope."""

from typing import Any

from paddle.base import core

from opvet.optest.legacy import describe_op, runnable
from opvet.optest.spec import find_proto


class _Factory:
    def __call__(self, *args: str, **given: Any) -> Any:
        """`Operator("scale", X="x", Out="y", scale=2.0)`: slots name variables of the scope."""
        proto = find_proto(args[0] if args else given.pop("type"))
        slots = {name: [each] if isinstance(each, str) else each for name, each in given.items()}
        program = core.ProgramDesc()
        return runnable(describe_op(program.block(0), proto, slots, given))

    def get_op_inputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_proto(op_type).inputs]

    def get_op_outputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_proto(op_type).outputs]

    def get_op_attr_names(self, op_type: str) -> list[str]:
        return [attr.name for attr in find_proto(op_type).attrs]

    def get_op_extra_attr_names(self, op_type: str) -> list[str]:
        return list(core.get_op_extra_attrs(op_type))


Operator = _Factory()
