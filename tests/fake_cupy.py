"""As much of CuPy as opvet uses, on the CPU, and as strict: it never mixes with NumPy's arrays."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

downloads = []


def _inside(value, strict=True):
    if isinstance(value, Remote):
        return value.array
    if isinstance(value, list | tuple):
        return type(value)(_inside(each, strict) for each in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("a NumPy array met one on the device")
    return value


def _call(function, args, options, strict=True):
    if "initial" in options or function is np.full:
        raise TypeError("CuPy refuses these keywords")
    options = {key: _inside(value, strict) for key, value in options.items()}
    return _outside(function(*_inside(args, strict), **options))


def _outside(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_outside, value))
    return Remote.of(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class Remote(NDArrayOperatorsMixin):
    def __init__(self, shape, dtype, memory, strides):
        self.array = np.lib.stride_tricks.as_strided(memory, shape, strides)

    @classmethod
    def of(cls, array):
        remote = object.__new__(cls)
        remote.array = array
        return remote

    def get(self):
        downloads.append(self.size)
        return self.array.copy()

    @property
    def data(self):
        return self.array

    @property
    def flat(self):
        return Remote.of(self.array.flat)

    def __array__(self, *_, **__):
        raise TypeError("no implicit conversion to a NumPy array")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _call(getattr(ufunc, method), args, options)

    def __array_function__(self, function, _, args, options):
        return _call(function, args, options, strict=function is not np.asarray)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.array, name)
        if not callable(found):
            return _outside(found)
        return lambda *args, **options: _call(found, args, options)

    def __getitem__(self, index):
        return _outside(self.array[_inside(index, False)])

    def __setitem__(self, index, value):
        self.array[_inside(index, False)] = _inside(value)

    def __iter__(self):
        return map(_outside, self.array)

    def __len__(self):
        return len(self.array)

    def __bool__(self):
        return bool(self.array)

    def __float__(self):
        return float(self.array)

    def __int__(self):
        return int(self.array)

    def __format__(self, spec):
        return format(self.array, spec)


class Device(nullcontext):
    def synchronize(self):
        pass


from_dlpack = Remote.of
cuda = SimpleNamespace(
    Device=Device,
    using_allocator=nullcontext,
    PythonFunctionAllocator=lambda *_: SimpleNamespace(malloc=None),
)
