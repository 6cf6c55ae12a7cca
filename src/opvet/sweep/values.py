"""Make families of edge values from ordinary ones, and tell which of them a sample has."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opvet.compare.perturb import perturbed
from opvet.compare.precision import Array, DType, category, is_inexact, precision, typical, widen
from opvet.sweep.subject import Arrays

# Common operators bend or jump at these: clamps, hard activations, roundings and softplus.
_ROUND = (1, -1, 0.5, -0.5, 2, -2, 3, -3, 6, 1.5, -1.5, 2.5, -2.5, 20)
# Of 100,000 random rows of this length, one has a deviation of 1% of its mean.
_SHORT_ROW = 4
# This many powers of two stay free at each end of a dtype's range, for a constant factor.
_HEADROOM = {16: 3, 32: 8, 64: 8}


@dataclass(frozen=True)
class Family:
    cause: str
    """The cause that names a finding at these values."""
    text: str
    make: Callable[[Array], Array]
    """Turns ordinary values, given in float64, into the edge values."""
    separately: bool = True
    """Whether it is also tried on each argument alone."""
    laid_out: bool = False
    """Whether it is also tried in other layouts, which often have kernels of their own."""


def _few(x: Array, values: Array | float, *, single: bool = False) -> Array:
    """Put `values` into a `single` element, or into every fifth and the last, in a loop's tail."""
    places = np.arange(x.size).reshape(x.shape)
    chosen = places == x.size // 3 if single else (places % 5 == 1) | (places == x.size - 1)
    return np.where(chosen, np.asarray(values).astype(x.dtype), x)


def _in_last_row(x: Array, but: int = 0) -> Array:
    places = np.arange(x.size).reshape(x.shape)
    return np.asarray(places >= x.size - (x.shape[-1] if x.ndim else 1) + but)


def _cycled(x: Array, values: Sequence[float], start: int = 0) -> Array:
    return np.resize(np.roll(np.array(values, x.dtype), start), x.shape)


def _signed(x: Array) -> Array:
    return np.asarray(np.abs(x) * _cycled(x, (1, -1, -1, 1, -1, 1, 1)))


def _unit(x: Array) -> Array:
    return np.asarray(x / (typical(x, 0.75) or 1))


def _scaled(x: Array, scale: float) -> Array:
    return _signed(_unit(x)) * scale


def _clipped(x: Array, most: float) -> Array:
    return np.asarray(x * min(1, most / (np.abs(x).max() or 1)))


