"""What may compute the same as a function. Each is only a guess until it is seen to agree."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pkgutil import resolve_name

from opvet.catalog.entry import BUILT_IN, MODULES, Entry, read_entries
from opvet.scaffold.function import TestedFunction

_HOMES = ("np", "np.linalg", "np.fft", "defs", "sp")


@cache
def _entries() -> dict[str, Entry]:
    files = sorted(BUILT_IN.glob("*.toml"))
    return {name: entry for file in files for name, entry in read_entries(file).items()}


def namesakes(function: TestedFunction, names: Sequence[str]) -> Iterator[str]:
    """Expressions of `names`: a function of the same name in NumPy, or the catalogue's formula."""
    name = function.name.removesuffix("_")
    for home in _HOMES:
        alias, dot, rest = home.partition(".")
        with suppress(ImportError):
            if callable(getattr(import_module(MODULES["ref"][alias] + dot + rest), name, None)):
                yield f"{home}.{name}({', '.join(names)}, **options)"
    if name in ("std", "var"):  # NumPy's default is the biased estimate.
        yield f"np.{name}({', '.join(names)}, **options, ddof=1)"
    yield from formulas(names, name)


def formulas(names: Sequence[str], only: str = "") -> Iterator[str]:
    """The catalogue's references that take this many arguments, as expressions of `names`."""
    for name, entry in _entries().items():
        if entry.ref and len(entry.example) == len(names) and only in ("", name):
            tree, renamed = ast.parse(entry.ref), dict(zip(entry.example, names, strict=True))
            for node in ast.walk(tree):
                if isinstance(node, ast.Name):
                    node.id = renamed.get(node.id, node.id)
            yield ast.unparse(tree)


def entries_of(function: TestedFunction) -> Iterator[tuple[Entry, str]]:
    """The catalogue's calls of this very function, each with `**options` passed on to it."""
    for entry in _entries().values():
        tree = ast.parse(entry.spelling(function.framework) or "None", mode="eval")
        call = tree.body
        while isinstance(call, ast.Attribute | ast.Subscript):
            call = call.value
        if isinstance(call, ast.Call) and entry.ref and _callee(call, function) is function.value:
            call.keywords.append(ast.keyword(None, ast.Name("options")))
            yield entry, ast.unparse(tree)


def _callee(call: ast.Call, function: TestedFunction) -> object:
    alias, _, rest = ast.unparse(call.func).partition(".")
    try:
        return resolve_name(f"{MODULES[function.framework][alias]}.{rest}")
    except (LookupError, ImportError, AttributeError, ValueError):
        return None
