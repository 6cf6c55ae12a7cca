"""Link host code that calls functions outside its own files.

Such a function is sought in the sources nearby. One that is not found is often never called, for
example because it serves another chip. It is therefore replaced by a function that reports the call
as unsupported.
"""

import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opvet.ascend.host.building import SUPPORT, HostSteps
from opvet.toolchain.build import Built, build
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.diagnostics import api_name, read_errors
from opvet.toolchain.steps import Step, compile_source

Link = Callable[[Sequence[str | Step]], Step]

_TABLE = re.compile(r"(?:vtable|typeinfo|VTT) for (.*)")


def link_host_code(steps: HostSteps, objects: Sequence[Step], link: Link) -> Built:
    """Link the objects, adding sources while they define missing symbols.

    `link` makes the linker's step from a list of inputs.
    """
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
    step = link([*inputs, *flags, *_stand_ins(steps.compiler, undefined)])
    return build([step])[step]


def _stand_ins(compiler: Compiler, undefined: Mapping[str, str]) -> list[str | Step]:
    """Return replacements for undefined functions and virtual tables. A variable can have none."""
    tables = [symbol for symbol, name in undefined.items() if _TABLE.match(name)]
    lines = [
        f'OPVET_UNDEFINED({number}, "{symbol}", "{api_name(name)}")\n'
        for number, (symbol, name) in enumerate(undefined.items())
        if "(" in name and symbol not in tables
    ]
    source = store("undefined.cpp", "".join(['#include "undefined.h"\n', *lines]).encode())
    # Lines of this source are of no use in a finding.
    functions = compile_source(compiler, source, [f"-I{SUPPORT}", "-g0"])
    return [functions, *(f"-Wl,--defsym={symbol}=opvet_undefined_table" for symbol in tables)]


def _undefined(built: Built) -> dict[str, str]:
    """Return the demangled name of each symbol that a link lacked."""
    errors = [] if built.path else read_errors(built.log)
    if not (symbols := sorted({error.name for error in errors if error.lacks == "symbol"})):
        return {}
    done = subprocess.run(["c++filt", *symbols], capture_output=True, text=True, check=True)
    return dict(zip(symbols, done.stdout.splitlines(), strict=True))


def _defining(steps: HostSteps, name: str) -> list[Path]:
    table = _TABLE.match(name)
    return steps.sources.defining(f"{api_name(table[1])}::" if table else api_name(name))
