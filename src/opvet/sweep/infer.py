"""Find out, by trying, what the example leaves open. Nothing here reports a fault."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from opvet.compare.precision import category, coarsest, is_inexact, typical, widen
from opvet.findings import Mismatch
from opvet.process.supervisor import Steps
from opvet.sweep.space import MOST_ELEMENTS, Dim, Domain, Group, Role, Shape, Space, fits
from opvet.sweep.subject import NO_ANSWER, Arrays, Discarded, OpProperties, OpUnderTest, Outputs
from opvet.sweep.values import all_perturbed, are_finite, is_narrow

# Prime, and past four of the widest vectors: a loop of this length has a body and a tail.
VECTOR = 67
# The most elements for an output that grows faster than the length of an axis.
_STEEP_ELEMENTS = 1 << 16
# Subsets of equally long axes that are tried apart; their number doubles with each axis.
_MOST_SUBSETS = 48
# A larger example is cut down, since hundreds of inputs are derived from it.
_HANDY_ELEMENTS = 512


def roughly_equal(one: Outputs | None, other: Outputs | None) -> bool:
    if one is None or other is None or one.keys() != other.keys():
        return False
    for name, array in one.items():
        floats = [array.dtype for array in (array, other[name]) if is_inexact(array.dtype)]
        slack = max(coarsest(floats).eps ** 0.5, 1e-3) if floats else 0.0
        close = partial(np.allclose, rtol=slack, atol=slack * typical(array), equal_nan=True)
        if array.shape != other[name].shape or not close(widen(array), widen(other[name])):
            return False
    return True


def _shapes(outputs: Outputs) -> list[Shape]:
    return [output.shape for output in outputs.values()]


def _scale(arrays: Arrays) -> float:
    return max((typical(array, 0.75) for array in arrays), default=0) or 1.0


def largest(outputs: Outputs) -> int:
    return max(map(np.size, outputs.values()), default=0)


class Inference:
    """Infers the `space` of an operator's inputs, and its `properties`.

    `cautious` is for operators that trust their input: no lengths disagree, and no indices move.
    """

    def __init__(
        self,
        subject: OpUnderTest,
        outputs: Outputs,
        domains: Mapping[int, Domain],
        seed: int,
        steps: Steps,
        cautious: bool,
    ) -> None:
        steps.enter("learning")
        self.subject, self._steps = subject, steps
        self._cautious = cautious or "learning" in steps.fatal
        example = [np.asarray(array, order="C") for array in subject.call.inputs]
        shapes = [array.shape for array in example]
        roles = [Role.DATA] * len(example)
        self.space = Space(example, roles, dict(domains), np.random.default_rng(seed), shapes)
        self._outputs = outputs
        # The largest output at the base shapes, and at those last probed.
        self._size = self._probed = largest(outputs)
        self._upcasts = False
        with suppress(Discarded):
            self._upcasts = is_narrow(example) and roughly_equal(subject.upcast(example), outputs)
        # An example of scalars has no axis to lengthen, so it is given one if that is taken.
        vectors = [array.ravel() for array in example]
        if not any(shapes) and (results := self.tried(vectors, by_operator=True)):
            self.space = replace(self.space, example=vectors, base=[(1,)] * len(shapes))
            self._outputs = results
        roles[:] = map(self._role, range(len(example)))
        self._tie_dimensions()
        self.properties = self._infer_properties()
        self._keep_order()

    def batches(self) -> list[int]:
        """The inputs that may be given leading axes."""
        space = self.space
        free, ranks = space.free, {at: len(space.base[at]) for at in space.free}
        for chosen in ([at for at in free if ranks[at] == max(ranks.values())], free[:1]):
            shapes = [(2, *shape) if at in chosen else shape for at, shape in enumerate(space.base)]
            if (self._cautious and not self.properties.uniform) or not fits(shapes):
                return []
            # Two right functions often part ways at a new rank, as over `axis=1` and `axis=-1`.
            arrays = space.draw(shapes)
            ours = self.tried(arrays, by_operator=True)
            if ours and (not self.subject.reference or roughly_equal(ours, self.tried(arrays))):
                return chosen
        return []

    def tried(self, arrays: Arrays, *, by_operator: bool = False) -> Outputs | None:
        """Run the reference if there is one, or else the operator. A refusal gives None."""
        subject = self.subject
        try:
            return (self._run if by_operator or not subject.reference else subject.expect)(arrays)
        except NO_ANSWER:
            return None

    def has_answer(self, arrays: Arrays) -> bool:
        """Whether the result is finite, and stays put when inputs move by a few roundings."""
        outputs = self.tried(arrays)
        nearby = self.tried(all_perturbed(arrays, 2.0**-20, np.random.default_rng(0)))
        return roughly_equal(outputs, nearby) and are_finite([*arrays, *(outputs or {}).values()])

    def _run(self, arrays: Arrays) -> Outputs:
        """These inputs may well be invalid, so a death counts as a refusal."""
        step = f"trying {[array.shape for array in arrays]}"
        if step in self._steps.fatal:
            raise Discarded(self._steps.fatal[step].message)
        self._steps.enter(step)
        try:
            return self.subject.run(arrays)
        finally:
            self._steps.enter("learning")

    def _role(self, index: int) -> Role:
        example = self.space.example
        array, kind = example[index], category(example[index].dtype)
        domain = self.space.domains.get(index)
        is_setting = kind == "integer" and array.ndim == 0 and any(array.ndim for array in example)
        if kind == "other" or (domain.fixed if domain else is_setting):
            return Role.FIXED
        floats = sum(is_inexact(array.dtype) for array in example)
        if domain or not array.size or kind in ("bool", "complex"):
            return Role.DATA
        if kind == "floating":
            values = set(np.unique(widen(array.flat[:4096])).tolist())
            return Role.CHOICE if floats > 1 and values in ({0, 1}, {-1, 1}) else Role.DATA
        # Beside floats, integers are indices until a reference says otherwise.
        if self._cautious and (floats or len({x.shape for x in example}) > 1):
            return Role.FIXED
        if (self.subject.reference or not floats) and self._is_number(index):
            return Role.DATA
        return Role.FIXED if self._collides(index) else Role.CHOICE

    def _is_number(self, index: int) -> bool:
        """Whether large values are taken, and neither index nor size anything."""
        arrays = list(self.space.example)
        beyond = max(1000, *(2 * size for array in arrays for size in array.shape))
        top = min(beyond, np.iinfo(arrays[index].dtype).max)
        arrays[index] = arrays[index].copy()
        arrays[index].flat[-1] = top
        judged = self.tried(arrays)
        if judged is None or _shapes(judged) != _shapes(self._outputs):
            return False
        return self.tried(arrays, by_operator=True) is not None

    def _collides(self, index: int) -> bool:
        """Whether a repeated index leaves the result to the order of writes, as in a scatter."""
        example = self.space.example
        indices = example[index]
        for axis, size in enumerate(indices.shape):
            if size < 2 or (np.diff(np.sort(indices, axis), axis=axis) == 0).any():
                continue
            repeated = list(example)
            repeated[index] = np.repeat(indices.take([0], axis), size, axis)
            for at, other in enumerate(example):
                for along in np.flatnonzero(np.equal(other.shape, size) & (at != index)).tolist():
                    axes = {index: axis, at: along}
                    if self._is_symmetric(example, axes) and not self._is_symmetric(repeated, axes):
                        return True
        return False

    def _is_symmetric(self, arrays: Arrays, axes: Mapping[int, int]) -> bool:
        turned = [np.flip(array, axes.get(at, ())).copy() for at, array in enumerate(arrays)]
        return roughly_equal(self.tried(arrays), self.tried(turned))

    def _tie_dimensions(self) -> None:
        space = self.space
        alike: dict[int, list[Dim]] = {}
        single = all(array.size <= 1 for array in space.example)
        for index, shape in enumerate(space.base):
            for axis in range(-len(shape), 0):
                # A length of 1 is taken for granted by too many references to be changed.
                if space.roles[index] is not Role.FIXED and (shape[axis] > 1 or single):
                    alike.setdefault(shape[axis], []).append((index, axis))
        kept = [array for at, array in enumerate(space.example) if at not in space.free]
        indices = [array for array in kept if category(array.dtype) == "integer" and array.size]
        if self._cautious and indices:
            return
        pointed = max((int(np.abs(array).max()) + 1 for array in indices if array.ndim), default=0)
        for length in sorted(alike, reverse=True):
            for group in self._free_groups(alike[length]):
                # Indices that stay as they are must keep what they point at.
                group = replace(group, least=min(length, pointed))
                space.groups.append(group)
                self._make_handy(group)
        space.groups.sort(key=lambda group: min((at, -axis) for at, axis in group.dims))

    def _free_groups(self, dims: list[Dim]) -> Iterator[Group]:
        if whole := self._grown(dims, whole=True):
            yield from self._split(whole)
        elif not self._cautious:
            for part in self._parts(dims):
                group = self._grown(part)
                # A kernel that reads its lengths from one argument takes others that are longer.
                if group and (self.subject.reference or self._takes(group, -1) is not None):
                    yield from self._split(group)
                    yield from self._free_groups([dim for dim in dims if dim not in part])
                    return

    def _split(self, group: Group) -> Iterator[Group]:
        for part in () if self._cautious else self._parts(group.dims):
            rest = [dim for dim in group.dims if dim not in part]
            if (one := self._grown(part)) and (other := self._grown(rest)):
                yield from (*self._split(one), *self._split(other))
                return
        yield group

    def _parts(self, dims: Sequence[Dim]) -> Iterator[list[Dim]]:
        """Yield proper subsets, first those that keep arguments of one shape alike."""
        bundles: dict[tuple[Shape, int], list[Dim]] = {}
        for index, axis in dims:
            bundles.setdefault((self.space.example[index].shape, axis), []).append((index, axis))
        ways = [list(bundles.values())]
        if len({index for index, _ in dims}) < len(dims) > len(bundles):
            ways.append([[dim] for dim in dims])
        for atoms in ways:
            subsets = (some for n in range(1, len(atoms)) for some in combinations(atoms, n))
            for subset in islice(subsets, _MOST_SUBSETS):
                yield [dim for atom in subset for dim in atom]

    def _grown(self, dims: Sequence[Dim], *, whole: bool = False) -> Group | None:
        group = Group(tuple(dims))
        length = group.length(self.space.base)
        longer = VECTOR + 4 if length == VECTOR else VECTOR
        # At worst, as in a Kronecker product, the output grows with every one of these axes.
        worst = self._size * (longer / length) ** len(dims) if length else 0
        if worst > 4 * MOST_ELEMENTS or not fits(group.resized(self.space.base, longer)):
            longer = length + 1 if length < VECTOR else length - 1
        for step in dict.fromkeys((1, math.gcd(length, 64), length if 0 < length < VECTOR else 1)):
            stepped = replace(group, step=step)
            taken = self._takes(stepped, longer - length)
            # A fault at a length that every argument shares is what the sweep is looking for.
            if taken or (whole and taken is False):
                grown = stepped.length(stepped.resized(self.space.base, longer))
                return replace(stepped, most=self._most(length, grown) if taken else stepped.most)
        return None

    def _most(self, length: int, grown: int) -> int:
        """The length at which the outputs reach their limit, if they go on growing so."""
        if not (length and grown != length and self._size and self._probed):
            return MOST_ELEMENTS
        power = math.log(self._probed / self._size) / math.log(grown / length)
        room = _STEEP_ELEMENTS / self._size
        return max(length + 1, int(length * room ** (1 / power))) if power > 1.4 else MOST_ELEMENTS

    def _takes(self, group: Group, more: int) -> bool | None:
        """Try a longer axis. A refusal gives None, and a guarded kernel's fault gives False."""
        subject, space = self.subject, self.space
        shapes = group.resized(space.base, group.length(space.base) + more)
        if not fits(shapes) and more > 0:
            return None
        arrays = space.draw(shapes)
        try:
            wanted = subject.expect(arrays) if subject.reference else None
            self._probed = largest(self._run(arrays) if wanted is None else wanted)
        except NO_ANSWER as error:
            return False if more > 0 and isinstance(error, Mismatch) else None
        if wanted and _shapes(wanted) != _shapes(self._outputs):
            # An operator that was written for the example's size alone does not follow.
            ours = self.tried(arrays, by_operator=True) if self._is_written_out(group) else None
            if ours and _shapes(ours) == _shapes(self._outputs):
                return None
        return True

    def _is_written_out(self, group: Group) -> bool:
        lengths = {group.length([array.shape for array in self.space.example])}
        return bool({*lengths, *map(np.size, self.space.example)} & set(self.subject.constants))

    def _make_handy(self, group: Group) -> None:
        space = self.space
        sizes, length = list(map(math.prod, space.base)), group.length(space.base)
        wanted = [5] if max(sizes) < 4 else []
        if max(sizes) > _HANDY_ELEMENTS:
            wanted = [size for size in (6 + len(space.groups), 16, 64, 512) if size < length]
        for size in wanted:
            shapes = group.resized(space.base, size)
            arrays = space.draw(shapes)
            ours = self.tried(arrays, by_operator=True)
            if ours and roughly_equal(self.tried(arrays), ours):
                space.base, self._size = shapes, largest(ours)
                return

    def _infer_properties(self) -> OpProperties:
        space = self.space
        floats = [space.example[at] for at in space.data("floating", "complex")]
        results = [output for output in self._outputs.values() if is_inexact(output.dtype)]
        full = max(space.base, key=math.prod)
        spanning = tuple(at for at, shape in enumerate(space.base) if shape == full)
        pointwise, uniform = self._locality(full, spanning)
        found = OpProperties(pointwise, uniform, self._upcasts, _scale(floats), _scale(results))
        return replace(found, spanning=spanning) if pointwise else found

    def _locality(self, full: Shape, spanning: Sequence[int]) -> tuple[bool, bool]:
        space = self.space
        # The others must be no more than a bias or a table, as the factors in addmm are not.
        for shape in space.base:
            sizes = zip(shape[::-1], full[::-1], strict=False)
            if len(shape) > 1 and any(size not in (1, whole) for size, whole in sizes):
                return False, False
        if Role.FIXED in [space.roles[at] for at in spanning] or math.prod(full) > MOST_ELEMENTS:
            return False, False
        one, other = space.draw(space.base), space.draw(space.base)
        other = [other[at] if at in spanning else array for at, array in enumerate(one)]
        first, second = self.tried(one), self.tried(other)
        if not first or not second or {*_shapes(first), *_shapes(second)} != {full}:
            return False, False
        for _ in range(4):
            mask = space.random.random(full) < 0.5
            mixed = [np.where(mask, x, other[i]) if i in spanning else x for i, x in enumerate(one)]
            blend = {name: np.where(mask, out, second[name]) for name, out in first.items()}
            if not roughly_equal(blend, self.tried(mixed)):
                return False, False
        if any(at not in spanning and len(shape) for at, shape in enumerate(space.base)):
            return True, False
        for _ in range(3):
            order = space.random.permutation(math.prod(full)).reshape(full)
            moved = [x.take(order) if x.shape == full else x for x in one]
            due = {name: np.asarray(out.take(order)) for name, out in first.items()}
            if not roughly_equal(due, self.tried([np.asarray(x) for x in moved])):
                return True, False
        return True, True

    def _keep_order(self) -> None:
        """Boundaries and segment ids must be sorted, and no reference says so."""
        space = self.space
        if self.properties.uniform or len(space.example) < 2:
            return
        for index, array in enumerate(space.example):
            real = category(array.dtype) in ("floating", "integer")
            if real and array.ndim == 1 and array.size > 2 and (array[1:] >= array[:-1]).all():
                space.domains.setdefault(index, Domain.of("sorted"))
