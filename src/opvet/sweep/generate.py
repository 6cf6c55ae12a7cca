"""Every input that a sweep tries, in order: plain before strange, and cheap before costly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from opvet.compare.patterns import shape_text
from opvet.compare.precision import Array, category, widen
from opvet.frameworks.layout import laid_out_like
from opvet.sweep.infer import VECTOR, Inference
from opvet.sweep.lengths import longest, longest_for_gradient, slim_shapes
from opvet.sweep.space import Group, Role, Shape, Space, fits
from opvet.sweep.subject import Arrays, OpUnderTest
from opvet.sweep.values import ALL_ZEROS, DENSE, MASKED, MIXED_SIGNS, Family, families

# Just past 2^14, where one compiler starts to split rows.
_LONG = 16451
_HIGH_RANK = 6
# Among more elements than this, kinks lie so close that a full gradient check takes seconds.
THOROUGH_ELEMENTS = 4000
_KINDS = ("floating", "complex", "integer", "bool")
# Powers of four keep a matrix's structure exactly, and its square root's too.
_RESCALINGS = [4.0**power for power in (1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 7, -7)]
_PAIRED = (0, 1, -1, 2, -2, 3, 0.5)
_ON_VECTORS = ("zeros", "ties", "offset", "inf", "nan")


def _strided(array: Array) -> Array:
    spaced = np.zeros((*array.shape, 2), array.dtype)[..., 0]
    spaced[...] = array
    return spaced


def _broadcast(array: Array) -> Array:
    axis = next((axis for axis, size in enumerate(array.shape) if size > 1), 0)
    first = np.broadcast_to(array.take([0], axis), array.shape)
    return laid_out_like(first, first)


def _channels_last(array: Array) -> Array:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


LAYOUTS: Mapping[str, Callable[[Array], Array]] = {
    "transposed": np.asfortranarray,
    "strided": _strided,
    "channels-last": _channels_last,
    "broadcast": _broadcast,
}


@dataclass(frozen=True)
class Sample:
    arrays: Arrays
    cause: str
    """What is special about the values, or else about the shapes."""
    text: str
    ordinary: bool = False
    """The values are like the example's."""
    gradients: bool = True
    thorough: bool = False
    """Whether every element of the gradient is checked, as by `check_grad`."""
    layout: str = ""
    laid: Sequence[int] = ()
    """The inputs that are in that layout."""

    @staticmethod
    def of_example(subject: OpUnderTest) -> "Sample":
        return Sample(subject.call.inputs, "example", "the example", ordinary=True, thorough=True)

    @property
    def label(self) -> str:
        shapes = [shape_text(array.shape) for array in self.arrays]
        for at in self.laid:
            if not self.arrays[at].flags.c_contiguous:
                shapes[at] += f" {self.layout}"
        return f"{self.text} ({', '.join(shapes)})"

    def moved_to(self, arrays: Arrays) -> "Sample":
        """The same sample at other arrays, which are put into its layout."""
        laid = [
            LAYOUTS[self.layout](array) if at in self.laid and array.size > 1 else array
            for at, array in enumerate(arrays)
        ]
        return replace(self, arrays=laid)


