"""Call a C function with NumPy arrays, and check its use of memory on every call."""

import re
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.native.arguments import launched, returned
from opvet.native.binding import argument_names, bind
from opvet.native.guarded_run import byte_size
from opvet.native.inspection import Inspection
from opvet.native.library import SOURCE_SUFFIXES, Builds, builds_of
from opvet.native.prototype import parameters_of
from opvet.native.sanitizer import SLOWDOWN, check_own_memory
from opvet.native.worker import KernelProcess
from opvet.process.program import time_limit

# An optimiser drops reads whose values go unused, so calls up to this size do without it.
_UNOPTIMISED_BYTES = 256 << 10


class Kernel:
    """A kernel is a C-ABI function of a `.c`, `.cpp` or `.so` file. It runs in its own process.

    Call it with `In`, `Out` and `InOut` for pointers, None for a null pointer, and scalars. It
    returns the outputs, or raises `Mismatch` if the function misbehaves. `timeout` is the seconds
    allowed for one run, and `flags` go to the compiler and the linker.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        function: str,
        *,
        timeout: float = 10,
        flags: Sequence[str] = (),
    ) -> None:
        __tracebackhide__ = True
        timeout = time_limit(timeout)
        if isinstance(flags, str):
            raise UsageError(f"flags takes a list of words, such as {flags.split()}.")
        self.__name__, self.path = function, _kernel_file(Path(path))
        if self.path.suffix in SOURCE_SUFFIXES:
            builds = builds_of(self.path, flags)
        elif flags:
            raise UsageError(f"{path} is built already, so flags would change nothing.")
        else:
            builds = Builds([self.path], [], None)
        self._parameters = parameters_of(builds.plain[0], function, Path(path))
        self._processes = [KernelProcess(library, function, timeout) for library in builds.plain]
        self._sanitized = [
            KernelProcess(library, function, SLOWDOWN * timeout, builds.compiler)
            for library in builds.sanitized
        ]
        self._needs_alignment = False

    def __call__(self, *arguments: Any) -> Any:
        __tracebackhide__ = True
        return returned(self.launch(arguments))

    def launch(self, arguments: Sequence[Any]) -> list[Array]:
        """Call the kernel, and return its outputs as a list."""
        __tracebackhide__ = True
        names = argument_names(self._parameters, arguments)
        return launched(f"{self.path.name}:{self.__name__}", names, arguments, self._launch)

    def _launch(self, arguments: Sequence[Any]) -> list[Array]:
        __tracebackhide__ = True
        named, frame = bind(self.__name__, self._parameters, arguments)
        buffers = [each.buffer for each in named]
        level = -1 if sum(map(byte_size, buffers)) > _UNOPTIMISED_BYTES else 0
        with (process := self._processes[level]).reserved():
            inspection = Inspection(self.__name__, process, named, frame, self._needs_alignment)
            run = inspection.result()
            self._needs_alignment = inspection.needs_alignment
        if self._sanitized:
            with (process := self._sanitized[level]).reserved():
                check_own_memory(self.__name__, process, buffers, frame)
        sys.stdout.write(run.printed)
        return list(run.outputs.values())

    def __repr__(self) -> str:
        return f"Kernel({str(self.path)!r}, {self.__name__!r})"


def _kernel_file(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give the kernel's .c, .cpp or .so file.")
    if path.suffix not in SOURCE_SUFFIXES and not re.search(r"\.so[.\d]*$", path.name):
        raise UsageError(f"{path} is not a .c, .cpp or .so file.")
    return path.absolute()
