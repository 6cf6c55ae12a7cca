"""Find the calls of a stack in a test's source, and add assertions and statements around them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from opvet.repair.patch import Edit, Text, in_octal
from opvet.toolchain import lexer
from opvet.toolchain.events import user_places
from opvet.toolchain.outline import Unit, outline

_ASSERTION = re.compile(r"(EXPECT|ASSERT)_\w+")
_CAST = re.compile(r"(?:\([\w\s:*]+\*\s*\)|\w+_cast<[^<>]*>|[\s(])*(\w+)[\s)]*")


class CppFile(Text):
    @cached_property
    def code(self) -> str:
        return lexer.with_blank_comments(self.text)

    @cached_property
    def tokens(self) -> lexer.Tokens:
        return lexer.Tokens(self.code)

    @cached_property
    def functions(self) -> list[Unit]:
        units = (each for unit in outline(self.code, self.tokens) for each in unit.walk())
        return [each for each in units if each.body is not None]

    def line_of(self, token: int) -> int:
        return self.code.count("\n", 0, self.tokens.starts[token]) + 1

    def function_at(self, line: int) -> Unit | None:
        holding = (
            x for x in self.functions if self.line_of(x.first) <= line <= self.line_of(x.last)
        )
        return next(holding, None)

    def result_type(self, function: Unit) -> str:
        words = self.tokens.words[function.first : function.body]
        head = words[: words.index(function.name)] if function.name in words else []
        return next((x for x in head if x in ("bool", "int", "int32_t")), "")

    def include(self, header: str) -> list[Edit]:
        """Add an include after the last unconditional one that comes before any function."""
        if any(f'"{header}"' in each.rest for each in lexer.directives(self.code)):
            return []
        limit = self.tokens.starts[self.functions[0].first]
        found = [x for x in lexer.directives(self.code) if x.word == "include" and x.start < limit]
        if last := [each for each in found if not each.depth] or found:
            return [self.lines_after(last[-1].end, "", [f'#include "{header}"'])]
        start = len(self.code) - len(self.code.lstrip())
        return [self.replace(start, start, f'#include "{header}"{self.newline}')]


@dataclass(frozen=True)
class Site:
    """One call in a function of the test's source."""

    file: CppFile
    function: Unit
    callee: int
    """The index of the token that names the called function."""
    result_type: str = ""
    """The type that the call returns, if it is a `bool` or an `int`, and otherwise empty."""

    @property
    def place(self) -> tuple[Path, int]:
        return self.file.path, self.callee

    @property
    def arguments(self) -> list[str]:
        """The text of each argument, without the cast if it is only a cast variable."""
        tokens, opening = self.file.tokens, self._opening
        edges, at = [opening], opening + 1
        while at <= tokens.partner[opening]:
            edges += [at] if tokens.words[at] in (",", ")") else []
            at = max(at, tokens.partner.get(at, at)) + 1
        spans = ((tokens.end(a), tokens.starts[b]) for a, b in pairwise(edges))
        texts = (" ".join(self.file.code[start:end].split()) for start, end in spans)
        return [found[1] if (found := _CAST.fullmatch(text)) else text for text in texts]

    @property
    def code_before(self) -> str:
        """The code of the enclosing function, up to the call."""
        starts = self.file.tokens.starts
        return self.file.code[starts[self.function.first] : starts[self.callee]]

    def declares(self, expression: str) -> bool:
        """Return whether an expression uses a local variable or a parameter of the function."""
        names = re.findall(r"(?<![\w.>])[A-Za-z_]\w*", expression)
        return any(re.search(rf"\b{name}\s*[=,;)]", self.code_before) for name in names)

    @property
    def is_asserted(self) -> bool:
        words, (first, last) = self.file.tokens.words, self._statement
        rest = " ".join(words[last : self.function.last])
        later = rf"{_ASSERTION.pattern} \([^;]* {self._variable} [,)=]"
        is_inside = any(map(_ASSERTION.fullmatch, words[first : self.callee]))
        return is_inside or bool(self._variable and re.search(later, rest))

    @property
    def may_pass_on(self) -> bool:
        """Whether the call's result may become that of its function."""
        return bool(self.file.result_type(self.function)) and not self._is_discarded

    def assertion(self) -> list[Edit]:
        """Return the edits that fail the test unless the call succeeds, if its form allows any."""
        tokens, file = self.file.tokens, self.file
        before, after = (
            ("EXPECT_TRUE(", ")") if self.result_type == "bool" else ("EXPECT_EQ(", ", 0)")
        )
        if not self.result_type:
            return []
        if self._variable:
            return self.surrounded([], [f"{before}{self._variable}{after};"])
        if not self._is_discarded:
            return []
        first, end = self._start, tokens.end(tokens.partner[self._opening])
        cast = first - 3 if tokens.words[first - 3 : first] == ["(", "void", ")"] else first
        opening = file.replace(tokens.starts[cast], tokens.starts[first], before)
        return [opening, file.replace(end, end, after)]

    def surrounded(self, before: Sequence[str], after: Sequence[str]) -> list[Edit]:
        """Return the edits that add statements before and after the call's statement."""
        file, tokens, (first, last) = self.file, self.file.tokens, self._statement
        is_governed = tokens.words[first] in ("if", "for", "while", "else")
        start, end = tokens.starts[self._start if is_governed else first], tokens.end(last)
        is_alone = not (
            file.code[file.line_start(start) : start].strip()
            or file.code[end:].partition("\n")[0].strip()
        )
        if is_alone and not is_governed:
            indent, above = file.indent_at(start), file.line_start(start) - 1
            edits = [file.lines_after(above, indent, before), file.lines_after(end, indent, after)]
        elif is_governed or not self._is_whole_body:
            opening, closing = (["{"], ["}"]) if is_governed else ([], [])
            edits = [
                file.replace(start, start, "".join(f"{each} " for each in (*opening, *before))),
                file.replace(end, end, "".join(f" {each}" for each in (*after, *closing))),
            ]
        else:
            outer = file.newline + file.indent_at(start)
            inner = outer + self._indent_step
            head, tail = "".join(inner + x for x in before), "".join(inner + x for x in after)
            edits = [
                file.replace(tokens.end(first - 1), start, head + inner),
                file.replace(end, tokens.starts[last + 1], tail + outer),
            ]
        return [each for each in edits if each.text]

    def at_the_end(self, line: str) -> Edit:
        """Return the edit that adds a last statement to the enclosing function."""
        file, starts = self.file, self.file.tokens.starts
        brace, above = starts[self.function.last], file.line_start(starts[self.function.last]) - 1
        if file.code[above + 1 : brace].strip():
            return file.replace(brace, brace, f"{line} ")
        assert self.function.body
        return file.lines_after(above, file.indent_at(starts[self.function.body + 1]), [line])

    @property
    def _opening(self) -> int:
        return self.file.tokens.words.index("(", self.callee)

    @property
    def _start(self) -> int:
        """The call's first token, including its namespaces or its object."""
        words, at = self.file.tokens.words, self.callee
        while words[at - 1] in ("::", ".", "->"):
            at -= 1 + (words[at - 2].isidentifier() and words[at - 2] not in ("else", "return"))
        return at

    @property
    def _statement(self) -> tuple[int, int]:
        """The first and last tokens of the statement. A launch macro may have no semicolon."""
        words, partner = self.file.tokens.words, self.file.tokens.partner
        first, last = self.callee, partner[self._opening]
        while words[first - 1] not in (";", "{", "}"):
            first = min(first - 1, partner.get(first - 1, first))
        while words[last] != ";" and not (words[last + 1].isidentifier() and words[last] == ")"):
            if words[last + 1] in ("{", "}"):
                break
            last = max(last + 1, partner.get(last + 1, last))
        return first, last

    @property
    def _is_discarded(self) -> bool:
        words, partner = self.file.tokens.words, self.file.tokens.partner
        is_first = words[self._start - 1] in (";", "{", "}", ")", "else")
        return is_first and words[partner[self._opening] + 1] == ";"

    @property
    def _variable(self) -> str:
        words, start = self.file.tokens.words, self._start
        return words[start - 2] if words[start - 1] == "=" else ""

    @property
    def _is_whole_body(self) -> bool:
        first, last = self._statement
        return (first - 1, last + 1) == (self.function.body, self.function.last)

    @property
    def _indent_step(self) -> str:
        found = re.search(
            r"(?m)^([ \t]*)\S.*\{\s*\n\1([ \t]+)(?!public|protected)\S", self.file.code
        )
        return found[2] if found else "    "


