"""Guess other values for a function's optional arguments. A trial must show them valid."""

import re
from collections.abc import Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from opvet.call.arguments import signature_of
from opvet.frameworks.spelling import spelling_of

Shape = tuple[int, ...]

AXIS = re.compile(r"ax[ie]s|(^|_)dim(s|ension|\d)?$")
# These change how a result is stored or drawn, and not what it is.
_NOT_OF_THE_VALUES = re.compile(
    r"name$|^out$|dtype|inplace|train|layout|device|memory|grad|copy|overwrite|drop|seed"
    r"|generator|precision|sharding|size_average|^reduce$"
)
_QUOTED_WORD = re.compile(r"""["'`](\w{2,20})["'`]""")
_REDUCTIONS = ("sum", "none", "mean")
# Documentation quotes much else, and each guess costs a call.
_MOST_WORDS = 16


class TensorGuess(NamedTuple):
    shape: Shape
    is_mask: bool


def overloads_of(function: Any, package: str, name: str = "") -> list[list[Parameter]]:
    """List a function's named parameters, once for each schema if it has no signature."""
    declared = signature_of(function).values()
    named = [it for it in declared if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    if any(each.default is each.empty for each in named):
        return [named]
    return list(spelling_of(package).overloads(function, getattr(function, "__name__", name)))


def is_of_the_values(name: str) -> bool:
    return not _NOT_OF_THE_VALUES.search(name)


def other_values(name: str, default: object, shapes: Sequence[Shape], doc: str = "") -> list[Any]:
    """Guess other values for a parameter, from the shapes of a call's tensors and from `doc`."""
    if not is_of_the_values(name):
        return []
    if isinstance(default, bool | np.bool_):
        return [not default]
    if AXIS.search(name):
        return [axis for axis in (0, 2, -1, -2) if axis != default]
    if isinstance(default, int | np.integer):
        return [default + 1, default - 1]
    if isinstance(default, float | np.floating):
        return [float(f"{each:.3g}") for each in (default / 2 + 0.125, 10 * default or 1)]
    if isinstance(default, str):
        words = _REDUCTIONS if default in _REDUCTIONS and "reduc" in name else ()
        quoted = _QUOTED_WORD.findall(doc[max(doc.find(f"{name} ("), 0) :])
        return [word for word in dict.fromkeys(words or quoted) if word != default][:_MOST_WORDS]
    if isinstance(default, tuple | list) and default and isinstance(default[-1], int):
        return [type(default)([*default[:-1], default[-1] + 1])]
    if default is not None:
        return []
    is_mask = bool(re.search("mask|where", name))
    return [2, 0.5, -1, *(TensorGuess(shape, is_mask) for shape in _related(shapes))]


def _related(shapes: Sequence[Shape]) -> list[Shape]:
    """List likely shapes, the largest first, since too small a tensor may crash a kernel."""
    axes = sorted({size for shape in shapes for size in shape}, reverse=True)
    squares = [(shape[-2],) * 2 for shape in shapes if len(shape) > 2]
    return list(dict.fromkeys([*shapes, *squares, *((size,) for size in axes)]))
