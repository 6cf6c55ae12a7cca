"""Try inputs that may be invalid, in order to learn from them. Nothing here reports a fault."""

import zlib
from collections.abc import Sequence
from enum import Enum, auto
from functools import partial

import numpy as np

from opvet.compare.precision import Array, DType, coarsest, is_inexact, typical, widen
from opvet.compare.scan import Bound
from opvet.process.supervisor import Steps
from opvet.sweep.preconditions import is_stated
from opvet.sweep.progress import run_as
from opvet.sweep.space import Shape, Space
from opvet.sweep.subject import (
    NO_ANSWER,
    Arrays,
    Discarded,
    OperatorRaised,
    OpUnderTest,
    Outputs,
    most_elements,
)
from opvet.sweep.values import all_perturbed, are_finite

# Even a float64 kernel may hold float32 constants or approximate, so no rough bound is tighter.
_LEAST_SLACK = 1e-3
# This relative step is a few roundings of float32.
_FEW_ROUNDINGS = 2.0**-20


class Reply(Enum):
    """The outcome of trying an input with another length."""

    TAKEN = auto()
    REFUSED = auto()
    RAISED = auto()
    """The reference answers, and the operator raises by accident."""
    FAULTED = auto()
    """The operator leaves its buffers, dies, or gives another shape than the reference."""


def rough_bound(array: Array, dtypes: Sequence[DType]) -> Bound:
    """Allow half of the least precise dtype's digits.

    No right code loses more at ordinary values.
    """
    if not is_inexact(array.dtype):
        return Bound()
    slack = max(coarsest([array.dtype, *filter(is_inexact, dtypes)]).eps ** 0.5, _LEAST_SLACK)
    return Bound(slack, slack * typical(array))


def roughly_equal(one: Outputs | None, other: Outputs | None) -> bool:
    if one is None or other is None:
        return False
    if shapes_of(one) != shapes_of(other) or one.keys() != other.keys():
        return False
    for name, array in one.items():
        bound = rough_bound(array, [other[name].dtype])
        if not np.allclose(widen(array), widen(other[name]), bound.relative, bound.absolute, True):
            return False
    return True


def shapes_of(outputs: Outputs) -> list[Shape]:
    return [output.shape for output in outputs.values()]


class Probe:
    """Runs the operator and its reference on experimental inputs.

    `cautious` is for an operator that trusts its inputs and may crash. Equal lengths then stay
    equal, and indices stay as they are.
    """

    def __init__(
        self, subject: OpUnderTest, outputs: Outputs, space: Space, steps: Steps, cautious: bool
    ) -> None:
        fused = subject.call.framework.fused(subject.call.function, subject.call.templates)
        self.subject, self.space, self.outputs = subject.through(fused), space, outputs
        self._steps, self.cautious = steps, cautious
        self.last_size = most_elements(outputs.values())
        """The size of the largest output in the last reply."""
        self.heaviest: Arrays = space.example
        """The largest inputs that the operator was given, which may have left state behind."""

    def tried(self, arrays: Arrays, *, by_operator: bool = False) -> Outputs | None:
        """Run the reference if there is one, or else the operator. A refusal gives None."""
        subject = self.subject
        try:
            return (self._run if by_operator or not subject.reference else subject.expect)(arrays)
        except NO_ANSWER:
            return None

    def takes(self, arrays: Arrays) -> bool:
        """Whether the reference and the operator both give results, and in the same shapes."""
        return self.reply(arrays) is Reply.TAKEN

    def agrees(self, arrays: Arrays) -> bool:
        """Whether the operator gives what the reference gives, or anything if there is none."""
        wanted = self.tried(arrays)
        return bool(wanted) and roughly_equal(wanted, self.tried(arrays, by_operator=True))

    def ignores_surplus(self, arrays: Arrays, shapes: Sequence[Shape]) -> bool:
        """Whether the results are the same once the arrays are cut down to those shapes."""
        cut = [
            np.asarray(x[tuple(map(slice, shape[len(shape) - x.ndim :]))], order="C")
            for x, shape in zip(arrays, shapes, strict=True)
        ]
        surplus = any(x.shape != y.shape for x, y in zip(arrays, cut, strict=True))
        return surplus and roughly_equal(self.tried(arrays), self.tried(cut))

    def has_answer(self, arrays: Arrays) -> bool:
        """Whether the result is finite, and stays put when inputs move by a few roundings."""
        outputs = self.tried(arrays)
        nearby = self.tried(all_perturbed(arrays, _FEW_ROUNDINGS, np.random.default_rng(0)))
        results = list((outputs or {}).values())
        return roughly_equal(outputs, nearby) and any(map(np.size, results)) and are_finite(results)

    def reply(self, arrays: Arrays) -> Reply:
        wanted = self.tried(arrays) if self.subject.reference else None
        if self.subject.reference and wanted is None:
            return Reply.REFUSED
        self.last_size = most_elements((wanted or {}).values())
        try:
            ours = self._run(arrays)
        except OperatorRaised as refusal:
            return Reply.RAISED if wanted and not is_stated(refusal) else Reply.REFUSED
        except NO_ANSWER as error:
            return Reply.REFUSED if isinstance(error, Discarded) and not wanted else Reply.FAULTED
        self.last_size = most_elements(ours.values())
        if not wanted or all(wanted.get(name, x).shape == x.shape for name, x in ours.items()):
            return Reply.TAKEN
        # An operator that is written for the example's size alone keeps its output's shape.
        sizes = {size for array in self.space.example for size in (*array.shape, array.size)}
        unmoved = shapes_of(ours) == shapes_of(self.outputs)
        return Reply.REFUSED if unmoved and sizes & set(self.subject.constants) else Reply.FAULTED

    def _run(self, arrays: Arrays) -> Outputs:
        """Run the operator. The inputs may well be invalid, so a crash counts as a refusal."""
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
