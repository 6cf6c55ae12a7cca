"""Rewrite a kernel's source so that it takes the branches which the device would take.

Kernels test `__CCE_KT_TEST__` for two purposes. Outside functions, it chooses the headers, entry
points and types that a test needs. Inside them, it hides code that the device does run, such as
`SyncAll`. No single setting of the macro serves both, so a file that hides code is compiled from an
edited copy.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from opvet.ascend.chips import HOST_BUILD_MACROS
from opvet.ascend.launch_syntax import Edit, modelled_launches, refused_launches
from opvet.toolchain.cache import store_together
from opvet.toolchain.lexer import Directive, line_marker
from opvet.toolchain.sources import SourceFile, with_includes

_HOST_MACRO = re.compile(rf"\b({'|'.join(HOST_BUILD_MACROS)})\b")
_NOT_HOST = re.compile(rf"!\s*(defined)?[\s(]*{_HOST_MACRO.pattern}")
_CONSTANT_KEY_TEST = re.compile(r"\bif\s+(constexpr)\s*\(\s*TILING_KEY_IS\b")
_CORE_MACRO = re.compile(r"\b__DAV_(C220_)?(CUBE|VEC)__\b")
_HEADER_NAME = re.compile(r'([^/"<\s]+)[">]')
_ONLY_INCLUDES = re.compile(r"(#\s*include.*(\n\s*|$))+")


class _Body(NamedTuple):
    """The offsets of the body of a function that runs on the device."""

    start: int
    end: int
    is_entry: bool


def device_sources(
    roots: Sequence[Path], folders: Sequence[Path], may_launch: bool = False
) -> list[Path]:
    """Return the file to compile for each of `roots`, which is an edited copy if one is needed."""
    launches = modelled_launches if may_launch else refused_launches
    files: dict[Path, SourceFile] = {}
    for root in roots:
        files |= with_includes(root.resolve(), folders)
    edits = {
        path: [*_guards(file), *_key_tests(file), *_core_tests(file), *launches(file)]
        for path, file in files.items()
    }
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


def _core_tests(file: SourceFile) -> Iterator[Edit]:
    """Tell the model if a file relies on the device's separate build for each kind of core."""
    if any(x.word != "define" and _CORE_MACRO.search(x.rest) for x in file.directives):
        yield len(file.code), len(file.code), "\nOPVET_BUILT_FOR_EACH_CORE\n"


def _key_tests(file: SourceFile) -> Iterator[Edit]:
    """Drop `constexpr` from tests of the tiling key, since one build serves all keys here."""
    for test in _CONSTANT_KEY_TEST.finditer(file.bare_code):
        yield (*test.span(1), "")


def _guards(file: SourceFile) -> Iterator[Edit]:
    """Make each guard that should take the device's branch test an undefined macro instead."""
    # A header that reads the tiling data stands for CANN's own, and its branch for the host works.
    if any(x.word == "define" and re.match(r"GET_TILING_DATA\b", x.rest) for x in file.directives):
        return
    inside: list[Directive] = []
    of_headers: list[Directive] = []
    for guard in file.directives:
        if not _HOST_MACRO.search(guard.rest):
            continue
        body = next((x for x in _bodies(file) if x.start < guard.start < x.end), None)
        host, device = _branches(file, guard)
        # In an entry function, code for the host chooses the types or the class that a test runs.
        if body and not (body.is_entry and host):
            inside.append(guard)
        elif _only_adds_headers(host, device):
            of_headers.append(guard)
    # The uncovered code may need headers that are hidden with it.
    for guard in inside and [*inside, *of_headers]:
        for name in _HOST_MACRO.finditer(file.code, guard.start, guard.end):
            yield (*name.span(), "OPVET_NEVER_DEFINED")


def _only_adds_headers(host: str, device: str) -> bool:
    """Return whether the device's branch includes the same headers as the host's, and more."""
    is_plain = all(_ONLY_INCLUDES.fullmatch(each) for each in (host, device) if each)
    return is_plain and set(_HEADER_NAME.findall(host)) < set(_HEADER_NAME.findall(device))


def _branches(file: SourceFile, guard: Directive) -> tuple[str, str]:
    """Return the code that a guard has for the host, and the code that it has for the device."""
    depth, edges = guard.depth + guard.word.startswith("if"), [guard]
    for each in file.directives:
        is_edge = each.depth == depth and each.word in ("elif", "else", "endif")
        if is_edge and each.start > guard.start and edges[-1].word != "endif":
            edges.append(each)
    parts = [file.code[before.end : after.start].strip() for before, after in pairwise(edges)]
    first, rest = "".join(parts[:1]), "".join(parts[1:])
    hides = guard.word == "ifndef" or _NOT_HOST.search(guard.rest)
    return (rest, first) if hides else (first, rest)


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


def _with_includers(
    changed: set[Path], files: Mapping[Path, SourceFile], folders: Sequence[Path]
) -> set[Path]:
    """Return the changed files, and every file that includes one directly or indirectly."""
    headers = {path: {x.locate(each, folders) for each in x.includes} for path, x in files.items()}
    while more := {path for path in files if path not in changed and headers[path] & changed}:
        changed = changed | more
    return changed


def _redirections(
    file: SourceFile, folders: Sequence[Path], copies: Mapping[Path, str]
) -> Iterator[Edit]:
    """Make each include name the header's copy or its absolute path, since a copy has moved."""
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
