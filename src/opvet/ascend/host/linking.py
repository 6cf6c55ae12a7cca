"""Link host code that calls functions outside its own files.

Such a function is sought in the sources nearby. One that is not found is often never called, as
when it serves another chip. So it is replaced by one that reports the call as unsupported.
"""

import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from opvet.ascend.host.building import HostSteps
from opvet.toolchain.build import Built, build
from opvet.toolchain.diagnostics import api_name, read_errors
from opvet.toolchain.steps import Step

Link = Callable[[Sequence[str | Step]], Step]

_TABLE = re.compile(r"(?:vtable|typeinfo|VTT) for (.*)")


def link_host_code(steps: HostSteps, objects: Sequence[Step], link: Link) -> Built:
    """`link` makes the step that links a program from these inputs and any of its own."""
    flags = ["-Wl,-z,muldefs", *(["-Wl,--error-limit=0"] if steps.compiler.has_lld else [])]
    inputs = [*objects, steps.support("runtime.cpp")]
    tried = set(inputs)
    while True:
        step = link([*inputs, *flags, "-Wl,--no-demangle"])
        if not (undefined := _undefined(built := build([step])[step])):
            return built
        nearby = [path for name in undefined.values() for path in _defining(steps, name)]
        more = [step for step in map(steps.compile, dict.fromkeys(nearby)) if step not in tried]
        tried.update(more)
        results = build(more)
        if not (usable := [step for step in more if results[step].path]):
            break
        inputs += usable
    for symbol, name in undefined.items():
        if _TABLE.match(name):
            flags.append(f"-Wl,--defsym={symbol}=opvet_undefined_table")
        elif "(" in name:  # Nothing can stand in for a variable.
            flags.append(f"-Wl,--defsym={symbol}=opvet_undefined_function")
    step = link([*inputs, *flags])
    return build([step])[step]


def _undefined(built: Built) -> dict[str, str]:
    """Each symbol that a link lacked, with its name in C++."""
    errors = [] if built.path else read_errors(built.log)
    if not (symbols := sorted({error.name for error in errors if error.lacks == "symbol"})):
        return {}
    done = subprocess.run(["c++filt", *symbols], capture_output=True, text=True, check=True)
    return dict(zip(symbols, done.stdout.splitlines(), strict=True))


def _defining(steps: HostSteps, name: str) -> list[Path]:
    table = _TABLE.match(name)
    return steps.sources.defining(f"{api_name(table[1])}::" if table else api_name(name))
