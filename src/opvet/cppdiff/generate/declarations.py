"""Read the functions of `at::` and the methods of `at::Tensor` from a library's headers."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from opvet.cppdiff.backends import Backend
from opvet.cppdiff.building import library_flags
from opvet.findings import UsageError
from opvet.process.cleanup import started
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.diagnostics import first_errors
from opvet.toolchain.lexer import Tokens
from opvet.toolchain.outline import Unit, outline

MAIN_HEADER = "ATen/ATen.h"

# PyTorch makes a header for each operator's schemas, and these beside it for its own use.
_INTERNAL = re.compile(r"_(ops|native|meta|dispatch)\.h$")
_OF_THE_SURFACE = re.compile(r"ATen/(ATen|core/Tensor(Body|Base)|ops/\w+)\.h$")
_LINE_MARKER = re.compile(r'^# \d+ "(.*)".*\n', re.M)
_CLASSES = "Tensor", "TensorBase"
_NOT_OF_THE_TYPE = {"const", "&", "::", "inline", "constexpr", "explicit", "virtual", "typename"}
# The macros that declare an overload for each dtype spell some types in this way.
_TYPE_OF_A_DTYPE = re.compile(r"(?:decltype\()?ScalarTypeToCPPTypeT?<(\w+)>(?:t\))?")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """The type without namespaces, `const` or `&`, as in `optional<ScalarType>`."""
    has_default: bool


@dataclass(frozen=True)
class Declaration:
    name: str
    is_method: bool
    parameters: tuple[Parameter, ...]
    returns: str
    template: tuple[str, ...]
    """The kinds of the template arguments that a caller must give, such as `typename`."""
    header: str

    @property
    def title(self) -> str:
        return f"Tensor::{self.name}" if self.is_method else f"at::{self.name}"

    def __str__(self) -> str:
        template = f"<{', '.join(self.template)}>" if self.template else ""
        listed = ", ".join(f"{each.type} {each.name}" for each in self.parameters)
        return f"{self.title}{template}({listed})"


def declarations_of(backend: Backend, compiler: Compiler) -> list[Declaration]:
    """Read the preprocessed headers, since macros declare some functions and `#if` hides others."""
    folders = [Path(each) for each in backend.include]
    operators = {f"ATen/ops/{path.name}" for at in folders for path in at.glob("ATen/ops/*.h")}
    headers = [MAIN_HEADER, *sorted(each for each in operators if not _INTERNAL.search(each))]
    _, *pieces = _LINE_MARKER.split(_preprocessed(headers, backend, compiler))
    texts: dict[str, list[str]] = {}
    for path, text in zip(pieces[::2], pieces[1::2], strict=True):
        if (header := _OF_THE_SURFACE.search(path)) and not _INTERNAL.search(path):
            texts.setdefault(header[0], []).append(text)
    found = [each for header, parts in texts.items() for each in read("".join(parts), header)]
    # A method of Tensor may repeat one of TensorBase.
    distinct = {(x.title, x.template, *(y.type for y in x.parameters)): x for x in found}
    return list(distinct.values())


def read(code: str, header: str) -> Iterator[Declaration]:
    """Yield the declarations in some code, but not internal ones, which begin with "_"."""
    tokens = Tokens(code)
    for unit in (each for each in outline(code, tokens) if each.scope == ("at",)):
        is_class = unit.members is not None
        if is_class and unit.name not in _CLASSES:
            continue
        for each in _public_members(unit, tokens) if is_class else [unit]:
            head = tokens.words[each.first : each.body or each.last]
            if each.name not in _CLASSES and not each.name.startswith("_"):
                yield from _declared(_without_attributes(head), each.name, is_class, header)


def _preprocessed(headers: Sequence[str], backend: Backend, compiler: Compiler) -> str:
    command = [compiler.path, *library_flags(backend), "-E", "-x", "c++", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with started(command, env=dict(compiler.environment), **pipes) as running:
        text, said = running.communicate("".join(f"#include <{x}>\n" for x in headers).encode())
    if running.returncode:
        errors = first_errors(os.fsdecode(said))
        raise UsageError(f"The ATen headers of {backend.name} cannot be read:\n{errors}")
    return str(text, "latin-1")


def _public_members(unit: Unit, tokens: Tokens) -> Iterator[Unit]:
    is_public, since = tokens.words[unit.first] == "struct", unit.first
    for member in unit.members or ():
        for word, following in pairwise(tokens.words[since : member.first]):
            if word in ("public", "protected", "private") and following == ":":
                is_public = word == "public"
        since = member.last
        if is_public:
            yield member


def _declared(words: list[str], name: str, is_method: bool, header: str) -> Iterator[Declaration]:
    template: list[str] = []
    if words[:1] == ["template"] and words[1:2] == ["<"]:
        end = _closer(words, 1)
        template = [each[0] for each in _split(words[2:end]) if "=" not in each]
        words = words[end + 1 :]
    if name not in words or "(" not in words or {"using", "friend", "static"} & {*words[:2]}:
        return
    at = words.index(name)
    opening = words.index("(", at + 2) if name == "operator" else at + 1
    is_definition = words[at - 1] == "::"  # The class has declared this method already.
    if words[opening : opening + 1] != ["("] or is_definition or words[-1] == "delete" or not at:
        return
    listed = _split(words[opening + 1 : _closer(words, opening)])
    parameters = tuple(_parameter(each, number) for number, each in enumerate(listed))
    if (name := "".join(words[at:opening])) != "operator=":
        yield Declaration(name, is_method, parameters, _type(words[:at]), tuple(template), header)


def _parameter(words: list[str], number: int) -> Parameter:
    declared = words[: words.index("=")] if "=" in words else words
    is_named = declared[-1].isidentifier() and declared[-2:-1] != ["::"] and _type(declared[:-1])
    name = declared[-1] if is_named else f"argument{number + 1}"
    return Parameter(name, _type(declared[:-1] if is_named else declared), "=" in words)


def _type(words: list[str]) -> str:
    pairs = pairwise([*words, ""])
    kept = (word for word, following in pairs if following != "::" or not word.isidentifier())
    spelt = "".join(word for word in kept if word not in _NOT_OF_THE_TYPE)
    spelt = _TYPE_OF_A_DTYPE.sub(lambda found: found[1].replace("Bool", "bool"), spelt)
    return spelt.replace("TensorBase", "Tensor")


def _without_attributes(words: list[str]) -> list[str]:
    kept, at = [], 0
    while at < len(words):
        if words[at] == "__attribute__":
            at = _closer(words, at + 1)
        elif words[at : at + 2] == ["[", "["]:
            at = _closer(words, at)
        else:
            kept.append(words[at])
        at += 1
    return kept


def _split(words: list[str]) -> Iterator[list[str]]:
    """Split a list at the commas that lie outside all brackets."""
    start = at = 0
    while at < len(words):
        at = _closer(words, at) if words[at] in _CLOSERS else at
        if words[at] == ",":
            yield words[start:at]
            start = at + 1
        at += 1
    if words[start:]:
        yield words[start:]


def _closer(words: list[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(words)):
        depth += (words[at] == words[opening]) - (words[at] == _CLOSERS[words[opening]])
        if not depth:
            return at
    return opening
