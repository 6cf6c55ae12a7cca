"""The mutants of an operator's values and gradients, as functions of NumPy arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from opvet.call.recorded import Arrays, Attribute, RecordedCall
from opvet.compare.precision import Array, category, is_inexact, precision, typical, widen
from opvet.frameworks.protocol import Function, Tensor

VECTOR = 16
"""Elements in a vector loop's step, as for float32 under AVX-512."""

# The significant bits of the next narrower type: float32, float16, bfloat16, float8.
_NARROWER_BITS = (24, 11, 8, 4)
# A scale error is this large, or as many roundings of a narrow type. docs/audit.md states them.
_VALUE_ERROR, _GRADIENT_ERROR, _ROUNDINGS = 1e-3, 1e-2, 8
# These shares of an array, from the golden ratio, fall in step with no row length.
_INNER, _OTHER = 0.618, 0.382


class Mutant(NamedTuple):
    kind: str
    part: str = ""
    """The input, attribute or output that it concerns. By default it is the first output."""
    start: int = 0
    """The first element that a `garbage` mutant spoils."""

    @property
    def name(self) -> str:
        return f"{self.kind}[{self.part}]" if self.part else self.kind

    @property
    def words(self) -> str:
        text = _WORDS[self.kind].format(self.part)
        return f"{text} in {self.part}" if self.part and self.kind in _IN_ARRAY else text

    @property
    def in_gradient(self) -> bool:
        return self.kind.startswith(("gradient", "cotangent"))

    def in_gradient_of(self, name: str) -> bool:
        return self.in_gradient and self.part == name

    @property
    def reruns(self) -> bool:
        """Whether it changes what the operator is given, and with that every output."""
        return self.kind in ("swapped-operands", "ignored-input", "ignored-attribute")


def value_mutants(recorded: RecordedCall, outputs: Arrays) -> Iterator[Mutant]:
    """The mutants that may apply to a call. Some of them may be equivalent."""
    operands = list(dict.fromkeys(recorded.names[at] for at in recorded.operands()))
    yield from (Mutant(kind) for kind in _IN_ARRAY if kind != "garbage")
    yield from (Mutant("copied-input", name) for name in operands)
    yield from (Mutant("ignored-input", name) for name in operands)
    yield Mutant("swapped-operands")
    yield from (Mutant("ignored-attribute", name) for name in recorded.attributes)
    for name in list(recorded.groups(outputs))[1:]:
        yield from (Mutant("zeros", name), Mutant("one-element", name))


def gradient_mutants(names: Sequence[str]) -> Iterator[Mutant]:
    for name in dict.fromkeys(names):
        yield from (Mutant(kind, name) for kind in _IN_GRADIENT if kind != "gradient-garbage")


