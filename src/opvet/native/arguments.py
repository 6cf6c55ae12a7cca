"""Describe the buffers of a kernel call, and what the kernel may do with each."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from opvet.call import hooks
from opvet.compare.precision import Array, DType
from opvet.findings import UsageError
from opvet.frameworks import framework_of


class Buffer:
    """The kernel gets a pointer to a private copy in C order. `name` is for messages."""

    shape: tuple[int, ...]
    dtype: DType
    name: str | None
    values: Array | None
    """It holds these before the call. They may be the user's memory, so nothing writes to them."""
    is_output: bool


class _Filled(Buffer):
    values: Array

    def __init__(self, values: Any, *, name: str | None = None) -> None:
        framework = framework_of(values)
        if framework is None:
            raise UsageError(
                f"{type(self).__name__} takes an array or a tensor, whose dtype says what C type "
                f"the kernel reads, not a {type(values).__name__}. Use np.array(values, dtype)."
            )
        self.values = framework.to_numpy(values)
        self.shape, self.dtype, self.name = self.values.shape, _c_type(self.values.dtype), name


class In(_Filled):
    """The kernel may only read this array."""

    is_output = False


class InOut(_Filled):
    """The kernel may update a copy of this array, and the call returns that copy."""

    is_output = True


class Out(Buffer):
    """The kernel must write this array in full, whatever it held before."""

    values, is_output = None, True

    def __init__(self, shape: int | Sequence[int], dtype: Any, *, name: str | None = None) -> None:
        sizes: list[Any] = list(shape) if isinstance(shape, Sequence) else [shape]
        if not all(isinstance(size, Integral) and int(size) >= 0 for size in sizes):
            raise UsageError(f"Out takes a shape and a dtype, and {shape!r} is not a shape.")
        try:
            known = np.dtype(dtype)
        except TypeError:
            raise UsageError(f"Out takes a NumPy dtype, such as np.float32, not {dtype}.") from None
        self.shape, self.dtype, self.name = tuple(map(int, sizes)), _c_type(known), name


def launched(
    title: str, names: list[str], arguments: Sequence[Any], launch: Callable[..., list[Array]]
) -> list[Array]:
    """Launch a kernel through the hook, which sees a function from named inputs to outputs."""
    __tracebackhide__ = True
    if hooks.current() is hooks.UNHOOKED:
        return launch(arguments)
    named = dict(zip(names, arguments, strict=False))
    outputs = [name for name, each in named.items() if isinstance(each, Buffer) and each.is_output]

    def run(**given: Any) -> dict[str, Array]:
        __tracebackhide__ = True
        passed = [_refilled(each, given.get(name, each)) for name, each in named.items()]
        return dict(zip(outputs, launch(passed), strict=True))

    inputs = {
        name: each.values if isinstance(each, Buffer) else each
        for name, each in named.items()
        if not isinstance(each, Out)
    }
    return list(hooks.current().operator(title, run, (), inputs).values())


def _refilled(argument: Any, value: Any) -> Any:
    return type(argument)(value, name=argument.name) if isinstance(argument, _Filled) else value


def returned(outputs: Sequence[Array]) -> Any:
    """Return a call's only output, or else a tuple of them in the order of the arguments."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _c_type(dtype: DType) -> DType:
    if dtype.hasobject or not dtype.itemsize:
        raise UsageError(f"A kernel cannot be given an array of dtype {dtype}; pass numbers.")
    return dtype if dtype.isnative else dtype.newbyteorder("=")
