"""A kernel's source as the device's compiler sees it.

Kernels test `__CCE_KT_TEST__` for two ends. It chooses the headers, entry points and types that a
test needs. And inside functions it hides code, such as `SyncAll`, that the device does run.
No one setting of the macro serves both, so files of the second kind are compiled from copies.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from opvet.ascend.chips import HOST_BUILD_MACROS
from opvet.toolchain.cache import store_together
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.sources import SourceFile, with_includes

_HOST_MACRO = re.compile(rf"\b({'|'.join(HOST_BUILD_MACROS)})\b")
_NOT_HOST = re.compile(rf"!\s*(defined)?[\s(]*{_HOST_MACRO.pattern}")
_LAUNCH = re.compile(r"\b[\w:]+\s*(<[^<>;]*>\s*)?<<<[^;{}]*?>>>")

Edit = tuple[int, int, str]
"""Where a piece of code starts and ends, and what takes its place."""


class _Body(NamedTuple):
    """Of a function that runs on the device."""

    start: int
    end: int
    is_entry: bool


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
    for at, directive in enumerate(file.directives):
        for name in _HOST_MACRO.finditer(file.code, directive.start, directive.end):
            body = next((x for x in _bodies(file) if x.start < directive.start < x.end), None)
            if body and not (body.is_entry and _has_code_for_tests(file, at)):
                yield (*name.span(), "OPVET_NEVER_DEFINED")


def _has_code_for_tests(file: SourceFile, guard: int) -> bool:
    """In an entry function, such code chooses the types or the class that a test runs."""
    opening, *later = file.directives[guard:]
    depth = opening.depth + opening.word.startswith("if")
    edges = [opening]
    for each in later:
        if edges[-1].word != "endif" and each.depth == depth and each.word[:2] in ("el", "en"):
            edges.append(each)
    filled = [
        bool(file.code[before.end : after.start].strip()) for before, after in pairwise(edges)
    ]
    hides = opening.word == "ifndef" or _NOT_HOST.search(opening.rest)
    return any(filled[1:] if hides else filled[:1])


def _bodies(file: SourceFile) -> Iterator[_Body]:
    marks: set[str] = set()
    depth = start = 0
    for word, offset in zip(file.tokens.words, file.tokens.starts, strict=True):
        if depth:
            depth += (word == "{") - (word == "}")
            if not depth:
                yield _Body(start, offset, "__global__" in marks)
                marks.clear()
        elif word == "{" and marks:
            depth, start = 1, offset
        elif word in ("__aicore__", "__global__"):
            marks.add(word)
        elif word == ";":
            marks.clear()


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
