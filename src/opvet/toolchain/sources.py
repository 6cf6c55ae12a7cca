"""Read a C++ file, and follow its includes through the user's own folders."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from opvet.findings import Place, UsageError
from opvet.toolchain import lexer
from opvet.toolchain.outline import TEST_MACRO, Unit, outline

DEFINES_A_CASE = re.compile(rf"\b(?:{TEST_MACRO.pattern}|RegisterTest)\s*\(")


@dataclass(frozen=True, eq=False)
class Include:
    directive: lexer.Directive
    name: str
    quoted: bool


class SourceFile:
    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.code = str(path), lexer.without_comments(content)
        self.bare_code = lexer.without_strings(self.code)
        self.has_cases = bool(DEFINES_A_CASE.search(self.bare_code))
        self.directives = lexer.directives(self.code)
        self.includes = [
            Include(directive, lexer.as_file_name(name[0][1:-1]), name[0][0] == '"')
            for directive in self.directives
            if directive.word == "include" and (name := re.match('<.+?>|".+?"', directive.rest))
        ]

    @cached_property
    def tokens(self) -> lexer.Tokens:
        return lexer.Tokens(self.code)

    @cached_property
    def units(self) -> list[Unit]:
        return outline(self.code, self.tokens)

    @cached_property
    def _lines(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.code))]

    def locate(self, include: Include, folders: Sequence[str | Path]) -> Path | None:
        """Find the file that an include names, beside this file or in these folders."""
        searched = [Path(self.path).parent, *folders] if include.quoted else folders
        paths = (Path(folder, include.name) for folder in searched)
        return next((path.resolve() for path in paths if path.is_file()), None)

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._lines, offset)
        return line, offset - self._lines[line - 1] + 1

    def place(self, token: int) -> Place:
        return Place(self.path, self.position(self.tokens.starts[token])[0])

    def token_at(self, line: int, column: int = 1) -> int:
        """Return the index of the nearest token on that line, or -1 if the line has none."""
        if not 0 < line <= len(self._lines):
            return -1
        start, starts = self._lines[line - 1], self.tokens.starts
        first = bisect_right(starts, start - 1)
        found = max(first, bisect_right(starts, start + column - 1) - 1)
        while found >= first and (found >= len(starts) or self.place(found).line > line):
            found -= 1
        return found if found >= first else -1

    def units_at(self, token: int) -> list[Unit]:
        """Return the declarations that hold a token, outermost first."""
        found, among = [], self.units
        while (at := bisect_right(among, token, key=lambda unit: unit.first)) > 0:
            if among[at - 1].last < token:
                break
            found.append(among[at - 1])
            among = list(found[-1].members or ())
        return found

    def all_units(self) -> Iterator[Unit]:
        for unit in self.units:
            yield from unit.walk()

    def words(self, unit: Unit) -> list[str]:
        return self.tokens.words[unit.first : unit.last + 1]


# Many tests share their headers. The key holds the content, so an edited file is read anew.
_parsed = lru_cache(512)(SourceFile)


def read_source(path: Path) -> SourceFile:
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: it is not a regular file, or a broken link.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if b"\0" in content:
        raise UsageError(f"{path} is not C++ that a compiler reads: it is binary, or UTF-16.")
    return _parsed(path, content)


def with_includes(
    path: Path,
    folders: Sequence[str | Path] = (),
    follow: Callable[[Path], Iterable[Path]] = lambda header: [header],
) -> dict[Path, SourceFile]:
    """Read a file and all that it includes. `follow` gives the files to read for each header."""
    found = {path: read_source(path)}
    waiting = [found[path]]
    for source in waiting:
        for header in filter(None, (source.locate(each, folders) for each in source.includes)):
            for file in follow(header):
                if file not in found:
                    found[file] = read_source(file)
                    waiting.append(found[file])
    return found
