"""Write the generated files, and never replace one that someone has edited."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opvet.cppdiff.backends import Backend
from opvet.cppdiff.generate.cases import CaseWriter, obstacle, usable
from opvet.cppdiff.generate.declarations import MAIN_HEADER, Declaration, declarations_of
from opvet.cppdiff.generate.surface import Overload, Surface, surface_of
from opvet.cppdiff.symbols import family_of
from opvet.files import replace_file, require_replaceable
from opvet.findings import UsageError
from opvet.toolchain.cache import digest
from opvet.toolchain.compiler import find_compiler

LISTING = "surface.txt"

_MARK = "// Written by opvet diff --generate, which replaces it only if it is unedited ({}).\n"
_WIDTH = 100


@dataclass(frozen=True)
class Generated:
    surface: Surface
    left_out: list[str]
    """The shared overloads and parameters that have no cases, each with the reason."""
    overloads: int
    files: int
    cases: int


def generate(folder: Path, backends: Sequence[Backend]) -> Generated:
    if len(backends) < 2:
        raise UsageError("--generate needs two libraries. Name a second back end.")
    compiler = find_compiler()
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda each: declarations_of(each, compiler), backends))
    surface = surface_of({x.name: declared for x, declared in zip(backends, found, strict=True)})
    # A function that can be given a generator is random.
    random = {family_of(x.name) for x in found[0] if "Generator" in str(x)}
    by_file = defaultdict(list)
    for overload in surface.shared:
        if not obstacle(overload.declared):
            by_file[_file_of(overload.declared)].append(overload)
    if not by_file:
        raise UsageError("These libraries share no ATen function that a case can be written for.")
    texts = {name: _source(overloads, random, backends) for name, overloads in by_file.items()}
    left_out = list(_left_out(surface))
    _store(folder, {**texts, LISTING: _listing(surface, left_out, backends)})
    cases = sum(text.count("\nTEST(") for text in texts.values())
    return Generated(surface, left_out, sum(map(len, by_file.values())), len(texts), cases)


def _file_of(declared: Declaration) -> str:
    """Name a function's test file. Accessors share one, since each file costs a compilation."""
    is_plain = not (declared.parameters or declared.template or "*" in declared.returns)
    if declared.is_method and is_plain and declared.returns != "Tensor":
        return "accessors_test.cpp"
    return f"{family_of(declared.name)}_test.cpp"


def _source(overloads: Sequence[Overload], random: set[str], backends: Sequence[Backend]) -> str:
    own = {header for each in overloads for header in each.headers if "/ops/" in header}
    shared = [
        header
        for header in sorted(own)
        if all(any(Path(at, header).exists() for at in each.include) for each in backends)
    ]
    includes = [MAIN_HEADER, *shared, "gtest/gtest.h", "opvet/calls.h"]
    pieces = ["".join(f"#include <{each}>\n" for each in includes)]
    writers: dict[str, CaseWriter] = {}
    for overload in overloads:
        family = family_of(overload.declared.name)
        writer = writers.setdefault(family, CaseWriter(family in random))
        if cases := list(writer.cases(overload)):
            pieces.append(_wrapped(str(overload.declared), "// ", "//     "))
        for case in cases:
            body = "".join(f"  {line}\n" for line in case.lines)
            pieces.append(f"TEST({case.suite}, {case.name}) {{\n{body}}}\n")
    return "\n".join(pieces)


def _left_out(surface: Surface) -> Iterator[str]:
    for declared in (each.declared for each in surface.shared):
        if why := obstacle(declared):
            yield f"{declared}: {why}"
        elif rest := declared.parameters[len(usable(declared)) :]:
            yield f"{declared}: no case gives {', '.join(each.name for each in rest)}"


def _listing(surface: Surface, left_out: Sequence[str], backends: Sequence[Backend]) -> str:
    def section(title: str, lines: Sequence[str]) -> str:
        return f"{title} ({len(lines):,}):\n" + "".join(f"  {line}\n" for line in lines)

    versions = " and ".join(f"{each.name} {each.version}".strip() for each in backends)
    pieces = [
        f"What the tests of {versions} leave out.\n",
        section("Shared, but untested", left_out),
    ]
    for kind, found in ("Overloads", surface.overloads_of_one), ("Names", surface.names_of_one):
        pieces += [section(f"{kind} that only {x} has", found[x]) for x in reversed(found)]
    return "\n".join(pieces)


def _wrapped(text: str, first: str, later: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=later) + "\n"


def _store(folder: Path, texts: dict[str, str]) -> None:
    """Write the files, and delete unedited ones of an earlier run whose functions have gone."""
    for name in texts:
        require_replaceable(folder / name, "--generate", _is_ours)
    for path in filter(_is_ours, folder.glob("*_test.cpp")):
        path.unlink()
    for name, text in texts.items():
        replace_file(folder / name, _marked(text).encode("latin-1"))


def _is_ours(path: Path) -> bool:
    first, _, rest = path.read_text("latin-1").partition("\n")
    return f"{first}\n" == _marked(rest).removesuffix(rest)


def _marked(text: str) -> str:
    return _MARK.format(digest(text)[:8]) + text
