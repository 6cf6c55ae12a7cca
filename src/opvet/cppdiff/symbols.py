"""Read what the functions of an object file refer to, to place link errors and list API use."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from subprocess import PIPE

from opvet.cppdiff.sources import written_name
from opvet.findings import UsageError
from opvet.process.cleanup import started
from opvet.toolchain.compiler import environment
from opvet.toolchain.diagnostics import Diagnostic, Position, api_name

_DEFINED = re.compile(r"^[0-9a-f]+ .{7} (\.\S+)\t[0-9a-f]+ +(?:\.hidden )?(\S+)$", re.M)
_REFERENCE = re.compile(r"^([0-9a-f]+) \S+ +([^\s+-]+)", re.M)
_NOT_API = re.compile(
    r"(std|testing|opvet|paddle_api_test|__\w+|_\w+|pybind11)\b|operator (new|delete)"
    r"|.*(::~|operator=$|::detail::|vtable|typeinfo|guardvariable)"
)
_STANDARD = re.compile(r"_ZN?K?(S[tsaiodb]|7testing|9__gnu_cxx)")


class Symbols:
    def __init__(self, path: str, declared: Collection[str] = ()) -> None:
        """`declared` has the qualified names of the user's own functions and classes."""
        self._path, self._declared = path, frozenset(declared)
        table, *blocks = _tool("objdump", "-t", "-r", path).split("\nRELOCATION RECORDS FOR [")
        self._section = {name: section for section, name in _DEFINED.findall(table)}
        self._blocks = {
            section: rest
            for section, _, rest in (block.partition("]") for block in blocks)
            if not section.startswith((".debug", ".eh_frame", ".gcc_except"))
        }

    def link_errors(
        self, undefined: Collection[str], is_own: Callable[[str], bool]
    ) -> list[Diagnostic]:
        """Make an error for each place in the user's code that leads to an undefined symbol."""
        users = defaultdict(list)
        for section, block in self._blocks.items():
            for offset, target in _REFERENCE.findall(block):
                users[self._section.get(target, target)].append((section, offset))
        errors = []
        names = _demangled(undefined, "-p")
        for symbol, readable in _demangled(undefined).items():
            message, name = f"undefined reference to '{readable}'", api_name(names[symbol])
            reached = [symbol]
            for target in reached:
                for section, offset in users[target]:
                    position = self._position(section, offset)
                    if position and is_own(position.file):
                        errors.append(Diagnostic(position, message, "symbol", name))
                    elif section not in reached:
                        reached.append(section)
        return errors

    def calls(self, case: str) -> dict[str, str]:
        """Map the symbol of each library function that a case or its helpers use to its name."""
        reached = [written_name(case).replace(".", "_") + "_Test"]
        found: dict[str, str] = {}
        for owner in reached:
            helpers, functions = self._graph.get(owner, ((), {}))
            reached += [each for each in helpers if each not in reached]
            found |= functions
        return found

    @cached_property
    def _graph(self) -> dict[str, tuple[set[str], dict[str, str]]]:
        """Map each of the user's functions and classes to the helpers and APIs that it uses."""
        names = self._names
        owners = {symbol: _owner(name, self._declared) for symbol, name in names.items()}
        graph: dict[str, tuple[set[str], dict[str, str]]] = {}
        for symbol, owner in owners.items():
            if owner and symbol in self._section:
                helpers, functions = graph.setdefault(owner, (set(), {}))
                for target in self._targets(symbol):
                    if helper := owners.get(target):
                        helpers.add(helper)
                    elif target in names and not _NOT_API.match(names[target]):
                        functions[target] = names[target]
        return graph

    @cached_property
    def _names(self) -> dict[str, str]:
        called = {each for block in self._blocks.values() for each in re.findall(r"_Z\w+", block)}
        symbols = (each for each in {*self._section, *called} if each.startswith("_Z"))
        wanted = [each for each in symbols if not (_STANDARD.match(each) or each.startswith("_ZT"))]
        return {symbol: api_name(name) for symbol, name in _demangled(wanted, "-p").items()}

    def _targets(self, symbol: str) -> Iterator[str]:
        """Yield the functions that a symbol refers to. A local one goes by its section's name."""
        for _, target in _REFERENCE.findall(self._blocks.get(self._section[symbol], "")):
            target = target.removeprefix(".text.")
            if self._section.get(target, ".text").startswith(".text"):
                yield target

    def _position(self, section: str, offset: str) -> Position | None:
        said = _tool("addr2line", "-e", self._path, "-j", section, offset)
        found = re.match(r"(.+):([1-9]\d*)", said)
        return Position(os.path.normpath(found[1]), int(found[2])) if found else None


def named_after(case: str, apis: Iterable[str]) -> list[str]:
    """Pick the APIs that a case is named after, by its own name or its suite's, as in `AbsTest`."""
    functions = {api: _words(api.rpartition("::")[2]) for api in apis if not is_constructor(api)}
    suite, _, name = written_name(case).partition(".")
    own = {api: api.rpartition("::")[2] for api in functions}
    if exact := [api for api in own if suite in (suite_of(own[api]), suite_of(own[api], True))]:
        return exact
    subject = _words(suite.removesuffix("Test"))
    found = {api: len(words) for api, words in functions.items() if words in _words(name)}
    longest = {api for api, length in found.items() if length == max(found.values())}
    return [api for api, words in functions.items() if words == subject or api in longest]


def suite_of(function: str, is_method: bool = False) -> str:
    """Return the name of the suite that is generated for a function."""
    return ("Tensor_" if is_method else "") + function.replace("[]", "_subscript")


def family_of(function: str) -> str:
    """Return the name that forms such as `sum`, `sum_out` and `Tensor::sum` have in common."""
    return re.sub(r"(_symint)?(_outf?|_)?$", "", suite_of(function.rpartition("::")[2]), count=1)


def is_constructor(api: str) -> bool:
    return len(parts := api.split("::")) > 1 and parts[-1] == parts[-2]


def _words(name: str) -> str:
    return f" {' '.join(re.findall(r'[A-Z]+(?![a-z])|[A-Z]?[a-z]+', name)).lower()} "


def _owner(name: str, declared: Collection[str]) -> str | None:
    parts = name.split("::")
    for count, part in enumerate(parts, 1):
        if part.endswith("_Test"):
            return part
        if (prefix := "::".join(parts[:count])) in declared:
            return prefix
    return None


def _demangled(symbols: Collection[str], *options: str) -> dict[str, str]:
    said = _tool("c++filt", *options, given="".join(f"{each}\n" for each in symbols))
    return dict(zip(symbols, said.splitlines(), strict=True))


def _tool(*command: str, given: str = "") -> str:
    with started(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment()) as tool:
        said, complaint = tool.communicate(given.encode())
    if tool.returncode:
        raise UsageError(f"{command[0]} failed: {os.fsdecode(complaint).strip()}")
    return os.fsdecode(said)
