"""Check the arrays that a kernel declares or allocates itself, which have no guard pages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.native.arguments import Buffer
from opvet.native.convention import Frame
from opvet.native.guarded_run import GuardedRunner, MemorySetup, Placement
from opvet.native.worker import KernelProcess
from opvet.toolchain.events import stack_text

WITHOUT_SANITIZER = "-fno-sanitize=address"
"""A user who gives this flag does without the check."""
SLOWDOWN = 30
"""Checking each access, in loops that are then not vectorised, may take this many times as long."""

# These are the allocators of C and C++, and the function that -fstack-protector-strong calls from
# every function that has a local array or takes the address of a local variable.
_OWN_MEMORY = re.compile(r"alloc|memalign|^_Zn[wa]|^__stack_chk_fail")


def has_own_memory(library: Path) -> bool:
    """Tell whether a library has any local, static or allocated memory that it could overrun."""
    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        return table is None or any(map(_is_own_memory, table.iter_symbols()))


def _is_own_memory(symbol: Any) -> bool:
    if symbol["st_shndx"] == "SHN_UNDEF":
        return bool(_OWN_MEMORY.search(symbol.name))
    # The compiler's start-up code has a flag of one byte in every library.
    return symbol["st_info"]["type"] in ("STT_OBJECT", "STT_TLS") and symbol["st_size"] > 1


def check_own_memory(
    name: str, process: KernelProcess, buffers: Sequence[Buffer], frame: Frame
) -> None:
    """Run a kernel once under AddressSanitizer, after its guarded runs have passed."""
    __tracebackhide__ = True
    try:
        run = GuardedRunner(process, buffers, frame).run(MemorySetup(Placement.START))
    except UsageError as error:
        raise _unchecked(name, f"Is the compiler's sanitizer library installed? {error}") from None
    if run.death and run.sanitizer_error:
        is_outside = run.sanitizer_error.endswith(("overflow", "underflow"))
        deed = "goes outside an array" if is_outside else "misuses memory"
        message = (
            f"{name} {deed} that it declares or allocates ({run.sanitizer_error})"
            f"{stack_text(run.death.places)}"
        )
        kind = "out-of-bounds" if is_outside else "crash"
        raise Mismatch(Finding(kind, message, places=run.death.places))
    if run.failed:
        raise _unchecked(name, run.death.message if run.death else "It writes outside a buffer.")


def _unchecked(name: str, reason: str) -> Inconclusive:
    message = (
        f"{name} does not run under AddressSanitizer, so its own arrays were not checked.\n"
        f'  {reason}\n  To do without this check, pass flags=["{WITHOUT_SANITIZER}"].'
    )
    return Inconclusive(Finding("unchecked", message))
