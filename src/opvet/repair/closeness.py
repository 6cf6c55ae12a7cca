"""Predict what `shipped/expected_output.h` will say about two tensors, without building it."""

from collections.abc import Collection

import numpy as np

from opvet.ascend.host.dtypes import kernel_type
from opvet.compare.precision import Array
from opvet.repair.shipped.expected_output import numpy_type

# These are the header's relative tolerances: two to four roundings of a narrow type, and CANN's
# usual tolerance for float32.
_SHARES = {"bfloat16": 2.0**-6, "float16": 2.0**-9, "float32": 2.0**-13, "float64": 2.0**-40}
# A kernel that rounds several times gets this slack, which is still below the audit's scale errors.
_SLACK = 4
GROSS = 32
"""Rounding cannot explain an error of this many times the tolerance."""

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {kernel_type(each): each for each in (*_SHARES, *_INTEGERS, "bool")}


def dtype_of(spelt: str) -> str:
    """Return NumPy's name for a kernel's type, or "" if the type cannot be compared."""
    return _DTYPES.get(spelt, "")


def is_comparable(dtype: str) -> bool:
    return dtype in _DTYPES.values()


def decoded(content: bytes, dtype: str) -> Array:
    kind = np.dtype(numpy_type(dtype))
    return np.frombuffer(content, kind, len(content) // kind.itemsize)


def wrong(actual: Array, wanted: Array, slack: int = 1) -> Array:
    """Return a mask of the elements that the header rejects. The arrays match in dtype and size."""
    share = _SHARES.get(wanted.dtype.name)
    if not share and slack == 1:
        return np.asarray(actual != wanted)
    with np.errstate(all="ignore"):
        got, want = actual.astype(float), wanted.astype(float)
        sizes = np.sort(abs(want[np.isfinite(want) & (want != 0)]))
        typical = sizes[sizes.size // 2] if sizes.size else 0
        bound = slack * share * np.maximum(abs(want), typical) if share else 1
        is_near = np.isfinite(want) & (abs(got - want) <= bound)
        return np.asarray(~((got == want) | (np.isnan(got) & np.isnan(want)) | is_near))


def least_slack(actual: Array, wanted: Array, inputs: Collection[str] = ()) -> int | None:
    """Return the slack that the header needs to accept the result, or None if it should not.

    `inputs` has the dtypes of the inputs, since a result may have passed through the narrowest.
    """
    if not wanted.size or actual.size != wanted.size:
        return None
    dtype, slacks = wanted.dtype.name, [1]
    coarsest = max((_SHARES.get(each, 0) for each in inputs), default=0)
    if dtype in ("float16", "float32") or (dtype == "int8" and coarsest):
        slacks.append(_SLACK)
    if dtype == "float32" and coarsest > _SHARES[dtype]:
        slacks.append(int(coarsest / _SHARES[dtype]))
    return next((each for each in slacks if not wrong(actual, wanted, each).any()), None)
