"""Walk through tuples, lists, mappings, dataclasses and the containers of frameworks."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple


class Opened(NamedTuple):
    items: list[Any]
    rebuild: Callable[[list[Any]], Any]


PLAIN = (bool, int, float, complex, str, bytes, type(None), slice)
OPENERS: list[Callable[[object], Opened | None]] = []
"""These functions open further kinds of container.

`frameworks/` adds one that asks the adapters.
"""


def children(value: Any) -> dict[str, Any] | None:
    """Return a container's items by the text that reaches them, or None for a leaf."""
    kind: type = type(value)
    if _is_atom(kind):
        return None
    if isinstance(value, tuple | list):
        return {f"[{position}]": item for position, item in enumerate(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return children(opened.items) if (opened := _opened(value)) else None


@lru_cache
def _is_atom(kind: type) -> bool:
    """Tell whether a class is never a container. The answer is cached, since every run asks it."""
    is_container = issubclass(kind, tuple | list | Mapping) or dataclasses.is_dataclass(kind)
    return kind in PLAIN or (hasattr(kind, "dtype") and not is_container)


def _opened(value: object) -> Opened | None:
    return next(filter(None, (opener(value) for opener in OPENERS)), None)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    items = children(value)
    if items is None:
        yield path, value
    else:
        for step, item in items.items():
            yield from leaves(item, path + step)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Rebuild `value` with changed leaves, visited in the order of `leaves`."""
    items = children(value)
    if items is None:
        return change(value)
    changed = [map_leaves(change, item) for item in items.values()]
    if all(new is old for new, old in zip(changed, items.values(), strict=True)):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(changed)
    if isinstance(value, Mapping):
        mapping_type: Any = type(value)
        entries = dict(zip(value, changed, strict=True))
        return entries if hasattr(value, "default_factory") else mapping_type(entries)
    if not dataclasses.is_dataclass(value) and (opened := _opened(value)):
        return opened.rebuild(changed)
    rebuilt = copy.copy(value)
    for field, item in zip(dataclasses.fields(value), changed, strict=True):
        object.__setattr__(rebuilt, field.name, item)
    return rebuilt
