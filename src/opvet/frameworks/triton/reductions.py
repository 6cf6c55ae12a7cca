"""Run reductions and scans in a tree, as a GPU does."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn, TypeAlias

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opvet.compare.precision import Array
from opvet.frameworks.patching import patch
from opvet.frameworks.triton.syntax import callee

_Combine: TypeAlias = Callable[[list[Array], list[Array]], list[Array]]


class _Branches(Exception):
    """A combining function has an `if`, and so cannot take whole blocks."""


def patch_reductions(undo: ExitStack) -> None:
    """A GPU combines in a tree. Term by term, a half-precision sum stalls, and Python is slow."""
    reductions, scans = interpreter.ReduceOps, interpreter.ScanOps
    patch(
        undo,
        reductions,
        sum=lambda reduction, block: _reduced(reduction, [block], _added)[0],
        generic_reduce=_by_blocks(_reduced, reductions.generic_reduce),
    )
    patch(
        undo,
        scans,
        cumsum=lambda scan, block: _scanned(scan, [block], _added),
        generic_scan=_by_blocks(_scanned, scans.generic_scan),
    )


def _added(left: list[Array], right: list[Array]) -> list[Array]:
    return [left[0] + right[0]]


def _by_blocks(in_a_tree: Any, term_by_term: Any) -> Callable[[Any, Any], Any]:
    def truth(block: Any) -> NoReturn:
        raise _Branches

    def apply(operation: Any, blocks: Any) -> Any:
        def combine(left: list[Array], right: list[Array]) -> list[Array]:
            operands = map(operation.to_tensor, left + right, [x.dtype for x in blocks] * 2)
            found = callee(operation.combine_fn)(*operands)
            results = found if isinstance(found, tuple) else (found,)
            tensors = map(interpreter.interpreter_semantic.to_tensor, results)
            return [np.broadcast_to(each.handle.data, left[0].shape) for each in tensors]

        with ExitStack() as undo, suppress(_Branches):
            patch(undo, tl.tensor, __bool__=truth)
            return in_a_tree(operation, blocks, combine)
        return term_by_term(operation, blocks)

    return apply


def _reduced(reduction: Any, blocks: Any, combine: _Combine) -> list[Any]:
    axis, shape = reduction.axis, blocks[0].handle.data.shape
    terms = [block.handle.data for block in blocks]
    terms = [x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in terms]
    while len(terms[0]) > 1:  # The length of a block is a power of two.
        terms = combine([x[::2] for x in terms], [x[1::2] for x in terms])
    totals = [
        x.reshape([1] * len(shape)) if axis is None else np.moveaxis(x, 0, axis) for x in terms
    ]
    totals = totals if reduction.keep_dims else [total.squeeze(axis) for total in totals]
    return list(map(reduction.to_tensor, totals, [block.dtype for block in blocks]))


def _scanned(scan: Any, blocks: Any, combine: _Combine) -> list[Any]:
    sums = [np.moveaxis(block.handle.data, scan.axis, 0) for block in blocks]
    for level in range(len(sums[0]).bit_length() - 1):
        step = 2**level
        longer = combine([np.roll(x, step, 0) for x in sums], sums)
        sums = [np.concatenate([x[:step], y[step:]]) for x, y in zip(sums, longer, strict=True)]
    sums = [np.ascontiguousarray(np.moveaxis(x, 0, scan.axis)) for x in sums]
    return list(map(scan.to_tensor, sums, [block.dtype for block in blocks]))
