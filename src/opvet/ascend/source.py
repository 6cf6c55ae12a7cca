"""The little that is read from C++ text before it is compiled."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

SUFFIXES = (".cpp", ".cc", ".cxx", ".asc")

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING}|'(?:[^'\\\n]|\\.)')", re.S)


def code_of(path: Path) -> str:
    """Without comments."""
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or " ", os.fsdecode(path.read_bytes()))


def with_includes(path: Path, folders: Sequence[Path] = ()) -> dict[Path, str]:
    """The code of a file, and of each that it includes in quotes from beside it or `folders`."""
    found: dict[Path, str] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        found[file] = code_of(file)
        for name in re.findall(r'#\s*include\s*"([^"\n]+)"', found[file]):
            places = (folder / name for folder in (file.parent, *folders))
            waiting += [place.resolve() for place in places if place.is_file()][:1]
    return found


def string_literals(code: str) -> list[str]:
    """Adjacent ones are joined, as the compiler joins them."""
    runs = re.findall(rf"(?:{_STRING}\s*)+", re.sub(r"(?m)^\s*#\s*include.*", "", code))
    return ["".join(part[1:-1] for part in re.findall(_STRING, run)) for run in runs]


def kernel_signatures(code: str) -> dict[str, list[str]]:
    """The entry functions that the code defines, with the names of their parameters."""
    found = re.findall(r"\b__global__\b[^;{}]*?\bvoid\s+(\w+)\s*\(([^;{}]*)\)\s*\{", code)
    return {name: re.findall(r"(\w+)\s*(?:,|$)", listed) for name, listed in found}


def has_cases(code: str) -> bool:
    return bool(re.search(r"\b(TYPED_)?TEST(_[FP])?\s*\(", code))
