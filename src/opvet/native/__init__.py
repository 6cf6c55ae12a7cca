"""Call C-ABI kernels with NumPy arrays, and check their use of memory on every call.

`kernel.py` is the entry. `library.py` builds a source file, and `prototype.py` reads the function's
parameters from the result. `binding.py` checks the scalars and the buffers of `arguments.py`
against those parameters, and `convention.py` lays them out for the call. The function runs in the
program of `worker.cpp`, which `worker.py` drives, and `threads.cpp` makes its threads overlap.
`guarded_run.py` makes one run between guard pages, and `inspection.py` compares such runs to name a
fault. `sanitizer.py` adds a run that checks the kernel's own arrays. `pairing.py` joins a forward
and a backward kernel for the gradient checks.
"""

from opvet.native.arguments import In, InOut, Out
from opvet.native.kernel import Kernel
from opvet.native.pairing import with_backward

__all__ = ["In", "InOut", "Kernel", "Out", "with_backward"]
