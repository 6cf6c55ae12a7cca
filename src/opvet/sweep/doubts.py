"""Recognise failures at inputs that opvet cannot show to be fair. They make a sweep inconclusive.

Each function returns the message for such a failure, or an empty string if the failure stands.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opvet.compare.precision import Array, category
from opvet.findings import Finding
from opvet.sweep.results import Defect, Evidence
from opvet.sweep.sample import Sample
from opvet.sweep.shapes import THOROUGH_ELEMENTS
from opvet.sweep.subject import Discarded, OpUnderTest, most_elements
from opvet.sweep.values import are_finite


def slow_or_hung(subject: OpUnderTest, sample: Sample, finding: Finding) -> str:
    """On a long axis, a kernel that takes quadratic time cannot be told from one that hangs."""
    usual = max(THOROUGH_ELEMENTS, most_elements(subject.call.inputs))
    if finding.kind != "timeout" or most_elements(sample.arrays) <= usual:
        return ""
    return (
        f"{finding.message}\n  The input was {sample.label}, where it may hang or just be slow. "
        "Have it raise a ValueError for lengths that it is not meant for, or raise seconds=."
    )


def needs_distinct_knots(
    subject: OpUnderTest,
    sample: Sample,
    defect: Defect,
    inferred: Collection[int],
    examine: Callable[[Sample], Defect | None],
) -> str:
    """Floats that rise strictly in the example may be knots, which must be distinct.

    `inferred` lists the inputs whose domain opvet has guessed. A failure is in doubt if it goes
    away once such an input rises strictly again, or if a single or an infinite knot gives no finite
    result.
    """
    finding, worst = defect.finding, defect.finding.worst
    # A search among repeated boundaries has one right answer, so a wrong integer stands.
    if worst is None or isinstance(worst.actual, int) or defect.evidence is Evidence.CONTRADICTION:
        return ""
    for index in inferred:
        usual, knots = subject.call.inputs[index], sample.arrays[index]
        if not _rises(usual) or _rises(knots) or knots.ndim != 1:
            continue
        is_degenerate = knots.size == 1 or not are_finite([knots])
        is_cause = is_degenerate and not np.isfinite(worst.actual)
        if knots.size > 1 and not is_cause:
            arrays = list(sample.arrays)
            spaced = np.linspace(float(usual[0]), float(usual[-1]), knots.size)
            arrays[index] = spaced.astype(knots.dtype)
            with suppress(Discarded):
                is_cause = not examine(replace(sample, arrays=arrays))
        if is_cause:
            name = subject.call.label(index).name
            return (
                f"{finding.message}\n  There {name} does not rise strictly, as it does in the "
                f"example. If it must, give domain={{{name!r}: 'fixed'}}, and otherwise 'sorted'."
            )
    return ""


def _rises(array: Array) -> bool:
    is_sequence = category(array.dtype) == "floating" and array.ndim == 1 and array.size > 1
    return is_sequence and bool((array[1:] > array[:-1]).all())
