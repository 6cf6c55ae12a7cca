"""Whether a result has a fitting dtype."""

from collections.abc import Callable, Sequence
from functools import partial

from opvet.call.call import Call
from opvet.compare.precision import Array, DType, category, coarsest, is_inexact, precision
from opvet.compare.values import Pair
from opvet.findings import Finding, Mismatch
from opvet.forward.nesting import CHECK_REFERENCE

__tracebackhide__ = True


def dtype_mismatch(name: str, got: DType, wanted: DType, advice: str) -> Mismatch:
    message = f"{name} has dtype {got}, expected {wanted}. {advice}"
    return Mismatch(Finding("dtype", message, tensor=name))


def require_fitting_dtypes(
    pairs: Sequence[Pair],
    call: Call,
    is_foreign: bool,
    peer: Callable[[str], Array | None],
    depends: Callable[[int, int], bool],
) -> None:
    """The reference works in float64, so it fixes a dtype only where it chooses another.

    Another framework's must give the very same one. `peer` gives a result of the reference in the
    operator's dtypes, and `depends` takes an output and an input.
    """
    for output, pair in enumerate(pairs):
        got, wanted = pair.actual.dtype, pair.expected.dtype
        own = peer(pair.name) if is_foreign else None
        if own is not None and call.held_as(own.dtype) != got:
            raise dtype_mismatch(pair.name, got, own.dtype, "The frameworks differ.")
        if category(got) != category(wanted):
            raise dtype_mismatch(pair.name, got, wanted, CHECK_REFERENCE)
        try:
            if is_inexact(got):
                require_precise_enough(pair, call, "in the reference", partial(depends, output))
        except Mismatch:
            if (own := peer(pair.name)) is None or own.dtype != got:
                raise


def require_precise_enough(
    pair: Pair, call: Call, where: str, depends: Callable[[int], bool] = lambda _: True
) -> None:
    """A narrower result would widen its own bound. Nothing returns float8 by accident."""
    got = precision(pair.actual.dtype)
    inputs = {at: it.dtype for at, it in enumerate(call.inputs) if is_inexact(it.dtype)}
    if got.bits <= 8 or inputs.keys() <= set(call.parameters):
        return
    finer = [dtype for dtype in inputs.values() if precision(dtype).eps < got.eps]
    if not finer or precision(pair.expected.dtype).eps >= got.eps:
        return
    if not any(precision(dtype).eps >= got.eps and depends(at) for at, dtype in inputs.items()):
        entitled = coarsest([pair.expected.dtype, *finer]).real
        message = (
            f"{call.name} gives {pair.name} the dtype {pair.actual.dtype}, less precise than "
            f"{entitled}. If that is intended, cast to {pair.actual.dtype} {where}."
        )
        raise Mismatch(Finding("dtype", message, tensor=pair.name))
