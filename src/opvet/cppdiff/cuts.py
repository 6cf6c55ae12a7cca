"""A test file less what one library cannot build.

A function that fails keeps its head, and its body becomes a call that ends the case as
unsupported. So a broken helper costs exactly the cases that reach it, and a broken case is still
listed. Other declarations are removed, and what needed them fails in the next round.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from opvet.cppdiff.sources import WRITER, ComparisonSource
from opvet.findings import Place
from opvet.toolchain.cache import store_together
from opvet.toolchain.diagnostics import BuildError, Position
from opvet.toolchain.outline import Unit
from opvet.toolchain.sources import Include, SourceFile

Edit = tuple[int, int, str]
"""The start and end of some text, and what replaces it."""
Edits = dict[SourceFile, list[Edit]]

_KEPT_PROBLEMS = 20
_OPERATOR = re.compile(r"(<<|>>|[-+*/%^&|<>=!])=?")


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    message: str
    missing: str = ""


@dataclass
class Cut:
    text: SourceFile
    whole: bool
    problems: list[Problem]


class Cuts:
    def __init__(
        self, source: ComparisonSource, search_path: Sequence[str], insertions: Edits
    ) -> None:
        self.source, self._insertions = source, insertions
        self.units: dict[Unit, Cut] = {}
        self.includes: dict[Include, Problem] = {}
        # A missing header stops the compiler, so each would otherwise cost a round.
        for text in source.files:
            for each in text.includes:
                paths = (Path(folder, each.name) for folder in search_path)
                if not (each in source.local or _is_writer(each) or any(map(Path.exists, paths))):
                    line = text.position(each.directive.start)[0]
                    message = f"there is no header <{each.name}>"
                    self.includes[each] = Problem(text.path, line, message, f"<{each.name}>")

    def store(self) -> Path:
        """The copy to compile. Diagnostics and line tables point at the originals."""
        texts = self.source.files
        files = {self._name(text): self._render(text) for text in texts}
        files[self._name(texts[0])] += "".join(
            f'\n#include "{self._name(each)}"\n' for each in self.source.companions
        )
        folder = store_together({name: code.encode("latin-1") for name, code in files.items()})
        return folder / self._name(texts[0])

    def blame(self, errors: Sequence[BuildError]) -> bool:
        """Cut what these errors lie in. Returns whether anything was left to cut."""
        if errors and self._blame_include(errors[0]):
            return True
        blamed = list(self._attribute(errors))
        # What follows a broken declaration may be the compiler's confusion, so it is tried again.
        heads = [each for each in blamed if each[2].whole]
        chosen = [each for each in heads if not each[1].case] or heads or blamed
        before = {unit: cut.whole for unit, cut in self.units.items()}
        for problem, unit, cut in chosen:
            known = self.units.setdefault(unit, cut)
            known.whole |= cut.whole
            if unit not in before and len(known.problems) < _KEPT_PROBLEMS:
                causes = self._causes(problem, first=not known.problems)
                known.problems += [each for each in causes if each not in known.problems]
        return before != {unit: cut.whole for unit, cut in self.units.items()}

    def blame_global(self, stack: Sequence[Place], causes: list[Problem]) -> bool:
        """Remove the variable whose initialiser is on this stack."""
        for place in stack:
            found = self._at(Position(place.file, place.line))
            if found and not found[1].body and found[1] not in self.units:
                self.units[found[1]] = Cut(found[2].text, True, causes)
                return True
        return False

    def _blame_include(self, error: BuildError) -> bool:
        if any(self.source.file(each.file) for each in error.requesters):
            return False
        positions = [error.position] if self.source.file(error.position.file) else error.includers
        for position in positions:
            text = self.source.file(position.file)
            for each in text.includes if text else ():
                here = text and text.position(each.directive.start)[0] == position.line
                if here and each not in self.source.local and each not in self.includes:
                    origin = f"{Path(error.position.file).name}:{error.position.line}"
                    message = f"<{each.name}> does not compile: {origin}: {error.message}"
                    self.includes[each] = Problem(
                        position.file, position.line, message, f"<{each.name}>"
                    )
                    return True
        return False

    def _attribute(self, errors: Sequence[BuildError]) -> Iterable[tuple[Problem, Unit, Cut]]:
        """A template may suit other types, so its error goes to the code that asked for it."""
        templates: set[Unit] = set()
        for error in errors:
            found = [
                each
                for position in (error.position, *error.requesters)
                if (each := self._at(position))
            ]
            if not found or (not error.requesters and found[0][1] in templates):
                continue
            position, unit, cut = next(
                (each for each in found[::-1] if not each[2].whole), found[-1]
            )
            templates |= {each[1] for each in found} - {unit}
            shown = found[0][0] if not found[0][2].whole else position
            yield Problem(shown.file, shown.line, error.message, self._missing(error)), unit, cut

    def _missing(self, error: BuildError) -> str:
        """The source supplies what a compiler omits: an operator, or a namespace's member."""
        name, text = error.name, self.source.file(error.position.file)
        at = text.token_at(error.position.line, error.position.column) if text else -1
        if text and error.message.startswith("invalid operands to binary"):
            sign = _OPERATOR.match(text.code, text.tokens.starts[at])
            name = f"operator{sign[0]}" if sign else ""
        elif text and name:
            words = text.tokens.words
            while (
                name.endswith(words[at])
                and words[at + 1 : at + 2] == ["::"]
                and at + 2 < len(words)
            ):
                at += 2
                name += f"::{words[at]}"
        own = any(f"::{each}".endswith(f"::{name}") for each in self.source.declared)
        return "" if own or name.startswith(("std::", "_")) else name

    def _at(self, position: Position) -> tuple[Position, Unit, Cut] | None:
        text = self.source.file(position.file)
        if text is None:
            return None
        token = text.token_at(position.line, position.column)
        nest = text.units_at(token)
        if not nest:
            return None
        unit = nest.pop()
        head = text.tokens.words[unit.first : unit.body or unit.first]
        # A stub would change a return type that is deduced from the body.
        deduced = "auto" in head[: head.index("(") if "(" in head else 0] and "->" not in head
        if unit.body and token > unit.body and unit not in self.units and not deduced:
            return position, unit, Cut(text, False, [])
        if unit.essential and nest:
            unit = nest[-1]
        return position, unit, Cut(text, True, [])

    def _causes(self, problem: Problem, first: bool) -> list[Problem]:
        """An error for want of a removed declaration is explained by why that was removed."""
        names = set(re.findall(r"\w+", " ".join(re.findall(r"'([^']*)'", problem.message))))
        removed = [(unit, cut) for unit, cut in self.units.items() if cut.whole and not unit.case]
        if text := self.source.file(problem.file):
            nest = text.units_at(text.token_at(problem.line))
            names |= {unit.case.partition(".")[0] for unit in nest if unit.case}
        if causes := [each for unit, cut in removed if unit.name in names for each in cut.problems]:
            return causes
        # After a first error, a bare unknown name is most often a variable that it left undeclared.
        echo = "::" not in problem.missing and re.search("declare|^(un)?expected", problem.message)
        return [] if echo and not first else [problem]

    def _name(self, text: SourceFile) -> str:
        number = self.source.files.index(text)
        return re.sub(r"[^\w.]", "_", Path(text.path).stem, flags=re.ASCII) + (
            f"-{number}.h" if number else ".cpp"
        )

    def _render(self, text: SourceFile) -> str:
        edits = [
            *self._include_edits(text),
            *self._cut_edits(text),
            *self._insertions.get(text, ()),
        ]
        pieces, at = [_line_marker(text, 1)], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            if start >= at:
                pieces += text.code[at:start], new
                at = end
        return "".join([*pieces, text.code[at:], "\n"])

    def _include_edits(self, text: SourceFile) -> Iterable[Edit]:
        for each in text.includes:
            span = each.directive.start, each.directive.end
            breaks = "\n" * text.code.count("\n", *span)
            if each in self.source.local:
                yield *span, f'#include "{self._name(self.source.local[each])}"{breaks}'
            elif each in self.includes:
                yield *span, breaks
            elif _is_writer(each):
                yield *span, f"#include <opvet/{WRITER}>{breaks}"

    def _cut_edits(self, text: SourceFile) -> Iterable[Edit]:
        tokens = text.tokens
        for number, (unit, cut) in enumerate(self.units.items()):
            if cut.text is not text:
                continue
            if cut.whole or not unit.body:
                start, end = tokens.starts[unit.first], tokens.end(unit.last)
                yield start, end, _blank(text, start, end)
                continue
            start, end = tokens.end(unit.body), tokens.starts[tokens.partner[unit.body]]
            line, column = text.position(end)
            stub = f"::opvet::Unsupported({number});\n{_line_marker(text, line)}"
            yield start, end, _blank(text, start, end) + stub + " " * (column - 1)


def _blank(text: SourceFile, start: int, end: int) -> str:
    """Spaces in place of code. Conditions and macros stay, since later code may need them."""
    pieces: list[str] = []
    at = start
    for each in text.directives:
        if start <= each.start < end and each.word != "include":
            pieces += (
                re.sub(r"[^\n]", " ", text.code[at : each.start]),
                text.code[each.start : each.end],
            )
            at = each.end
    return "".join([*pieces, re.sub(r"[^\n]", " ", text.code[at:end])])


def _line_marker(text: SourceFile, line: int) -> str:
    path = os.fsencode(text.path).decode("latin-1")
    return '#line {} "{}"\n'.format(line, re.sub(r'["\\\n]', lambda x: f"\\{ord(x[0]):03o}", path))


def _is_writer(include: Include) -> bool:
    return Path(include.name).name == WRITER
