"""Learn by experiment which inputs an operator accepts, and what kind of function it is."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opvet.compare.precision import is_inexact, typical
from opvet.process.supervisor import Steps
from opvet.sweep.axes import Axes
from opvet.sweep.probe import Probe, roughly_equal, shapes_of
from opvet.sweep.roles import keep_order, role_of
from opvet.sweep.space import MOST_ELEMENTS, Domain, Role, Shape, Space
from opvet.sweep.subject import (
    Arrays,
    Discarded,
    OpProperties,
    OpUnderTest,
    Outputs,
)
from opvet.sweep.values import is_narrow

# On a tiny example, one random mixture or permutation may change nothing, so several are tried.
_MIXTURES, _PERMUTATIONS = 4, 3


def _scale(arrays: Arrays) -> float:
    return max((typical(array, 0.75) for array in arrays), default=0) or 1.0


class Inference(Probe):
    """Infers the `space` of an operator's inputs, and its `properties`."""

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
        example = [np.asarray(array, order="C") for array in subject.call.inputs]
        shapes, roles = [array.shape for array in example], [Role.DATA] * len(example)
        space = Space(example, roles, dict(domains), np.random.default_rng(seed), shapes)
        super().__init__(subject, outputs, space, steps, cautious or "learning" in steps.fatal)
        self.first_outputs = outputs
        self._upcasts = False
        with suppress(Discarded):
            self._upcasts = is_narrow(example) and roughly_equal(
                self.subject.upcast(example), outputs
            )
        # An example of scalars has no axis to lengthen, so it gets one if the operator accepts
        # that.
        vectors = [array.ravel() for array in example]
        if not any(shapes) and (results := self.tried(vectors, by_operator=True)):
            self.space = replace(self.space, example=vectors, base=[(1,)] * len(shapes))
            self.outputs = results
        roles[:] = [role_of(self, index) for index in range(len(example))]
        Axes(self).tie()
        self.properties = self._infer_properties()
        if len(example) > 1 and not self.properties.uniform:
            keep_order(self.space)

    def batches(self) -> list[int]:
        """Return the inputs that may be given leading axes."""
        space = self.space
        free, ranks = space.free, {at: len(space.base[at]) for at in space.free}
        for chosen in ([at for at in free if ranks[at] == max(ranks.values())], free[:1]):
            shapes = [(2, *shape) if at in chosen else shape for at, shape in enumerate(space.base)]
            if (self.cautious and not self.properties.uniform) or not space.fits(shapes):
                return []
            # Two right functions often differ at a new rank, as `axis=1` and `axis=-1` do.
            if self.agrees(space.draw(shapes)):
                return chosen
        return []

    def _infer_properties(self) -> OpProperties:
        space = self.space
        floats = [space.example[at] for at in space.data("floating", "complex")]
        results = [output for output in self.outputs.values() if is_inexact(output.dtype)]
        full = max(space.base, key=math.prod)
        spanning = tuple(at for at, shape in enumerate(space.base) if shape == full)
        pointwise, uniform = self._locality(full, spanning)
        found = OpProperties(pointwise, uniform, self._upcasts, _scale(floats), _scale(results))
        return replace(found, spanning=spanning) if pointwise else found

    def _locality(self, full: Shape, spanning: Sequence[int]) -> tuple[bool, bool]:
        """Return whether the operator is pointwise, and whether it is uniform too.

        It is pointwise if mixing two inputs mixes their results in the same way. It is uniform if
        permuting the inputs also permutes the results.
        """
        space = self.space
        # Smaller inputs must broadcast to the full shape, which the factors of addmm do not.
        for shape in space.base:
            sizes = zip(shape[::-1], full[::-1], strict=False)
            if len(shape) > 1 and any(size not in (1, whole) for size, whole in sizes):
                return False, False
        if not {*spanning} <= {*space.free} or math.prod(full) > MOST_ELEMENTS:
            return False, False
        one, other = space.draw(space.base), space.draw(space.base)
        other = [other[at] if at in spanning else array for at, array in enumerate(one)]
        first, second = self.tried(one), self.tried(other)
        if not first or not second or {*shapes_of(first), *shapes_of(second)} != {full}:
            return False, False
        for _ in range(_MIXTURES):
            mask = space.random.random(full) < 0.5
            mixed = [np.where(mask, x, other[i]) if i in spanning else x for i, x in enumerate(one)]
            blend = {name: np.where(mask, out, second[name]) for name, out in first.items()}
            if not roughly_equal(blend, self.tried(mixed)):
                return False, False
        if any(at not in spanning and len(shape) for at, shape in enumerate(space.base)):
            return True, False
        for _ in range(_PERMUTATIONS):
            order = space.random.permutation(math.prod(full)).reshape(full)
            moved = [x.take(order) if x.shape == full else x for x in one]
            due = {name: np.asarray(out.take(order)) for name, out in first.items()}
            if not roughly_equal(due, self.tried([np.asarray(x) for x in moved])):
                return True, False
        return True, True
