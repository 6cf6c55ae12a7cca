"""Tell what each argument is: data, indices, a mask, the offsets of sequences or a setting."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opvet.compare.precision import Array, category, is_inexact
from opvet.sweep.probe import Probe, roughly_equal, shapes_of
from opvet.sweep.space import Domain, Role, Space
from opvet.sweep.structure import invariant_of, is_transform, mask_values, packing_of
from opvet.sweep.subject import Arrays

# These words in its name show that an integer tensor divides an axis into sequences.
_CUTTING = re.compile(r"size|count|len|split|off|ends")
# An integer at least this large, and twice as large as any axis, is no index.
_BEYOND_INDICES = 1000


def role_of(probe: Probe, index: int) -> Role:
    space, example = probe.space, probe.space.example
    array, domain = example[index], space.domains.get(index)
    kind = category(array.dtype)
    is_setting = kind == "integer" and array.ndim == 0 and any(array.ndim for array in example)
    if kind == "other" or (domain.fixed if domain else is_setting):
        return Role.FIXED
    if index in probe.subject.call.parameters:
        return Role.PARAMETER
    if domain or not array.size or kind == "complex":
        return Role.DATA
    floats = [x for at, x in enumerate(example) if is_inexact(x.dtype) and at != index]
    # Beside floats, integers are indices until a reference says otherwise.
    if kind == "integer" and probe.cautious and (floats or len({x.shape for x in example}) > 1):
        return Role.FIXED
    if (packing := packing_of(array, example)) and _cuts(probe, index, packing.form):
        # If an argument gives the length of the longest sequence, the sequences must not change.
        if packing.lengths(array).max() not in {*probe.subject.constants} - {1, 2}:
            space.packings[index] = packing
        return Role.OFFSETS
    if is_transform(array):
        return Role.PATTERN
    if into := invariant_of(array):
        space.domains[index] = replace(Domain.of("finite"), into=into)
        space.structured.add(index)
        return Role.DATA
    if floats and (values := mask_values(array) or _as_mask(probe, index)):
        space.masks[index] = values
        return Role.PATTERN
    if kind != "integer":
        return Role.DATA
    # Integers beside floats are positions or lengths, unless they are quantised values or have the
    # shape of an operand.
    like_data = array.itemsize == 1 or array.shape in [x.shape for x in floats]
    if (not floats or (probe.subject.reference and like_data)) and _is_number(probe, index):
        return Role.DATA
    return Role.FIXED if _collides(probe, index) else Role.CHOICE


def _cuts(probe: Probe, index: int, form: str) -> bool:
    """Whether integers divide an axis. Indices may add up to its length by chance."""
    if form == "offsets" or _CUTTING.search(probe.subject.call.label(index).name):
        return True
    arrays = list(probe.space.example)
    arrays[index] = np.full_like(arrays[index], arrays[index].min())
    return not (probe.subject.reference and probe.agrees(arrays))


def _as_mask(probe: Probe, index: int) -> tuple[float, float] | None:
    """Treat floats that are all 1 as a mask if a value of 0.5 acts like 0 or like 1."""
    example = probe.space.example
    if not (example[index] == 1).all() or example[index].size < 2:
        return None
    dimmed, cut = ([array.copy() for array in example] for _ in range(2))
    dimmed[index].flat[-1], cut[index].flat[-1] = 0.5, 0
    for by_operator in (False, True):
        half, *ends = (probe.tried(x, by_operator=by_operator) for x in (dimmed, cut, example))
        if half is None or sum(roughly_equal(half, end) for end in ends) == 1:
            return 0, 1
    return None


def _is_number(probe: Probe, index: int) -> bool:
    """Whether integers are plain data: a large value is accepted, and changes no shape."""
    arrays = list(probe.space.example)
    beyond = max(_BEYOND_INDICES, *(2 * size for array in arrays for size in array.shape))
    top = min(beyond, np.iinfo(arrays[index].dtype).max)
    arrays[index] = arrays[index].copy()
    arrays[index].flat[-1] = top
    judged = probe.tried(arrays)
    if judged is None or shapes_of(judged) != shapes_of(probe.outputs):
        return False
    return probe.tried(arrays, by_operator=True) is not None


def _collides(probe: Probe, index: int) -> bool:
    """Whether a repeated index leaves the result to the order of writes, as in a scatter."""
    example = probe.space.example
    indices = example[index]
    for axis, size in enumerate(indices.shape):
        if size < 2 or (np.diff(np.sort(indices, axis), axis=axis) == 0).any():
            continue
        repeated = list(example)
        repeated[index] = np.repeat(indices.take([0], axis), size, axis)
        for at, other in enumerate(example):
            for along in np.flatnonzero(np.equal(other.shape, size) & (at != index)).tolist():
                axes = {index: axis, at: along}
                if _is_symmetric(probe, example, axes) and not _is_symmetric(probe, repeated, axes):
                    return True
    return False


def _is_symmetric(probe: Probe, arrays: Arrays, axes: Mapping[int, int]) -> bool:
    turned = [np.flip(array, axes.get(at, ())).copy() for at, array in enumerate(arrays)]
    return roughly_equal(probe.tried(arrays), probe.tried(turned))


def keep_order(space: Space) -> None:
    """Keep sorted arguments sorted, since references seldom check boundaries or segment ids."""
    for index in space.having(Role.DATA, Role.CHOICE):
        array = space.example[index]
        is_real = category(array.dtype) in ("floating", "integer")
        if not is_real or array.ndim != 1 or array.size < 3 or index in space.domains:
            continue
        if (array[1:] >= array[:-1]).all() and array[0] < array[-1]:
            are_starts = array[0] == 0 and space.roles[index] is Role.CHOICE
            space.domains[index] = Domain(into=_from_zero) if are_starts else Domain.of("sorted")


def _from_zero(array: Array) -> Array:
    ordered = np.sort(array, None)
    ordered[:1] = 0
    return ordered.reshape(array.shape)
