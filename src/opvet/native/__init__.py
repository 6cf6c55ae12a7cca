"""C-ABI kernels, called under guard. docs/reference/native.md describes them."""

from opvet.native.arguments import In, InOut, Out
from opvet.native.kernel import Kernel
from opvet.native.pairing import with_backward

__all__ = ["In", "InOut", "Kernel", "Out", "with_backward"]
