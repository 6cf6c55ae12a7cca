"""Test a probe's identity for groups of elements, where an operator keeps such groups apart.

If an operator works row by row, or element by element, the identity holds for each group alone.
One wrong element then competes with its own group's noise, and not with everyone's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opvet.compare.device import spans
from opvet.compare.precision import Array, sample, sample_places
from opvet.gradient.differences import ALL, SAFETY
from opvet.gradient.point import Variable
from opvet.gradient.probe import Probe

# A grouping is dropped after a look at a sample, if this share of the sample breaks the identity.
# The rule for the whole is a half, and 256 draws do not stray that far from it.
_PLAINLY_WRONG = 0.75
# Only with this many groups is a sample much cheaper than the whole.
_LEAST_SAMPLED = 4096


@dataclass(frozen=True)
class Grouping:
    """The input is cut into `count` equal runs of elements, and so is each output."""

    count: int
    repeats: tuple[int, ...]
    """How often each output runs through all the groups.

    That is once, unless the input is broadcast.
    """


@dataclass(frozen=True)
class Sums:
    """Both sides of the identity for some groups, and the variance of their difference."""

    grouping: Grouping
    claimed: Array
    measured: Array
    variance: Array
    residual: Array
    bound: Array
    over: Array

    @staticmethod
    def of(grouping: Grouping, claimed: Array, measured: Array, variance: Array) -> "Sums":
        residual, bound = claimed - measured, np.sqrt(variance)
        np.abs(residual, out=residual)
        bound *= SAFETY
        return Sums(grouping, claimed, measured, variance, residual, bound, residual > bound)

    @property
    def groups(self) -> int:
        return self.grouping.count


class Tally(NamedTuple):
    """What a probe showed under one grouping. It is far smaller than the sums of all groups."""

    grouping: Grouping
    wrong: int
    """The number of groups that break the identity."""
    total: Sums
    """The sums over all groups together."""
    strengths: Array
    """For a sample of the groups, the measured side over its bound."""
    faint: Array | None
    """The elements whose error would have to be larger than was asked for in order to show."""


def whole(variable: Variable) -> Grouping:
    return Grouping(1, (1,) * len(variable.point.outputs))


def groupings(variable: Variable) -> Iterator[Grouping]:
    """Yield the groupings that the shapes of the input and the outputs allow, finest first."""
    array, once = variable.array, whole(variable).repeats
    outputs = [output.array for output in variable.point.outputs]
    filled = [output for output in outputs if output.size]
    counts = [array.size] if all(output.size == array.size for output in filled) else []
    for depth in range(array.ndim, 0, -1):
        if all(output.shape[:depth] == array.shape[:depth] for output in filled):
            counts.append(math.prod(array.shape[:depth]))
    if all(output.size > array.size for output in outputs):
        repeats = tuple(_broadcast_repeats(array.shape, output.shape) for output in outputs)
        if min(repeats) > 0 and repeats != once:
            yield Grouping(array.size, repeats)
    yield from (Grouping(count, once) for count in dict.fromkeys(counts))


def _broadcast_repeats(shape: tuple[int, ...], output: tuple[int, ...]) -> int:
    """Count how often an output repeats an input such as a bias.

    Return 0 if the shapes do not fit.
    """
    axes = tuple(size for size in shape if size > 1)
    for first in range(len(output) - len(axes), -1, -1):
        if output[first : first + len(axes)] == axes:
            return math.prod(output[:first])
    return 0


def finest_tally(probe: Probe, most: int, visible: float | None) -> Tally:
    """Tally the finest grouping that the operator obeys, among those of at most `most` groups.

    `visible` is the relative error that should show in each element, if that is of interest.
    """
    for grouping in groupings(probe.variable):
        if 1 < grouping.count <= most and not _is_plainly_wrong(probe, grouping):
            found, unequal = _tally(probe, grouping, visible)
            if 2 * found.wrong <= unequal:
                return found
    return _tally(probe, whole(probe.variable), visible)[0]


def sums(probe: Probe, grouping: Grouping, chosen: slice | Array = ALL) -> Sums:
    """Sum both sides of the identity over each of the chosen groups."""
    count, scale, totals = grouping.count, 1 / probe.unit, []
    for output, repeats in zip(probe.variable.point.outputs, grouping.repeats, strict=True):
        if output.array.size:
            cotangent, slope, error = (
                array[output.places].reshape(repeats, count, -1)[:, chosen]
                for array in (probe.cotangent, probe.slopes.slope, probe.error)
            )
            weights = cotangent * scale
            measured = _dots(weights, slope)
            weights *= error
            totals.append((measured, _dots(weights, weights)))
    measured, variance = (sum(terms[1:], terms[0]) for terms in zip(*totals, strict=True))
    gradient, step = (it.reshape(1, count, -1)[:, chosen] for it in (probe.gradient, probe.step))
    claimed = _dots(gradient, step)
    claimed *= scale
    return Sums.of(grouping, claimed, measured, variance)


def group_outputs(variable: Variable, grouping: Grouping, group: int) -> Array:
    """Return the places of the outputs that belong to one group."""
    places = np.arange(variable.point.size, like=variable.values)
    return np.concatenate(
        [
            places[output.places].reshape(repeats, grouping.count, -1)[:, group].ravel()
            for output, repeats in zip(variable.point.outputs, grouping.repeats, strict=True)
            if output.array.size
        ]
    )


def _dots(left: Array, right: Array) -> Array:
    """Compute one dot product for each index of the middle axis."""
    if left.size == left.shape[1]:
        products: Array = (left * right).ravel()
        return products
    return np.asarray(np.einsum("ijk,ijk->j", left, right), like=left)


def _is_plainly_wrong(probe: Probe, grouping: Grouping) -> bool:
    if grouping.count < _LEAST_SAMPLED:
        return False
    over = sums(probe, grouping, sample_places(grouping.count)).over
    return bool(np.count_nonzero(over) > _PLAINLY_WRONG * over.size)


def _tally(probe: Probe, grouping: Grouping, visible: float | None) -> tuple[Tally, int]:
    """Tally one grouping in blocks. Also count the groups whose two sides differ at all."""
    gradient, step = (it.reshape(grouping.count, -1) for it in (probe.gradient, probe.step))
    faint = None if visible is None else np.empty(step.shape, bool, like=step)
    wrong = unequal = 0
    totals, strengths = [], []
    for span in spans(step):
        part = sums(probe, grouping, span)
        wrong += int(np.count_nonzero(part.over))
        unequal += int(np.count_nonzero(part.residual != 0))
        totals.append([float(it.sum()) for it in (part.claimed, part.measured, part.variance)])
        strengths.append(sample(part.measured) / sample(part.bound))
        if faint is not None and visible is not None:
            sizes = np.abs(gradient[span] * step[span])
            sizes *= visible / probe.unit
            is_small = (sizes < part.bound[:, None]) & (gradient[span] != 0)
            faint[span] = is_small | (step[span] == 0)
    total = Sums.of(whole(probe.variable), *np.array(totals).sum(0)[:, None])
    flat = None if faint is None else faint.ravel()
    return Tally(grouping, wrong, total, np.concatenate(strengths), flat), unequal
