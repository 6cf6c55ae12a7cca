"""Nested values: tuples, lists, mappings, dataclasses and JAX pytrees."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def children(value: Any) -> dict[str, Any] | None:
    """A container's items by the text that reaches them, or None for a leaf."""
    if isinstance(value, tuple | list):
        return {f"[{position}]": item for position, item in enumerate(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if node := _jax_node(value):
        return {f"[{position}]": item for position, item in enumerate(node[0])}
    return None


def _jax_node(value: Any) -> tuple[list[Any], Any] | None:
    """The items and layout of a class that its author registered with JAX."""
    jax = sys.modules.get("jax")
    if jax is None or value is None or hasattr(value, "dtype"):
        return None
    items, layout = jax.tree.flatten(value, is_leaf=lambda item: item is not value)
    return (items, layout) if items and items[0] is not value else None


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
    if not dataclasses.is_dataclass(value) and (node := _jax_node(value)):
        return node[1].unflatten(changed)
    rebuilt = copy.copy(value)
    for field, item in zip(dataclasses.fields(value), changed, strict=True):
        object.__setattr__(rebuilt, field.name, item)
    return rebuilt
