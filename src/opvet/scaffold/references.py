"""Propose references for a function. Each is only a guess until its results are seen to agree."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name

from opvet.catalog.entry import BUILT_IN, MODULES, Entry, read_entries
from opvet.findings import UsageError
from opvet.frameworks.spelling import PACKAGES, spelling_of
from opvet.scaffold.draft import Draft, Reference
from opvet.scaffold.function import TestedFunction, find_function

_NUMPY_MODULES = ("np", "np.linalg", "np.fft", "defs", "sp")
# Each string lists the names that different libraries give to one option.
_SYNONYMS = (
    *("axis dim dims axes", "axis1 dim1", "axis2 dim2", "keepdim keepdims", "epsilon eps"),
    *("offset diagonal k", "p ord", "min a_min", "max a_max", "delta beta", "weight w"),
    "return_mask return_indices",
)


@cache
def _entries() -> dict[str, Entry]:
    files = sorted(BUILT_IN.glob("*.toml"))
    return {name: entry for file in files for name, entry in read_entries(file).items()}


def same_named(draft: Draft, only_numpy: bool) -> Iterator[Reference]:
    """Yield functions of the same name from NumPy and the catalogue, and then from frameworks."""
    function, listed = draft.function, ", ".join(draft.names)
    name = function.operator_name
    for home in () if function.is_module else _NUMPY_MODULES:
        alias, dot, rest = home.partition(".")
        if callable(getattr(import_module(MODULES["ref"][alias] + dot + rest), name, None)):
            yield Reference(f"{home}.{name}({listed}, **options)")
    if name in ("std", "var"):  # NumPy's default is the biased estimate.
        yield Reference(f"np.{name}({listed}, **options, ddof=1)")
    yield from map(Reference, formulas(draft.names, name))
    # A framework's function is never compared with another of that framework, since the two may
    # share a kernel. For a user's function, its own framework is tried first.
    packages = sorted(PACKAGES, key=lambda package: package != function.framework)
    others = [x for x in packages if find_spec(x) and not function.path.startswith(f"{x}.")]
    for package in () if only_numpy else others:
        for home in spelling_of(package).homes:
            with suppress(UsageError):
                found = find_function(f"{home}.{name}")
                if found.is_module == function.is_module and found.value is not function.value:
                    yield calling(found, draft)


def calling(other: TestedFunction, draft: Draft) -> Reference:
    """Make `other` a reference. A module gets the draft's constructor arguments by default."""
    if other.is_module != draft.function.is_module:
        raise UsageError("--against takes a module for a module, and a function for a function.")
    built = draft.constructor if other.constructor is None else other.constructor
    listed = [built] if other.is_module else draft.names
    text = f"{other.path}({', '.join(filter(None, [*listed, '**options']))})"
    return Reference(text, other.framework, other.module)


def synonyms(option: str) -> list[str]:
    groups = (group.split() for group in _SYNONYMS)
    return [name for group in groups if option in group for name in group if name != option]


def formulas(names: Sequence[str], only: str = "") -> Iterator[str]:
    """Yield the catalogue's references that take as many arguments, rewritten to use `names`."""
    for name, entry in _entries().items():
        if entry.ref and len(entry.example) == len(names) and only in ("", name):
            tree, renamed = ast.parse(entry.ref), dict(zip(entry.example, names, strict=True))
            for node in ast.walk(tree):
                if isinstance(node, ast.Name):
                    node.id = renamed.get(node.id, node.id)
            yield ast.unparse(tree)


def entries_of(function: TestedFunction) -> Iterator[tuple[Entry, str]]:
    """Yield the catalogue's entries that call this function, and each call with `**options`."""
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
