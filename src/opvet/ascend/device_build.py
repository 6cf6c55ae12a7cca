"""A kernel's source as the device's compiler sees it.

Kernels test `__CCE_KT_TEST__` for two ends. Outside functions it chooses the headers and entry
points that a test needs. Inside them it hides code, such as `SyncAll`, that the device does run.
No one setting of the macro serves both, so files of the second kind are compiled from copies.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opvet.ascend.chips import HOST_BUILD_MACROS
from opvet.toolchain.cache import store_together
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.sources import SourceFile, with_includes

_HOST_MACRO = re.compile(rf"\b({'|'.join(HOST_BUILD_MACROS)})\b")
_LAUNCH = re.compile(r"\b[\w:]+\s*(<[^<>;]*>\s*)?<<<[^;{}]*?>>>")

Edit = tuple[int, int, str]
"""Where a piece of code starts and ends, and what takes its place."""


def device_sources(roots: Sequence[Path], folders: Sequence[Path]) -> list[Path]:
    """What to compile in place of each of `roots`. Most are their own answer."""
    files: dict[Path, SourceFile] = {}
    for root in roots:
        files |= with_includes(root.resolve(), folders)
    edits = {path: [*_guards(file), *_launches(file)] for path, file in files.items()}
    if not any(edits.values()):
        return list(roots)
    copied = _with_includers({path for path in files if edits[path]}, files, folders)
    names = {path: f"{number}{path.suffix}" for number, path in enumerate(sorted(copied))}
    copies = {
        name: _edited(files[path], [*edits[path], *_redirections(files[path], folders, names)])
        for path, name in names.items()
    }
    folder = store_together(copies)
    return [folder / names[x.resolve()] if x.resolve() in names else x for x in roots]


def _guards(file: SourceFile) -> Iterator[Edit]:
    """Each test of a host macro inside a kernel's function becomes one of an undefined macro."""
    for directive in file.directives:
        for name in _HOST_MACRO.finditer(file.code, directive.start, directive.end):
            if any(start < directive.start < end for start, end in _kernel_functions(file)):
                yield (*name.span(), "OPVET_NEVER_DEFINED")


def _kernel_functions(file: SourceFile) -> Iterator[tuple[int, int]]:
    """Where the body of each `__aicore__` function starts and ends."""
    declared, depth, start = False, 0, 0
    for word, offset in zip(file.tokens.words, file.tokens.starts, strict=True):
        if depth:
            depth += (word == "{") - (word == "}")
            if not depth:
                declared = False
                yield start, offset
        elif word == "{" and declared:
            depth, start = 1, offset
        elif word == "__aicore__":
            declared = True
        elif word == ";":
            declared = False


def _launches(file: SourceFile) -> Iterator[Edit]:
    """`kernel<<<blocks>>>(x)` is no C++. It lies in host code that no test calls."""
    for launch in _LAUNCH.finditer(file.bare_code) if "<<<" in file.bare_code else ():
        yield (*launch.span(), "opvet::ascend::LaunchOnDevice" + "\n" * launch[0].count("\n"))


def _with_includers(
    changed: set[Path], files: Mapping[Path, SourceFile], folders: Sequence[Path]
) -> set[Path]:
    headers = {path: {x.locate(each, folders) for each in x.includes} for path, x in files.items()}
    while more := {path for path in files if path not in changed and headers[path] & changed}:
        changed = changed | more
    return changed


def _redirections(
    file: SourceFile, folders: Sequence[Path], copies: Mapping[Path, str]
) -> Iterator[Edit]:
    """A copy lies elsewhere, so it names each header's copy, or else the header's whole path."""
    for include in file.includes:
        if header := file.locate(include, folders):
            name = os.fsencode(copies.get(header, header)).decode("latin-1")
            spelt = f"<{name}>" if '"' in name else f'"{name}"'
            yield include.directive.start, include.directive.end, f"#include {spelt}"


def _edited(file: SourceFile, edits: Sequence[Edit]) -> bytes:
    code = file.code
    for start, end, replacement in sorted(edits, reverse=True):
        code = code[:start] + replacement + code[end:]
    return (line_marker(file.path, 1) + code).encode("latin-1")
