"""Generate every input that a sweep tries, starting with those most likely to show a fault."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from opvet.compare.precision import category, widen
from opvet.sweep import indices, values
from opvet.sweep.infer import Inference
from opvet.sweep.sample import LAYOUTS, Sample
from opvet.sweep.shapes import ROOMY_ELEMENTS, Shapes
from opvet.sweep.space import Role
from opvet.sweep.subject import OpUnderTest
from opvet.sweep.values import Family
from opvet.sweep.ways import WAYS

_KINDS = ("floating", "complex", "integer", "bool")
# Scaling by a power of four is exact, both for a matrix and for its square root.
_RESCALINGS = [4.0**power for power in (1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 7, -7)]
# The arguments of a pointwise operator meet in pairs of these values, as in 0 ** 0.
_PAIRED = (0, 1, -1, 2, -2, 3, 0.5)
# Without `strict`, values with these causes seldom give more than a note.
_EXTREME = ("huge", "tiny", "nan")
# Special values are also tried in these layouts, for which libraries have separate kernels.
_OWN_KERNELS = ("transposed", "strided", "channels-last")
# These layouts are also given to one argument alone, since a kernel may use the strides of one
# argument for another.
_ALONE = ("transposed", "sliced", "swapped", "strided", "broadcast")
# If one combination of lengths in eight shows a fault, this many miss it for one seed in 25.
_COMBINATIONS = 24
# These layouts keep the values. A broadcast repeats them, which is degenerate over a long axis.
_KEEPING = [layout for layout in LAYOUTS if layout != "broadcast"]
# Values with these causes are also tried on axes that have a loop's body and tail.
_ON_VECTORS = ("zeros", "ties", "offset", "inf", "nan")


class SampleGenerator:
    def __init__(
        self, subject: OpUnderTest, inference: Inference, *, autocast: bool, strict: bool
    ) -> None:
        self._subject, self._inference, self._autocast = subject, inference, autocast
        self._space, self._shapes = inference.space, Shapes(subject, inference)
        # Where extreme values can only give notes, they go into all arguments together.
        self._strict = strict
        self._sparing = not (strict or subject.properties.pointwise)
        self.went_well = True
        """The caller sets this after each sample.

        No edge values are tried at a shape that failed.
        """
        self.takes_new_values = True
        """This is false if the example's values fit together in a way that new values do not."""

    @property
    def is_interpreted(self) -> bool:
        return self._shapes.interpreted

    def __iter__(self) -> Iterator[Sample]:
        seen = set()
        for sample in self._samples():
            content = [(x.shape, x.strides, hash(x.tobytes())) for x in sample.arrays]
            if (key := (*content, sample.cause in WAYS and sample.cause)) not in seen:
                seen.add(key)
                yield sample

    def _samples(self) -> Iterator[Sample]:
        space, shapes, uniform = self._space, self._shapes, self._subject.properties.uniform
        yield Sample.of_example(self._subject)
        indices.learn_targets(self._inference)
        yield (base := shapes.plain(space.base, "ordinary"))
        # Faults of strides depend on the shape, so the example keeps its own where it can.
        own = [array.shape for array in space.example]
        roomy = own != space.base and space.fits(own, ROOMY_ELEMENTS)
        laid = shapes.plain(own, "ordinary") if roomy else base
        if not self.went_well:
            self.takes_new_values = False
            base = laid = Sample(space.example, "ordinary", "the example", ordinary=True)
            yield from self._rescaled_example()
        vectors = yield from shapes.vectors(lambda: self.went_well)
        for signed in self._edges(base, lambda family: family.text == values.MIXED_SIGNS.text):
            yield replace(signed, thorough=True)
        yield from self._laid_out(laid)
        for short in shapes.short():
            yield short
            is_lone = self.went_well and all(short.arrays[at].size == 1 for at in space.free)
            # Frameworks call a single row or column contiguous, whatever its stride is.
            if self.went_well and not shapes.interpreted:
                yield from self._laid_out(replace(short, gradients=False), ["sliced"])
            # A single element may take a path that skips the loops and the guards in them.
            if is_lone:
                yield from self._edges(short, lambda family: family is values.ALL_ZEROS)
        yield from indices.samples(self._inference, base, vectors)
        yield from indices.unused(self._inference)
        yield from shapes.packed()
        yield from shapes.unlike()
        yield from self._ways(base, vectors)
        edged = vectors[0] if uniform and vectors else base
        # A run of an interpreted kernel takes as long as a hundred others.
        frugal = shapes.interpreted and not self._strict
        yield from self._edges(edged, lambda family: not (frugal and family.cause in _EXTREME))
        yield from self._with(base, values.MIXED_SIGNS, values.FEW_ZEROS, role=Role.PARAMETER)
        for long, is_longest in shapes.long():
            yield long
            if is_longest and self.went_well:
                yield from self._on_long_axis(long)
        for narrow in shapes.narrowest():
            yield narrow
            yield from self._with(narrow, values.FAR_BELOW) if self.went_well else ()
        yield from shapes.between()
        yield from self._crossed(edged)
        if frugal:
            last = self._edges(
                edged, lambda family: family.cause in ("offset", "large"), alone=True
            )
            yield from (replace(each, gradients=False) for each in (*last, *shapes.empty()))
            return
        yield from self._edges(
            edged, lambda it: not (self._sparing and it.cause in _EXTREME), alone=True
        )
        yield from self._laid_out(laid, _ALONE, alone=True)
        yield from self._combined()
        yield from shapes.empty()
        for ranked in shapes.other_ranks():
            yield ranked
            yield from self._laid_out(replace(ranked, gradients=False)) if self.went_well else ()
        for at, vector in enumerate(() if uniform else vectors):
            vector = replace(vector, gradients=not (at and self._sparing))
            yield from self._edges(vector, lambda family: family.cause in _ON_VECTORS)
        for edge in self._edges(base, lambda family: family.laid_out):
            yield from self._laid_out(replace(edge, gradients=False), _OWN_KERNELS)

    def _combined(self) -> Iterator[Sample]:
        """Yield random combinations of lengths, and each of them in a random layout too."""
        for sample in islice(self._shapes.together(), _COMBINATIONS):
            yield (sample := replace(sample, gradients=bool(self._subject.against)))
            if self.went_well and (layouts := list(self._laid_out(sample, _KEEPING))):
                yield layouts[self._space.random.integers(len(layouts))]

    def _rescaled_example(self) -> Iterator[Sample]:
        space = self._space
        floats = space.data("floating", "complex")
        for factor in _RESCALINGS if floats else ():
            scaled = {at: widen(space.example[at]) * factor for at in floats}
            cause = "large" if factor > 1 else "tiny"
            yield Sample(space.confined(space.example, scaled), cause, f"the example * {factor:g}")

    def _on_long_axis(self, long: Sample) -> Iterator[Sample]:
        if self._subject.properties.uniform:
            dense = dict.fromkeys(self._space.data("floating"), values.DENSE)
            for at in self._space.data("integer"):
                if (dtype := long.arrays[at].dtype).itemsize <= 2:
                    dense[at] = values.every_integer(dtype)
            yield from (*self._changed(long, dense, alone=True), *self._changed(long, dense))
            return
        long = replace(long, gradients=False)
        pairs = zip(long.arrays, self._space.base, strict=True)
        if any(array.shape[-1:] > shape[-1:] for array, shape in pairs):
            yield from self._with(long, values.MASKED)
            # An attention bias masks the first blocks of scores while the other inputs stay finite.
            floats = self._space.data("floating")
            for at in floats[1:]:
                shape = long.arrays[at].shape
                if len(shape) > 1 and shape[-1] > self._space.base[at][-1]:
                    yield from self._changed(long, {at: values.MASKED})
        # Sums of one sign outgrow a narrow accumulator.
        if any(array.itemsize < 4 for array in long.arrays):
            yield from self._with(long, values.POSITIVE)

    def _ways(self, base: Sample, vectors: Sequence[Sample]) -> Iterator[Sample]:
        for way in ["refilled"] if self._subject.eager else WAYS:
            inputs = [base]
            if way == "aliased":
                inputs = list(self._crossed(base))[:1]
            elif way == "surrounded":
                inputs += vectors
            elif way == "autocast":
                inputs += self._edges(base, lambda family: family.cause == "large", alone=True)
            unguarded = self._inference.cautious and way in ("mixed-dtypes", "far-stride")
            for each in () if unguarded or (way == "autocast" and not self._autocast) else inputs:
                yield Sample(each.arrays, way, each.text, ordinary=True, gradients=False)

    def _edges(
        self, plain: Sample, wanted: Callable[[Family], bool] = bool, *, alone: bool = False
    ) -> Iterator[Sample]:
        space, subject = self._space, self._subject
        for among in map(space.data, _KINDS):
            # Magnitudes follow each argument's own dtype.
            own = [values.families(space.example[at].dtype, subject.constants) for at in among]
            for alike in zip(*own, strict=True):
                # Without a reference, nothing says where an epsilon belongs.
                if wanted(alike[0]) and (subject.reference or alike[0].cause != "small"):
                    yield from self._changed(plain, dict(zip(among, alike, strict=True)), alone)

    def _with(self, plain: Sample, *chosen: Family, role: Role = Role.DATA) -> Iterator[Sample]:
        floats = [
            at for at in self._space.having(role) if category(plain.arrays[at].dtype) == "floating"
        ]
        for family in chosen:
            yield from self._changed(plain, dict.fromkeys(floats, family))

    def _changed(
        self, plain: Sample, families: Mapping[int, Family], alone: bool = False
    ) -> Iterator[Sample]:
        """Yield samples in which the families change all arguments together, or each `alone`."""
        able = [at for at in families if plain.arrays[at].size]
        sets = [able] if able else []
        if alone:
            sets = [[at] for at in able if families[at].separately]
            # Arguments of one shape may play one role, as the two sides of a merge do, so they also
            # get their infinities together.
            shapes = {plain.arrays[at].shape for at in able if families[at].cause == "inf"}
            kinds = [
                [at for at in able if plain.arrays[at].shape == shape] for shape in sorted(shapes)
            ]
            sets += kinds if sets else []
        for some in sets:
            made = {at: families[at].make(widen(plain.arrays[at])) for at in some}
            family, arrays = families[some[0]], self._space.confined(plain.arrays, made)
            named = alone or some[0] in self._subject.call.parameters
            where = f" in {', '.join(map(self._name, some))}" if named else ""
            gradients = plain.gradients and not (self._sparing and family.cause in ("huge", "nan"))
            yield Sample(arrays, family.cause, family.text + where, gradients=gradients)

    def _crossed(self, plain: Sample) -> Iterator[Sample]:
        """Pair the special values of one argument with those of another, as in `max(x, x)`."""
        space = self._space
        numbers = space.data("floating", "integer")
        if len(numbers) < 2 or not all(plain.arrays[at].size for at in numbers):
            return
        first = plain.arrays[numbers[0]]
        kin = [at for at in numbers if category(plain.arrays[at].dtype) == category(first.dtype)]
        equal = {at: np.resize(first, plain.arrays[at].shape) for at in kin}
        yield Sample(space.confined(plain.arrays, equal), "ties", "equal arguments")
        if self._subject.properties.pointwise:
            picks = {at: space.random.choice(_PAIRED, plain.arrays[at].shape) for at in numbers}
            yield Sample(space.confined(plain.arrays, picks), "round", "round numbers in pairs")

    def _laid_out(
        self, plain: Sample, layouts: Iterable[str] = LAYOUTS, *, alone: bool = False
    ) -> Iterator[Sample]:
        subject, space = self._subject, self._space
        if subject.eager or not subject.call.framework.has_strides:
            return
        inputs = [
            at
            for at, x in enumerate(plain.arrays)
            if x.size > 1 and at not in subject.call.parameters
        ]
        # A broadcast repeats values, so it suits only data that is read and has no structure.
        bound = [*subject.writable, *(at for at, domain in space.domains.items() if domain.into)]
        repeatable = [at for at in inputs if space.roles[at] is Role.DATA and at not in bound]
        for layout in layouts:
            able = inputs if layout != "broadcast" else repeatable
            if alone and layout == "strided":  # The other layouts leave a vector as it is.
                able = [at for at in able if plain.arrays[at].ndim == 1]
            for some in [[at] for at in able] if alone else [able]:
                laid = replace(plain, layout=layout, laid=some).moved_to(plain.arrays)
                if not all(array.flags.c_contiguous for array in laid.arrays):
                    yield laid

    def _name(self, index: int) -> str:
        return self._subject.call.label(index).name