class Sources:
    """A cache of the source files that stack traces lead to."""

    def __init__(self) -> None:
        self._files: dict[Path, CppFile] = {}

    def sites(self, stack: bytes, innermost: str, result_type: str = "") -> Iterator[Site]:
        """Yield the calls that led to `innermost`, from there outwards, except those in macros."""
        callee = innermost
        for place in user_places(stack):
            path = Path(place.file).resolve()
            if not path.is_file():
                return
            file = self._files.get(path) or self._files.setdefault(path, CppFile(path))
            if not (function := file.function_at(place.line)):
                return
            if token := _call_on_line(file, function, callee, place.line):
                yield Site(file, function, token, result_type)
            callee, result_type = function.name, file.result_type(function)


def string_literal(text: str) -> str:
    """Return a C++ literal that means the same bytes in a file of any encoding."""
    spelt = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(text))
    return f'"{re.sub(rb"[^ -~]", in_octal, spelt).decode()}"'


def _call_on_line(file: CppFile, function: Unit, callee: str, line: int) -> int | None:
    """Return the only call of `callee` on a line, since a stack trace gives no column."""
    words, partner = file.tokens.words, file.tokens.partner
    assert function.body
    named = (at for at in range(function.body, function.last) if words[at] == callee)
    calls = [
        at
        for at in named
        if words[at + 1] in ("(", "<")
        and file.line_of(at) <= line <= file.line_of(partner[words.index("(", at)])
    ]
    return calls[0] if len(calls) == 1 else None
