"""An operator's host code with no toolkit: its definition, its shape inference and its tiling."""

from opvet.ascend.host.definition import Attribute, AttributeValue, Definition, Operand
from opvet.ascend.host.node import Node, Refusal, TensorSpec, Tiling
from opvet.ascend.host.program import Host

__all__ = [
    "Attribute",
    "AttributeValue",
    "Definition",
    "Host",
    "Node",
    "Operand",
    "Refusal",
    "TensorSpec",
    "Tiling",
]
