"""Cut out of a test file the code that one library cannot build.

A function that fails keeps its head, and its body becomes a call that ends the case as
unsupported. So a broken helper costs exactly the cases that reach it, and a broken case is still
listed. Other declarations are removed, and what needed them fails in the next round.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from opvet.cppdiff.sources import WRITER, ComparisonSource
from opvet.findings import Place
from opvet.toolchain.cache import store_together
from opvet.toolchain.diagnostics import Diagnostic, Position
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.outline import Unit
from opvet.toolchain.sources import Include, SourceFile

Edit = tuple[int, int, str]
"""The start and end of some text, and what replaces it."""
Edits = dict[SourceFile, list[Edit]]

_KEPT_PROBLEMS = 20
_VEXING_PARSE = "parameter declarator cannot be qualified"
_OPERATOR = re.compile(r"(<<|>>|[-+*/%^&|<>=!])=?")


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    message: str
    missing: str = ""


@dataclass
class Cut:
    file: SourceFile
    unit: Unit
    whole: bool
    """Whether the whole declaration is removed, and not only its body."""
    problems: list[Problem] = field(default_factory=list)


class Cuts:
    def __init__(
        self, source: ComparisonSource, has_header: Callable[[str], bool], hooks: Edits
    ) -> None:
        self.source, self._hooks = source, hooks
        self._wrapped: set[tuple[SourceFile, int]] = set()
        self.units: dict[Unit, Cut] = {}
        self.includes: dict[Include, Problem] = {}
        # A missing header stops the compiler, so each would otherwise cost a round.
        for file in source.files:
            for each in file.includes:
                if not (each in source.local or _is_writer(each) or has_header(each.name)):
                    self._drop(file, each, f"there is no header <{each.name}>")

    def store(self) -> Path:
        """Write the copy to compile, and return its path. Its line markers name the originals."""
        files = {self._name(file): self._render(file) for file in self.source.files}
        main = self._name(self.source.files[0])
        files[main] += "".join(f'#include "{self._name(x)}"\n' for x in self.source.companions)
        folder = store_together({name: code.encode("latin-1") for name, code in files.items()})
        return folder / main

    def disambiguate(self, errors: Sequence[Diagnostic]) -> bool:
        """Rewrite what clang misreads as a function declaration, and tell whether there was any.

        clang takes `Options x(Device(c10::kCPU));` for a function, and rejects it. g++ declares a
        variable, as the author meant. Both do so once `c10::kCPU` is in a comma expression.
        """
        before = len(self._wrapped)
        for at in (error.position for error in errors if error.message == _VEXING_PARSE):
            if (file := self.source.file(at.file)) and file.tokens.partner:
                words, opener = file.tokens.words, file.token_at(at.line, at.column)
                while opener > 0 and (words[opener] == "::" or words[opener].isidentifier()):
                    opener -= 1
                if opener > 0 and words[opener] == "(":
                    self._wrapped.add((file, opener))
        return len(self._wrapped) > before

    def blame(self, errors: Sequence[Diagnostic]) -> bool:
        """Cut the code that holds these errors, and tell whether anything new was cut."""
        if errors and self._blame_include(errors[0]):
            return True
        blamed = list(self._attribute(errors))
        # Errors after a broken declaration may only follow from it, so they wait for a later round.
        heads = [(problem, cut) for problem, cut in blamed if cut.whole]
        chosen = [(problem, cut) for problem, cut in heads if not cut.unit.case] or heads or blamed
        before = {unit: cut.whole for unit, cut in self.units.items()}
        for problem, cut in chosen:
            known = self.units.setdefault(cut.unit, cut)
            known.whole |= cut.whole
            if cut.unit not in before and len(known.problems) < _KEPT_PROBLEMS:
                causes = self._causes(problem, first=not known.problems)
                known.problems += [each for each in causes if each not in known.problems]
        return before != {unit: cut.whole for unit, cut in self.units.items()}

    def blame_global(self, stack: Sequence[Place], causes: list[Problem]) -> bool:
        """Remove the variable whose initialiser is on this stack."""
        for place in stack:
            cut = self._cut_at(Position(place.file, place.line))
            if cut and not cut.unit.body and cut.unit not in self.units:
                self.units[cut.unit] = Cut(cut.file, cut.unit, True, causes)
                return True
        return False

    def _blame_include(self, error: Diagnostic) -> bool:
        if any(self.source.file(each.file) for each in error.requesters):
            return False
        positions = [error.position] if self.source.file(error.position.file) else error.includers
        for at in positions:
            if not (file := self.source.file(at.file)):
                continue
            for each in file.includes:
                here = file.position(each.directive.start)[0] == at.line
                if here and each not in self.source.local and each not in self.includes:
                    said = (
                        f"{Path(error.position.file).name}:{error.position.line}: {error.message}"
                    )
                    self._drop(file, each, f"<{each.name}> does not compile: {said}")
                    return True
        return False

    def _drop(self, file: SourceFile, include: Include, why: str) -> None:
        line = file.position(include.directive.start)[0]
        self.includes[include] = Problem(file.path, line, why, f"<{include.name}>")

    def _attribute(self, errors: Sequence[Diagnostic]) -> Iterable[tuple[Problem, Cut]]:
        """Find the declaration to cut for each error.

        A template may work for other types, so its error is blamed on the code that instantiated
        it.
        """
        templates: set[Unit] = set()
        for error in errors:
            chain = (error.position, *error.requesters)
            found = {at: cut for at in chain if (cut := self._cut_at(at))}
            if not found:
                continue
            first = next(iter(found))
            if not error.requesters and found[first].unit in templates:
                continue
            blamed = ([at for at, cut in found.items() if not cut.whole] or [*found])[-1]
            templates |= {cut.unit for cut in found.values()} - {found[blamed].unit}
            shown = blamed if found[first].whole else first
            problem = Problem(shown.file, shown.line, error.message, self._missing(error))
            yield problem, found[blamed]

    def _missing(self, error: Diagnostic) -> str:
        """Name the missing API. The source supplies an operator or member that the error omits."""
        name, file = error.name, self.source.file(error.position.file)
        at = file.token_at(error.position.line, error.position.column) if file else -1
        if file and error.message.startswith("invalid operands to binary"):
            sign = _OPERATOR.match(file.code, file.tokens.starts[at])
            name = f"operator{sign[0]}" if sign else ""
        elif file and name:
            words = file.tokens.words
            while at + 2 < len(words) and name.endswith(words[at]) and words[at + 1] == "::":
                at += 2
                name += f"::{words[at]}"
        own = any(f"::{each}".endswith(f"::{name}") for each in self.source.declared)
        return "" if own or name.startswith(("std::", "_")) else name

    def _cut_at(self, position: Position) -> Cut | None:
        file = self.source.file(position.file)
        if file is None:
            return None
        token = file.token_at(position.line, position.column)
        nest = file.units_at(token)
        if not nest:
            return None
        unit = nest.pop()
        head = file.tokens.words[unit.first : unit.body or unit.first]
        # A stub would change a return type that is deduced from the body.
        deduced = "auto" in head[: head.index("(") if "(" in head else 0] and "->" not in head
        if unit.body and token > unit.body and unit not in self.units and not deduced:
            return Cut(file, unit, whole=False)
        return Cut(file, nest[-1] if unit.essential and nest else unit, whole=True)

    def _causes(self, problem: Problem, first: bool) -> list[Problem]:
        """Explain a problem. If it is due to a removed declaration, give the reason for that."""
        names = set(re.findall(r"\w+", " ".join(re.findall(r"'([^']*)'", problem.message))))
        removed = [(unit, cut) for unit, cut in self.units.items() if cut.whole and not unit.case]
        if file := self.source.file(problem.file):
            nest = file.units_at(file.token_at(problem.line))
            names |= {unit.case.partition(".")[0] for unit in nest if unit.case}
        if causes := [each for unit, cut in removed if unit.name in names for each in cut.problems]:
            return causes
        # After a first error, a bare unknown name is most often a variable that it left undeclared.
        echo = "::" not in problem.missing and re.search("declare|^(un)?expected", problem.message)
        return [] if echo and not first else [problem]

    def _name(self, file: SourceFile) -> str:
        number = self.source.files.index(file)
        stem = re.sub(r"[^\w.]", "_", Path(file.path).stem, flags=re.ASCII)
        return f"{stem}-{number}.h" if number else f"{stem}.cpp"

    def _render(self, file: SourceFile) -> str:
        edits = [*self._include_edits(file), *self._cut_edits(file), *self._hooks.get(file, ())]
        edits += self._comma_edits(file)
        pieces, at = [line_marker(file.path, 1)], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            if start >= at:
                pieces += file.code[at:start], new
                at = end
        return "".join([*pieces, file.code[at:], "\n"])

    def _include_edits(self, file: SourceFile) -> Iterable[Edit]:
        for each in file.includes:
            span = each.directive.start, each.directive.end
            breaks = "\n" * file.code.count("\n", *span)
            if each in self.source.local:
                yield *span, f'#include "{self._name(self.source.local[each])}"{breaks}'
            elif each in self.includes:
                yield *span, breaks
            elif _is_writer(each):
                yield *span, f"#include <opvet/{WRITER}>{breaks}"

    def _comma_edits(self, file: SourceFile) -> Iterable[Edit]:
        tokens = file.tokens
        for opener in (opener for owner, opener in self._wrapped if owner is file):
            start, end = tokens.end(opener), tokens.starts[tokens.partner[opener]]
            yield from ((start, start, "((void)0, "), (end, end, ")"))

    def _cut_edits(self, file: SourceFile) -> Iterable[Edit]:
        tokens = file.tokens
        for number, (unit, cut) in enumerate(self.units.items()):
            if cut.file is not file:
                continue
            if cut.whole or not unit.body:
                start, end = tokens.starts[unit.first], tokens.end(unit.last)
                yield start, end, _blank(file, start, end)
                continue
            start, end = tokens.end(unit.body), tokens.starts[tokens.partner[unit.body]]
            line, column = file.position(end)
            stub = f"::opvet::Unsupported({number});\n{line_marker(file.path, line)}"
            yield start, end, _blank(file, start, end) + stub + " " * (column - 1)


def _blank(file: SourceFile, start: int, end: int) -> str:
    """Replace code with spaces. Conditions and macros stay, since later code may need them."""
    letters = list(re.sub(r"[^\n]", " ", file.code[start:end]))
    for kept in file.directives:
        if start <= kept.start < end and kept.word != "include":
            letters[kept.start - start : kept.end - start] = file.code[kept.start : kept.end]
    return "".join(letters)


def _is_writer(include: Include) -> bool:
    return Path(include.name).name == WRITER