def _tied_ends(x: Array) -> Array:
    """Make the greatest and the least value of each row occur twice."""
    rows = x.reshape(-1, x.shape[-1] if x.ndim else 1).copy()
    order, row = np.argsort(rows, axis=-1), np.arange(len(rows))
    for end, beside in ((-1, -2), (0, 1))[: rows.shape[1] // 2]:
        rows[row, order[:, beside]] = rows[row, order[:, end]]
    return rows.reshape(x.shape)


def _plain() -> Iterator[Family]:
    yield Family("ties", "ties", _tied_ends, separately=False)
    yield Family("ties", "equal values", lambda x: np.full_like(x, x.flat[0]))
    yield Family("zeros", "one zero", lambda x: _few(x, 0, single=True), laid_out=True)
    yield FEW_ZEROS
    yield Family("zeros", "a row of zeros", lambda x: np.where(_in_last_row(x), 0, x))
    lone = "a row that is zero but for one element"
    yield Family("zeros", lone, lambda x: np.where(_in_last_row(x, but=1), 0, x), separately=False)
    yield ALL_ZEROS


def masks(shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """Yield the sets of places at which a mask is given one of its two values."""
    like = np.zeros(shape, bool)
    yield "the start of each row", np.isinf(_masked(like))
    yield "a few places", _few(like, True)
    yield "a whole row", _in_last_row(like)
    yield "all", ~like


def families(dtype: DType, constants: Sequence[float]) -> list[Family]:
    """Return the families for a dtype. All dtypes of a category have them in the same order."""
    if category(dtype) == "bool":
        return [ALL_ZEROS, Family("ties", "all true", np.ones_like)]
    if category(dtype) == "integer":
        return list(_integers(dtype))
    floats = _floats(dtype, constants)
    # Libraries disagree on complex infinities and overflow, and no standard settles it.
    shunned = ("huge", "tiny", "inf", "nan") if category(dtype) == "complex" else ()
    return [family for family in floats if family.cause not in shunned]


def _integers(dtype: DType) -> Iterator[Family]:
    limits = np.iinfo(dtype)
    yield MIXED_SIGNS if limits.min else replace(MIXED_SIGNS, make=np.copy)
    yield from _plain()
    near = {f"2^{bits}": [2**bits + step for step in (1, -1, 3, 0)] for bits in (24, 31, 53)}
    near = {text: [*values, *(-value for value in values)] for text, values in near.items()}
    # The least integer has a family of its own, because dividing it by -1 kills the process.
    near["the dtype's limits"] = [limits.max, limits.min + 1, limits.max - 1]
    for text, values in near.items():
        held = [n for n in values if limits.min < n <= limits.max] or [limits.max // 2]
        once = partial(_few, values=np.array(held[0], dtype), single=True)
        yield Family("integers", f"integers near {text}", partial(_cycled, values=held))
        yield Family("integers", f"one integer near {text}", once)
    yield Family("integers", "the least integer", lambda x: _few(x, np.array(limits.min)), False)


def every_integer(dtype: DType) -> Family:
    """Cover a narrow integer type. Its values are often codes, and any one may be special."""
    codes = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return Family("integers", f"every {dtype.name}", partial(_cycled, values=codes))


def _floats(dtype: DType, constants: Sequence[float]) -> Iterator[Family]:
    kind = precision(dtype)
    yield MIXED_SIGNS
    yield Family("negatives", "negative values", lambda x: -np.abs(x), separately=False)
    yield POSITIVE
    yield from _plain()
    yield Family("zeros", "a few negative zeros", partial(_few, values=-0.0))
    landmarks = [*(sign * value for value in constants for sign in (1, -1) if value), *_ROUND]
    yield Family("round", "round numbers", lambda x: _cycled(x, list(dict.fromkeys(landmarks))))
    yield Family("round", "all ones", np.ones_like)
    yield Family("large", "values times 10", partial(_scaled, scale=10), separately=False)
    yield Family("large", "values times 100", partial(_scaled, scale=100), laid_out=True)
    yield FAR_BELOW
    yield Family("large", "values times 1000", lambda x: np.abs(_unit(x)) * 1000, separately=False)
    # In float16, these are the largest values that leave room for a sum.
    most = kind.largest / 4
    yield Family("large", "its own values times 1000", lambda x: _clipped(x * 1000, most))
    brink = [sign * (math.log(kind.largest) + step) for step in (0.3, -0.3) for sign in (1, -1)]
    yield Family(
        "large", "values whose exponential just overflows", partial(_cycled, values=brink), False
    )
    yield Family("small", "values over 256", lambda x: x / 256)
    yield Family("large", "one value of 200", lambda x: _few(x, 200, single=True))
    # Each offset uses up about half of the dtype's digits, and a square then loses the rest.
    offset = {64: 1e8, 32: 1e4}.get(kind.bits, 1 / 16 / kind.eps)
    yield Family("offset", f"an offset of {offset:g}", lambda x: _unit(x) + offset, laid_out=True)
    top = math.log2(kind.largest) - _HEADROOM.get(kind.bits, 1)
    for cause, sign in (("huge", 1), ("tiny", -1)):
        for share in (0.12, 0.23, 0.45, 0.7, 0.98):
            scale = 2.0 ** (sign * round(top * share))
            scaled = partial(_scaled, scale=scale)
            yield Family(cause, f"values near {scale:.0e}", scaled, share in (0.23, 0.98))
        ranging = partial(_ranging, first=3 * sign, last=top * sign)
        one = partial(_few, values=2.0 ** (sign * round(top * 0.23)), single=True)
        yield Family(cause, f"{cause} values of every size", ranging)
        yield Family(cause, f"one {cause} value", one, separately=False)
    lowest = -(2.0 ** (top - 2))
    yield Family("huge", "huge negative values", lambda x: np.abs(_unit(x)) * lowest, False)
    for cause, value in (("inf", np.inf), ("inf", -np.inf), ("nan", np.nan)):
        yield Family(cause, f"a few {value}", partial(_few, values=value), laid_out=value != np.inf)
        yield Family(cause, f"all {value}", partial(np.full_like, fill_value=value), False)
    yield MASKED
    yield Family("inf", "a row of -inf", lambda x: np.where(_in_last_row(x), -np.inf, x), False)
    yield Family("nan", "a leading nan", _leading_nan, separately=False)


def extremes_last(x: Array) -> Array:
    """Move the least and greatest values into a loop's tail, where a reduction may lose them."""
    flat = x.ravel().copy()
    for place, find in ((-1, np.argmax), (-2, np.argmin)) if x.size > 2 else ():
        places = [place, int(find(widen(flat)))]
        flat[places] = flat[places[::-1]]
    return flat.reshape(x.shape)


def opposed(x: Array) -> Array:
    """Give each short row both signs, since among many rows some would be nearly constant."""
    if not (x.ndim and x.size and 1 < x.shape[-1] <= _SHORT_ROW and x.min() < 0 < x.max()):
        return x
    x = x.copy()
    x[..., -2] = np.where((x[..., -2] < 0) == (x[..., -1] < 0), -x[..., -2], x[..., -2])
    return x


def _leading_nan(x: Array) -> Array:
    return np.where(np.arange(x.size).reshape(x.shape) == 0, np.nan, x)


def _masked(x: Array) -> Array:
    """Start each row with -inf, as masked attention does to its running maximum."""
    length = x.shape[-1] if x.ndim else 1
    return np.where(np.arange(length) < length // 2, -np.inf, x).reshape(x.shape)


def _ranging(x: Array, first: float, last: float) -> Array:
    """Spread the magnitudes from `2**first` to `2**last`."""
    return _signed(np.asarray(2.0 ** np.linspace(first, last, x.size).reshape(x.shape)))


MIXED_SIGNS = Family("negatives", "mixed signs", _signed)
POSITIVE = Family("negatives", "positive values", np.abs, separately=False)
FEW_ZEROS = Family("zeros", "a few zeros", lambda x: _few(x, 0), separately=False)
ALL_ZEROS = Family("zeros", "all zeros", np.zeros_like)
MASKED = Family("inf", "rows that start with -inf", _masked, separately=False)
FAR_BELOW = Family(
    "large", "values times -100", lambda x: np.abs(_unit(x)) * -100, separately=False
)
DENSE = Family("range", "every size from 2e-4 to 4e+3", partial(_ranging, first=-12, last=12))
"""This fills a long axis, since a piecewise approximation may be wrong in only a narrow band."""


def are_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(widen(array)).all() for array in arrays if is_inexact(array.dtype))


def all_perturbed(arrays: Arrays, size: float, random: np.random.Generator) -> list[Array]:
    return [
        perturbed(x, size * random.uniform(-1, 1, x.shape)) if is_inexact(x.dtype) else x
        for x in arrays
    ]


def is_narrow(arrays: Arrays) -> bool:
    return any(is_inexact(array.dtype) and precision(array.dtype).bits < 64 for array in arrays)


def shows(cause: str, arrays: Arrays, example: Arrays) -> bool:
    """Whether the arrays have the special values that this cause stands for."""
    for array, usual in zip(arrays, example, strict=True):
        values, scale = widen(array).real * 1.0, typical(usual, 1) or 1.0
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if cause in ("large", "offset", "huge", "integers"):
            found = np.abs(values) > 4 * scale
        elif cause == "negatives":
            found = ~np.isin(np.sign(values), [0, *np.unique(np.sign(widen(usual).real * 1.0))])
        elif cause == "ties":
            found = (np.diff(np.sort(values, None)) == 0) & is_inexact(array.dtype)
        else:
            tests = {"zeros": values == 0, "inf": np.isinf(values), "nan": np.isnan(values)}
            tests |= {"tiny": sizes < scale / 256, "small": sizes < scale / 128}
            found = tests.get(cause, sizes < 0)
            found = found & (cause != "zeros" or bool(usual.all()))
        if found.any():
            return True
    return False
