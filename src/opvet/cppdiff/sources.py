"""Find test files, and read each with the project's own headers that it includes."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from opvet.cppdiff.outline import TEST_MACRO, Unit, outline, written_cases
from opvet.cppdiff.tokens import Directive, Tokens, tidy
from opvet.findings import Place, UsageError
from opvet.toolchain.cache import digest

WRITER = "file_manager.h"

_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")
_FAILING = {"FAIL", "ADD_FAILURE", "ADD_FAILURE_AT", "GTEST_FAIL", "static_assert"}
_LIMIT_BYTES = 16 << 20
_MENTIONS_TESTS = re.compile(rf"\b{TEST_MACRO.pattern}\s*\(")


@dataclass(frozen=True, eq=False)
class Include:
    directive: Directive
    name: str
    quoted: bool


class Text:
    """One file."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                content = file.read(_LIMIT_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        if len(content) > _LIMIT_BYTES:
            raise UsageError(f"{path} is over {_LIMIT_BYTES >> 20} MiB, the limit for a source.")
        if b"\0" in content:
            raise UsageError(f"{path} is not C++ that a compiler reads: it is binary, or UTF-16.")
        self.path, self.code = str(path), tidy(content)
        self.tokens = Tokens(self.code)
        self._lines = [0, *(found.end() for found in re.finditer("\n", self.code))]

    @cached_property
    def units(self) -> list[Unit]:
        return outline(self.code, self.tokens)

    @cached_property
    def includes(self) -> list[Include]:
        named = (
            (each, re.match(r'([<"])(.+?)[>"]', each.rest))
            for each in self.tokens.directives
            if each.word == "include"
        )
        return [
            Include(each, os.fsdecode(found[2].encode("latin-1")), found[1] == '"')
            for each, found in named
            if found
        ]

    @cached_property
    def test_macros(self) -> set[str]:
        """Its own macros that define tests."""
        defined = (each.rest for each in self.tokens.directives if each.word == "define")
        return {re.split(r"\W", each)[0] for each in defined if _MENTIONS_TESTS.search(each)}

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._lines, offset)
        return line, offset - self._lines[line - 1] + 1

    def place(self, token: int) -> Place:
        return Place(self.path, self.position(self.tokens.starts[token])[0])

    def token_at(self, line: int, column: int = 1) -> int:
        """The nearest on that line, or -1."""
        if not 0 < line <= len(self._lines):
            return -1
        start, starts = self._lines[line - 1], self.tokens.starts
        first = bisect_right(starts, start - 1)
        found = max(first, bisect_right(starts, start + column - 1) - 1)
        while found >= first and (found >= len(starts) or self.place(found).line > line):
            found -= 1
        return found if found >= first else -1

    def units_at(self, token: int) -> list[Unit]:
        """Outermost first."""
        found, among = [], self.units
        while (at := bisect_right(among, token, key=lambda unit: unit.first)) > 0:
            if among[at - 1].last < token:
                break
            found.append(among[at - 1])
            among = list(found[-1].members or ())
        return found

    def words(self, unit: Unit) -> list[str]:
        return self.tokens.words[unit.first : unit.last + 1]


