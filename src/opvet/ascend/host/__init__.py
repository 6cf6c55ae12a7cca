"""Build and run an operator's definition, shape inference and tiling without the toolkit.

`sources.py` finds the host code for a chip. `building.py` compiles it against `include/`, which
`headers.py` offers under the vendor's names, and `linking.py` finds or replaces the functions that
it lacks. `program.py` puts these together as a `Host`, which sends the requests of `node.py` to the
process in `server.py`. `definition.py` reads what the operator declares, with the names in
`dtypes.py`. `tiling_structs.py` finds the layout (`structs.py`) of the tiling data, from
`debug_info.py` if it is a plain struct. `tests.py` builds the gtest files that call host code, and
`messages.py` makes findings.
"""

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
