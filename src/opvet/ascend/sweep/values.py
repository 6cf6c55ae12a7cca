"""Make the values of a sweep's inputs. They are ordinary, because the shapes are under test."""

import math
import re
import zlib
from functools import cache

import numpy as np

from opvet.ascend.host import Definition, Operand
from opvet.ascend.runtime import Shape
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.compare.precision import Array, DType, category

SHORT_PERIOD, LONG_PERIOD = 61, 4093
"""Values repeat after one of these. Both are prime, so that no tile's length is a multiple."""

_INDEX_TYPES = {"int32", "int64", "uint32", "uint64"}
_INDEX_NAMES = re.compile(r"(?i)ind(ex|ices)|idx|argm|perm|shape|stride|offset|lengths|axes|axis")
# The values stay away from zero, where float16 quotients overflow, and in most functions' domains.
_LEAST, _MOST = 1 / 8, 15 / 16
# The first input goes beyond 1 too, where many activations change their formula.
_MOST_OF_THE_FIRST = 2.0
# Products of a few such integers fit into int8.
_LARGEST_INTEGER = 5


def is_index(definition: Definition, operand: Operand) -> bool:
    """Return whether an input holds positions or sizes, so that most values are invalid for it."""
    dtypes = set(operand.dtypes)
    if operand.is_value_dependent and any("int" in each for each in dtypes):
        return dtypes <= _INDEX_TYPES or bool(_INDEX_NAMES.search(operand.name))
    if _INDEX_NAMES.search(operand.name) and dtypes & _INDEX_TYPES:
        return True
    operands = definition.inputs + definition.outputs
    return dtypes <= _INDEX_TYPES and any(each.dtypes != operand.dtypes for each in operands)


def filled(
    form: Form,
    lengths: Lengths,
    name: str,
    shape: Shape,
    dtype: DType,
    period: int,
    number: int = 0,
) -> Array:
    """Return tensor `number` of an operand. Its first elements are the same at every length."""
    seed = zlib.crc32(f"{name} {number}".encode())
    if name in form.values:
        cycle = np.array([form.number(each, lengths) for each in form.values[name]])
    elif name in form.ranges:
        low, high = (form.number(end, lengths) for end in form.ranges[name])
        cycle = _between(low, high, dtype, _shares(seed)[0, :period])
    else:
        cycle = _ordinary(seed, dtype, name == next(iter(form.shapes)))[:period]
    size = math.prod(shape)
    return np.tile(cycle[:size].astype(dtype), -(-size // len(cycle)))[:size].reshape(shape)


@cache
def _shares(seed: int) -> Array:
    return np.random.default_rng(seed).random((2, LONG_PERIOD))


def _between(low: float, high: float, dtype: DType, shares: Array) -> Array:
    if category(dtype) in ("integer", "bool"):
        return np.floor(low + shares * (high - low + 1))
    return low + shares * (high - low)


@cache
def _ordinary(seed: int, dtype: DType, is_first: bool) -> Array:
    """Return a period of values. Only the first input has both signs, as others may be scales."""
    (sizes, others), kind = _shares(seed), category(dtype)
    if kind == "bool":
        return np.asarray(sizes < 0.5)
    if kind == "integer":
        values = _between(1, _LARGEST_INTEGER, dtype, sizes)
    else:
        values = _between(_LEAST, _MOST_OF_THE_FIRST if is_first else _MOST, dtype, sizes)
    if is_first and dtype.kind != "u":
        values = np.where(others < 0.5, -values, values)
    return values + 1j * others if kind == "complex" else values
