"""Infer the DTYPE_ macros that a kernel needs and that its test's CMake file does not define."""

import re
from collections.abc import Sequence

from opvet.ascend.host import Host
from opvet.ascend.layout import KernelTest
from opvet.findings import Finding, UsageError, Verdict
from opvet.toolchain.diagnostics import read_errors

_MACRO = re.compile(r"\b(?:ORIG_)?DTYPE_\w+")
_NAMED_TYPE = re.compile(r"(?:\bsizeof\s*\(\s*|#\s*define\s+DTYPE_\w+\s+)(\w+)")


def inferred_dtypes(test: KernelTest, log: str) -> list[str]:
    """Return flags for the macros that the compiler lacked, if exactly one choice fits.

    A combination of the operator's definition fits if it agrees with the macros that are given, and
    if the test names each of its types in a `sizeof` or in a DTYPE_ macro.
    """
    if not any(x.lacks == "name" and _MACRO.fullmatch(x.name) for x in read_errors(log)):
        return []
    given = dict(flag.removeprefix("-D").partition("=")[::2] for flag in test.defines)
    # A compiler names only the first missing macro of a line, but it quotes the whole line.
    missing = set(_MACRO.findall(log)) - set(given)
    named = set(_NAMED_TYPE.findall(test.code[test.file]))
    choices = {
        tuple(f"-D{name}={macros[name]}" for name in sorted(missing))
        for macros in _combinations(test)
        if all(macros.get(name, value) == value for name, value in given.items())
        and all(macros.get(name.removeprefix("ORIG_")) in named for name in missing)
    }
    return list(choices.pop()) if len(choices) == 1 else []


def inference_notes(flags: Sequence[str]) -> list[Finding]:
    message = (
        f"The kernel needs {' '.join(flags)}, which its CMake file does not give. "
        "That is the one choice which fits both the operator's definition and the test."
    )
    return [Finding("note", message)] if flags else []


def _combinations(test: KernelTest) -> list[dict[str, str]]:
    if test.operator is None:
        return []
    try:
        with Host(test.operator, test.chip) as host:
            definition = host.definition
    except (UsageError, Verdict):
        return []
    listed = map(definition.kernel_defines, range(definition.combinations))
    return [dict(each.partition("=")[::2] for each in defines) for defines in listed]