class TestSource:
    """A test file, then the headers and sources of the project that it needs."""

    def __init__(self, path: Path, folders: Sequence[str]) -> None:
        roots = [each for each in path.parents if (each / "src" / WRITER).is_file()][:1]
        self.folders = [*folders, *(str(each) for root in roots for each in (root, root / "src"))]
        self.texts = [_read(path)]
        self.local: dict[Include, Text] = {}
        self.companions: list[Text] = []
        """A source beside a header of the same name, which defines what that declares."""
        for text in self.texts:
            for include in text.includes:
                if found := self._find(text, include):
                    self.local[include] = self._add(found)
                    self._add_companion(found)

    @property
    def path(self) -> str:
        return self.texts[0].path

    @property
    def has_tests(self) -> bool:
        return any(_MENTIONS_TESTS.search(text.code) for text in self.texts)

    @cached_property
    def test_macros(self) -> set[str]:
        return {each for text in self.texts for each in text.test_macros}

    @cached_property
    def written(self) -> dict[str, tuple[Text, int]]:
        return {
            name: (text, token)
            for text in self.texts
            for name, token in written_cases(text.tokens).items()
        }

    @cached_property
    def declared(self) -> list[str]:
        """The qualified names of its own functions and classes."""
        units = (each for text in self.texts for unit in text.units for each in unit.walk())
        defined = (x for x in units if x.members is not None or (x.body and not x.case))
        return sorted({"::".join((*unit.scope, unit.name)) for unit in defined})

    @cached_property
    def checks(self) -> set[str]:
        """Names that can fail a case, and leave no trace when they do not."""
        units = [(text, x) for text in self.texts for unit in text.units for x in unit.walk()]
        helpers = [(text, unit) for text, unit in units if unit.body and not unit.case]
        return _FAILING | {unit.name for text, unit in helpers if _FAILING & set(text.words(unit))}

    def text(self, path: str) -> Text | None:
        return next((each for each in self.texts if each.path == path), None)

    def unit_of(self, case: str, place: Place | None) -> tuple[Text, Unit] | None:
        """Where a case that GoogleTest lists is written."""
        if found := self.written.get(written_name(case)):
            text, token = found
            # Both branches of an `#if` may define it.
            if place and place.file == text.path:
                others = text.units_at(text.token_at(place.line))
                token = (
                    others[0].first if others and others[0].case == written_name(case) else token
                )
        elif place and (home := self.text(place.file)):
            text, token = home, home.token_at(place.line)
        else:
            return None
        return next(((text, unit) for unit in text.units_at(token)), None)

    def fingerprint(self, case: str) -> str:
        """Changes with the case or with any helper, but not with other cases or the layout."""
        return digest(case, self._digests.get(written_name(case)), self._digests[None])

    @cached_property
    def _digests(self) -> dict[str | None, str]:
        directives = [each for text in self.texts for each in text.tokens.directives]
        code: dict[str | None, list[list[str]]] = {
            None: [each.rest.split() for each in directives if each.word == "define"]
        }
        for text in self.texts:
            for unit in text.units:
                code.setdefault(unit.case, []).append(text.words(unit))
        return {case: digest(words) for case, words in code.items()}

    def _add(self, path: Path) -> Text:
        if (text := _read(path)) not in self.texts:
            self.texts.append(text)
        return text

    def _add_companion(self, header: Path) -> None:
        for path in (header.with_suffix(suffix) for suffix in _SUFFIXES):
            if path.is_file() and _read(path) not in self.texts:
                words = _read(path).tokens.words
                if "main" not in words and not written_cases(_read(path).tokens):
                    self.companions.append(self._add(path))

    def _find(self, text: Text, include: Include) -> Path | None:
        folders = [*[str(Path(text.path).parent)] * include.quoted, *self.folders]
        paths = (Path(folder, include.name) for folder in folders)
        found = next((path.resolve() for path in paths if path.is_file()), None)
        if found and found.name == WRITER and "FileManerger" in _read(found).code:
            return None
        return found


def written_name(case: str) -> str:
    """`Sizes/Sum.Rows/3` and `Sum/0.Rows` are both written as `Sum.Rows`."""
    suite, _, name = case.partition(".")
    parts = [part for part in suite.split("/") if not part.isdigit()] or [suite]
    return f"{parts[-1]}.{name.partition('/')[0]}"


def find_sources(paths: Sequence[str], folders: Sequence[str]) -> list[TestSource]:
    _read.cache_clear()
    found: dict[str, TestSource] = {}
    for given in map(Path, paths):
        sources = [TestSource(path.resolve(), folders) for path in _candidates(given)]
        tests = {source.path: source for source in sources if source.has_tests}
        if not tests:
            what = "holds no C++ file with" if given.is_dir() else "is not C++ with"
            raise UsageError(f"{given} {what} a GoogleTest case: no TEST or TEST_F was found.")
        found |= tests
    included = {text.path for source in found.values() for text in source.texts[1:]}
    return [source for path, source in found.items() if path not in included]


def _candidates(given: Path) -> Iterator[Path]:
    advice = "Give a GoogleTest source, or a folder of them."
    if not given.exists():
        raise UsageError(f"{given} does not exist. {advice}")
    if not given.is_dir():
        if given.suffix not in _SUFFIXES or not given.is_file():
            raise UsageError(f"{given} is not a C++ file ({', '.join(_SUFFIXES[:3])}). {advice}")
        yield given
    for folder, inner, names in os.walk(given):
        inner[:] = sorted(each for each in inner if not _is_foreign(Path(folder, each)))
        yield from (Path(folder, each) for each in sorted(names) if each.endswith(_SUFFIXES))


def _is_foreign(folder: Path) -> bool:
    """Hidden folders, environments and build trees hold other projects' tests."""
    marks = ("pyvenv.cfg", "CMakeCache.txt", "googletest/include/gtest")
    return folder.name.startswith(".") or any((folder / mark).exists() for mark in marks)


@cache
def _read(path: Path) -> Text:
    return Text(path)
