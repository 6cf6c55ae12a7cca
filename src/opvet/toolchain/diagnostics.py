"""Parse the errors of clang, g++ and their linkers, and name what each error says is missing."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache

from opvet.files import shown

_PLACED = re.compile(r"(.+?):(\d+):(?:(\d+):)? +(?:(fatal error|error|note): )?(.*)")
_UNPLACED = re.compile(r"\S+: (?:fatal )?error: (.*)|.*: (undefined reference to .*)")
_LINKER = re.compile(r"(?:\S*[/-])?ld(?:\.\w+)?: (?!warning|.*: in function )(.*)")
_INCLUDED = re.compile(r"(?:In file included| +) from (.+?):(\d+)(?::\d+)?[:,]$")
_NEW_CONTEXT = re.compile(r".+: (In |At global scope)")
_REQUESTED = re.compile(r"requested here|required (from|by|here)|in '?constexpr'? expansion")

_TYPE = r"(?:const |class |struct |enum class |enum )*(?:using [\w:]+ = )?(?:class |enum class )?"
_LACKING = {
    "name": (
        r"no \w+ named '(?P<name>[^']+)' in (?:namespace )?'(?P<scope>[^']+)'",
        rf"'{_TYPE}(?P<scope>[^']+)'(?: {{aka '{_TYPE}(?P<real>[^']+)'}})? has no member named "
        r"'(?P<name>[^']+)'",
        r"'(?P<name>[^']+)' is not a member of '(?P<scope>[^']+)'(?: {aka '(?P<real>[^']+)'})?",
        r"'(?P<name>[^']+)' in (?:namespace )?'(?P<scope>[^']+)'.* does not name a",
        r"(?:undeclared identifier|unknown type name|no template named) '(?P<name>[^']+)'",
        r"'(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a)",
        r"no arguments to '(?P<name>\w+)' that depend",
    ),
    "overload": (
        r"no matching constructor for initialization of '(?:const )?(?P<made>[^']+)'",
        r"no matching conversion for functional-style cast from .* to '(?P<made>[^']+)'",
        r"no matching (?:member )?function for call to '(?P<name>[^'(]+)",
        r"(?:call to|to member function) '(?P<name>[^']+)' (?:is ambiguous|has type)",
        r"no match for '(?P<name>operator[^']+)'",
        r"no viable overloaded '?(?P<name>operator[^' ]+)",
    ),
    "header": (r"^'(?P<file>.+)' file not found", r"^(?P<file>.+): No such file"),
    "symbol": (r"^undefined (?:symbol: |reference to [`'])(?P<name>[^']+)",),
}
# PyTorch splits each of these classes in two, and Paddle does not always, so one name is used.
_ALIASES = {"TensorBase": "Tensor", "HeaderOnlyArrayRef": "ArrayRef"}
# A message about templates can fill a screen, and its start says the most.
SHOWN_LETTERS = 400


@dataclass(frozen=True)
class Position:
    """A place in a source file. A linker's error has no place, so its `file` is empty."""

    file: str = ""
    line: int = 0
    column: int = 1


@dataclass
class Diagnostic:
    position: Position
    message: str
    lacks: str = ""
    """The kind of thing that is missing, if any: "name", "overload", "header" or "symbol"."""
    name: str = ""
    """The name of what is missing, as fully qualified as the compiler gives it."""
    requesters: list[Position] = field(default_factory=list)
    """For an error in a template, the places that instantiated it, innermost first."""
    includers: list[Position] = field(default_factory=list)
    log_line: int = 0


def read_errors(log: str) -> list[Diagnostic]:
    """Parse a compiler's output.

    g++ prints the context of an instantiation before its errors, and clang after the first of them.
    """
    errors: list[Diagnostic] = []
    context: list[Position] = []
    includers: list[Position] = []
    for number, line in enumerate(log.splitlines()):
        if found := _INCLUDED.match(line):
            includers.append(Position(os.path.normpath(found[1]), int(found[2])))
        elif (found := _PLACED.match(line)) and found[4]:
            position, message = _position(found), found[5]
            if found[4] != "note":
                lacking = _lacking(message)
                errors.append(
                    Diagnostic(position, message, *lacking, [*context], includers, number)
                )
            elif errors:
                _add_note(errors[-1], position, message, includers)
            includers = []
        elif found and _REQUESTED.search(found[5]):
            context.append(_position(found))
        elif found := _UNPLACED.match(line) or _LINKER.match(line):
            message = found[found.lastindex or 0]
            errors.append(Diagnostic(Position(), message, *_lacking(message), log_line=number))
        elif _NEW_CONTEXT.match(line):
            context = []
    return errors


def first_errors(log: str, lines: int = 12) -> str:
    """Return the log from its first error on, cut to a readable length."""
    start = next((error.log_line for error in read_errors(log)), 0)
    said = []
    for line in log.splitlines()[start : start + lines]:
        placed = _PLACED.match(line)
        said.append(shown(placed[1]) + line[placed.end(1) :] if placed else line)
    return "\n".join(line[:SHOWN_LETTERS] for line in said).strip()


@lru_cache(1 << 14)  # Every test file refers to much the same functions.
def api_name(qualified: str) -> str:
    """Strip a qualified name of its template arguments, parameters and ABI tags."""
    name, operator, sign = [*re.split(r"\b(operator)\b", qualified, maxsplit=1), "", ""][:3]
    name = name.replace("(anonymous namespace)::", "").replace("{anonymous}::", "")
    while name != (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[abi:\w+\]", "", name)):
        name = shorter
    name = re.sub(r"\b(?:const|class|struct|enum)\b| ", "", name)
    name = "::".join(_ALIASES.get(part, part) for part in name.split("::"))
    symbol = re.match(r"\(\)|\[\]|<=>|<<=?|[^\w\s(<]+|<=?| [\w: ]*", sign)
    return f"{name}{operator}{symbol[0].rstrip() if symbol else ''}"


def _position(found: re.Match[str]) -> Position:
    return Position(os.path.normpath(found[1]), int(found[2]), int(found[3] or 1))


def _add_note(error: Diagnostic, at: Position, note: str, includers: list[Position]) -> None:
    if note.endswith(("requested here", "required here")):
        error.requesters.append(at)
        error.includers += includers
    elif "arguments" in error.message and (found := re.match(r"'(\w+)' declared here", note)):
        error.lacks, error.name = error.lacks or "overload", error.name or found[1]


def _lacking(message: str) -> tuple[str, str]:
    for lacks, patterns in _LACKING.items():
        if found := next(filter(None, (re.search(each, message) for each in patterns)), None):
            parts = found.groupdict()
            if made := api_name(parts.get("made", "")):
                return lacks, f"{made}::{made.rpartition('::')[2]}"
            scope = parts.get("real") or parts.get("scope")
            name = f"{scope}::{parts['name']}" if scope else parts.get("name", "")
            return lacks, parts.get("file") or api_name(name)
    return "", ""
