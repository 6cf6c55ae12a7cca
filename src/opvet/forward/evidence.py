"""Raise `Inconclusive` for comparisons that prove nothing, however tight their bound is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.compare.precision import Array, sample
from opvet.compare.structure import leaves
from opvet.compare.values import Pair, blind_finding
from opvet.findings import Finding, Inconclusive
from opvet.frameworks import framework_of

__tracebackhide__ = True


def require_values(pairs: list[Pair]) -> None:
    """A comparison needs at least one pair of arrays."""
    if not pairs:
        message = "Nothing was compared: neither side holds a tensor or a number. Missing return?"
        raise Inconclusive(Finding("unchecked", message))


def require_numbers(
    subject: str, pairs: list[Pair], expected: Any, root: str, inputs: Sequence[Array] = ()
) -> None:
    """A result of nothing but NaN proves nothing, because any two wrong computations agree on it.

    It does count if the user wrote the NaN down as the expected value, or passed one in.
    """
    for pair in pairs:
        if not (pair.actual.size and np.isnan(sample(pair.expected)).all()):
            continue
        is_computed = framework_of(dict(leaves(expected, root)).get(pair.name))
        is_passed_in = any(np.isnan(array).any() for array in inputs)
        if is_computed and not is_passed_in and np.isnan(pair.expected).all():
            reason = (
                "both sides are NaN throughout. Use inputs inside the domain. If NaN is the right "
                "answer, expect it as math.nan or a list of that, or pass a NaN to check_output."
            )
            raise Inconclusive(blind_finding(subject, pair, reason))
