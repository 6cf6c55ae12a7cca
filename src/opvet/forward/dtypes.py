"""Check that an output has a dtype that fits its inputs and its reference."""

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
    narrow_result: Callable[[str], Array | None],
    depends: Callable[[int, int], bool],
) -> None:
    """Raise `Mismatch` if an output's dtype is of the wrong category, or is too narrow.

    The reference runs in float64, so it prescribes a dtype only if it casts its result. A reference
    in another framework (`is_foreign`) must give exactly the operator's dtype. `narrow_result`
    gives the reference's output in the operator's own dtypes, and `depends(output, input)` says
    whether that output depends on that input.
    """
    for output, pair in enumerate(pairs):
        got, wanted = pair.actual.dtype, pair.expected.dtype
        own = narrow_result(pair.name) if is_foreign else None
        if own is not None and call.held_as(own.dtype) != got:
            raise dtype_mismatch(pair.name, got, own.dtype, "The frameworks differ.")
        if category(got) != category(wanted):
            raise dtype_mismatch(pair.name, got, wanted, CHECK_REFERENCE)
        try:
            if is_inexact(got):
                require_precise_enough(pair, call, "in the reference", partial(depends, output))
        except Mismatch:
            if (own := narrow_result(pair.name)) is None or own.dtype != got:
                raise


def require_precise_enough(
    pair: Pair, call: Call, where: str, depends: Callable[[int], bool] = lambda _: True
) -> None:
    """Raise `Mismatch` if an output is less precise than every input that it depends on.

    Tolerances follow the output's dtype, so an accidental cast would loosen its own check. Float8
    is exempt, because no operator returns it by accident.
    """
    got = precision(pair.actual.dtype)
    inputs = {at: it.dtype for at, it in enumerate(call.inputs) if is_inexact(it.dtype)}
    if got.bits <= 8 or inputs.keys() <= set(call.parameters):
        return
    finer = [dtype for dtype in inputs.values() if precision(dtype).eps < got.eps]
    if not finer or precision(pair.expected.dtype).eps >= got.eps:
        return
    if not any(precision(dtype).eps >= got.eps and depends(at) for at, dtype in inputs.items()):
        least_precise = coarsest([pair.expected.dtype, *finer]).real
        message = (
            f"{call.name} gives {pair.name} the dtype {pair.actual.dtype}, less precise than "
            f"{least_precise}. If that is intended, cast to {pair.actual.dtype} {where}."
        )
        raise Mismatch(Finding("dtype", message, tensor=pair.name))