class SampleGenerator:
    def __init__(self, subject: OpUnderTest, inference: Inference, *, gradients: bool) -> None:
        self._subject, self._inference, self._gradients = subject, inference, gradients
        # Where each new shape or dtype costs a compilation, fewer are tried.
        self._few_shapes = bool(subject.eager) or subject.call.framework.compiles
        self._space: Space = inference.space
        self.went_well = True
        """The caller says here whether the last sample passed. No edge is tried at a bad shape."""
        self.takes_new_values = True
        """False if the example's values must fit together in a way that new ones do not."""

    def __iter__(self) -> Iterator[Sample]:
        space, uniform = self._space, self._subject.properties.uniform
        yield Sample.of_example(self._subject)
        base = self._plain(space.base, "ordinary")
        yield base
        if not self.went_well:
            self.takes_new_values = False
            yield from self._rescaled_example()
        thin = self._space.all_at(1) if uniform else space.base
        vectors = []
        for at, group in enumerate(self._groups()):
            if fits(shapes := group.resized(thin, min(VECTOR, group.most))):
                vector = self._plain(shapes, "length")
                yield vector if group.most >= VECTOR else replace(vector, thorough=False)
                if not self.went_well:  # From here on, only multiples of a length that works.
                    space.groups[at] = replace(group, step=group.length(space.base) or 1)
                elif group.most >= VECTOR:
                    vectors.append(vector)
        for signed in self._edges(base, lambda family: family is MIXED_SIGNS):
            yield replace(signed, thorough=True)
        if uniform and vectors:
            yield from self._edges(vectors[0], lambda family: True, separately=True)
        else:
            yield from self._edges(base, lambda family: True, separately=True)
            for vector in vectors[:2]:
                yield from self._edges(vector, lambda family: family.cause in _ON_VECTORS)
        yield from self._laid_out(base, separately=True)
        for edge in self._edges(base, lambda family: family.laid_out):
            yield from self._laid_out(replace(edge, gradients=False))
        yield from self._short_shapes()
        yield from self._long_shapes()
        if not self._subject.eager:
            for sample in self._other_ranks():
                yield replace(sample, gradients=False) if self._few_shapes else sample

    def _rescaled_example(self) -> Iterator[Sample]:
        space = self._space
        floats = space.data("floating", "complex")
        for factor in _RESCALINGS if floats else ():
            scaled = {at: widen(space.example[at]) * factor for at in floats}
            cause = "large" if factor > 1 else "tiny"
            yield Sample(space.confined(space.example, scaled), cause, f"the example * {factor:g}")
        yield from self._laid_out(Sample(space.example, "ordinary", "the example"))

    def _groups(self) -> list[Group]:
        if self._subject.properties.uniform:
            return self._space.groups[:1]
        return self._space.groups[: 3 if self._few_shapes else None]

    def _short_shapes(self) -> Iterator[Sample]:
        space, groups = self._space, self._groups()
        for group in groups if len(groups) > 1 and not self._few_shapes else ():
            yield self._plain(group.resized(space.base, 1), "length")
        if groups:
            single = replace(
                self._plain(self._space.all_at(1), "length"), gradients=not self._few_shapes
            )
            yield single
        if groups and self.went_well:
            # A lone element skips the loops, and whatever guards are in them.
            yield from self._edges(single, lambda family: family is ALL_ZEROS)
        for group in groups if self._few_shapes else space.groups:
            empty = self._plain(group.resized(space.base, 0), "empty")
            if self._subject.reference or not space.points_outside(empty.arrays):
                yield empty

    def _other_ranks(self) -> Iterator[Sample]:
        space, free = self._space, self._space.free
        if not space.groups and any(space.base):
            return
        if len({space.base[at] for at in free} - {()}) == 1:
            shapes = [() if at in free else shape for at, shape in enumerate(space.base)]
            yield self._plain(shapes, "0-d")
        if batched := self._inference.batches():
            extra = (2, 1, 2, 1, 3, 2)[: max(2, _HIGH_RANK - len(space.base[batched[0]]))]
            shapes = [(*extra, *s) if at in batched else s for at, s in enumerate(space.base)]
            if fits(shapes):
                yield (high := self._plain(shapes, "rank"))
                yield from self._laid_out(replace(high, gradients=False))

    def _long_shapes(self) -> Iterator[Sample]:
        inference, uniform = self._inference, self._subject.properties.uniform
        thin = self._space.all_at(1) if uniform else slim_shapes(inference)
        for group in self._groups():
            if not (length := longest(inference, group, thin)):
                continue
            limit = longest_for_gradient(inference, group, thin) if self._gradients else length
            if 0 < limit < length:
                yield replace(self._plain(group.resized(thin, limit), "length"), thorough=False)
            long = self._plain(group.resized(thin, length), "length")
            long = replace(long, gradients=length <= limit, thorough=False)
            yield long
            if not self.went_well:
                continue
            if uniform:
                yield from self._with(long, [[DENSE]], "floating", separately=True)
            else:
                yield from self._with(replace(long, gradients=False), [[MASKED]], "floating")
            if length > _LONG and not self._few_shapes:
                yield replace(self._plain(group.resized(thin, _LONG), "length"), gradients=False)

    def _plain(self, shapes: Sequence[Shape], cause: str) -> Sample:
        arrays = self._space.draw(shapes)
        small = max(map(np.size, arrays)) <= THOROUGH_ELEMENTS
        thorough = small and cause != "ordinary" and not self._few_shapes
        return Sample(arrays, cause, "ordinary values", ordinary=True, thorough=thorough)

    def _edges(
        self, plain: Sample, wanted: Callable[[Family], bool], *, separately: bool = False
    ) -> Iterator[Sample]:
        space, constants = self._space, self._subject.constants
        for kind in _KINDS:
            # Magnitudes follow each argument's own dtype.
            own = [families(space.example[at].dtype, constants) for at in space.data(kind)]
            chosen = [alike for alike in zip(*own, strict=True) if any(map(wanted, alike))]
            yield from self._with(plain, chosen, kind, separately)
        if not separately:
            return
        for index, role in enumerate(space.roles):
            array = plain.arrays[index]
            for end in (np.min, np.max) if role is Role.CHOICE and array.size else ():
                same = space.confined(plain.arrays, {index: np.full_like(array, end(array))})
                text = f"the {end.__name__}imum throughout {self._name(index)}"
                yield Sample(same, "ties", text, gradients=plain.gradients)
        yield from self._crossed(plain)

    def _with(
        self, plain: Sample, chosen: Sequence[Sequence[Family]], kind: str, separately: bool = False
    ) -> Iterator[Sample]:
        """Each of `chosen` has a family for each argument of that kind, or one for them all."""
        space = self._space
        indices = [at for at in space.data(kind) if plain.arrays[at].size]
        seen = {b"".join(array.tobytes() for array in plain.arrays)}
        for alike in chosen if indices else ():
            family, own = alike[0], dict(zip(space.data(kind), cycle(alike)))
            made = {at: own[at].make(widen(plain.arrays[at])) for at in indices}
            alone = [[at] for at in indices] if separately and family.separately else []
            for some in [*alone, indices]:
                arrays = space.confined(plain.arrays, {at: made[at] for at in some})
                content = b"".join(array.tobytes() for array in arrays)
                if content not in seen:
                    seen.add(content)
                    where = f" in {self._name(some[0])}" if len(some) < len(indices) else ""
                    yield Sample(arrays, family.cause, family.text + where, False, plain.gradients)

    def _crossed(self, plain: Sample) -> Iterator[Sample]:
        """Special values of one argument against those of another, as in 0 ** 0 or max(x, x)."""
        space = self._space
        indices = space.data("floating", "integer")
        if len(indices) < 2 or not all(plain.arrays[at].size for at in indices):
            return
        first = plain.arrays[indices[0]]
        kin = [at for at in indices if category(plain.arrays[at].dtype) == category(first.dtype)]
        equal = {at: np.resize(first, plain.arrays[at].shape) for at in kin}
        yield Sample(space.confined(plain.arrays, equal), "ties", "equal arguments")
        if self._subject.properties.pointwise:
            picks = {at: space.random.choice(_PAIRED, plain.arrays[at].shape) for at in indices}
            yield Sample(space.confined(plain.arrays, picks), "round", "round numbers in pairs")

    def _laid_out(self, plain: Sample, *, separately: bool = False) -> Iterator[Sample]:
        if self._subject.eager or not self._subject.call.framework.has_strides:
            return
        space = self._space
        indices = [at for at, array in enumerate(plain.arrays) if array.size > 1]
        for layout in LAYOUTS:
            able = indices
            if layout == "broadcast":  # It repeats values, which these may not bear.
                bound = [at for at, domain in space.domains.items() if domain.into]
                able = [at for at in indices if space.roles[at] is Role.DATA and at not in bound]
                able = [at for at in able if at not in self._subject.writable and plain.ordinary]
            alone = [[at] for at in able] if separately and len(able) > 1 else []
            for some in [*alone, able]:
                laid = replace(plain, layout=layout, laid=some).moved_to(plain.arrays)
                if not all(array.flags.c_contiguous for array in laid.arrays):
                    yield laid

    def _name(self, index: int) -> str:
        return self._subject.call.label(index).name
