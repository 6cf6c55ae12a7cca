"""Whether a result has a fitting dtype."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from opvet.call.call import Call
from opvet.call.reference import Reference, TensorReference
from opvet.compare.precision import DType, category, coarsest, is_inexact, precision
from opvet.compare.values import Pair
from opvet.findings import Finding, Mismatch
from opvet.forward.nesting import CHECK_REFERENCE

__tracebackhide__ = True


def dtype_mismatch(name: str, got: DType, wanted: DType, advice: str) -> Mismatch:
    message = f"{name} has dtype {got}, expected {wanted}. {advice}"
    return Mismatch(Finding("dtype", message, tensor=name))


def require_fitting_dtypes(
    pairs: Sequence[Pair], call: Call, reference: Reference, depends: Callable[[int, int], bool]
) -> None:
    """The reference works in float64, so it fixes a dtype only where it chooses another.

    Another framework's must give the very same one. `depends` takes an output and an input.
    """
    chosen = cache(lambda: _chosen_dtypes(call, reference))
    for output, pair in enumerate(pairs):
        got, wanted = pair.actual.dtype, pair.expected.dtype
        if reference.is_foreign and _as_held(call, own := chosen().get(pair.name, got)) != got:
            raise dtype_mismatch(pair.name, got, own, "The frameworks differ.")
        if category(got) != category(wanted):
            raise dtype_mismatch(pair.name, got, wanted, CHECK_REFERENCE)
        try:
            if is_inexact(got):
                require_precise_enough(pair, call, "in the reference", partial(depends, output))
        except Mismatch:
            if chosen().get(pair.name) != got:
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


def _chosen_dtypes(call: Call, reference: Reference) -> dict[str, DType]:
    """What a reference of tensors gives for the operator's own dtypes, if it takes those."""
    if not isinstance(reference, TensorReference):
        return {}
    try:
        outputs = reference.narrow(call.inputs)
    except Exception:
        return {}
    return {name: output.dtype for name, output in outputs.items()}


def _as_held(call: Call, dtype: DType) -> DType:
    """The dtype in which the operator's framework holds such values. It may lack 64 bits."""
    framework = call.framework
    return framework.to_numpy(framework.from_numpy(np.zeros(1, dtype), call.templates[0])).dtype
