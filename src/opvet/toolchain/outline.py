"""Split C++ into declarations, the pieces that can be cut out of it one by one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opvet.toolchain.lexer import Tokens

TEST_MACRO = re.compile(r"(?:GTEST_|TYPED_)?TEST(?:_[FP])?")

_NO_FUNCTIONS = ("decltype", "alignas", "__attribute__", "noexcept", "requires", "__declspec")
_CLASS_WORDS = ("class", "struct", "union")


@dataclass(frozen=True, eq=False)
class Unit:
    """A declaration in a namespace or a class, from token `first` to token `last` inclusive."""

    first: int
    last: int
    name: str
    scope: tuple[str, ...]
    body: int | None = None
    """The index of the opening brace, if this is a function definition."""
    case: str | None = None
    """The name of a test, as `Suite.Name`."""
    members: tuple["Unit", ...] | None = None
    """The declarations inside a class. This is None for anything else."""
    essential: bool = False
    """Whether this is a member without which its class would still compile, but act differently."""

    def walk(self) -> Iterator["Unit"]:
        yield self
        for member in self.members or ():
            yield from member.walk()


def outline(text: str, tokens: Tokens) -> list[Unit]:
    """List the declarations of a file. There are none if its brackets do not pair up."""
    if not tokens.partner:
        return []
    return list(_Reader(text, tokens).units(0, len(tokens.words), ()))


def written_cases(tokens: Tokens) -> dict[str, int]:
    """Map each test that is written out to its first token, whether or not it compiles."""
    words = tokens.words
    return {
        f"{words[at + 2]}.{words[at + 4]}": at
        for at in range(len(words) - 5)
        if words[at + 3] == "," and words[at + 5] == ")" and TEST_MACRO.fullmatch(words[at])
    }


class _Reader:
    def __init__(self, text: str, tokens: Tokens) -> None:
        self._text, self._tokens = text, tokens
        self._words, self._partner = tokens.words, tokens.partner

    def units(self, at: int, end: int, scope: tuple[str, ...]) -> Iterator[Unit]:
        words = self._words
        while at < end:
            if words[at] in (";", ":", "public", "protected", "private"):
                at += 1
            elif brace := self._block(at, end):
                names = words[at + 1 : brace] if words[at] != "extern" else []
                inner = [each for each in names if each.isidentifier() and each != "namespace"]
                yield from self.units(brace + 1, self._partner[brace], (*scope, *inner))
                at = self._partner[brace] + 1
            else:
                yield (unit := self._unit(at, end, scope))
                at = unit.last + 1

    def _block(self, at: int, end: int) -> int | None:
        """Find the opening brace of a namespace or `extern "C"` block, if one starts here."""
        words = self._words
        if words[at] == "extern" and words[at + 2 : at + 3] == ["{"] and words[at + 1][0] == '"':
            return at + 2
        if words[at] == "namespace" or words[at : at + 2] == ["inline", "namespace"]:
            stop = next((each for each in range(at, end) if words[each] in ("{", ";")), at)
            return stop if words[stop] == "{" else None
        return None

    def _unit(self, first: int, end: int, scope: tuple[str, ...]) -> Unit:
        words, partner = self._words, self._partner
        name, angles, at = "", 0, first
        called = assigned = listing = is_class = False
        members: tuple[Unit, ...] | None = None
        while at < end and words[at] != ";":
            word, before = words[at], words[at - 1] if at > first else ""
            naming = not (called or assigned or listing or angles)
            if word == "operator" and naming:
                name, called = "operator", True
                at = next((each for each in range(at + 2, end) if words[each] == "("), at)
            elif word == "<" and not (called or assigned) and before.isidentifier():
                angles += 1
            elif word == ">" and angles:
                angles -= 1
            elif angles:
                pass
            elif word == "(" and naming and before not in _NO_FUNCTIONS:
                called = True
                if at == first + 1 and self._ends_macro(at, end):
                    return Unit(first, partner[at], name, scope)
            elif word == "{" and called and not assigned and (not listing or before in ")}."):
                return self._function(first, at, end, name, scope)
            elif word == "{" and is_class and not assigned:
                members = tuple(self.units(at + 1, partner[at], (*scope, name)))
                assigned = True
            elif word in ("=", ":"):
                assigned, listing = assigned or word == "=", word == ":"
            elif word in _CLASS_WORDS and naming:
                is_class = before != "enum"
            elif word.isidentifier() and naming and word not in ("final", *_NO_FUNCTIONS):
                name = word
            at = max(at, partner.get(at, at)) + 1
        return Unit(first, min(at, end - 1), name, scope, members=members)

    def _ends_macro(self, paren: int, end: int) -> bool:
        """Tell whether this parenthesis belongs to a macro call that no semicolon follows."""
        close, tokens = self._partner[paren], self._tokens
        if close + 1 >= end or not self._words[paren - 1].isupper():
            return False
        gap = self._text[tokens.end(close) : tokens.starts[close + 1]]
        return (
            "\n" in gap
            and self._words[close + 1].isidentifier()
            and self._words[close + 1] != "try"
        )

    def _function(
        self, first: int, brace: int, end: int, name: str, scope: tuple[str, ...]
    ) -> Unit:
        words, last = self._words, self._partner[brace]
        while last + 2 < end and words[last + 1] == "catch":
            last = self._partner.get(self._partner.get(last + 2, last) + 1, last + 1)
        head = words[first:brace]
        is_test = len(head) >= 6 and head[-5] == "(" and TEST_MACRO.fullmatch(head[-6])
        case = f"{head[-4]}.{head[-2]}" if is_test else None
        essential = name in (*scope[-1:], "SetUp", "TearDown") or bool(
            {"override", "virtual", "final"} & set(head)
        )
        if (named := head.index(name) if name in head else 0) >= 2 and head[named - 1] == "::":
            scope = (*scope, head[named - 2])
        return Unit(first, last, name, scope, brace, case, essential=essential)
