"""Decide which of the operator's exceptions at derived inputs are faults."""

from collections.abc import Iterator

from opvet.findings import Finding, Inconclusive
from opvet.repro.case import VALUE
from opvet.sweep.infer import Inference
from opvet.sweep.preconditions import is_failed_launch, is_stated, lacks_memory
from opvet.sweep.results import Defect, Evidence
from opvet.sweep.sample import Sample
from opvet.sweep.space import VECTOR
from opvet.sweep.subject import OperatorRaised, OpUnderTest
from opvet.sweep.values import are_finite
from opvet.sweep.ways import OWED_WAYS

# At inputs with these causes, right operators raise as often as they answer.
_UNPROMISED = ("empty", "huge", "tiny", "offset", "inf", "nan", "integers", "range")


def raised(subject: OpUnderTest, sample: Sample, stage: str, refusal: OperatorRaised) -> Defect:
    who = subject.call.name if stage == VALUE else f"The backward of {subject.call.name}"
    other = "the reference" if stage == VALUE else "its forward"
    if sample.cause in OWED_WAYS or not all(array.flags.c_contiguous for array in sample.arrays):
        other = "the plain call on contiguous inputs"
    message = (
        f"{who} raises where {other} has an answer: {refusal}\n"
        "  If it need not take such inputs, have it raise a ValueError, or give it a domain=."
    )
    finding = Finding("error", message, cause=type(refusal.__cause__).__name__)
    # Many right operators reshape with -1, which is ambiguous for an empty batch.
    is_common = (
        sample.is_empty_batch
        and stage == VALUE
        and not (subject.against and subject.against.is_foreign)
    )
    return Defect(finding, evidence=Evidence.SHARED if is_common else Evidence.DIFFERS)


class Refusals:
    """Collects exceptions, and judges them once it knows all the shapes that were accepted."""

    def __init__(self, subject: OpUnderTest, inference: Inference) -> None:
        self._subject, self._inference, space = subject, inference, inference.space
        # A port to another framework must accept exactly the inputs that its original accepts.
        self._is_port = bool(subject.against and subject.against.is_foreign)
        self._suspects: list[tuple[str, Sample, Defect, bool]] = []
        self._taken = {tuple(space.base)}
        if (rank := len(space.base[0])) > 1:  # A batch may be one, and need not be.
            batches = [group for group in space.groups if (0, -rank) in group.dims]
            other = VECTOR if space.base[0][0] == 1 else 1
            self._taken |= {tuple(group.resized(space.base, other)) for group in batches}
        self.unexplained = 0
        """How many errors stated no precondition, at inputs that may have an answer."""

    def note_taken(self, sample: Sample) -> None:
        if sample.cause != "empty":  # An empty input may take a separate path.
            self._taken.add(sample.shapes)

    def note_discarded(self, sample: Sample) -> None:
        tried, name = self._inference.tried, self._subject.call.name
        plain = sample.cause in ("length", "empty", "0-d") and not sample.layout
        is_rejected = self._is_port and plain and not tried(sample.arrays)
        if is_rejected and tried(sample.arrays, by_operator=True):
            message = f"{name} takes an input that its reference rejects."
            self._suspects.append((VALUE, sample, Defect(Finding("error", message)), True))

    def note_raised(self, sample: Sample, stage: str, refusal: OperatorRaised) -> None:
        owed = stage != VALUE or (self._is_port and sample.cause in ("length", "empty", "0-d"))
        if isinstance(refusal.__cause__, Inconclusive) or (is_stated(refusal) and not owed):
            return
        if lacks_memory(refusal):
            return
        if sample.layout or sample.cause in OWED_WAYS:
            # The plain call on these values was accepted, unless a broadcast has changed them.
            valid = sample.cause in ("ordinary", *OWED_WAYS) and sample.layout != "broadcast"
        elif sample.is_empty_batch and (stage != VALUE or self._subject.against):
            valid = owed = are_finite([*(self._inference.tried(sample.arrays) or {}).values()])
        elif owed or self._subject.reference:
            valid = self._inference.has_answer(sample.arrays)
            self.unexplained += valid
            valid &= self._is_port or sample.cause not in _UNPROMISED
            valid &= owed or sample.cause not in ("0-d", "rank")
        else:
            valid, self.unexplained = False, self.unexplained + 1
        if valid:
            certain = owed or is_failed_launch(refusal) or sample.cause == "packed"
            # NumPy slices and pads where a framework refuses, so only a reference that takes
            # tensors proves a length valid.
            certain |= self._subject.against is not None
            self._suspects.append(
                (stage, sample, raised(self._subject, sample, stage, refusal), certain)
            )

    def faults(self) -> Iterator[tuple[str, Sample, Defect]]:
        for stage, sample, defect, certain in self._suspects:
            if certain or self._is_within_limits(sample):
                yield stage, sample, defect

    def _is_within_limits(self, sample: Sample) -> bool:
        """Whether each length lies between two that were accepted. An operator may have limits."""
        return all(
            min(taken) <= size <= max(taken)
            for at, shape in enumerate(sample.shapes)
            for axis, size in enumerate(shape)
            if (taken := [each[at][axis] for each in self._taken if len(each[at]) == len(shape)])
        )
