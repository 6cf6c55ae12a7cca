"""What a `CMakeLists.txt` says of an operator, and of its tests."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

_WORD = r'"(?:[^"\\]|\\.)*"|[^\s()"#]+'


def declared_cases(path: Path, source_folder: str) -> list[tuple[list[str], list[str]]]:
    """The chips and defines of each call of `AddOpTestCase`.

    The running test finds the file in `source_folder`.
    """
    found = []
    for command, parts in _commands(path, source_folder):
        if command in ("addoptestcase", "addopstestcase"):
            socs = [part for part in parts if re.match(r"(?i)ascend\d|kirin|mc\d", part)]
            found.append((socs, [part for part in parts if part.startswith("-D")]))
    return found


def dependencies(path: Path) -> list[str]:
    """The other operators whose code this one uses. Their names end at the next keyword."""
    names: list[str] = []
    for _, parts in _commands(path, str(path.parent)):
        if "DEPENDENCIES" in parts:
            rest = parts[parts.index("DEPENDENCIES") + 1 :]
            names += itertools.takewhile(lambda part: not part.isupper(), rest)
    return [name for name in names if name.isidentifier()]


def forced_suffixes(path: Path) -> tuple[str, ...]:
    """What follows an operator's name in the tiling header that a repository's tests get first."""
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    return tuple(re.findall(r'EXISTS\s+"[^"]*\}(_tiling\w*\.h)"', text))


def _commands(path: Path, source_folder: str) -> Iterator[tuple[str, list[str]]]:
    """Each command but `set`, in lower case, with its variables expanded and its lists split."""
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    text = re.sub(rf"({_WORD})|#[^\n]*", lambda match: match[1] or "", text)
    variables = dict.fromkeys(("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR"), source_folder)
    for command, inside in re.findall(rf"(\w+)\s*\(((?:\s*(?>{_WORD}))*)\s*\)", text):
        words = [
            re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word.strip('"'))
            for word in re.findall(_WORD, inside)
        ]
        if command.lower() == "set" and words:
            variables[words[0]] = ";".join(words[1:])
        else:
            yield command.lower(), re.split(r"[;\s]+", " ".join(words))
