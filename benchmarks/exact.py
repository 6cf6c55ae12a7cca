"""The catalogue's references in arbitrary precision, sharing no arithmetic with NumPy or SciPy."""

import inspect
from functools import reduce
from itertools import accumulate
from typing import ClassVar

import mpmath as mp
import numpy as np

from opvet.catalog import definitions

mp.mp.dps = 150


def real(function):
    """Elementwise, with NaN for NaN and outside the real domain."""

    def one(*values):
        if any(map(mp.isnan, values)):
            return mp.nan
        try:
            result = function(*map(mp.mpmathify, values))
        except (ValueError, ZeroDivisionError):
            return mp.nan
        return mp.nan if isinstance(result, mp.mpc) and result.imag else mp.re(result)

    return lambda *arrays: np.asarray(np.frompyfunc(one, len(arrays), 1)(*arrays), object)


def logaddexp(a, b):
    high, low = max(a, b), min(a, b)
    return high if mp.isinf(high) or mp.isinf(low) else high + mp.log1p(mp.exp(low - high))


def ndtr(x):
    return mp.mpf(x > 0) if mp.isinf(x) else mp.erfc(-x / mp.sqrt(2)) / 2


def xlogy(x, y):
    return x * mp.log(y) if x else mp.mpf(0)


class Binary:
    """A function of two numbers, with a ufunc's methods."""

    def __init__(self, function):
        self.each = real(function)

    def __call__(self, a, b):
        return self.each(a, b)

    def reduce(self, array, axis):
        return reduce(self.each, np.moveaxis(array, axis, 0))

    def accumulate(self, array):
        return np.array([np.asarray(each)[()] for each in accumulate(array, self.each)], object)

    def at(self, into, index, source):
        for place, value in zip(index, source, strict=True):
            into[place] = self.each(into[place], value)[()]


class Numbers(np.ndarray):
    """Whose extremes are NaN if any element is."""

    def max(self, axis=None, **options):
        return Exact.max(self, axis, **options)

    def min(self, axis=None, **options):
        return -Exact.max(-self, axis, **options)


class Namespace(type):
    def __getattr__(cls, name):
        if name in cls.borrowed:
            return real(getattr(mp, cls.borrowed[name]))
        return getattr(np, name)


class Exact(metaclass=Namespace):
    """Stands in for `np`. What only moves or adds up elements is NumPy's own."""

    same = "exp expm1 log log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil sign"
    borrowed = {name: name for name in same.split()} | {"sinc": "sincpi"}
    borrowed |= {f"arc{name}": f"a{name}" for name in same.split()[7:13]} | {"arctan2": "atan2"}
    pi = mp.pi
    maximum, minimum, logaddexp = Binary(max), Binary(min), Binary(logaddexp)
    add, multiply = Binary(mp.fadd), Binary(mp.fmul)
    hypot = real(lambda x, y: mp.sqrt(x * x + y * y))
    log2, exp2 = real(lambda x: mp.log(x, 2)), real(lambda x: 2**x)
    logaddexp2 = real(lambda x, y: logaddexp(x * mp.ln2, y * mp.ln2) / mp.ln2)
    clip = real(lambda x, low, high: min(max(x, low), high))
    remainder = real(lambda x, y: x - y * mp.floor(x / y))
    trunc = real(lambda x: mp.sign(x) * mp.floor(abs(x)))

    def max(array, axis=None, keepdims=False, initial=None):
        array = np.asarray(array)
        top = Exact.maximum.reduce(
            array.ravel() if axis is None else np.atleast_1d(array), axis or 0
        )
        return np.expand_dims(top, axis) if keepdims else top

    def asarray(array):
        return np.asarray(array).view(Numbers)

    def var(array, axis, ddof):
        centred = array - array.mean(axis, keepdims=True)
        return (centred * centred).sum(axis) / (array.shape[axis] - ddof)

    def std(array, axis, ddof):
        return Exact.sqrt(Exact.var(array, axis, ddof))

    def cumprod(array):
        return Exact.multiply.accumulate(array)

    class linalg:
        def det(array):
            return mp.det(mp.matrix(array.tolist()))

        def inv(array):
            return np.array(mp.inverse(mp.matrix(array.tolist())).tolist(), object)


class Special(metaclass=Namespace):
    """Stands in for `scipy.special`."""

    borrowed: ClassVar = {name: name for name in ("erf", "erfc", "erfinv", "gamma", "digamma")}
    expit = real(lambda x: 1 / (1 + mp.exp(-x)))
    logit = real(lambda x: mp.log(x / (1 - x)))
    gammaln = real(lambda x: mp.re(mp.loggamma(x)))
    polygamma = real(lambda n, x: 0 if x == mp.inf else mp.psi(int(n), x))
    i0, i1 = real(lambda x: mp.besseli(0, x)), real(lambda x: mp.besseli(1, x))
    i0e = real(lambda x: mp.besseli(0, x) * mp.exp(-abs(x)))
    i1e = real(lambda x: mp.besseli(1, x) * mp.exp(-abs(x)))
    j0, j1, y0 = real(mp.j0), real(mp.j1), real(lambda x: mp.bessely(0, x))
    erfcx = real(lambda x: mp.erfc(x) * mp.exp(x * x))
    log_ndtr = real(lambda x: mp.log(ndtr(x)))
    ndtri = real(lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1))
    entr, rel_entr = real(lambda x: -xlogy(x, x)), real(lambda x, y: xlogy(x, x / y))
    xlog1py = real(lambda x, y: xlogy(x, 1 + y))
    ndtr, xlogy = real(ndtr), real(xlogy)
    betaln = real(lambda x, y: -mp.inf if mp.inf in (x, y) else mp.log(mp.beta(x, y)))
    gammainc = real(lambda a, x: mp.gammainc(a, 0, x, regularized=True))


def exact_reference(entry):
    source = inspect.getsource(definitions).replace("import numpy as np\n", "")
    scope = {"np": Exact}
    exec(source, scope)
    defs = type("Definitions", (), {name: each for name, each in scope.items() if callable(each)})
    text = f"lambda {', '.join(entry.example)}: ({entry.ref})"
    return eval(text, {"np": Exact, "sp": Special, "defs": defs})


def exact_inputs(arrays):
    """Floats become mpmath's numbers. Integers become Python's, unless they index floats."""
    if all(array.dtype.kind in "iub" for array in arrays):
        return [array.astype(object) for array in arrays]
    convert = np.frompyfunc(mp.mpf, 1, 1)
    return [
        array
        if array.dtype.kind in "iub"
        else np.asarray(convert(array.astype(float)), object).view(Numbers)
        for array in arrays
    ]
