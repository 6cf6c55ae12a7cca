"""Describe edits of the user's files, and turn them into a patch for `git apply`.

Text is held as Latin-1, with one character for each byte, so that unedited bytes never change.
"""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_FIRST_LINE = b"Written by opvet kernel --fix.\n"


@dataclass(frozen=True, order=True)
class Edit:
    """A replacement of a range of bytes in a file.

    If the file does not exist, the edit creates it.
    """

    path: str
    start: int
    end: int
    text: str


class Text:
    """The text of a file, which makes edits with the file's own line endings and indentation."""

    def __init__(self, path: Path) -> None:
        self.path, self.text = path, path.read_bytes().decode("latin-1")

    @cached_property
    def newline(self) -> str:
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def indent_at(self, offset: int) -> str:
        line = self.text[self.line_start(offset) : offset + 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def replace(self, start: int, end: int, text: str) -> Edit:
        return Edit(str(self.path), start, end, text)

    def lines_after(self, offset: int, indent: str, lines: Sequence[str]) -> Edit:
        """Return the edit that adds lines below the one that holds `offset`."""
        added = "".join(f"{indent}{line}{self.newline}" for line in lines)
        if (end := self.text.find("\n", offset)) < 0:
            return self.replace(len(self.text), len(self.text), self.newline + added)
        return self.replace(end + 1, end + 1, added)


def edited(edits: Iterable[Edit]) -> dict[Path, bytes]:
    """Return the new content of each edited file. An edit that is given twice is made once."""
    by_file = defaultdict(list)
    for edit in sorted(set(edits), reverse=True):
        by_file[Path(edit.path)].append(edit)
    contents = {}
    for path, listed in sorted(by_file.items()):
        text = _content(path).decode("latin-1")
        for edit in listed:
            text = text[: edit.start] + edit.text + text[edit.end :]
        contents[path] = text.encode("latin-1")
    return contents


def base_folder(edits: Iterable[Edit]) -> Path:
    """Return the folder in which the patch is applied, which is the top of any Git repository."""
    common = Path(os.path.commonpath([Path(each.path).parent for each in edits]))
    top = next((each for each in (common, *common.parents) if (each / ".git").exists()), None)
    return top or (Path.cwd() if common.is_relative_to(Path.cwd()) else common)


def patch_of(edits: Iterable[Edit], base: Path) -> bytes:
    parts = [_FIRST_LINE, b"\n"]
    for path, content in edited(edits).items():
        old, new = (_quoted(Path(side, path.relative_to(base))) for side in "ab")
        parts.append(b"diff --git %b %b\n" % (old, new))
        if not path.exists():
            parts.append(b"new file mode 100644\n")
            old = b"/dev/null"
        sides = _lines(_content(path)), _lines(content)
        for line in difflib.diff_bytes(difflib.unified_diff, *sides, old, new):
            parts.append(line if line[-1:] == b"\n" else line + b"\n\\ No newline at end of file\n")
    return b"".join(parts)


def is_patch(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) == _FIRST_LINE


def in_octal(byte: re.Match[bytes]) -> bytes:
    """Return the escape for one matched byte, which C++ and Git spell alike."""
    return b"\\%03o" % byte[0][0]


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _lines(content: bytes) -> list[bytes]:
    """Split lines as Git does, for which a carriage return does not end one."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def _quoted(path: Path) -> bytes:
    name = os.fsencode(path)
    if not re.search(rb'[^!-~]|["\\]', name):
        return name
    return b'"%b"' % re.sub(rb'[^ -~]|["\\]', in_octal, name)
