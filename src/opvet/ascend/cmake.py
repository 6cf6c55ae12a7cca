"""Read what a `CMakeLists.txt` says about an operator and its tests, without running CMake."""

import codecs
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

_WORD = r'"(?:[^"\\]|\\.)*"|[^\s()"#]+'

Statement = tuple[str, list[str]]
"""A command's name in lower case, and its words as written, including inner parentheses."""


def declared_cases(path: Path, source_folder: str) -> list[tuple[list[str], list[str]]]:
    """Return the chips and the defines of each call of `AddOpTestCase`.

    `source_folder` is the path by which the running test reaches the file's folder.
    """
    found = []
    for command, parts in _commands(path, source_folder):
        if command in ("addoptestcase", "addopstestcase"):
            socs = [part for part in parts if re.match(r"(?i)ascend\d|kirin|mc\d", part)]
            found.append((socs, [part for part in parts if part.startswith("-D")]))
    return found


def dependencies(path: Path) -> list[str]:
    """Return the operators that the file lists as dependencies, or whose sources it names."""
    names: list[str] = []
    for _, parts in _commands(path, str(path.parent)):
        names += re.findall(r"(\w+)/op_host/\w+\.cpp", " ".join(parts))
        if "DEPENDENCIES" in parts:  # The names end at the next keyword.
            rest = parts[parts.index("DEPENDENCIES") + 1 :]
            names += itertools.takewhile(lambda part: not part.isupper(), rest)
    return [name for name in names if name.isidentifier()]


def named_files(path: Path) -> list[Path]:
    """Return the existing files that any command names, such as data to copy for a test."""
    folder = path.parent
    parts = {part for _, parts in _commands(path, str(folder)) for part in parts}
    return sorted(folder / part for part in parts if os.path.isfile(folder / part))  # noqa: PTH113


def forced_suffixes(path: Path) -> tuple[str, ...]:
    """Return the suffixes of the tiling headers that a repository includes first in its tests."""
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    return tuple(re.findall(r'EXISTS\s+"[^"]*\}(_tiling\w*\.h)"', text))


def statements(path: Path) -> list[Statement]:
    text = os.fsdecode(path.read_bytes().removeprefix(codecs.BOM_UTF8)) if path.is_file() else ""
    found: list[Statement] = []
    depth, command = 0, ""
    for word in re.findall(rf"#\[(?s:\[.*?\]\])|#.*|(?:{_WORD})+|[()]", text):
        if word.startswith("#"):
            continue
        depth = max(0, depth - (word == ")"))
        if depth:
            found[-1][1].append(word)
        elif word == "(":
            found.append((command.lower(), []))
        depth, command = depth + (word == "("), word
    return found


def _commands(path: Path, source_folder: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each command except `set`, with its variables expanded and its lists split."""
    variables = dict.fromkeys(("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR"), source_folder)
    for command, inside in statements(path):
        words = [
            re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word.strip('"'))
            for word in re.findall(_WORD, " ".join(inside))
        ]
        if command == "set" and words:
            variables[words[0]] = ";".join(words[1:])
        else:
            yield command, re.split(r"[;\s]+", " ".join(words))
