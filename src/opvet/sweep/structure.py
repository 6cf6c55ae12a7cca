"""Recognise structure in an example's values that derived inputs must keep to be valid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from opvet.compare.precision import Array, category, precision, widen
from opvet.sweep.subject import Arrays

# An additive mask is at most this. BERT's -1e4 is the mildest in use, and bfloat16 rounds it up.
_MASKING = -1e4 * 0.99
# An example may miss an invariant that it was made to have by this many roundings.
_ROUNDINGS = 8
# A rounding is kept within these limits. A float64 example may have been made in float32, and
# random values could meet an invariant to within a few roundings of bfloat16.
_FINEST, _COARSEST = 2.0**-20, 2.0**-9


@dataclass(frozen=True)
class Packing:
    """Integers that say how one axis is cut into sequences."""

    form: str
    """`offsets` run from 0 to the axis's length, `ends` leave out the 0, and `counts` add up."""
    dim: tuple[int, int]

    def lengths(self, array: Array) -> Array:
        if self.form == "counts":
            return array
        return np.diff(array) if self.form == "offsets" else np.diff(array, prepend=0)

    def written(self, lengths: Array) -> Array:
        if self.form == "counts":
            return lengths
        return np.cumsum([0, *lengths] if self.form == "offsets" else lengths)

    def fitted(self, array: Array, arrays: Arrays) -> Array:
        """Scale the sequences to the axis's length in `arrays`, and leave none of them empty."""
        lengths, total = (
            self.lengths(array.astype(np.int64)),
            arrays[self.dim[0]].shape[self.dim[1]],
        )
        if lengths.sum() == total:
            return array
        spare = np.cumsum(lengths) * max(total - len(lengths), 0) // lengths.sum()
        least = np.arange(len(lengths)) < total
        return self.written(least + np.diff(spare, prepend=0)).astype(array.dtype)


def packing_of(array: Array, example: Arrays) -> Packing | None:
    if category(array.dtype) != "integer" or array.ndim != 1 or array.size < 2:
        return None
    # Only offsets are distinctive enough to be looked for behind axes of batches and heads.
    for form, axes in (("offsets", 3), ("ends", 1), ("counts", 1)):
        for axis in range(axes):
            for owner, other in enumerate(example):
                packing = Packing(form, (owner, axis - other.ndim))
                lengths = packing.lengths(array.astype(np.int64))
                fills = axis < other.ndim and array.size != other.shape[axis] == lengths.sum() > 0
                if fills and lengths.min() >= 0 and (packing.written(lengths) == array).all():
                    return packing
    return None


def mask_values(array: Array) -> tuple[float, float] | None:
    """Return the two values of an array that looks like a mask. Constant floats do not."""
    values = np.unique(widen(array)).tolist()
    if category(array.dtype) == "bool" or values == [0, 1]:
        return 0, 1
    if category(array.dtype) == "integer":
        return (0, 1) if values == [1] else None
    additive = len(values) == 2 and values[0] <= _MASKING and values[1] == 0
    return (values[0], values[1]) if additive or values == [-1, 1] else None


def is_transform(array: Array) -> bool:
    """Whether these are rotations, or matrices in homogeneous coordinates."""
    if category(array.dtype) != "floating" or array.shape[-2:] not in ((3, 3), (4, 4)):
        return False
    x, identity = widen(array), np.eye(array.shape[-1])
    turns = _is_near(x @ x.swapaxes(-1, -2), identity, array, identity.mean())
    return bool((x != identity).any() and (turns or (x[..., -1, :] == identity[-1]).all()))


def invariant_of(array: Array) -> Callable[[Array], Array] | None:
    """If the array has an invariant, such as rows that sum to 1, return a map that imposes it."""
    if category(array.dtype) != "floating" or array.size < 4 or (array == array.flat[0]).all():
        return None
    x = widen(array)
    scale = np.abs(np.nan_to_num(x)).mean()

    def holds(into: Callable[[Array], Array]) -> bool:
        # Where there is a batch, its first entry rules most invariants out at little cost.
        parts = [x[:1], x] if x.ndim > 1 else [x]
        return all(_is_near(into(part), part, array, scale) for part in parts)

    def wherever_possible(into: Callable[[Array], Array], x: Array) -> Array:
        """Give NaN throughout for values that cannot be mapped, as zeros cannot to shares."""
        mapped = into(x) if x.size else x
        return mapped + np.nan if not np.isfinite(mapped).all() else mapped

    found = filter(holds, _invariants(x))
    return next((partial(wherever_possible, into) for into in found), None)


def _invariants(example: Array) -> Iterator[Callable[[Array], Array]]:
    for axis in {-1, min(1 - example.ndim, -1)}:  # Classes come last, or after the batch.
        yield from (partial(into, axis=axis) for into in (_one_hot, _shares, _log_shares, _unit))
    # The tables of a rotary embedding hold each angle twice, and kernels read it once.
    yield lambda x: x[..., np.arange(x.shape[-1]) % max(x.shape[-1] // 2, 1)]
    yield lambda x: x[..., np.arange(x.shape[-1]) // 2 * 2]
    if example.ndim > 1 and example.shape[-1] == 4 and example.min() >= 0:
        yield _boxes


def _one_hot(x: Array, axis: int) -> Array:
    return np.asarray(np.indices(x.shape)[axis] == x.argmax(axis, keepdims=True), float)


def _shares(x: Array, axis: int) -> Array:
    return np.asarray(np.abs(x) / np.abs(x).sum(axis, keepdims=True))


def _log_shares(x: Array, axis: int) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis, keepdims=True))


def _unit(x: Array, axis: int) -> Array:
    return np.asarray(x / np.linalg.norm(x, axis=axis, keepdims=True))


def _boxes(x: Array) -> Array:
    """Sort each box's coordinates, so that its lower corner comes before its upper one."""
    return np.sort(x.reshape(-1, 2, 2), 1).reshape(x.shape) if x.shape[-1] == 4 else x


def _is_near(one: Array, other: Array, source: Array, scale: float) -> bool:
    slack = _ROUNDINGS * min(max(precision(source.dtype).eps, _FINEST), _COARSEST)
    return bool(np.allclose(one, other, slack, slack * scale))
