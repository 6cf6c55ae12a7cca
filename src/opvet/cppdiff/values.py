"""Compare what `OPVET_RECORD` recorded, with the core's bounds."""

from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array, is_inexact, precision
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance
from opvet.compare.values import Pair, describe
from opvet.cppdiff.observation import READ_BYTES, RecordedValue
from opvet.cppdiff.text import Words, differing_words

_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_SHOWN_NUMBERS = 8


def value_differences(
    label: str, expected: RecordedValue, actual: RecordedValue, names: tuple[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each aspect in which two values differ, with a message."""

    def both(first: object, second: object) -> str:
        return f"{names[0]} {first}, {names[1]} {second}"

    if expected.kind != actual.kind:
        yield "kind", f"{label}: {both(shown(expected), shown(actual))}"
    elif expected.kind in ("name", "text"):
        if not _same_text(expected, actual):
            yield "values", f"{label}: {both(shown(expected), shown(actual))}"
    elif expected.kind == "numbers":
        pair = _common(label, _array(expected), _array(actual))
        wrong = _wrong(pair)
        if expected.shape != actual.shape or (wrong and pair.actual.size <= _SHOWN_NUMBERS):
            yield "values", f"{label}: {both(shown(expected), shown(actual))}"
        elif wrong:
            yield "values", _elements(pair, wrong, names)
    elif expected.kind == "tensor":
        for aspect, first, second in _unlike_aspects(expected, actual):
            yield aspect, f"the {aspect} of {label}: {both(first, second)}"
        pair = Pair(label, _array(actual), _array(expected))
        if expected.type == actual.type and (wrong := _wrong(pair)):
            yield "values", _elements(pair, wrong, names)


def _unlike_aspects(
    expected: RecordedValue, actual: RecordedValue
) -> Iterator[tuple[str, object, object]]:
    if expected.type != actual.type:
        yield "dtype", expected.type, actual.type
    if expected.shape != actual.shape:
        yield "shape", [*expected.shape], [*actual.shape]
    elif _steps(expected) != _steps(actual):
        yield "strides", [*expected.strides], [*actual.strides]
    elif expected.type == actual.type and len(expected.data) != len(actual.data):
        yield "storage", f"{len(expected.data):,} bytes", f"{len(actual.data):,} bytes"


def shown(value: RecordedValue) -> str:
    text = value.data[:READ_BYTES].decode(errors="backslashreplace")
    if value.kind == "tensor":
        return f"a {value.type} tensor of shape {[*value.shape]}"
    if value.kind in ("exception", "refusal"):
        return f"throws {value.type} ({value.message})"
    if value.kind == "numbers":
        numbers = _array(value).ravel()
        listed = ", ".join(map(str, numbers[:_SHOWN_NUMBERS]))
        if numbers.size > _SHOWN_NUMBERS:
            listed += f", ... ({numbers.size:,} in all)"
        return f"[{listed}]" if value.shape else listed
    return text if value.kind == "name" else repr(text[:200])


def _same_text(expected: RecordedValue, actual: RecordedValue) -> bool:
    """A string is exact. Only what `operator<<` printed may hold rounded numbers."""
    if "printed" not in (expected.type, actual.type):
        return expected.data == actual.data
    first, second = (Words(each.data.decode("latin-1")) for each in (expected, actual))
    return first.spacing() == second.spacing() and not differing_words(first.words, second.words)


def _array(value: RecordedValue) -> Array:
    """A dtype that NumPy lacks is compared as its bytes."""
    name = _DTYPES.get(value.type, value.type.lower())
    kind = getattr(ml_dtypes, name, None) or np.sctypeDict.get(name)
    count = int(np.prod(value.shape))
    if isinstance(kind, type) and np.dtype(kind).itemsize * count == len(value.data):
        return np.frombuffer(value.data, kind).reshape(value.shape)
    return np.frombuffer(value.data, np.uint8)


def _common(label: str, expected: Array, actual: Array) -> Pair:
    """Libraries return the same number in different C++ types, so only its value counts."""
    sides = actual, expected
    if not any(is_inexact(each.dtype) for each in sides):
        if actual.dtype != expected.dtype and any((each < 0).any() for each in sides):
            return Pair(label, actual.astype(np.float64), expected.astype(np.float64))
        return Pair(label, actual.astype(expected.dtype), expected)
    with np.errstate(all="ignore"):
        # item<double>() of a float32 tensor is no more exact for having been widened.
        widened = all(np.array_equal(x.astype(np.float32), x, equal_nan=True) for x in sides)
        whole = all(np.array_equal(np.round(each), each) for each in sides)
        single = any(each.dtype == np.float32 for each in sides) or (widened and not whole)
        overflows = any((np.isinf(x.astype(np.float32)) != np.isinf(x)).any() for x in sides)
        dtype = np.float32 if single and not overflows else np.float64
        return Pair(label, actual.astype(dtype), expected.astype(dtype))


def _wrong(pair: Pair) -> Wrong | None:
    if pair.actual.shape != pair.expected.shape:
        return None
    with np.errstate(all="ignore"):
        if not is_inexact(pair.actual.dtype):
            return scan(pair.actual, pair.expected, Bound())
        model = ErrorModel(precision(pair.actual.dtype))
        outcome = derive_tolerance(pair.actual, pair.expected, model)
    return outcome if isinstance(outcome, Wrong) else None


def _elements(pair: Pair, wrong: Wrong, names: tuple[str, str]) -> str:
    first, second = (name.replace("{", "{{").replace("}", "}}") for name in names)
    headline = "values differ"
    if not pair.name.isidentifier():  # It would be repeated for every element shown.
        headline, pair = f"{pair.name}: {headline}", replace(pair, name="result")
    with np.errstate(all="ignore"):
        return describe(headline, pair, wrong, f"{second} {{}}, {first} {{}}")


def _steps(value: RecordedValue) -> list[int]:
    """Return the strides that matter, which are those of axes with more than one element."""
    pairs = zip(value.shape, value.strides, strict=False)
    return [stride for size, stride in pairs if size > 1] if all(value.shape) else []
