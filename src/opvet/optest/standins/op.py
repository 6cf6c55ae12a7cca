"""What test files import from `op`: a legacy operator that runs on the variables of a scope."""

from typing import Any

import numpy as np
from paddle.base import core, framework

from opvet.optest.spec import find_proto


class _Factory:
    def __call__(self, *args: str, **given: Any) -> Any:
        """`Operator("scale", X="x", Out="y", scale=2.0)`: slots name variables of the scope."""
        proto = find_proto(args[0] if args else given.pop("type"))
        description = core.ProgramDesc()
        op = description.block(0).append_op()
        op.set_type(proto.type)
        for slots, assign in ((proto.inputs, op.set_input), (proto.outputs, op.set_output)):
            for slot in slots:
                names = given.get(slot.name, [])
                assign(slot.name, [names] if isinstance(names, str) else list(names))
        known = {*self.get_op_attr_names(proto.type), *self.get_op_extra_attr_names(proto.type)}
        attrs = {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in given.items()
            if name in known and value is not None
        }
        for name, value in framework.canonicalize_attrs(attrs, proto).items():
            op._set_attr(name, value)
        return core.Operator.create(op.serialize_to_string())

    def get_op_inputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_proto(op_type).inputs]

    def get_op_outputs(self, op_type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in find_proto(op_type).outputs]

    def get_op_attr_names(self, op_type: str) -> list[str]:
        return [attr.name for attr in find_proto(op_type).attrs]

    def get_op_extra_attr_names(self, op_type: str) -> list[str]:
        return list(core.get_op_extra_attrs(op_type))


Operator = _Factory()
