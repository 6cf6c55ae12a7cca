"""Learn which axes may vary, and which of them must have one length."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from opvet.compare.precision import category
from opvet.sweep.probe import Probe, Reply
from opvet.sweep.space import MOST_ELEMENTS, VECTOR, Dim, Group, Role, Shape
from opvet.sweep.structure import packing_of
from opvet.sweep.subject import most_elements

# An output that grows faster than the length of an axis gets at most this many elements.
_STEEP_ELEMENTS = 1 << 16
# At most this many subsets of equally long axes are tried. Their number doubles with each axis.
_MOST_SUBSETS = 48
# Three axes of one argument grow together to at most this length, since a filter costs their
# product.
_LONGEST_CUBE = 11
# A larger example is cut down, since hundreds of inputs are derived from it.
_HANDY_ELEMENTS = 512
# An output grows faster than its axis if the measured exponent is above this, between 1 and 2.
_SUPERLINEAR = 1.4
# Kernels that need a multiple of some block nearly always accept a multiple of this.
_BLOCK = 64


class Axes:
    """`tie` groups the axes that must have one length, and gives the space small base shapes."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._space = probe, probe.space
        self._size = most_elements(probe.outputs.values())  # This is measured at the base shapes.

    def tie(self) -> None:
        space = self._space
        alike: dict[tuple[int, int], list[Dim]] = {}
        single = all(array.size <= 1 for array in space.example)
        bounds = {
            at: packing_of(space.example[at], space.example) for at in space.having(Role.OFFSETS)
        }
        packed = {space.base[p.dim[0]][p.dim[1]]: at for at, p in bounds.items() if p}
        # An axis as long as the offsets, or one shorter, may hold something for each sequence.
        frozen = {space.example[at].size - less for at in bounds for less in (0, 1)} - packed.keys()
        frozen |= {length for length, at in packed.items() if at not in space.packings}
        frozen |= set(self._probe.subject.told)
        for index in space.free:
            shape = space.base[index]
            matrices = space.roles[index] is Role.PATTERN and index not in space.masks
            for axis in range(-len(shape), -2 if matrices else 0):
                # A leading axis of length 1 is a batch. Any other is tied to those at its position.
                place = 0 if shape[axis] != 1 or axis == -len(shape) or single else axis
                if shape[axis] not in frozen and (math.prod(shape) != 1 or single):
                    alike.setdefault((shape[axis], place), []).append((index, axis))
        kept = [space.example[at] for at in space.having(Role.FIXED)]
        indices = [array for array in kept if category(array.dtype) == "integer" and array.size]
        if self._probe.cautious and indices:
            return
        pointed = max((int(np.abs(array).max()) + 1 for array in indices if array.ndim), default=0)
        for (length, _), dims in sorted(alike.items(), reverse=True):
            # An axis must stay long enough for the indices that do not change.
            least = min(length, space.example[packed[length]].size if length in packed else pointed)
            inseparable = length in packed or (length == 1 and self._probe.cautious)
            groups = [self._grown(dims, whole=True)] if inseparable else self._free_groups(dims)
            for group in filter(None, groups):
                counted = self._is_counted(group)
                space.groups.append(replace(group, least=length if counted else least))
                self._make_handy(space.groups[-1])
        space.groups.sort(key=lambda group: min((at, -axis) for at, axis in group.dims))

    def _is_counted(self, group: Group) -> bool:
        """Whether the operator reads a fixed number of entries, so the axis must not shrink."""
        space = self._space
        if self._probe.subject.reference or space.having(Role.CHOICE, Role.OFFSETS):
            return False
        shapes = group.resized(space.base, min(VECTOR, group.most))
        return space.fits(shapes) and self._probe.ignores_surplus(space.draw(shapes), space.base)

    def _free_groups(self, dims: list[Dim]) -> Iterator[Group]:
        # An axis of length 1 may be meant to broadcast, so a fault there counts as a refusal.
        is_one = Group(tuple(dims)).length(self._space.base) == 1
        if whole := self._grown(dims, whole=not is_one):
            parts = [whole] if is_one else list(self._split(whole))
            self._space.parted += [whole] if len(parts) > 1 else []
            yield from parts
        elif not self._probe.cautious:
            for part in self._parts(dims):
                group = self._grown(part)
                # A kernel that reads its lengths from one argument accepts longer others by
                # accident, so a shorter length must be accepted too.
                if group and (
                    self._probe.subject.reference or self._at(group, -1) is not Reply.REFUSED
                ):
                    yield from [group] if is_one else self._split(group)
                    yield from self._free_groups([dim for dim in dims if dim not in part])
                    return
            # A fault that a batch of one hides may raise an error at every larger batch.
            base = self._space.base
            if is_one and self._probe.subject.reference and (0, -len(base[0])) in dims:
                yield from filter(None, [self._grown(dims, owed=True)] if len(base[0]) > 1 else [])

    def _split(self, group: Group) -> Iterator[Group]:
        """Divide a group into the smallest parts that can grow independently."""
        # Arguments may have to agree, and a matrix to be square, without the operator saying so. An
        # image need not be square.
        base = self._space.base
        batched = any(axis == -len(base[at]) < -2 for at, axis in group.dims)
        is_matrix = len(group.dims) == 2 and all(len(base[at]) == 2 for at, _ in group.dims)
        may_be_owed = self._probe.subject.reference and not (batched or is_matrix)
        passes = (False, True) if may_be_owed else (False,)
        for owed, part in () if self._probe.cautious else product(passes, self._parts(group.dims)):
            rest = [dim for dim in group.dims if dim not in part]
            if owed and not {at for at, _ in part} & {at for at, _ in rest}:
                continue
            if (one := self._grown(part, owed=owed)) and (other := self._grown(rest, owed=owed)):
                yield from (*self._split(one), *self._split(other))
                return
        yield group

    def _parts(self, dims: Sequence[Dim]) -> Iterator[list[Dim]]:
        """Yield proper subsets, first those that keep arguments of one shape alike."""
        bundles: dict[tuple[Shape, int], list[Dim]] = {}
        for index, axis in dims:
            bundles.setdefault((self._space.example[index].shape, axis), []).append((index, axis))
        ways = [list(bundles.values())]
        if len({index for index, _ in dims}) < len(dims) > len(bundles):
            ways.append([[dim] for dim in dims])
        for atoms in ways:
            subsets = (some for n in range(1, len(atoms)) for some in combinations(atoms, n))
            for subset in islice(subsets, _MOST_SUBSETS):
                yield [dim for atom in subset for dim in atom]

    def _grown(self, dims: Sequence[Dim], whole: bool = False, owed: bool = False) -> Group | None:
        """Return the axes as a group if they can be made longer together.

        A fault at the new length usually shows that the length is invalid. The group is kept all
        the same, so that the sweep reports the fault, in three cases: the operator must accept the
        length (`owed`), the axes are all those of their length (`whole`), or another length works.
        """
        space, group, failing = self._space, Group(tuple(dims)), None
        length = group.length(space.base)
        if max(Counter(at for at, _ in dims).values()) > 2:
            group = replace(group, most=max(2 * length, _LONGEST_CUBE))
        longer = VECTOR + 4 if length == VECTOR else VECTOR
        # At worst, as in a Kronecker product, the output grows with every one of these axes.
        worst = self._size * (longer / length) ** len(dims) if length else 0
        if worst > 4 * MOST_ELEMENTS or not space.fits(group.resized(space.base, longer)):
            longer = length + 1 if length < VECTOR else length - 1
        steps = [1, math.gcd(length, _BLOCK), length if 0 < length < VECTOR else 1, _BLOCK]
        # A row with an invariant may consist of pairs.
        pairs = length % 2 == 0 and any((at, -1) in dims for at in space.structured)
        steps = [math.lcm(step, 1 + pairs) for step in steps if step < longer or step == 1]
        tries = [replace(group, step=step) for step in dict.fromkeys(steps)]
        if 0 < 2 * length < longer:  # A table may end before the longer length.
            tries.append(replace(group, step=length, most=2 * length))
        for each in tries:
            grown = each.length(each.resized(space.base, min(longer, each.most)))
            if grown == length:  # Rounded up to a multiple, it would be the example's own.
                grown += each.step
            reply = self._at(each, grown - length)
            if reply is Reply.TAKEN:
                return replace(failing or each, most=min(each.most, self._most(length, grown)))
            if reply is not Reply.REFUSED and (owed or (whole and reply is Reply.FAULTED)):
                return each
            if reply is not Reply.REFUSED and self._probe.subject.reference:
                failing = failing or each
        return None

    def _at(self, group: Group, more: int) -> Reply:
        shapes = group.resized(self._space.base, group.length(self._space.base) + more)
        if more > 0 and not self._space.fits(shapes):
            return Reply.REFUSED
        reply = self._probe.reply(self._space.draw(shapes))
        return Reply.REFUSED if more < 0 and reply is Reply.FAULTED else reply

    def _most(self, length: int, grown: int) -> int:
        """Extrapolate the length at which the outputs reach their size limit."""
        if not (length and grown != length and self._size and self._probe.last_size):
            return MOST_ELEMENTS
        power = math.log(self._probe.last_size / self._size) / math.log(grown / length)
        room = _STEEP_ELEMENTS / self._size
        if power <= _SUPERLINEAR:
            return MOST_ELEMENTS
        return max(length + 1, int(length * room ** (1 / power)))

    def _make_handy(self, group: Group) -> None:
        space = self._space
        sizes, length = [math.prod(space.base[at]) for at in space.free], group.length(space.base)
        wanted = [5] if max(sizes) < 4 else []
        if max(sizes) > _HANDY_ELEMENTS:
            wanted = [size for size in (6 + len(space.groups), 16, 64, 512) if size < length]
        for size in wanted:
            shapes = group.resized(space.base, size)
            arrays = space.draw(shapes)
            if self._probe.agrees(arrays):
                space.base, self._size = (
                    shapes,
                    most_elements((self._probe.tried(arrays) or {}).values()),
                )
                return
