"""Detect TF32 and atomic sums, two ways in which accelerators are less exact by design."""

from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from opvet.call.call import Call
from opvet.call.repeat import difference
from opvet.compare.device import beside, largest_known
from opvet.compare.precision import Array

# TF32 keeps float32's exponent and ten bits of its fraction. This is the last of those.
_LAST_BIT = np.uint32(1 << 13)
_KEPT_BITS = ~(_LAST_BIT - 1)
# An operator that reads every bit responds to those below the last about ten times this much.
_BLIND = 1 / 32
# A few elements respond to the lower bits all the same, where a sum rounds the other way.
_NEARLY_ALL = 0.9
# Beyond float16's range, which has the same ten bits.
_HUGE, _TINY = 2.0**17, 2.0**-30
# Atomic sums often land in the same order twice, but hardly this often.
_RUNS = 6


def tf32_outputs(call: Call) -> Collection[str]:
    """Name the outputs that read only TF32's bits of some float32 input, as a product on tensor
    cores does. A cast to float16 or bfloat16 does not pass for that."""
    found: set[str] = set()
    for index, array in enumerate(call.inputs):
        if call.on_accelerator and array.dtype == np.float32 and array.size > 1:
            with suppress(Exception):  # Outside the domain, an input earns no allowance.
                found |= _read_as_tf32(call, index)
    return found


def _read_as_tf32(call: Call, index: int) -> set[str]:
    array = call.inputs[index]
    bits, movable = array.copy().view(np.uint32) & _KEPT_BITS, np.isfinite(array) & (array != 0)

    def run(values: Array) -> dict[str, Array]:
        outputs = call.run({index: np.where(movable, values, array)})
        return {name: output.copy() for name, output in outputs.items()}

    def changed(first: dict[str, Array], values: Array) -> set[str]:
        return {name for name, it in run(values).items() if difference(name, first[name], it)}

    base = run(bits.view(np.float32))
    # Under half of the last bit, which neither rounding nor truncation lets through.
    dust = np.random.default_rng(0).integers(0, _LAST_BIT // 2, array.shape, np.uint32)
    fine = run((bits | np.asarray(dust, like=beside(array))).view(np.float32))
    coarse = run((bits ^ _LAST_BIT).view(np.float32))
    names = {
        name
        for name, it in base.items()
        # Tensor cores add up in float32, so a result that is itself short was rounded afterwards.
        if _uses_all_bits(it) and difference(name, it, coarse[name])
        if _is_blind(abs(fine[name] - it), abs(coarse[name] - it))
    }
    if not names:
        return names
    unit = array / largest_known(np.abs(array) * movable)
    huge = run(unit * _HUGE)
    finite = {it for it in names if (np.isfinite(huge[it]) == np.isfinite(base[it])).all()}
    return finite if finite == names else finite | (names & changed(run(unit * 0), unit * _TINY))


def _is_blind(fine: Array, coarse: Array) -> bool:
    """Tell whether nearly every element ignores the fine change. One jump would mislead a sum."""
    return bool(
        np.count_nonzero(fine < _BLIND * coarse) > _NEARLY_ALL * np.count_nonzero(coarse > 0)
    )


def _uses_all_bits(array: Array) -> bool:
    return array.dtype == np.float32 and bool((array.copy().view(np.uint32) & ~_KEPT_BITS).any())


def sums_in_any_order(call: Call, run: Callable[[], Array]) -> bool:
    """Tell whether `run` gives results that differ at all, as sums of atomic additions do."""
    if not call.on_accelerator:
        return False
    first = run().copy()
    return any(difference("", first, run(), terms=0) for _ in range(_RUNS))
