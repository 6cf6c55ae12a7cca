"""Bound the error of a gradient at the edge values of a sweep, such as zeros or huge ones."""

import math
from collections.abc import Iterator
from itertools import starmap

import numpy as np

from opvet.compare.precision import Array, Precision, is_inexact, widen
from opvet.gradient.kinks import KinkRule, Violation
from opvet.gradient.point import Point

# Relative errors that are no fault at an edge, by the dtype's width. Subtler ones show elsewhere.
_GROSS = {16: 0.15, 32: 0.01, 64: 0.001}
# Float64 kernels hold float32 constants, and a second derivative has about four times the terms.
_FLOAT32_CONSTANTS, _SECOND = 1e-6, 4
# Values up to this multiple of the example's are ordinary. Larger terms are off by a few roundings.
_ORDINARY, _TERM_ROUNDINGS = 4, 16
# The share of the exponent range in which outputs leave room for the terms of a backward.
_USABLE_RANGE = 0.75


def gross_error(working: Precision) -> float:
    return _GROSS.get(working.bits, _GROSS[16])


def lost_share(point: Point, working: Precision) -> float:
    """Return the share of its terms that a backward may lose, as in 1 - tanh(x)^2."""
    return max(math.sqrt(working.eps), _FLOAT32_CONSTANTS) * (_SECOND if point.is_backward else 1)


def combined_terms(
    point: Point, gradients: list[Array], working: Precision, usual: float, values: list[Array]
) -> float:
    """Estimate the size of a backward's terms, given the `usual` size of the example's gradient.

    Those of a mean shrink with its length, and those of a product grow with each factor.
    `values` are the floating inputs, as multiples of the example's size.
    """
    mean = usual * min(1, point.size / max(1, *map(np.size, gradients)))
    growth = math.prod(max(1, _largest(array) / _ORDINARY) for array in values) - 1
    grown = usual * growth * _TERM_ROUNDINGS * working.unit / lost_share(point, working)
    return max(mean, grown, *map(_largest, gradients))


def violations(rule: KinkRule, output_scale: float, *, at_ties: bool) -> Iterator[Violation | None]:
    """Apply the rule wherever slopes mean something."""
    centre, working, inputs = rule.sides.centre, rule.working, rule.sides.inputs
    # The slopes of a function that has other values here say nothing about the operator.
    near = rule.rtol * np.abs(centre) + math.sqrt(working.eps) * output_scale
    sound = np.abs(centre - rule.point.centre) <= near
    sound &= np.abs(centre) < working.largest**_USABLE_RANGE
    places = {}
    for index in rule.gradients:
        is_local = index in rule.local
        usable = np.isfinite(rule.sides.values(index)) & (sound if is_local else sound.all())
        # An infinite mask rightly spoils the gradient of whatever multiplies it.
        for at, array in enumerate(() if rule.stated else inputs):
            if at != index and is_inexact(array.dtype):
                finite = np.isfinite(array).ravel()
                usable &= finite if is_local and at in rule.local else finite.all()
        if usable.any():
            places[index] = np.flatnonzero(usable)
    if not rule.are_right_together(places):
        yield from starmap(rule.at_elements, places.items())
    if at_ties and sound.all():
        yield rule.at_tie()


def _largest(array: Array) -> float:
    sizes = np.abs(widen(array))
    return float(sizes[np.isfinite(sizes)].max(initial=0))
