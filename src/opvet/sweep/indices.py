"""Give indices and masks other values, as far as those are known to be valid."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from opvet.compare.precision import Array
from opvet.sweep.infer import Inference
from opvet.sweep.probe import roughly_equal
from opvet.sweep.sample import Sample
from opvet.sweep.shapes import ROOMY_ELEMENTS
from opvet.sweep.space import VECTOR, Role
from opvet.sweep.subject import Arrays, Outputs
from opvet.sweep.values import are_finite, masks

# This is beyond any axis of a small example, and beyond the integers that float16 holds exactly.
_FAR = 3001
# Losses ignore the first of these labels by default, and the second pads indices elsewhere.
_IGNORED, _PADDING = -100, -1
# At most this many rows are tested for being unused, since each costs a run of the reference.
_MOST_ROWS = 48


def _holds(array: Array, value: int) -> bool:
    return bool(np.iinfo(array.dtype).min <= value <= np.iinfo(array.dtype).max)


def learn_targets(inference: Inference) -> None:
    """Find the axis that each index points into: growing it makes larger indices valid."""
    space = inference.space
    for index in space.having(Role.CHOICE) if inference.subject.reference else ():
        if _tells_apart(inference, space.draw(space.base), index, VECTOR - 1):
            continue
        for group in space.groups:
            shapes, top = group.resized(space.base, VECTOR), space.pool(index)[-1]
            reaches = top <= group.length([array.shape for array in space.example])
            fits = reaches and space.fits(shapes) and group.most >= VECTOR
            if fits and _tells_apart(inference, space.draw(shapes), index, VECTOR - 1):
                space.targets[index] = group
                break


def samples(inference: Inference, base: Sample, vectors: Sequence[Sample]) -> Iterator[Sample]:
    space, label = inference.space, inference.subject.call.label

    def marked(index: int, cause: str, mark: float, rest: float | None) -> Iterator[Sample]:
        for plain in (base, *vectors):
            array = plain.arrays[index]
            for where, places in islice(masks(array.shape), None if plain is base else 1):
                new = np.where(places, mark, array if rest is None else rest)
                text = f"{mark:g} in {where} of {label(index).name}"
                yield Sample(_replaced(plain.arrays, index, new), cause, text, ordinary=True)

    for index, (low, high) in space.masks.items():
        yield from (*marked(index, "mask", low, high), *marked(index, "mask", high, low))
    for index in space.having(Role.CHOICE):
        array, name = base.arrays[index], label(index).name
        for end in space.pool(index)[[0, -1]] if array.size else ():
            same = space.confined(base.arrays, {index: np.full_like(array, end)})
            yield Sample(same, "ties", f"{same[index].flat[0]} throughout {name}")
        # A length of zero is valid wherever the reference has an answer for it.
        if (
            inference.subject.reference
            and index not in space.domains
            and _answer(inference, base.arrays, index, 0)
        ):
            none = _with_last(base.arrays, index, 0)
            if inference.takes(none):
                yield Sample(none, "zeros", f"a zero in {name}")
        # Numbers that may be large are positions, which half precision cannot tell apart.
        if inference.subject.reference and _tells_apart(inference, base.arrays, index, _FAR):
            later = _replaced(base.arrays, index, array + _FAR)
            if inference.takes(later):
                yield Sample(later, "large", f"{_FAR} more in {name}")
        elif array.size and index not in space.domains:
            for sentinel in _sentinels(inference, base.arrays, index):
                yield from marked(index, "sentinel", sentinel, None)


def unused(inference: Inference) -> Iterator[Sample]:
    """Put NaN in the rows that nothing selects, such as the unwritten slots of a cache."""
    space = inference.space
    is_indexed = bool(space.having(Role.CHOICE, Role.OFFSETS))
    # A right operator may multiply by a mask, and NaN then spreads.
    is_plain = not (space.masks or inference.properties.pointwise)
    if not (inference.subject.reference and (is_indexed or is_plain)):
        return
    wanted = inference.tried(space.example)

    def spoiled(index: int, rows: Sequence[int]) -> list[Array]:
        array = space.example[index].copy()
        array.reshape(-1, array.shape[-1])[list(rows)] = np.nan
        return _replaced(space.example, index, array)

    def is_idle(index: int, row: int) -> bool:
        return roughly_equal(inference.tried(spoiled(index, [row])), wanted)

    for index in space.data("floating") if wanted and are_finite([*wanted.values()]) else ():
        array, name = space.example[index], inference.subject.call.label(index).name
        if array.ndim > 1 and 0 < array.size <= ROOMY_ELEMENTS and index not in space.domains:
            rows = range(array.size // array.shape[-1])[-_MOST_ROWS:]
            # Without indices, unused rows lie at one end, as they do before a sliding window.
            ends = (is_idle(index, row) for row in (0, rows[-1]))
            if (is_indexed or any(ends)) and (idle := [at for at in rows if is_idle(index, at)]):
                text = f"nan in the rows of {name} that are not used"
                yield Sample(spoiled(index, idle), "unused", text, ordinary=True, gradients=False)


def _sentinels(inference: Inference, arrays: Arrays, index: int) -> Iterator[int]:
    """Yield the values outside an index's range that are valid all the same."""
    subject = inference.subject
    given = [number for number in subject.constants if isinstance(number, int)]
    ends = {size for array in arrays for size in array.shape}
    past = min((size for size in ends if size > arrays[index].max()), default=_PADDING)
    if not subject.reference:
        # On an accelerator nothing would stop a kernel that takes it for an index.
        if not subject.call.on_accelerator or _IGNORED in given:
            ignored, beside = (_answer(inference, arrays, index, _IGNORED + n) for n in (0, 1))
            yield from [_IGNORED] if ignored and not roughly_equal(ignored, beside) else []
        return
    defined, agreed = [], []
    for value in dict.fromkeys([*(n for n in given if n not in ends), _IGNORED, _PADDING, past]):
        if not (answer := _answer(inference, arrays, index, value)):
            continue
        # A reference may wrap, clip or match nothing by accident. Such a value is no sentinel.
        sizes = ends.union(*(output.shape for output in answer.values()))
        alike = (_FAR, 0, *(value + size for size in sizes)) if value < 0 else (_FAR, past - 1)
        if not any(roughly_equal(answer, _answer(inference, arrays, index, n)) for n in alike):
            defined.append(value)
        if inference.agrees(_with_last(arrays, index, value)):
            agreed.append(value)
    # An operator need not know every sentinel of its reference, but it must know those it is given.
    owed = [value for value in defined if value in given and value != _PADDING]
    if not set(defined) & set(agreed):
        taken = [value for value in defined if inference.takes(_with_last(arrays, index, value))]
        owed += taken[:1]
    yield from dict.fromkeys([*owed, *agreed])


def _with_last(arrays: Arrays, index: int, value: int) -> list[Array]:
    changed = arrays[index].copy()
    changed.flat[-1] = value
    return _replaced(arrays, index, changed)


def _replaced(arrays: Arrays, index: int, new: Array) -> list[Array]:
    return [*arrays[:index], np.asarray(new).astype(arrays[index].dtype), *arrays[index + 1 :]]


def _answer(inference: Inference, arrays: Arrays, index: int, value: int) -> Outputs | None:
    if not (arrays[index].size and _holds(arrays[index], value)):
        return None
    outputs = inference.tried(_with_last(arrays, index, value))
    return outputs if outputs and are_finite(list(outputs.values())) else None


def _tells_apart(inference: Inference, arrays: Arrays, index: int, value: int) -> bool:
    one, other = (_answer(inference, arrays, index, n) for n in (value, value - 1))
    if not (one and other):
        return False
    pairs = list(zip(one.values(), other.values(), strict=False))
    return all(x.shape == y.shape for x, y in pairs) and any((x != y).any() for x, y in pairs)
