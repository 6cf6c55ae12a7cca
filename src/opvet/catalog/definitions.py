"""Textbook definitions for references that do not fit on one line. Entries call them `defs`."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.compare.precision import Array

Axes = int | tuple[int, ...]

# The entries pass an epsilon of at most 1e-18, which matters for products below this.
_LEAST_NORM_PRODUCT = 1e-17


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-softplus(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x))


def logsumexp(x: Array, axis: int = -1) -> Array:
    return np.asarray(np.logaddexp.reduce(x, axis))


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - np.max(x, axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True)))


def softmax(x: Array, axis: int = -1) -> Array:
    return np.asarray(np.exp(log_softmax(x, axis)))


def norm(x: Array, axis: Axes = -1, *, keepdims: bool = False) -> Array:
    return np.asarray(np.sqrt(np.sum(x * x, axis, keepdims=keepdims)))


def cosine(x: Array, y: Array) -> Array:
    sizes = norm(x) * norm(y)
    if (sizes < _LEAST_NORM_PRODUCT).any():
        raise ValueError("near zero, the result depends on where a library adds its epsilon")
    return np.asarray(np.sum(x * y, -1) / sizes)


def standardized(x: Array, axes: Axes, eps: float = 1e-5) -> Array:
    centred = x - np.mean(x, axes, keepdims=True)
    return np.asarray(centred / np.sqrt(np.mean(centred * centred, axes, keepdims=True) + eps))


def group_norm(x: Array, groups: int) -> Array:
    length = int(np.prod(x.shape[1:])) // groups
    if x.shape[1] % groups:
        raise ValueError("the groups do not divide the channels")
    return standardized(x.reshape(len(x), groups, length), -1).reshape(x.shape)


def windows(x: Array, size: int, step: int, rank: int) -> Array:
    """Return the sliding windows over the last `rank` axes, each flattened into the last axis."""
    view = sliding_window_view(x, (size,) * rank, axis=tuple(range(-rank, 0)))
    steps: Any = (..., *[slice(None, None, step)] * rank, *[slice(None)] * rank)
    view = view[steps]
    return np.asarray(view.reshape(*view.shape[:-rank], size**rank))


def conv(x: Array, weight: Array) -> Array:
    rank = x.ndim - 2
    if x.shape[1] != weight.shape[1] or 0 in weight.shape[2:]:
        raise ValueError("the weight does not fit the input")
    view = sliding_window_view(x, weight.shape[2:], axis=tuple(range(2, x.ndim)))
    summed = [1, *range(x.ndim, x.ndim + rank)], list(range(1, rank + 2))
    return np.moveaxis(np.tensordot(view, weight, summed), -1, 1)


def picked(x: Array, labels: Array) -> Array:
    """Return the element of each row that its label indexes."""
    if x.shape[:-1] != labels.shape or (labels < 0).any():
        raise ValueError("each row needs one label, which must not be negative")
    return np.take_along_axis(x, labels[..., None], -1)[..., 0]


def segments(reduce: np.ufunc, into: Array, index: Array, source: Array) -> Array:
    """Reduce each row of `source` into the row that `index` names, in a copy of `into`."""
    if source.shape != index.shape + into.shape[1:]:
        raise ValueError("the source needs one row for each index")
    result = into.copy()
    reduce.at(result, index, source)
    return result


def segment_mean(index: Array, source: Array, count: int) -> Array:
    sums = segments(np.add, np.zeros(count, source.dtype), index, source)
    return np.asarray(sums / np.maximum(np.bincount(index, minlength=count), 1))


def same(*arrays: Array) -> Array:
    """Return the first array, but refuse unequal shapes, for operators that cannot broadcast."""
    if len({array.shape for array in arrays}) > 1:
        raise ValueError("the shapes differ")
    return arrays[0]
