"""Find test files, and read each with the project's own headers that it includes."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from opvet.files import CPP_SOURCES, files_under
from opvet.findings import Place, UsageError
from opvet.toolchain.cache import digest
from opvet.toolchain.outline import Unit, written_cases
from opvet.toolchain.sources import DEFINES_A_CASE, SourceFile, read_source, with_includes

WRITER = "file_manager.h"

_SUFFIXES = (*CPP_SOURCES, ".c++", ".C")
_FAILING = {"FAIL", "ADD_FAILURE", "ADD_FAILURE_AT", "GTEST_FAIL", "static_assert"}
_MAIN = re.compile(r"\bmain\s*\(")


class ComparisonSource:
    """A test file, with the project's headers and sources that it needs."""

    def __init__(self, path: Path, folders: Sequence[str]) -> None:
        roots = [each for each in path.parents if (each / "src" / WRITER).is_file()][:1]
        self.folders = [*folders, *(str(each) for root in roots for each in (root, root / "src"))]
        self.path, self._by_path = str(path), with_includes(path, self.folders, _with_companions)
        self.files = list(self._by_path.values())
        self.local = {
            include: self._by_path[header]
            for file in self.files
            for include in file.includes
            if (header := file.locate(include, self.folders)) and header in self._by_path
        }
        self.companions = [file for file in self.files[1:] if file not in self.local.values()]

    @property
    def may_have_cases(self) -> bool:
        """Including GoogleTest is enough for this, since a library's macro may define cases."""
        own = self.files[0]
        uses_gtest = any(include.name == "gtest/gtest.h" for include in own.includes)
        return any(x.has_cases for x in self.files) or (uses_gtest and not _MAIN.search(own.code))

    @cached_property
    def test_macros(self) -> set[str]:
        """The names of the project's macros that define cases."""
        return {re.split(r"\W", text)[0] for text in self._defines if DEFINES_A_CASE.search(text)}

    @cached_property
    def written(self) -> dict[str, tuple[SourceFile, int]]:
        return {
            name: (file, token)
            for file in self.files
            for name, token in written_cases(file.tokens).items()
        }

    @cached_property
    def declared(self) -> list[str]:
        """The qualified names of the project's functions and classes."""
        units = (unit for file in self.files for unit in file.all_units())
        defined = (x for x in units if x.members is not None or (x.body and not x.case))
        return sorted({"::".join((*unit.scope, unit.name)) for unit in defined})

    @cached_property
    def checks(self) -> set[str]:
        """The macros and helpers that can fail a case, and leave no trace when they do not."""
        units = [(file, unit) for file in self.files for unit in file.all_units()]
        helpers = [(file, unit) for file, unit in units if unit.body and not unit.case]
        return _FAILING | {unit.name for file, unit in helpers if _FAILING & set(file.words(unit))}

    def file(self, path: str) -> SourceFile | None:
        return self._by_path.get(Path(path))

    def unit_of(self, case: str, place: Place | None) -> tuple[SourceFile, Unit] | None:
        """Find the declaration of a case that GoogleTest lists."""
        name, listed = written_name(case), None
        if place and (file := self.file(place.file)):
            listed = next(((file, x) for x in file.units_at(file.token_at(place.line))), None)
        # Both branches of an `#if` may define the case, so the listed line comes first.
        if name not in self.written or (listed and listed[1].case == name):
            return listed
        file, token = self.written[name]
        return next(((file, unit) for unit in file.units_at(token)), None)

    def fingerprint(self, case: str) -> str:
        """Hash the code of a case and of all helpers, ignoring layout and the other cases."""
        return digest(case, self._digests.get(written_name(case)), self._digests[None])

    @cached_property
    def _defines(self) -> list[str]:
        return [x.rest for file in self.files for x in file.directives if x.word == "define"]

    @cached_property
    def _digests(self) -> dict[str | None, str]:
        code: dict[str | None, list[list[str]]] = {None: [text.split() for text in self._defines]}
        for file in self.files:
            for unit in file.units:
                code.setdefault(unit.case, []).append(file.words(unit))
        return {case: digest(words) for case, words in code.items()}


def _with_companions(header: Path) -> Iterator[Path]:
    """Yield a header, and any source of the same name beside it, which holds its definitions."""
    if header.name == WRITER and "FileManerger" in read_source(header).code:
        return  # opvet's own takes its place.
    yield header
    for path in filter(Path.is_file, map(header.with_suffix, _SUFFIXES)):
        tokens = read_source(path).tokens
        if "main" not in tokens.words and not written_cases(tokens):
            yield path


def written_name(case: str) -> str:
    """Return a case's name in the source: `Sum.Rows` for `Sizes/Sum.Rows/3` or `Sum/0.Rows`."""
    suite, _, name = case.partition(".")
    parts = [part for part in suite.split("/") if not part.isdigit()] or [suite]
    return f"{parts[-1]}.{name.partition('/')[0]}"


def sources_under(path: Path, folders: Sequence[str]) -> list[ComparisonSource]:
    sources = (ComparisonSource(file.resolve(), folders) for file in files_under(path, _SUFFIXES))
    return [source for source in sources if source.may_have_cases]


def find_sources(paths: Sequence[str], folders: Sequence[str]) -> list[ComparisonSource]:
    """Find the test files. One that another includes runs only as a part of that one."""
    found: dict[str, ComparisonSource] = {}
    advice = "Give a GoogleTest source, or a folder of them."
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist. {advice}")
        if not (path.is_dir() or (path.is_file() and path.suffix in _SUFFIXES)):
            raise UsageError(f"{path} is not a C++ file ({', '.join(CPP_SOURCES)}). {advice}")
        if not (sources := sources_under(path, folders)):
            what = "holds no C++ file with" if path.is_dir() else "is not C++ with"
            raise UsageError(f"{path} {what} a GoogleTest case: no TEST or TEST_F was found.")
        found |= {source.path: source for source in sources}
    for source in list(found.values()):
        if source.path in found:
            for included in source.files[1:]:
                found.pop(included.path, None)
    return list(found.values())
