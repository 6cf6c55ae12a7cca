"""Check a call's arguments against the function's parameters, since C would accept anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from opvet.compare.patterns import element_text, shape_text
from opvet.compare.precision import Array, DType, category, is_inexact, precision
from opvet.findings import UsageError
from opvet.frameworks import framework_of
from opvet.native.arguments import Buffer
from opvet.native.convention import Frame, frame_of
from opvet.native.prototype import CParameter

_UNKNOWN = CParameter("", "other", None)
# A number converts to any category that comes later.
_CATEGORIES = ("bool", "integer", "floating", "complex")


@dataclass(frozen=True)
class Named:
    """This pairs a buffer with the position and the name by which messages refer to it."""

    buffer: Buffer
    position: int
    name: str

    @property
    def title(self) -> str:
        return f"argument {self.position} ({self.buffer.dtype}, {shape_text(self.buffer.shape)})"

    def element(self, place: int) -> str:
        return element_text(self.name, self.buffer.shape, place)


def bind(
    function: str, parameters: Sequence[CParameter] | None, arguments: Sequence[Any]
) -> tuple[list[Named], Frame]:
    if parameters is not None and len(parameters) != len(arguments):
        listed = ", ".join(each.name or "?" for each in parameters)
        raise UsageError(
            f"{function}({listed}) takes {len(parameters)} arguments, not {len(arguments)}."
        )
    buffers, passed, names = [], [], argument_names(parameters, arguments)
    for position, argument in enumerate(arguments):
        parameter = parameters[position] if parameters else _UNKNOWN
        try:
            passed.append(_passed(argument, parameter))
        except UsageError as error:
            name = f" ({parameter.name})" if parameter.name else ""
            raise UsageError(f"Argument {position}{name} of {function} {error}") from None
        if isinstance(argument, Buffer):
            buffers.append(Named(argument, position, names[position]))
    return buffers, frame_of(passed)


def argument_names(parameters: Sequence[CParameter] | None, arguments: Sequence[Any]) -> list[str]:
    """Name each argument for messages, so that no two names are the same."""
    names: list[str] = []
    for position, argument in enumerate(arguments):
        declared = parameters[position].name if parameters and position < len(parameters) else ""
        name = (argument.name if isinstance(argument, Buffer) else "") or declared
        names.append(name if name and name not in names else f"arg{position}")
    return names


def _passed(argument: Any, parameter: CParameter) -> Buffer | Array:
    if isinstance(argument, Buffer):
        if parameter.form == "number":
            raise UsageError(f"is a number ({parameter.dtype}), but was given a buffer.")
        if parameter.dtype is not None and _misread(argument.dtype, parameter.dtype):
            raise UsageError(f"points to {parameter.dtype}, but was given {argument.dtype}.")
        return argument
    if argument is None and parameter.form != "number":
        return np.zeros((), np.uintp)
    if not isinstance(argument, Number | np.generic):
        found = "a bare array" if framework_of(argument) else f"a {type(argument).__name__}"
        raise UsageError(
            f"is {found}. Give an array as In(x), InOut(x) or Out(shape, dtype), "
            "and a number as a scalar such as np.int64(n)."
        )
    scalar = np.asarray(argument)
    if category(scalar.dtype) == "other":
        raise UsageError(f"is {argument!r}, which no C type holds.")
    if parameter.form == "pointer":
        raise UsageError("is a pointer, but was given a number. Use In, Out, InOut or None.")
    if parameter.dtype is not None:
        return _converted(scalar, parameter.dtype)
    if not isinstance(argument, np.generic | bool):
        raise UsageError(
            f"is a Python {type(argument).__name__}, and its C type cannot be read from the "
            "library. Pass a NumPy scalar of that type, such as np.int32(n) or np.float32(a)."
        )
    return scalar if parameter is _UNKNOWN or not _is_storage(scalar.dtype) else _bits(scalar)


def _misread(given: DType, declared: DType) -> bool:
    """Tell whether a dtype is surely a mistake. Bytes and integer words may carry other types."""
    if given.itemsize == 1 or category(given) == "other":
        return False
    if category(declared) in ("floating", "complex"):
        return not is_inexact(given) or precision(given) != precision(declared)
    is_integer = category(given) == category(declared) == "integer"
    return is_integer and declared.itemsize not in (1, given.itemsize)


def _converted(scalar: Array, declared: DType) -> Array:
    """Convert a scalar as a C call would, but refuse if that loses its value."""
    given, wanted = category(scalar.dtype), category(declared)
    if wanted == "integer" and _is_storage(scalar.dtype) and declared.itemsize == scalar.itemsize:
        return _bits(scalar).view(declared)
    whole = given in _CATEGORIES[:2] and wanted in _CATEGORIES[:2]
    if whole and int(scalar.astype(declared)) != int(scalar):
        raise UsageError(f"is {declared}, which cannot hold {scalar}.")
    if not whole and _CATEGORIES.index(given) > _CATEGORIES.index(wanted):
        raise UsageError(f"is {declared}, but was given {scalar} ({scalar.dtype}).")
    return scalar.astype(declared)


def _is_storage(dtype: DType) -> bool:
    """Tell whether this is a narrow float, which most kernels keep in an integer or a struct."""
    return category(dtype) == "floating" and dtype.itemsize < 4


def _bits(scalar: Array) -> Array:
    return scalar.view(f"u{scalar.itemsize}")
