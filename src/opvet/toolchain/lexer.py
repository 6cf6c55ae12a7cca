"""Split C++ into tokens. Text is decoded as Latin-1, so the bytes of any encoding survive."""

import codecs
import os
import re
from dataclasses import dataclass
from functools import cached_property

_STRING = (
    r'(?:u8|[uUL])?R"(?P<fence>[^ ()\\\n]{0,16})\((?P<raw>(?s:.*?))\)(?P=fence)"'
    r'|"(?P<plain>(?:[^"\\\n]|\\(?s:.))*)"'
)
_LETTER_OR_NUMBER = r"'(?:[^'\\\n]|\\.)+'|\.?\d(?:[eEpP][+-]|'?[\w.])*"
# This matches a whole run of code without strings or comments, which saves many Python calls.
_BARE = rf"""(?:{_LETTER_OR_NUMBER}|\w+\b(?!")|[^"'/\w])+|\w+"""
# A GBK character may end in the byte of a backslash, which then does not continue the line.
_SPLICE = r"(?<![\x80-\xff])\\\n"
_COMMENT = rf"(?P<comment>//(?:{_SPLICE}|[^\n])*|/\*(?s:.*?)\*/)"
_PIECE = re.compile(rf"{_STRING}|{_COMMENT}|{_BARE}", re.ASCII)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:[ \t]|\\\n)*(\w*)((?:\\\n|[^\n])*)", re.M)
_TOKEN = re.compile(rf"{_STRING}|{_LETTER_OR_NUMBER}|[\w\x80-\xff$]+|::|->|[=!]=|[^\s\\]", re.ASCII)
_CLOSERS = {")": "(", "]": "[", "}": "{"}


def without_comments(content: bytes) -> str:
    """Remove the comments, and keep the line numbers. The other functions here take the result."""

    def replacement(found: re.Match[str]) -> str:
        if not found["comment"]:
            return found[0]
        breaks = "".join(re.findall(rf"{_SPLICE}|\n", found[0]))
        return f"{breaks} " if found[0].startswith("/*") else breaks

    text = content.removeprefix(codecs.BOM_UTF8).decode("latin-1").replace("\r\n", "\n")
    return _PIECE.sub(replacement, text)


def with_blank_comments(text: str) -> str:
    """Replace the comments with spaces, so that tokens keep their offsets in the file."""

    def replacement(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0]) if found["comment"] else found[0]

    text = re.sub(r"\A\xef\xbb\xbf", "   ", text).replace("\\\r\n", " \\\n")
    return _PIECE.sub(replacement, text)


def without_strings(code: str) -> str:
    """Blank out each string and keep its length, so that a search finds only real code."""

    def replacement(found: re.Match[str]) -> str:
        return found[0] if _content(found) is None else '"'.ljust(len(found[0]) - 1) + '"'

    return _PIECE.sub(replacement, code)


def string_literals(code: str) -> list[str]:
    """List the strings, apart from header names. Adjacent ones are joined, as a compiler does."""
    headers = {code.find('"', x.start, x.end) for x in directives(code) if x.word == "include"}
    strings: list[str] = []
    end = 0
    for found in _PIECE.finditer(code):
        if (content := _content(found)) is not None and found.start() not in headers:
            adjacent = strings and not code[end : found.start()].strip()
            strings.append(strings.pop() + content if adjacent else content)
            end = found.end()
    return [as_file_name(string) for string in strings]


def as_file_name(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def line_marker(path: str, line: int) -> str:
    """Return a `#line` directive, which gives the next line this path and number."""
    name = os.fsencode(path).decode("latin-1")
    escaped = re.sub(r'["\\\n]', lambda letter: f"\\{ord(letter[0]):03o}", name)
    return f'#line {line} "{escaped}"\n'


def _content(piece: re.Match[str]) -> str | None:
    return piece["plain"] if piece["raw"] is None else piece["raw"]


@dataclass(frozen=True)
class Directive:
    """A preprocessor line."""

    start: int
    end: int
    word: str
    rest: str
    depth: int
    """The number of `#if` blocks that it lies in."""


def directives(code: str) -> list[Directive]:
    found, depth = [], 0
    for line in _DIRECTIVE.finditer(without_strings(code)):
        found.append(Directive(*line.span(), line[1], code[slice(*line.span(2))].strip(), depth))
        if line[1].startswith("if"):
            depth += 1
        elif line[1] == "endif" and depth:
            depth -= 1
    return found


class Tokens:
    """The code's tokens, apart from its preprocessor lines."""

    def __init__(self, code: str) -> None:
        self.words: list[str] = []
        self.starts: list[int] = []
        branches: list[list[int]] = []
        start = 0
        for directive in directives(code):
            self._read(code, start, directive.start)
            start = directive.end
            if directive.word.startswith("if"):
                branches.append([len(self.words)])
            elif directive.word.startswith("el") and branches:
                branches[-1].append(len(self.words))
            elif directive.word == "endif" and branches:
                self._keep_balance(branches.pop())
        self._read(code, start, len(code))

    def end(self, at: int) -> int:
        return self.starts[at] + len(self.words[at])

    @cached_property
    def partner(self) -> dict[int, int]:
        """Map each bracket to the one that matches it. The map is empty if they do not pair up."""
        pairs, stack = {}, []
        for at, word in enumerate(self.words):
            if word in ("(", "[", "{"):
                stack.append(at)
            elif word in _CLOSERS:
                if not stack or self.words[stack[-1]] != _CLOSERS[word]:
                    return {}
                pairs[at] = stack.pop()
                pairs[pairs[at]] = at
        return {} if stack else pairs

    def _read(self, code: str, start: int, end: int) -> None:
        for found in _TOKEN.finditer(code, start, end):
            self.words.append(found[0])
            self.starts.append(found.start())

    def _keep_balance(self, branches: list[int]) -> None:
        """Where every branch of an `#if` opens the same bracket, only the first is read."""
        if len(branches) > 1:
            rest = self.words[branches[1] :]
            if any(rest.count(opener) != rest.count(closer) for closer, opener in _CLOSERS.items()):
                del self.words[branches[1] :], self.starts[branches[1] :]
