"""Shrink each element's error, as a multiple of its bound, to a small heat map."""

import math

import numpy as np

from opvet.compare.device import beside, on_host
from opvet.compare.precision import Array, is_inexact
from opvet.compare.scan import Bound, blocks, error_and_allowance, misses
from opvet.findings import Picture

_ROWS, _COLUMNS = 32, 64
# The upper ends of the levels, as multiples of the bound. docs/reference/cli.md lists them.
_EDGES = (0.1, 1, 10, 100, 1000, np.finfo(np.float32).max)
WITHIN, UNBOUNDED = 1, len(_EDGES)


def levels_of(ratios: Array) -> Array:
    """Grade errors that are multiples of their bounds. NaN, from 0 / 0, gets the lowest level."""
    levels = np.zeros_like(ratios, np.uint8)
    for edge in _EDGES:
        levels += ratios > edge
    return levels


def error_picture(name: str, actual: Array, expected: Array, bound: Bound) -> Picture:
    levels = np.zeros(actual.size, np.uint8, like=beside(actual))
    with np.errstate(all="ignore"):
        for start, got, wanted, local in blocks(actual, expected, bound):
            part = levels[start : start + got.size]
            places, severity = misses(got, wanted, local)
            if is_inexact(got.dtype):
                part += np.divide(*error_and_allowance(got, wanted, local)) > _EDGES[0]
                part[places] = np.maximum(levels_of(severity), WITHIN + 1)
            else:
                part[places] = UNBOUNDED
    return picture(name, levels.reshape(actual.shape))


def picture(name: str, levels: Array, note: str = "") -> Picture:
    """Shrink levels to a grid, in which each cell shows its worst one. A vector is wrapped."""
    axes = [size for size in levels.shape if size > 1]
    width = axes[-1] if len(axes) > 1 else _COLUMNS * math.ceil(levels.size / _ROWS / _COLUMNS)
    width, flat = min(width, levels.size), on_host(levels).ravel()
    if short := -flat.size % width:
        flat = np.concatenate([flat, np.zeros(short, np.uint8)])
    cells = flat.reshape(-1, width)
    down, across = math.ceil(len(cells) / _ROWS), math.ceil(width / _COLUMNS)
    bands = np.stack([cells[top : top + down].max(0) for top in range(0, len(cells), down)])
    digits = np.maximum.reduceat(bands, np.arange(0, width, across), axis=1) + ord("0")
    rows = [row.tobytes().decode() for row in digits]
    return Picture(name, list(levels.shape), width, [down, across], rows, note)
