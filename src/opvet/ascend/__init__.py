"""Run Ascend C kernels on a CPU, against opvet's own headers, and enforce the hardware's rules.

`include/` has the API and the model of the chip behind it. `api.py` lists that API, and `chips.py`
has each chip's limits. For `opvet kernel`, `layout.py` finds the parts of a gtest file with the
help of `cmake.py`, while `generated.py` and `missing_dtypes.py` supply what CANN's build would.
`building.py` makes the compiler commands, for sources that `device_build.py` and `launch_syntax.py`
may have rewritten. `running.py` builds the test and runs each case in a folder from `scratch.py`.
The case's Python scripts run in forks of the process that `script_server.py` starts from
`scripts/`. `suite.py` gives the verdict, with findings from `messages.py`. If a test checks
nothing, `unchecked.py` tells why from the runs that `trace.py` records.

From Python, `kernel.py` launches one function, which `entry.py` finds and builds, in the process
that `launcher.py` drives. `operator.py` calls a whole operator through `runtime.py`, which joins
the host code of `host/` to the kernel builds of `variants.py`. `sweep/` uses that runtime to try
many shapes, and `direct/` runs programs that launch their own kernels.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opvet.ascend.kernel import Kernel
    from opvet.ascend.operator import Operator
    from opvet.native import In, InOut, Out, with_backward

__all__ = ["In", "InOut", "Kernel", "Operator", "Out", "with_backward"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that `opvet kernel` starts without NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'opvet.ascend' has no attribute {name!r}")
        home = f"opvet.ascend.{name.lower()}" if name in ("Kernel", "Operator") else "opvet.native"
        return getattr(import_module(home), name)
