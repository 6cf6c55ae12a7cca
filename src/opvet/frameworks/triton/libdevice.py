"""Compute the functions of CUDA's libdevice, which the interpreter lacks, in NumPy and SciPy."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from triton.runtime import interpreter

from opvet.frameworks.triton.places import refuse


def call_libdevice(
    builder: Any, library: str, path: str, symbol: str, args: list[Any], result: Any, is_pure: bool
) -> Any:
    """Compute in float64, and round once. A last letter may give the type, as in `__nv_tanhf`."""
    name, known = symbol.removeprefix("__nv_").removeprefix("fast_"), _libdevice()
    function = known.get(name) or (name[-1] in "fd" and known.get(name[:-1])) or refuse(symbol)
    wide = [x.data.astype(np.float64) if x.data.dtype.kind == "f" else x.data for x in args]
    values = np.asarray(function(*wide)).astype(interpreter._get_np_dtype(result))
    return interpreter.TensorHandle(values, result.scalar)


@cache
def _libdevice() -> dict[str, Any]:
    special = import_module("scipy.special")
    in_numpy = (
        "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
        "sinh cosh tanh hypot fmod copysign nextafter ldexp signbit isnan isinf isfinite"
    )
    in_scipy = "erf erfc erfcx erfinv erfcinv exp10 j0 j1 y0 y1 jn yn"
    inverses = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    rounded: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    rounded |= {"div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt}
    return {
        **{name: getattr(np, name) for name in in_numpy.split()},
        **{name: getattr(special, name) for name in in_scipy.split()},
        **{f"a{name}": getattr(np, f"arc{name}") for name in inverses},
        **{f"{kind}{name}_rn": function for name, function in rounded.items() for kind in "fd"},
        **dict.fromkeys(("pow", "powi"), np.power),
        **dict.fromkeys(("nearbyint", "llrint", "float2int_rn", "double2int_rn"), np.rint),
        **dict.fromkeys(("round", "llround"), lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0])),
        **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
        "llabs": np.abs,
        "finite": np.isfinite,
        "fdivide": np.divide,
        "scalbn": np.ldexp,
        "fma": lambda x, y, z: x * y + z,
        "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
        "lgamma": special.gammaln,
        "tgamma": special.gamma,
        "normcdf": special.ndtr,
        "normcdfinv": special.ndtri,
        "cyl_bessel_i0": special.i0,
        "cyl_bessel_i1": special.i1,
    }
