"""A parameter of ones or zeros hides what it scales, so checks run again with other values."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from opvet.call.call import Call, remarking
from opvet.compare.device import beside
from opvet.compare.precision import Array, widen

# Of the size of trained weights, and positive in case a parameter must be.
_SMALL_WEIGHTS = 0.05, 0.25
# The gains of a trained normalisation lie within about these factors of where they began.
_GAINS = 0.5, 1.5


def with_varied_parameters(
    call: Call, parameters: Iterable[int], seed: int, check: Callable[[Call], None]
) -> None:
    """Run `check` on the call, and again if any of those parameters is constant."""
    __tracebackhide__ = True
    check(call)
    if not (constant := [index for index in parameters if _is_constant(call.inputs[index])]):
        return
    inputs, rng = list(call.inputs), np.random.default_rng(seed)
    for index in constant:
        array = inputs[index]
        if array.any():
            values = array.flat[0].item() * rng.uniform(*_GAINS, array.shape)
        else:
            values = rng.uniform(*_SMALL_WEIGHTS, array.shape)
        inputs[index] = np.asarray(np.asarray(values).astype(array.dtype), like=beside(array))
    shown = call.names_text(constant)
    with remarking(f"with random values in {shown}, where the module has a constant"):
        check(replace(call, inputs=inputs))


def _is_constant(array: Array) -> bool:
    if array.size == 1:
        return widen(array).item() in (0, 1)
    return bool(array.size and (array == array.flat[0]).all())
