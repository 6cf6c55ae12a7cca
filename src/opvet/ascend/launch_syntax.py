"""Rewrite launches of the form `kernel<<<blocks, bytes, stream>>>(x, y)` as plain C++."""

import re
from collections.abc import Iterator

from opvet.toolchain.sources import SourceFile

Edit = tuple[int, int, str]
"""The start and end of a piece of code, and its replacement, which keeps every line's number."""

# The first `>>>` before a parenthesis ends it, even if the last setting ends in `>` too.
_SETTINGS = re.compile(r"(?<!operator)<<<([^;]*?)>>>(?=[\s\\]*\()")
# These two match in reversed code.
_SPACE = re.compile(r"[\s\\]*")
_NAME = re.compile(r"\w+(?:\s*(?:::|##)\s*(?!nruter\b|esle\b)\w+)*(?:::)?")
_ENTRY = re.compile(r"[^;{}]*\b__global__\b[^;{}]*\{")
_CORES = re.compile(r"\b(__vector__|__cube__)|\b__mix__\s*\(([^()\n]*)\)")
_CUBES_AND_VECTORS = {"__vector__": "0, 1", "__cube__": "1, 0"}
_PAIRS = {"(": ")", "[": "]", "{": "}", ")": "(", ">": "<"}


def refused_launches(file: SourceFile) -> Iterator[Edit]:
    """Replace each launch with a call that is refused, since a gtest file never reaches one."""
    for start, settings in _launches(file.bare_code):
        breaks = re.findall(r"\\?\n", file.bare_code[start : settings.end()])
        yield start, settings.end(), "".join(["opvet::ascend::LaunchOnDevice", *breaks])


def modelled_launches(file: SourceFile) -> Iterator[Edit]:
    """Replace each launch with a call in a lambda, so that overloads and templates resolve."""
    for start, settings in _launches(file.bare_code):
        names = ", ".join(["kernel", *_argument_names(file.bare_code, settings.end())])
        yield start, start, "opvet::direct::Launch([&](auto&... opvet_given) { "
        yield settings.start(), settings.start(1), f'(opvet_given...); }}, "{names}", '
        yield settings.end(1), settings.end(), ")"
    yield from _core_declarations(file.bare_code)


def has_launch(file: SourceFile) -> bool:
    return any(_launches(file.bare_code))


def _core_declarations(code: str) -> Iterator[Edit]:
    """Make each kernel begin by telling the model which cores its qualifier asks for."""
    for cores in _CORES.finditer(code):
        start = max(code.rfind(each, 0, cores.start()) for each in ";{}") + 1
        is_macro = code[code.rfind("\n", 0, cores.start()) + 1 :].lstrip().startswith("#")
        if not is_macro and (entry := _ENTRY.match(code, start)):
            counts = cores[2] or _CUBES_AND_VECTORS[cores[1]]
            yield entry.end(), entry.end(), f"opvet::direct::DeclareCores({counts});"


def _launches(code: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the offset of each launched kernel's name, and the match of the settings after it."""
    for settings in _SETTINGS.finditer(code) if "<<<" in code else ():
        before = code[: settings.start()][::-1]
        at = _after_space(before, 0)
        if before[at : at + 1] == ">":
            at = _after_space(before, _after_group(before, at))
        if before[at : at + 1] == ")":
            yield len(before) - _after_group(before, at), settings
        elif name := _NAME.match(before, at):
            yield len(before) - name.end(), settings


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _after_group(text: str, at: int) -> int:
    """Return the offset after the bracket that closes the one at `at`.

    In reversed code, `>` and `)` are the opening brackets.
    """
    opener, at = text[at], at + 1
    inner = {">": ">)", ")": ")"}.get(opener, "([{")
    while at < len(text) and text[at] != _PAIRS[opener]:
        at = _after_group(text, at) if text[at] in inner else at + 1
    return at + 1


def _argument_names(code: str, at: int) -> list[str]:
    """Return a name for each argument: its last identifier, ignoring any added offset."""
    start = code.index("(", at)
    inside = code[start + 1 : _after_group(code, start) - 1]
    inside = re.sub(r"<[\w\s:,*]*>", "", inside)
    arguments, at = [""], 0
    while at < len(inside):
        end = _after_group(inside, at) if inside[at] in "([{" else at + 1
        if inside[at] == ",":
            arguments.append("")
        elif inside[at] != "[":
            arguments[-1] += inside[at:end]
        at = end
    names = (re.findall(r"[A-Za-z_]\w*", each.partition("+")[0]) for each in arguments)
    return [each[-1] if each else "memory" for each in names]
