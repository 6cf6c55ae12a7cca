"""Make samples that have ordinary values, in other shapes than the example's."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from opvet.compare.precision import Array
from opvet.sweep.infer import Inference
from opvet.sweep.lengths import GRID, VOCABULARY, is_interpreted, longest, slim_shapes
from opvet.sweep.sample import Sample
from opvet.sweep.space import VECTOR, Group, Role, Shape
from opvet.sweep.subject import NO_ANSWER, Arrays, OpUnderTest, operator_errors
from opvet.sweep.values import extremes_last, opposed

# Among more elements than this, kinks lie so close that a full gradient check takes seconds.
THOROUGH_ELEMENTS = 4000
# An input has at most this many elements if all its axes are long at once, or if it keeps the
# example's shape for other layouts.
ROOMY_ELEMENTS = 1 << 15
# These are a multiple of every usual block and its neighbours, one block, whole vectors that fill
# no block, and whole blocks of any size.
_BLOCKS = (256, 257, 255, 64, 200, 4096)
# Kernels are chosen by size, and these fall into the powers of two that the others leave out.
_BETWEEN = (3, 12, 24, 40, 96, 520, 1031, 3000, 12288)
# Axes take these lengths together. They give single elements, tails of every width, and one or
# several blocks.
_TOGETHER = (1, 1, 2, 3, 5, 8, 17, 32, 33, 48, 64, 65, 100, 128, 130, 192, 300, 1024, 1100)
# These lie just past 2^14 and 2^15, where XLA starts to split rows of float64 and of float32.
_SPLIT_ROWS = (16451, 32835)
# Most kernels for packed sequences work in chunks of this length.
_CHUNK = 64
_HIGH_RANK = 6
# All axes are tried at the first of these lengths that is cheap enough. Each has a partial tile.
_TILED = (131, VECTOR, 35, 19)
# An input with all axes long may take at most this many multiplications.
_MOST_WORK = 16 * ROOMY_ELEMENTS


class Shapes:
    def __init__(self, subject: OpUnderTest, inference: Inference) -> None:
        self._subject, self._inference, self._space = subject, inference, inference.space
        # Where each new shape or dtype costs a compilation, fewer are tried.
        self._few = bool(subject.eager) or subject.call.framework.compiles
        self._uniform = subject.properties.uniform

    def plain(
        self, shapes: Sequence[Shape], cause: str = "length", thorough: bool = False
    ) -> Sample:
        thorough &= self._space.fits(shapes, THOROUGH_ELEMENTS) and not self._few
        arrays = self._space.draw(shapes)
        if cause == "length":
            floats = self._space.data("floating")
            arrays = self._space.confined(
                arrays, {at: opposed(extremes_last(arrays[at])) for at in floats}
            )
        return Sample(arrays, cause, "ordinary values", True, thorough=thorough)

    def vectors(self, went_well: Callable[[], bool]) -> Generator[Sample, None, list[Sample]]:
        """Make each axis long enough for a loop's body and tail, and return a few that passed."""
        space, passed = self._space, []
        thin = self._thin if self._uniform or self.interpreted else space.base
        for at, group in enumerate(self._groups()):
            if space.fits(shapes := group.resized(thin, min(VECTOR, group.most))):
                yield (vector := self.plain(shapes, thorough=group.most >= VECTOR))
                if not went_well():  # From here on, use only multiples of a length that works.
                    space.groups[at] = replace(group, step=group.length(space.base) or 1)
                elif group.most >= VECTOR:
                    passed.append(vector)
        for whole in space.parted:
            if space.fits(shapes := whole.resized(space.base, min(VECTOR, whole.most))):
                yield self.plain(shapes)
        return passed[: 1 if self.interpreted else 2]

    def short(self) -> Iterator[Sample]:
        """Yield samples whose axes have length 1 or 2."""
        space, groups = self._space, self._groups()
        for group in groups if len(groups) > 1 and not self._few else ():
            yield self.plain(group.resized(space.base, 1))
            yield self.plain(group.resized(space.base, 2))
        if groups:
            yield replace(self.plain(space.all_at(1)), gradients=not self._few)

    def long(self) -> Iterator[tuple[Sample, bool]]:
        """Yield samples with long axes, each with whether it is the longest for its axis."""
        space, call, thin = self._space, self._subject.call, self._thin
        limits, slow, has_rows = self._limits, None, False
        with suppress(*NO_ANSWER), operator_errors():
            if self._subject.wrt and not self._few:
                linear, _ = call.linearize(call.tensors({}), self._subject.wrt)
                slow = call.framework.longest_backward(linear.outputs.values())
        for group, limit in limits.items():
            blocks: Sequence[int] = (*_BLOCKS, slow or limit)
            if self.interpreted:
                blocks = _BLOCKS[:2]
            if self._few:  # Only the user's compiler may split rows.
                blocks = (_BLOCKS[0], *_SPLIT_ROWS) if self._subject.eager else _BLOCKS[:1]
            for length in [*(n for n in blocks if n < limit), limit] if limit else ():
                sample = self.plain(group.resized(thin, length))
                gradients = length <= (slow or length) and length not in _BLOCKS[2:4]
                # The longest gradients take most of a sweep's time. To a kernel all leading axes
                # are rows, so one of them stands for the others.
                if length > _BLOCKS[-1] and gradients and all(axis < -1 for _, axis in group.dims):
                    gradients, has_rows = not has_rows, True
                yield replace(sample, gradients=gradients), length == limit
        # Tiles are ordered and guarded wrongly only where there are several along two axes.
        if len(limits) < 2 or self._few or self.interpreted:
            return
        for length in _TILED:
            shapes = space.base
            for at, (group, limit) in enumerate(limits.items()):
                shapes = group.resized(shapes, min(length + 2 * at, limit or 1))
            if self._is_cheap(shapes):
                if self._inference.takes((sample := self.plain(shapes)).arrays):
                    yield sample, False
                return

    def between(self) -> Iterator[Sample]:
        """Yield further lengths, if a reference can decide each in a run or two."""
        if self._subject.reference and not (self._few or self.interpreted):
            for group, limit in self._limits.items():
                for length in (n for n in _BETWEEN if n < max(limit, min(VECTOR, group.most))):
                    sample = self.plain(group.resized(self._thin, length))
                    is_short = length < _BLOCKS[-1]
                    yield replace(sample, gradients=bool(self._subject.against and is_short))

    def narrowest(self) -> Iterator[Sample]:
        """Grow one axis to a grid's limit or a vocabulary's size, with the others at length 1."""
        space, inference = self._space, self._inference
        if not self._subject.reference or self._few or self.interpreted:
            return
        for group, limit in self._limits.items():
            # Some of the frameworks' own kernels are quadratic in time, which cannot be counted.
            is_last = self._subject.against and any(axis == -1 for _, axis in group.dims)
            shapes, top = space.all_at(1), VOCABULARY if is_last and not self._uniform else GRID
            may_grow = 0 < limit < top and inference.takes(space.draw(group.resized(shapes, 2)))
            length = longest(inference, group, shapes, False, top) if may_grow else 0
            if length > limit and length >= GRID:
                yield replace(self.plain(group.resized(shapes, length)), gradients=False)

    def together(self) -> Iterator[Sample]:
        """Yield random lengths for all axes at once, without end. Many faults need two to meet."""
        space, limits = self._space, self._limits
        if not self._subject.reference or self._few or self.interpreted or len(limits) < 2:
            return
        while True:
            shapes, groups = space.all_at(1), list(limits)
            for at in space.random.permutation(len(groups)).tolist():
                group = groups[at]
                usual, most = group.length(space.base), min(max(limits[group], VECTOR), group.most)
                options = [
                    group.resized(shapes, n) for n in (usual, usual, *_TOGETHER) if n <= most
                ]
                cheap = [it for it in options if self._is_cheap(it)] or [shapes]
                shapes = cheap[space.random.integers(len(cheap))]
            yield self.plain(shapes)

    def _is_cheap(self, shapes: Sequence[Shape]) -> bool:
        """Whether the work is small even if it grows with every axis, as in a matrix product."""
        work = math.prod(group.length(shapes) for group in self._limits)
        return self._space.fits(shapes, ROOMY_ELEMENTS) and work < _MOST_WORK

    def empty(self) -> Iterator[Sample]:
        space = self._space
        for group in self._groups()[-1:] if self._few else space.groups:
            empty = self.plain(group.resized(space.base, 0), "empty")
            # A reference may accept indices into an empty axis, but a backward need not.
            is_sound = not space.points_outside(empty.arrays)
            if (is_sound or self._subject.reference) and not group.least:
                yield replace(empty, gradients=is_sound)

    def other_ranks(self) -> Iterator[Sample]:
        space, free, few = self._space, self._space.free, self._few
        if (not space.groups and any(space.base)) or space.packings or self._subject.eager:
            return
        if len({space.base[at] for at in free} - {()}) == 1 and not space.structured:
            shapes = [() if at in free else shape for at, shape in enumerate(space.base)]
            yield replace(self.plain(shapes, "0-d"), gradients=not few)
        if batched := self._inference.batches():
            extra = (2, 1, 2, 1, 3, 2)[: max(2, _HIGH_RANK - len(space.base[batched[0]]))]
            shapes = [(*extra, *s) if at in batched else s for at, s in enumerate(space.base)]
            if space.fits(shapes):
                yield replace(self.plain(shapes, "rank"), gradients=not few)
        # Images have one more axis than signals, behind the channels.
        deeper = [(*s, 3) if s == space.base[free[0]] else s for s in space.base] if free else []
        if not (self._inference.cautious or self._uniform) and len(space.base[0]) > 2 and deeper:
            sample = self.plain(deeper, "rank")
            if (
                self._subject.reference
                and space.fits(deeper)
                and self._inference.agrees(sample.arrays)
            ):
                yield sample

    def unlike(self) -> Iterator[Sample]:
        """Yield shapes that an operator need not accept, but must get right if it does."""
        subject = self._subject
        # On an accelerator nothing would stop a kernel that takes equal shapes for granted.
        unguarded = self._inference.cautious or subject.call.on_accelerator
        # An operator may accept such shapes by oversight, so other evidence must show them valid.
        if (subject.reference or subject.properties.pointwise) and not (unguarded or subject.eager):
            for chain in self._unlike_shapes():
                yield from takewhile(
                    self._is_taken, (self.plain(each, "broadcast") for each in chain)
                )

    def packed(self) -> Iterator[Sample]:
        """Yield packed sequences of one token, of whole blocks and of no token."""
        space = self._space
        for index in {space.example[at].tobytes(): at for at in space.packings}.values():
            packing = space.packings[index]
            usual = packing.lengths(space.example[index]).astype(int)
            cuts = [np.ones_like(usual), np.full_like(usual, _CHUNK), usual + _CHUNK]
            for empty in {0, len(usual) // 2, len(usual) - 1} if len(usual) > 1 else ():
                merged, singles = usual.copy(), np.ones_like(usual)
                merged[empty - 1] += merged[empty]
                merged[empty] = singles[empty] = 0
                cuts += [merged, singles]
            tokens = next((g for g in space.groups if packing.dim in g.dims), Group(()))
            for lengths in cuts:
                shapes = replace(tokens, least=0).resized(space.base, lengths.sum())
                if space.fits(shapes) and shapes[packing.dim[0]][packing.dim[1]] == lengths.sum():
                    arrays = space.draw(shapes)
                    yield from self._cut(arrays, index, lengths)

    def _cut(self, arrays: Arrays, index: int, lengths: Array) -> Iterator[Sample]:
        """Write the lengths into all offsets that are equal in the example, and into each alone."""
        space, text = self._space, f"sequences of lengths {lengths.tolist()}"
        usual = space.example[index]
        equal = [at for at in space.packings if np.array_equal(space.example[at], usual)]
        new = space.packings[index].written(lengths)
        for chosen in [
            equal,
            *([at] for at in equal if len(equal) > 1 and self._subject.reference),
        ]:
            cut = [new.astype(x.dtype) if at in chosen else x for at, x in enumerate(arrays)]
            if chosen is equal or self._inference.takes(cut):
                yield Sample(cut, "packed", text, ordinary=True)

    @cached_property
    def interpreted(self) -> bool:
        return is_interpreted(self._inference)

    @cached_property
    def _limits(self) -> dict[Group, int]:
        thin, interpreted = self._thin, self.interpreted
        return {it: longest(self._inference, it, thin, interpreted) for it in self._groups()}

    @cached_property
    def _thin(self) -> list[Shape]:
        if self._uniform:
            return self._space.all_at(1)
        return slim_shapes(self._inference, interpreted=self.interpreted)

    def _groups(self) -> list[Group]:
        return self._space.groups[: 1 if self._uniform else 3 if self._few else None]

    def _is_taken(self, sample: Sample) -> bool:
        arrays, inference = sample.arrays, self._inference
        if not (self._space.fits([array.shape for array in arrays]) and inference.takes(arrays)):
            return False
        at_own = arrays[0].shape == self._space.example[0].shape != self._space.base[0]
        usual = [x.shape for x in self._space.example] if at_own else self._space.base
        # A reference may ignore surplus entries by accident, as when it loops over another
        # argument.
        return not inference.ignores_surplus(arrays, usual)

    def _unlike_shapes(self) -> Iterator[list[list[Shape]]]:
        """Yield chains of shapes. Each shape is tried only if the one before it was accepted."""
        space, pointwise = self._space, self._subject.properties.pointwise
        base, full = space.base, max(space.base, key=math.prod)
        movable = [at for at in space.having(Role.DATA, Role.PATTERN) if at not in space.domains]
        for group in () if pointwise or space.packings else space.groups:
            first, rest, length = Group(group.dims[:1]), Group(group.dims[1:]), group.length(base)
            if rest.dims and group.dims[0][1] < -1 and all(at in movable for at, _ in group.dims):
                # Queries may have more heads than keys, and keys more positions than queries.
                yield [first.resized(group.resized(base, max(length, 2)), 2 * max(length, 2))]
                yield [rest.resized(base, 1)]
                longer = rest.resized(base, length + 3)
                owner, axis = group.dims[0]
                if not axis == -len(base[owner]) < -2:  # No argument has a larger batch.
                    yield [longer, first.resized(longer, 1), rest.resized(base, VECTOR)]
            elif rest.dims and group.dims[-1][1] == -1 and group.dims[-1][0] in movable:
                # Values may be narrower than keys, and a rotation than its head.
                own = [array.shape for array in space.example]
                wide = own if space.fits(own, ROOMY_ELEMENTS) else base
                if narrower := group.length(wide) * 3 // 8 * 2:
                    yield [Group(group.dims[-1:]).resized(wide, narrower)]
        for at in movable:
            if pointwise and len(base[at]) > 1 and base.count(base[at]) > 1:
                yield [[*base[:at], base[at][1:], *base[at + 1 :]]]
            for axis in range(-min(len(base[at]), len(full)), 0 if pointwise else -1):
                shared = any(len(g.dims) > 1 and (at, axis) in g.dims for g in space.groups)
                if base[at][axis] == 1 < full[axis]:
                    yield [Group(((at, axis),)).resized(base, full[axis])]
                elif shared and (pointwise or at != movable[0]) and not space.packings:
                    yield [Group(((at, axis),)).resized(base, 1)]
