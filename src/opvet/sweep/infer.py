"""Find out, by trying, what the example leaves open. Nothing here reports a fault."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import combinations, islice, product

import numpy as np

from opvet.compare.precision import Array, DType, category, coarsest, is_inexact, typical, widen
from opvet.compare.scan import Bound
from opvet.process.supervisor import Steps
from opvet.sweep.progress import run_as
from opvet.sweep.space import MOST_ELEMENTS, Dim, Domain, Group, Role, Shape, Space
from opvet.sweep.structure import invariant_of, is_transform, mask_values, packing_of
from opvet.sweep.subject import (
    NO_ANSWER,
    Arrays,
    Discarded,
    OperatorRaised,
    OpProperties,
    OpUnderTest,
    Outputs,
)
from opvet.sweep.values import all_perturbed, are_finite, is_narrow

# Prime, and past four of the widest vectors: a loop of this length has a body and a tail.
VECTOR = 67
# The most elements for an output that grows faster than the length of an axis.
_STEEP_ELEMENTS = 1 << 16
# Subsets of equally long axes that are tried apart; their number doubles with each axis.
_MOST_SUBSETS = 48
# A larger example is cut down, since hundreds of inputs are derived from it.
_HANDY_ELEMENTS = 512
# What Python and frameworks raise when code goes wrong. Any other class was chosen on purpose.
_ACCIDENTS = (
    *(RuntimeError, IndexError, KeyError, TypeError, AttributeError),
    *(ZeroDivisionError, OverflowError, UnboundLocalError),
)
# A precondition is worded as a demand. "Must match" is PyTorch's word for shapes that collide.
_DEMAND = re.compile(r"(?i)must(?! match)|should|expect|requir|support|implemented|allowed|can't")
_CUTTING = re.compile(r"size|count|len|split|off|ends")
_FAILED_LAUNCH = re.compile(r"CUDA error|\[CUDA\]|illegal memory|invalid configuration")


class _Reply(Enum):
    """What comes of trying another length."""

    TAKEN = auto()
    REFUSED = auto()
    RAISED = auto()
    """The reference answers, and the operator raises by accident."""
    FAULTED = auto()
    """The operator leaves its memory, dies, or gives another shape than the reference."""


def is_failed_launch(refusal: OperatorRaised) -> bool:
    return bool(_FAILED_LAUNCH.search(str(refusal)))


def is_stated(refusal: OperatorRaised) -> bool:
    """Whether the error states a precondition."""
    on_purpose = type(refusal.__cause__) not in _ACCIDENTS or _DEMAND.search(str(refusal))
    return bool(on_purpose) and not is_failed_launch(refusal)


def rough_bound(array: Array, dtypes: Sequence[DType]) -> Bound:
    """Half of the digits of the coarsest dtype: no right path loses more at ordinary values."""
    if not is_inexact(array.dtype):
        return Bound()
    slack = max(coarsest([array.dtype, *filter(is_inexact, dtypes)]).eps ** 0.5, 1e-3)
    return Bound(slack, slack * typical(array))


def roughly_equal(one: Outputs | None, other: Outputs | None) -> bool:
    if one is None or other is None or _shapes(one) != _shapes(other) or one.keys() != other.keys():
        return False
    for name, array in one.items():
        bound = rough_bound(array, [other[name].dtype])
        if not np.allclose(widen(array), widen(other[name]), bound.relative, bound.absolute, True):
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
        fused = subject.call.framework.fused(subject.call.function, subject.call.templates)
        self.subject = subject = subject.through(fused)
        self._steps = steps
        self.cautious = cautious or "learning" in steps.fatal
        example = [np.asarray(array, order="C") for array in subject.call.inputs]
        shapes = [array.shape for array in example]
        roles = [Role.DATA] * len(example)
        self.space = Space(example, roles, dict(domains), np.random.default_rng(seed), shapes)
        self.first_outputs = self._outputs = outputs
        # The largest output at the base shapes, and at those last probed.
        self._size = self._probed = largest(outputs)
        self.parted: list[Group] = []
        """Axes that are equally long in the example, and have turned out to be independent."""
        self.heaviest: Arrays = example
        """The largest inputs that the operator was given, which may have left state behind."""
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
            if (self.cautious and not self.properties.uniform) or not space.fits(shapes):
                return []
            # Two right functions often part ways at a new rank, as over `axis=1` and `axis=-1`.
            if self.agrees(space.draw(shapes)):
                return chosen
        return []

    def tried(self, arrays: Arrays, *, by_operator: bool = False) -> Outputs | None:
        """Run the reference if there is one, or else the operator. A refusal gives None."""
        subject = self.subject
        try:
            return (self._run if by_operator or not subject.reference else subject.expect)(arrays)
        except NO_ANSWER:
            return None

    def takes(self, arrays: Arrays) -> bool:
        """Whether the reference and the operator both give results, and in the same shapes."""
        return self._reply(arrays) is _Reply.TAKEN

    def agrees(self, arrays: Arrays) -> bool:
        """Whether the operator gives what the reference gives, or anything if there is none."""
        wanted = self.tried(arrays)
        return bool(wanted) and roughly_equal(wanted, self.tried(arrays, by_operator=True))

    def has_answer(self, arrays: Arrays) -> bool:
        """Whether the result is finite, and stays put when inputs move by a few roundings."""
        outputs = self.tried(arrays)
        nearby = self.tried(all_perturbed(arrays, 2.0**-20, np.random.default_rng(0)))
        results = list((outputs or {}).values())
        return roughly_equal(outputs, nearby) and any(map(np.size, results)) and are_finite(results)

    def _reply(self, arrays: Arrays) -> _Reply:
        wanted = self.tried(arrays) if self.subject.reference else None
        if self.subject.reference and wanted is None:
            return _Reply.REFUSED
        self._probed = largest(wanted or {})
        try:
            ours = self._run(arrays)
        except OperatorRaised as refusal:
            return _Reply.RAISED if wanted and not is_stated(refusal) else _Reply.REFUSED
        except NO_ANSWER as error:
            return _Reply.REFUSED if isinstance(error, Discarded) and not wanted else _Reply.FAULTED
        self._probed = largest(ours)
        if not wanted or all(wanted.get(name, x).shape == x.shape for name, x in ours.items()):
            return _Reply.TAKEN
        # An operator that was written for the example's size alone does not follow.
        sizes = {size for array in self.space.example for size in (*array.shape, array.size)}
        written_out = sizes & set(self.subject.constants) and _shapes(ours) == _shapes(
            self._outputs
        )
        return _Reply.REFUSED if written_out else _Reply.FAULTED

    def _run(self, arrays: Arrays) -> Outputs:
        """These inputs may well be invalid, so a death counts as a refusal."""
        indices = b"".join(x.tobytes() for x in arrays if not is_inexact(x.dtype))
        step = f"trying {[array.shape for array in arrays]} ({zlib.crc32(indices):x})"
        self.heaviest = max(self.heaviest, arrays, key=lambda some: sum(map(np.size, some)))
        if step in self._steps.fatal:
            raise Discarded(self._steps.fatal[step].message)
        self._steps.enter(step)
        try:
            return run_as(step, partial(self.subject.run, arrays))
        finally:
            self._steps.enter("learning")

    def _role(self, index: int) -> Role:
        space, example = self.space, self.space.example
        array, kind, domain = (
            example[index],
            category(example[index].dtype),
            space.domains.get(index),
        )
        is_setting = kind == "integer" and array.ndim == 0 and any(array.ndim for array in example)
        if kind == "other" or (domain.fixed if domain else is_setting):
            return Role.FIXED
        if index in self.subject.call.parameters:
            return Role.PARAMETER
        if domain or not array.size or kind == "complex":
            return Role.DATA
        floats = [x for at, x in enumerate(example) if is_inexact(x.dtype) and at != index]
        # Beside floats, integers are indices until a reference says otherwise.
        if kind == "integer" and self.cautious and (floats or len({x.shape for x in example}) > 1):
            return Role.FIXED
        if (packing := packing_of(array, example)) and self._cuts(index, packing.form):
            # If the operator is told the longest of the sequences, none may get longer.
            if packing.lengths(array).max() not in {*self.subject.constants} - {1, 2}:
                space.packings[index] = packing
            return Role.OFFSETS
        if is_transform(array):
            return Role.PATTERN
        if into := invariant_of(array):
            space.domains[index] = replace(Domain.of("finite"), into=into)
            space.structured.add(index)
            return Role.DATA
        if floats and (values := mask_values(array) or self._as_mask(index)):
            space.masks[index] = values
            return Role.PATTERN
        if kind != "integer":
            return Role.DATA
        # Others than quantised values and one of a pair of operands are positions or lengths.
        like_data = array.itemsize == 1 or array.shape in [x.shape for x in floats]
        if (not floats or (self.subject.reference and like_data)) and self._is_number(index):
            return Role.DATA
        return Role.FIXED if self._collides(index) else Role.CHOICE

    def _cuts(self, index: int, form: str) -> bool:
        """A few indices often add up to the length of an axis, but then others will do as well."""
        if form == "offsets" or _CUTTING.search(self.subject.call.label(index).name):
            return True
        arrays = list(self.space.example)
        arrays[index] = np.full_like(arrays[index], arrays[index].min())
        return not (self.subject.reference and self.agrees(arrays))

    def _as_mask(self, index: int) -> tuple[float, float] | None:
        """Floats that are all one are a mask, and no weight, if a half counts as zero or one."""
        example = self.space.example
        if not (example[index] == 1).all() or example[index].size < 2:
            return None
        dimmed, cut = ([array.copy() for array in example] for _ in range(2))
        dimmed[index].flat[-1], cut[index].flat[-1] = 0.5, 0
        for by_operator in (False, True):
            half, *ends = (self.tried(x, by_operator=by_operator) for x in (dimmed, cut, example))
            if half is None or sum(roughly_equal(half, end) for end in ends) == 1:
                return 0, 1
        return None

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
        alike: dict[tuple[int, int], list[Dim]] = {}
        single = all(array.size <= 1 for array in space.example)
        bounds = {
            at: packing_of(space.example[at], space.example) for at in space.having(Role.OFFSETS)
        }
        packed = {space.base[p.dim[0]][p.dim[1]]: at for at, p in bounds.items() if p}
        # An axis as long as the offsets, or one shorter, may hold something for each sequence.
        frozen = {space.example[at].size - less for at in bounds for less in (0, 1)} - packed.keys()
        frozen |= {length for length, at in packed.items() if at not in space.packings}
        for index in space.free:
            shape = space.base[index]
            matrices = space.roles[index] is Role.PATTERN and index not in space.masks
            for axis in range(-len(shape), -2 if matrices else 0):
                # An axis of 1 is a batch if it leads; any other is tied to those at its place.
                place = 0 if shape[axis] != 1 or axis == -len(shape) or single else axis
                if shape[axis] not in frozen and (math.prod(shape) != 1 or single):
                    alike.setdefault((shape[axis], place), []).append((index, axis))
        kept = [space.example[at] for at in space.having(Role.FIXED)]
        indices = [array for array in kept if category(array.dtype) == "integer" and array.size]
        if self.cautious and indices:
            return
        pointed = max((int(np.abs(array).max()) + 1 for array in indices if array.ndim), default=0)
        for (length, _), dims in sorted(alike.items(), reverse=True):
            # Indices that stay as they are must keep what they point at.
            least = min(length, space.example[packed[length]].size if length in packed else pointed)
            inseparable = length in packed or (length == 1 and self.cautious)
            groups = [self._grown(dims, whole=True)] if inseparable else self._free_groups(dims)
            for group in filter(None, groups):
                space.groups.append(replace(group, least=least))
                self._make_handy(space.groups[-1])
        space.groups.sort(key=lambda group: min((at, -axis) for at, axis in group.dims))

    def _free_groups(self, dims: list[Dim]) -> Iterator[Group]:
        # An axis of 1 may be what broadcasts, so there a fault is as good as a refusal.
        is_one = Group(tuple(dims)).length(self.space.base) == 1
        if whole := self._grown(dims, whole=not is_one):
            parts = [whole] if is_one else list(self._split(whole))
            self.parted += [whole] if len(parts) > 1 else []
            yield from parts
        elif not self.cautious:
            for part in self._parts(dims):
                group = self._grown(part)
                # A kernel that reads its lengths from one argument takes others that are longer.
                if group and (self.subject.reference or self._at(group, -1) is not _Reply.REFUSED):
                    yield from [group] if is_one else self._split(group)
                    yield from self._free_groups([dim for dim in dims if dim not in part])
                    return

    def _split(self, group: Group) -> Iterator[Group]:
        # Arguments may have to agree without anyone saying so, but an image need not be square.
        base = self.space.base
        batched = any(axis == -len(base[at]) < -2 for at, axis in group.dims)
        passes = (False, True) if self.subject.reference and not batched else (False,)
        for owed, part in () if self.cautious else product(passes, self._parts(group.dims)):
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
            bundles.setdefault((self.space.example[index].shape, axis), []).append((index, axis))
        ways = [list(bundles.values())]
        if len({index for index, _ in dims}) < len(dims) > len(bundles):
            ways.append([[dim] for dim in dims])
        for atoms in ways:
            subsets = (some for n in range(1, len(atoms)) for some in combinations(atoms, n))
            for subset in islice(subsets, _MOST_SUBSETS):
                yield [dim for atom in subset for dim in atom]

    def _grown(self, dims: Sequence[Dim], whole: bool = False, owed: bool = False) -> Group | None:
        """The axes as a group, if they can be longer.

        A fault at a length is what the sweep is looking for if that length is `owed`, if the axes
        are the `whole` of those that are equally long, or if another length is taken.
        """
        space, group, failing = self.space, Group(tuple(dims)), None
        length = group.length(space.base)
        longer = VECTOR + 4 if length == VECTOR else VECTOR
        # At worst, as in a Kronecker product, the output grows with every one of these axes.
        worst = self._size * (longer / length) ** len(dims) if length else 0
        if worst > 4 * MOST_ELEMENTS or not space.fits(group.resized(space.base, longer)):
            longer = length + 1 if length < VECTOR else length - 1
        steps = [1, math.gcd(length, 64), length if 0 < length < VECTOR else 1, 64]
        # A row with an invariant may consist of pairs.
        pairs = length % 2 == 0 and any((at, -1) in dims for at in space.structured)
        steps = [math.lcm(step, 1 + pairs) for step in steps if step < longer or step == 1]
        tries = [replace(group, step=step) for step in dict.fromkeys(steps)]
        if 0 < 2 * length < longer:  # A table may end before the longer length.
            tries.append(replace(group, step=length, most=2 * length))
        for each in tries:
            reply = self._at(each, min(longer, each.most) - length)
            if reply is _Reply.TAKEN:
                grown = each.length(each.resized(space.base, min(longer, each.most)))
                return replace(failing or each, most=min(each.most, self._most(length, grown)))
            if reply is not _Reply.REFUSED and (owed or (whole and reply is _Reply.FAULTED)):
                return each
            if reply is not _Reply.REFUSED and self.subject.reference:
                failing = failing or each
        return None

    def _at(self, group: Group, more: int) -> _Reply:
        shapes = group.resized(self.space.base, group.length(self.space.base) + more)
        if more > 0 and not self.space.fits(shapes):
            return _Reply.REFUSED
        reply = self._reply(self.space.draw(shapes))
        return _Reply.REFUSED if more < 0 and reply is _Reply.FAULTED else reply

    def _most(self, length: int, grown: int) -> int:
        """The length at which the outputs reach their limit, if they go on growing so."""
        if not (length and grown != length and self._size and self._probed):
            return MOST_ELEMENTS
        power = math.log(self._probed / self._size) / math.log(grown / length)
        room = _STEEP_ELEMENTS / self._size
        return max(length + 1, int(length * room ** (1 / power))) if power > 1.4 else MOST_ELEMENTS

    def _make_handy(self, group: Group) -> None:
        space = self.space
        sizes, length = [math.prod(space.base[at]) for at in space.free], group.length(space.base)
        wanted = [5] if max(sizes) < 4 else []
        if max(sizes) > _HANDY_ELEMENTS:
            wanted = [size for size in (6 + len(space.groups), 16, 64, 512) if size < length]
        for size in wanted:
            shapes = group.resized(space.base, size)
            arrays = space.draw(shapes)
            if self.agrees(arrays):
                space.base, self._size = shapes, largest(self.tried(arrays) or {})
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
        if not {*spanning} <= {*space.free} or math.prod(full) > MOST_ELEMENTS:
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
        for index in space.having(Role.DATA, Role.CHOICE):
            array = space.example[index]
            if (
                category(array.dtype) in ("floating", "integer")
                and array.ndim == 1 < array.size - 1
            ):
                rises = (array[1:] >= array[:-1]).all() and array[0] < array[-1]
                if rises and index not in space.domains:
                    # The starts of bags begin at zero.
                    from_zero = array[0] == 0 and space.roles[index] is Role.CHOICE
                    space.domains[index] = (
                        Domain(into=_from_zero) if from_zero else Domain.of("sorted")
                    )


def _from_zero(array: Array) -> Array:
    ordered = np.sort(array, None)
    ordered[:1] = 0
    return ordered.reshape(array.shape)
