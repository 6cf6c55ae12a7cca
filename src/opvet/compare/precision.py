"""Look up what each dtype can represent, and estimate how large an array's values are."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from opvet.compare.device import Array as Array
from opvet.compare.device import is_on_device, on_host

DType: TypeAlias = np.dtype[Any]

# Enough values to place a quartile within a few percent.
_SAMPLE = 256
# Multiples of the golden ratio spread evenly and fall in step with no row length.
_SAMPLE_PLACES = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1)
# One check meets only a few sizes of array.
_SIZES_KEPT = 64

# A mask such as -1e4 or -1e9 is at least this large, and this many times any other value.
_LEAST_MASK, _MASK_GAP = 1e3, 30


@dataclass(frozen=True)
class Precision:
    """The limits of a floating type, or those of the parts of a complex type."""

    real: DType
    bits: int
    eps: float
    largest: float
    underflow: float
    """Anything smaller may become zero, since hardware often flushes subnormal numbers."""

    @property
    def unit(self) -> float:
        """Return the largest relative error of one rounding."""
        return self.eps / 2

    @property
    def accumulator(self) -> "Precision":
        """Return the type in which a sound kernel adds up values of this one."""
        return self if self.bits >= 32 else precision(np.dtype(np.float32))


@cache
def precision(dtype: DType) -> Precision:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    underflow = max(float(info.smallest_subnormal), float(np.finfo(np.float32).tiny))
    if info.bits > 32:
        underflow = float(np.finfo(np.float64).tiny)
    return Precision(np.dtype(info.dtype), info.bits, float(info.eps), float(info.max), underflow)


@cache
def category(dtype: DType) -> str:
    """Classify a dtype as floating, complex, integer, bool or other."""
    # The kind letters of ml_dtypes' types do not tell floats from integers; their names do.
    for prefixes, name in (
        (("float", "bfloat"), "floating"),
        (("complex",), "complex"),
        (("int", "uint"), "integer"),
        (("bool",), "bool"),
    ):
        if dtype.name.startswith(prefixes):
            return name
    return "other"


def is_inexact(dtype: DType) -> bool:
    return category(dtype) in ("floating", "complex")


def coarsest(dtypes: list[DType]) -> Precision:
    return max(map(precision, dtypes), key=lambda found: found.eps)


def compute_precision(dtypes: list[DType]) -> Precision:
    """Return the coarsest type that is computed in. Kernels widen float8 before they compute."""
    return coarsest([dtype for dtype in dtypes if precision(dtype).bits > 8] or dtypes)


def widen(array: Array) -> Array:
    """Copy an array, with floats as float64 and complex numbers as complex128."""
    wide = {"floating": np.float64, "complex": np.complex128}.get(category(array.dtype))
    return array.astype(wide or array.dtype)


@lru_cache(maxsize=_SIZES_KEPT)
def sample_places(size: int) -> Array | slice:
    """Return the places of a few hundred elements from all over an array of that size."""
    return (_SAMPLE_PLACES * size).astype(np.intp) if size > _SAMPLE else slice(None)


def sample(array: Array) -> Array:
    """Return a few hundred elements from all over the array."""
    places = sample_places(array.size)
    if is_on_device(array):
        return np.asarray(on_host(array.ravel()[places]))
    return np.asarray(array[places] if array.ndim == 1 else array.flat[places])


def is_mask(array: Array) -> bool:
    """Tell from a sample whether an array holds only zeros and one hugely negative number."""
    values = widen(sample(array)).real
    masked = values <= -_LEAST_MASK
    return bool(masked.any() and not values[~masked].any() and not np.ptp(values[masked]) > 0)


def fits_in(array: Array, dtype: DTypeLike) -> bool:
    """Tell whether a sample of the values would lose nothing in a narrower real type."""
    values = sample(array).real
    return bool(np.array_equal(values.astype(dtype), values, equal_nan=True))


def typical(array: Array, quantile: float = 0.5) -> float:
    """Estimate a quantile of the finite, non-zero magnitudes. Return 0 if there are none.

    Unlike a root mean square, it is not carried away by one huge value, and it leaves out masks.
    """
    values = sample(array)
    sizes = np.abs(values if values.dtype == np.float64 else widen(values) * 1.0)
    sizes.sort()
    first, end = sizes.searchsorted((5e-324, np.inf))
    if end > first and sizes[end - 1] >= _LEAST_MASK:
        masks = sizes.searchsorted(sizes[end - 1] / 4)
        if masks > first and sizes[masks - 1] * _MASK_GAP < sizes[masks]:
            end = masks
    return float(sizes[first + int((end - first - 1) * quantile)]) if end > first else 0.0
