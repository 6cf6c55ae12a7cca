"""Read the errors of clang and g++, and name what a library lacks."""

import os
import re
from dataclasses import dataclass, field

_LINE = re.compile(r"(.+?):(\d+):(?:(\d+):)? +(?:(fatal error|error|note): )?(.*)")
_INCLUDED = re.compile(r"(?:In file included| +) from (.+?):(\d+)(?::\d+)?[:,]$")
_NEW_CONTEXT = re.compile(r".+: (In |At global scope)")
_REQUESTED = re.compile(r"requested here|required (from|by|here)|in '?constexpr'? expansion")

_TYPE = r"(?:const |class |struct |enum class |enum )*(?:using [\w:]+ = )?(?:class |enum class )?"
_MISSING = [
    re.compile(pattern)
    for pattern in (
        r"no \w+ named '(?P<name>[^']+)' in (?:namespace )?'(?P<scope>[^']+)'",
        rf"'{_TYPE}(?P<scope>[^']+)'(?: {{aka '{_TYPE}(?P<real>[^']+)'}})? has no member named "
        r"'(?P<name>[^']+)'",
        r"'(?P<name>[^']+)' is not a member of '(?P<scope>[^']+)'(?: {aka '(?P<real>[^']+)'})?",
        r"'(?P<name>[^']+)' in (?:namespace )?'(?P<scope>[^']+)'.* does not name a",
        r"no matching constructor for initialization of '(?:const )?(?P<made>[^']+)'",
        r"no matching conversion for functional-style cast from .* to '(?P<made>[^']+)'",
        r"no matching (?:member )?function for call to '(?P<name>[^'(]+)",
        r"(?:call to|to member function) '(?P<name>[^']+)' (?:is ambiguous|has type)",
        r"(?:undeclared identifier|unknown type name|no template named) '(?P<name>[^']+)'",
        r"'(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a)",
        r"no match for '(?P<name>operator[^']+)'",
        r"no viable overloaded '?(?P<name>operator[^' ]+)",
    )
]
# One class under two names: PyTorch splits these, and Paddle does not always.
_ALIASES = {"TensorBase": "Tensor", "HeaderOnlyArrayRef": "ArrayRef"}


@dataclass(frozen=True)
class Spot:
    file: str
    line: int
    column: int = 1


@dataclass
class Error:
    spot: Spot
    message: str
    requesters: list[Spot] = field(default_factory=list)
    """For an error in a template, what instantiated it, innermost first."""
    includers: list[Spot] = field(default_factory=list)
    declared: str = ""
    """The function at fault, where the message alone does not give its name."""


def read_errors(log: str) -> list[Error]:
    """g++ gives an instantiation's context before its errors, and clang after the first."""
    errors: list[Error] = []
    context: list[Spot] = []
    includers: list[Spot] = []
    for line in log.splitlines():
        if found := _INCLUDED.match(line):
            includers.append(Spot(os.path.normpath(found[1]), int(found[2])))
        elif found := _LINE.match(line):
            spot = Spot(os.path.normpath(found[1]), int(found[2]), int(found[3] or 1))
            level, message = found[4], found[5]
            if level and level.endswith("error"):
                errors.append(Error(spot, message, list(context), includers))
            elif level and errors and re.search("(requested|required) here$", message):
                errors[-1].requesters.append(spot)
                errors[-1].includers += includers
            elif level and errors and (note := re.match(r"'(\w+)' declared here", message)):
                errors[-1].declared = note[1] if "arguments" in errors[-1].message else ""
            elif not level and _REQUESTED.search(message):
                context.append(spot)
            includers = [] if level else includers
        elif _NEW_CONTEXT.match(line):
            context = []
    return errors


def missing_name(error: Error) -> str:
    found = next(filter(None, (each.search(error.message) for each in _MISSING)), None)
    if not found:
        return error.declared
    parts = found.groupdict()
    if made := parts.get("made"):
        return api_name(f"{api_name(made)}::{api_name(made).rpartition('::')[2]}")
    scope = parts.get("real") or parts.get("scope")
    return api_name(f"{scope}::{parts['name']}" if scope else parts["name"])


def api_name(qualified: str) -> str:
    """Without template arguments, parameters or tags."""
    name, operator, sign = [*re.split(r"\b(operator)\b", qualified, maxsplit=1), "", ""][:3]
    name = name.replace("(anonymous namespace)::", "").replace("{anonymous}::", "")
    while name != (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[abi:\w+\]", "", name)):
        name = shorter
    name = re.sub(r"\b(?:const|class|struct|enum)\b| ", "", name)
    name = "::".join(_ALIASES.get(part, part) for part in name.split("::"))
    symbol = re.match(r"\(\)|\[\]|<=>|<<=?|[^\w\s(<]+|<=?| [\w: ]*", sign)
    return f"{name}{operator}{symbol[0].rstrip() if symbol else ''}"