def targeted(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> Arrays:
    """The outputs that a mutant in values falls on."""
    groups = recorded.groups(outputs)
    main = next(iter(groups), "")
    names = groups.get(mutant.part or main if mutant.kind in _IN_ARRAY else main, [])
    numeric = [name for name in names if category(outputs[name].dtype) != "other"]
    return {name: outputs[name] for name in numeric if outputs[name].size}


@np.errstate(all="ignore")
def wrong_values(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> Arrays:
    """What the mutant gives in place of some of `outputs`."""
    if mutant.reruns:
        if not (altered := altered_call(mutant, recorded, recorded.call.inputs)):
            return {}
        call = replace(recorded.call, function=altered[0], inputs=altered[1])
        try:
            wrong = replace(recorded, call=call).run()
        except Exception:  # The operator refuses such arguments, so no test is needed to tell.
            return {}
        return {name: array for name, array in wrong.items() if name in outputs}
    chosen = targeted(mutant, recorded, outputs)
    if mutant.kind != "copied-input":
        return {name: _IN_ARRAY[mutant.kind](out, mutant.start) for name, out in chosen.items()}
    named = [at for at in recorded.operands() if recorded.names[at] == mutant.part]
    return {
        name: source.reshape(out.shape).astype(out.dtype)
        for name, out in chosen.items()
        for source in (recorded.call.inputs[at] for at in named[:1])
        if source.size == out.size and category(source.dtype) == category(out.dtype)
    }


@np.errstate(all="ignore")
def wrong_gradient(mutant: Mutant, gradient: Array) -> Array:
    """For `cotangent-ignored`, `gradient` is the cotangent."""
    if mutant.kind == "cotangent-ignored":
        return np.ones_like(gradient)
    return _IN_GRADIENT[mutant.kind](gradient, mutant.start) if gradient.size else gradient


def is_default(attribute: Attribute) -> bool:
    try:
        return bool(np.array_equal(attribute.value, attribute.ignored))
    except (ValueError, TypeError):
        return False


def altered_call(
    mutant: Mutant, recorded: RecordedCall, inputs: Sequence[Tensor]
) -> tuple[Function, list[Tensor]] | None:
    """The function and inputs of a mutant that reruns, or None if it leaves this call alone."""
    function, altered, operands = recorded.call.function, list(inputs), recorded.operands()
    if mutant.kind == "ignored-attribute":
        attribute = recorded.attributes.get(mutant.part)
        if attribute is None or is_default(attribute) or not recorded.with_attribute:
            return None
        return recorded.with_attribute(mutant.part, attribute.ignored), altered
    if mutant.kind == "ignored-input":
        ignored = [at for at in operands if recorded.names[at] == mutant.part]
        for at in ignored:
            altered[at] = np.zeros(inputs[at].shape, inputs[at].dtype)
        return (function, altered) if ignored else None
    for one, other in combinations(operands, 2):
        if (inputs[one].shape, inputs[one].dtype) == (inputs[other].shape, inputs[other].dtype):
            altered[one], altered[other] = inputs[other], inputs[one]
            return function, altered
    return None


def _zeroed(array: Array, start: int, stop: int | None = None) -> Array:
    wrong = array.copy(order="C")
    wrong.reshape(-1)[start:stop] = 0
    return wrong


def _moved(array: Array, places: slice, reach: float = 0.25) -> Array:
    """Move floats by a share of their size or of a typical one, and integers by one."""
    wrong = array.copy(order="C")
    part = wrong.reshape(-1)[places]
    if not is_inexact(array.dtype):
        part[:] = part ^ np.ones((), array.dtype)
        return wrong
    values = widen(part)
    step = reach * np.maximum(np.abs(values), typical(array) or 1.0)
    part[:] = np.where(np.isfinite(values), values + step, 1)
    return wrong


def _element(share: float) -> Callable[[Array, int], Array]:
    def change(array: Array, _: int) -> Array:
        place = min(int(share * array.size), array.size - 1)
        is_repeat = array.size == 1 and share != _INNER  # A scalar has one such mutant, not three.
        return array if is_repeat else _moved(array, slice(place, place + 1))

    return change


def _garbage(array: Array, start: int) -> Array:
    return _moved(array, slice(start, None), 1000)


def _scaled(array: Array, error: float, roundings: int) -> Array:
    if not is_inexact(array.dtype):
        return array
    factor = 1 + max(error, roundings * precision(array.dtype).eps)
    return np.asarray(widen(array) * factor).astype(array.dtype)


def _coarsened(array: Array, _: int) -> Array:
    if not is_inexact(array.dtype):
        return array
    bits = next((each for each in _NARROWER_BITS if 2.0**-each > precision(array.dtype).eps), 1)
    values = widen(array).reshape(-1)
    fractions, exponents = np.frexp(values.view(np.float64))
    rounded = np.ldexp(np.round(np.ldexp(fractions, bits)), exponents - bits)
    return np.asarray(rounded.view(values.dtype).reshape(array.shape).astype(array.dtype))


def _transposed(array: Array, _: int) -> Array:
    return array.swapaxes(-1, -2).reshape(array.shape) if array.ndim > 1 else array


def _with_nan(array: Array, _: int) -> Array:
    wrong = array.copy(order="C")
    if is_inexact(array.dtype):
        wrong.flat[int(_OTHER * array.size)] = np.nan
    return wrong


_IN_ARRAY: dict[str, Callable[[Array, int], Array]] = {
    "zeros": lambda array, _: _zeroed(array, 0),
    "dropped-tail": lambda array, _: _zeroed(array, array.size // VECTOR * VECTOR or array.size),
    "skipped-tile": lambda array, _: _zeroed(array, array.size // 2, array.size * 3 // 4),
    "first-element": _element(0),
    "one-element": _element(_INNER),
    "last-element": _element(1),
    "scaled": lambda array, _: _scaled(array, _VALUE_ERROR, _ROUNDINGS),
    "lower-precision": _coarsened,
    "transposed": _transposed,
    "shifted": lambda array, _: np.roll(array, 1),
    "nan": _with_nan,
    "garbage": _garbage,
}
_IN_GRADIENT: dict[str, Callable[[Array, int], Array]] = {
    "gradient-zero": lambda array, _: np.zeros_like(array),
    "gradient-scaled": lambda array, _: _scaled(array, _GRADIENT_ERROR, 2 * _ROUNDINGS),
    "gradient-element": _element(_INNER),
    "gradient-garbage": _garbage,
}
_WORDS = {
    "zeros": "zeros",
    "dropped-tail": "a dropped tail",
    "skipped-tile": "a skipped tile",
    "first-element": "a wrong first element",
    "one-element": "one wrong element",
    "last-element": "a wrong last element",
    "scaled": "a small scale error",
    "lower-precision": "lower precision",
    "transposed": "a transposed result",
    "shifted": "a result shifted by one element",
    "nan": "a NaN",
    "copied-input": "{} copied through",
    "ignored-input": "{} read as zeros",
    "swapped-operands": "swapped operands",
    "ignored-attribute": "an ignored {}",
    "gradient-zero": "a zero gradient for {}",
    "gradient-scaled": "a scaled gradient for {}",
    "gradient-element": "one wrong element in the gradient for {}",
    "cotangent-ignored": "a backward that ignores its cotangent",
}
