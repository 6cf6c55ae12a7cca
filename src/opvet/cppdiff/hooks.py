"""Wrap each library call of a test file in a hook, and mark each exception handler."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from opvet.cppdiff.cuts import Edit, Edits
from opvet.cppdiff.sources import ComparisonSource
from opvet.toolchain.outline import Unit
from opvet.toolchain.sources import SourceFile

_LINKS = (".", "->", "::")
_STARTERS = ("return", "else", "do", "case", "throw", "co_return", "not", "and", "or")
_ANGLES = {"<": 1, ">": -1}
_NOT_LIBRARIES = ("std", "testing", "opvet")


@dataclass(frozen=True)
class HookedCall:
    file: SourceFile
    token: int
    name: str
    is_statement: bool
    """Whether its result is unused. Its mutant then leaves the call out."""


@dataclass(frozen=True)
class CatchBlock:
    """A `catch` that neither looks at its exception nor passes it on."""

    file: SourceFile
    token: int
    tried: range
    is_empty: bool


class CallHooks:
    def __init__(self, source: ComparisonSource, names: Collection[str]) -> None:
        """`names` holds the names of the library's functions, without classes or namespaces."""
        self.calls: list[HookedCall] = []
        self.handlers: list[CatchBlock] = []
        self.edits: Edits = {source.files[0]: [(0, 0, "#include <opvet/hook.h>\n#line 1\n")]}
        for file in source.files:
            functions = (unit for unit in file.all_units() if unit.body)
            edits = self.edits.setdefault(file, [])
            for unit in functions:
                # Going backwards makes the outer of two chained calls open its hook first.
                for at in range(unit.last, unit.body or 0, -1):
                    if file.tokens.words[at] in names:
                        edits += self._hook(file, unit, at)
                    elif file.tokens.words[at] == "catch":
                        edits += self._mark(file, at)

    def _hook(self, file: SourceFile, unit: Unit, at: int) -> Iterator[Edit]:
        tokens, words = file.tokens, file.tokens.words
        paren, first = _after_arguments(words, at), _start(file, at)
        before = words[first - 1]
        declares = (before.isidentifier() and before not in _STARTERS) or before == "~"
        foreign = words[at - 1] == "::" and words[at - 2] in _NOT_LIBRARIES
        if words[paren] != "(" or declares or foreign:
            return
        last, number = tokens.partner[paren], len(self.calls)
        nested = words[unit.body : first].count("(") > words[unit.body : first].count(")")
        alone = before in ";{}" and words[last + 1] == ";" and not (nested and before == ";")
        self.calls.append(HookedCall(file, at, words[at], alone))
        start, end = tokens.starts[first], tokens.end(last)
        if alone:
            yield start, start, f"if (::opvet::Runs({number})) "
        else:
            yield start, start, f'(::opvet::Hook({number}, "{words[at]}"), '
            yield end, end, ")"

    def _mark(self, file: SourceFile, at: int) -> Iterator[Edit]:
        tokens, words = file.tokens, file.tokens.words
        brace = tokens.partner[at + 1] + 1
        body = words[brace + 1 : tokens.partner[brace]]
        declared = words[at + 2 : brace - 1]
        variable = declared[-1] if len(declared) > 1 and declared[-2] != "::" else ""
        if {variable, "throw", "current_exception"} & set(body) - {".", "&"}:
            return
        end = at - 1
        while words[tokens.partner[end] - 1] == ")":  # An earlier handler of the same block.
            end = tokens.partner[tokens.partner[end] - 1] - 2
        mark = f'::opvet::Report("caught", {len(self.handlers)});'
        self.handlers.append(CatchBlock(file, at, range(tokens.partner[end], end), not body))
        yield tokens.end(brace), tokens.end(brace), mark


def _after_arguments(words: list[str], name: int) -> int:
    """Find the token after this name, and after its template arguments if it has any."""
    is_template = words[name + 1] == "<" and (end := _other_angle(words, name + 1)) > name + 1
    return end + 1 if is_template else name + 1


def _start(file: SourceFile, at: int) -> int:
    """Find the first token of the chain, such as `at::ones(2).sizes`, that ends in this name."""
    words, partner = file.tokens.words, file.tokens.partner
    while words[(link := at - 2 if words[at - 1] == "template" else at - 1)] in _LINKS:
        at = link - 1
        is_scope = words[at] == ">" or (words[at].isidentifier() and words[at] not in _STARTERS)
        if words[link] == "::" and not is_scope:
            return link
        while words[at] in (")", "]", "}", ">"):
            opener = partner[at] if at in partner else _other_angle(words, at)
            callee = words[opener - 1]
            if callee in _STARTERS or not (callee.isidentifier() or callee in (")", "]", ">")):
                return opener
            at = opener - 1
    return at


def _other_angle(words: list[str], at: int) -> int:
    """Find the partner of an angle bracket, or return the bracket if its statement has none."""
    depth, step = 0, _ANGLES[words[at]]
    for other in range(at, len(words) if step > 0 else 0, step):
        depth += _ANGLES.get(words[other], 0)
        if depth == 0 or words[other] in (";", "{"):
            return at if depth else other
    return at
