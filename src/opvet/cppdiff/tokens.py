"""C++ as tokens. Text is held as Latin-1, one letter for each byte, so any encoding survives."""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property

_LITERAL = (
    r'(?:u8|[uUL])?R"(?P<fence>[^ ()\\\n]{0,16})\((?s:.*?)\)(?P=fence)"'
    r'|"(?:[^"\\\n]|\\(?s:.))*"'
    r"|'(?:[^'\\\n]|\\.)+'"
    r"|\.?\d(?:[eEpP][+-]|'?[\w.])*"
)
# A GBK letter may end in the byte of a backslash, which continues no line.
_SPLICE = r"(?<![\x80-\xff])\\\n"
_COMMENT = re.compile(
    rf"{_LITERAL}|\w+|(?P<comment>//(?:{_SPLICE}|[^\n])*|/\*(?s:.*?)\*/)", re.ASCII
)
_TOKEN = re.compile(
    rf"^[ \t]*#(?:\\\n|[^\n])*|{_LITERAL}|[\w\x80-\xff$]+|::|->|[=!]=|[^\s\\]", re.M | re.ASCII
)
_CLOSERS = {")": "(", "]": "[", "}": "{"}


def tidy(content: bytes) -> str:
    """The same code on the same lines, without comments, so editing one builds nothing."""
    text = content.removeprefix(codecs.BOM_UTF8).decode("latin-1").replace("\r\n", "\n")

    def without_comment(found: re.Match[str]) -> str:
        if not found["comment"]:
            return found[0]
        breaks = "".join(re.findall(rf"{_SPLICE}|\n", found[0]))
        return breaks + " " * found[0].startswith("/*")

    return _COMMENT.sub(without_comment, text)


def is_name(word: str) -> bool:
    return word.isidentifier()


@dataclass(frozen=True)
class Directive:
    start: int
    end: int
    word: str
    rest: str
    depth: int
    """How many `#if` it lies in."""


class Tokens:
    """The code's tokens, apart from its preprocessor lines."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.starts: list[int] = []
        self.directives: list[Directive] = []
        branches: list[list[int]] = []
        for found in _TOKEN.finditer(text):
            if (word := found[0].lstrip())[0] != "#":
                self.words.append(word)
                self.starts.append(found.start())
                continue
            name, rest = re.split(r"\b", word[1:].strip() + " x", maxsplit=2)[1:]
            self.directives.append(Directive(*found.span(), name, rest[:-2].strip(), len(branches)))
            if name.startswith("if"):
                branches.append([len(self.words)])
            elif name.startswith("el") and branches:
                branches[-1].append(len(self.words))
            elif name == "endif" and branches:
                self._keep_balance(branches.pop())

    def end(self, at: int) -> int:
        return self.starts[at] + len(self.words[at])

    @cached_property
    def partner(self) -> dict[int, int]:
        """Each bracket's other half. Empty if they do not pair up."""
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

    def _keep_balance(self, branches: list[int]) -> None:
        """Where every branch of an `#if` opens the same bracket, only the first is read."""
        if len(branches) > 1:
            rest = self.words[branches[1] :]
            if any(rest.count(opener) != rest.count(closer) for closer, opener in _CLOSERS.items()):
                del self.words[branches[1] :], self.starts[branches[1] :]
