"""Read entries, and compile their expressions. docs/reference/sweep.md gives the format."""

import ast
import linecache
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks.spelling import PACKAGES, spelling_of
from opvet.settings import Strict, converted, read_toml

BUILT_IN = Path(__file__).with_name("entries")

# These are the names of the modules in a reference's expression, and in each framework's.
MODULES: Mapping[str, Mapping[str, str]] = {
    "ref": {"np": "numpy", "sp": "scipy.special", "defs": "opvet.catalog.definitions"},
    **{package: spelling_of(package).aliases for package in PACKAGES},
}


class Entry(Strict, frozen=True):
    example: dict[str, str] = msgspec.field(default_factory=lambda: {"x": "normal(3, 4)"})
    ref: str | None = None
    torch: str | None = None
    paddle: str | None = None
    jax: str | None = None
    domain: dict[str, str | tuple[float, float]] = msgspec.field(default_factory=dict)
    wrt: list[str] | None = None
    order: Literal[0, 1, 2] = 2
    """Derivatives above this order make no sense for the operator, and are not checked."""
    imports: tuple[str, ...] = ()

    def spelling(self, where: str) -> str | None:
        text: str | None = getattr(self, where)
        return text

    def function(self, name: str, where: str) -> Callable[..., Any]:
        """Compile the expression for a framework, or for `ref`, into a function."""
        source = f"lambda {', '.join(self.example)}: ({self.spelling(where)})\n"
        used = names_in(source)
        scope: dict[str, Any] = {
            alias: import_module(module)
            for alias, module in MODULES[where].items()
            if alias in used
        }
        for module in self.imports:
            if (package := module.partition(".")[0]) in used:
                import_module(module)
                scope[package] = import_module(package)
        # Saved cases and compilers read a function's source, so it must be in the line cache.
        file = f"<{name} for {where}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        function: Callable[..., Any] = eval(compile(source, file, "eval"), scope)
        function.__name__ = name
        return function


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def read_entries(path: Path) -> Mapping[str, Entry]:
    """Parse and validate a file without running it, so its mistakes show before any sweep."""
    entries = {}
    for name, table in read_toml(path).items():
        where = f"[{name}] in {path}"
        entries[name] = converted(table, Entry, where)
        try:
            _validate(entries[name])
        except (ValueError, SyntaxError) as error:
            raise UsageError(f"{where} cannot be used: {error}") from None
    return entries


def _validate(entry: Entry) -> None:
    if not any(map(entry.spelling, PACKAGES)):
        raise ValueError(f"it needs a call under at least one of the keys {', '.join(PACKAGES)}")
    if not entry.example or not all(map(str.isidentifier, entry.example)):
        raise ValueError('example must name each argument, as in { x = "normal(3, 4)" }')
    if stray := {*entry.domain, *(entry.wrt or ())} - entry.example.keys():
        raise ValueError(f"{stray.pop()!r} is not among the example's arguments")
    for text in filter(None, [*entry.example.values(), *map(entry.spelling, MODULES)]):
        ast.parse(f"({text})", text, "eval")


def example_arrays(entry: Entry) -> list[Any]:
    """Evaluate the example's arguments, with the same random values in every run."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return random.standard_normal(shape).astype(np.float32)

    def uniform(low: float, high: float, *shape: int) -> Array:
        return random.uniform(low, high, shape).astype(np.float32)

    def integers(low: int, high: int, *shape: int) -> Array:
        return random.integers(low, high, shape, endpoint=True)

    def mask(*shape: int) -> Array:
        return np.asarray(random.permutation(np.arange(np.prod(shape)) % 2 == 0).reshape(shape))

    scope = {each.__name__: each for each in (normal, uniform, integers, mask)}
    return [eval(f"({text})", {"np": np, **scope}) for text in entry.example.values()]


def as_tensor(value: Any, framework: str) -> Any:
    return spelling_of(framework).tensor_of(value) if isinstance(value, np.ndarray) else value
