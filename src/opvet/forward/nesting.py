"""Walk an actual and an expected result together, and pair the arrays at their leaves."""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from opvet.compare.precision import Array, category, is_inexact
from opvet.compare.structure import children, leaves
from opvet.compare.values import Pair
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Framework

__tracebackhide__ = True

CHECK_REFERENCE = "Check the reference first, then the operator."


def paired(
    actual: Any, expected: Any, name: str, conflict: type[Mismatch], via: Framework | None = None
) -> Iterator[Pair]:
    """Yield the pairs of arrays, and raise `conflict` where shapes or containers differ.

    `via` converts tensors in place of their own framework's adapter, to keep them on a device.
    """
    advice = f" {CHECK_REFERENCE}" if conflict is ReferenceConflict else ""
    got, wanted = _as_array(actual, expected, via), _as_array(expected, actual, via)
    if got is not None and wanted is not None:
        if got.shape != wanted.shape:
            shapes = f"{got.shape}, expected {wanted.shape}"
            raise conflict(Finding("shape", f"{name} has shape {shapes}.{advice}", tensor=name))
        yield Pair(name, got, wanted)
        return
    ours, theirs = children(actual), children(expected)
    if ours is not None and theirs is not None and ours.keys() == theirs.keys():
        for step in ours:
            yield from paired(ours[step], theirs[step], name + step, conflict, via)
    elif ours is not None or theirs is not None or type(actual) is not type(expected):
        outlines = f"{_outline(actual)}, expected {_outline(expected)}"
        raise conflict(Finding("structure", f"{name} is {outlines}.{advice}", tensor=name))
    elif actual is not expected and not _has_own_equality(type(actual)):
        message = f"{name} is {_outline(actual)}, which opvet cannot look into. Leave it out."
        raise Inconclusive(Finding("unchecked", message, tensor=name))
    elif actual != expected:
        message = f"{name} is {actual!r}, expected {expected!r}."
        raise Mismatch(Finding("value", message, tensor=name))


def _has_own_equality(kind: type) -> bool:
    """Whether `==` compares the contents of its objects, and not just their identity."""
    return any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _as_array(value: Any, other: Any, via: Framework | None) -> Array | None:
    """Convert a tensor, a number or a list of numbers to an array, and anything else to None.

    Python numbers have no dtype, so they take that of the tensor on the `other` side.
    """
    if framework := framework_of(value):
        array = (via or framework).to_numpy(value)
        if category(array.dtype) == "other":
            raise UsageError(f"Arrays of dtype {array.dtype} cannot be compared; pass numbers.")
        return array
    partner = framework_of(other)
    listed = partner and isinstance(value, list | tuple)
    items = [leaf for _, leaf in leaves(value)] if listed else [value]
    if not all(isinstance(item, Number) for item in items):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists are a nesting, not an array.
        return None
    if partner is None:
        return array
    dtype = partner.to_numpy(other).dtype
    with np.errstate(all="ignore"):
        fits = dtype.kind == "c" or not np.iscomplexobj(array)
        if fits and (is_inexact(dtype) or np.array_equal(array.astype(dtype), array)):
            return array.astype(dtype)
    return array


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "a tensor" if framework_of(value) else f"of type {type(value).__name__}"
