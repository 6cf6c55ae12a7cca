"""Define the mutants of an operator that is called from Python, as functions of NumPy arrays.

`changes.py` has those that only change an array, which tests in C++ get too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from opvet.audit.changes import (
    GARBAGE,
    IN_FURTHER_OUTPUTS,
    IN_GRADIENTS,
    IN_VALUES,
    PLAINLY_WRONG,
)
from opvet.call.recorded import Arrays, Attribute, RecordedCall
from opvet.compare.precision import Array, category, is_inexact, widen
from opvet.frameworks.protocol import Function, Tensor
from opvet.frameworks.spelling import PACKAGES, package_of

BLOCK = 1024
"""A CUDA block has at most this many threads, which often limits a kernel's rows."""
LARGE = 100
"""The exponential of a larger number overflows float32."""

# Each of these mutants is wrong only where some input has this property.
TRIGGERS: dict[str, Callable[[Array], bool]] = {
    "ignored-strides": lambda array: not array.flags.c_contiguous,
    "long-rows": lambda array: array.shape[-1:] > (BLOCK,),
    "large-values": lambda array: (
        is_inexact(array.dtype) and bool((abs(widen(array)) > LARGE).any())
    ),
}
_WORDS = {
    "transposed": "a transposed result",
    "copied-input": "{} copied through",
    "ignored-input": "{} read as zeros",
    "ignored-factor": "{} read as ones",
    "swapped-operands": "swapped operands",
    "ignored-attribute": "an ignored {}",
    "ignored-strides": "an input read as if it were contiguous",
    "long-rows": f"wrong values in rows of over {BLOCK:,} elements",
    "large-values": f"wrong values for inputs beyond {LARGE}",
    "overwritten-input": "a write to {}",
    "cotangent-ignored": "a backward that ignores its cotangent",
    "cotangent-strides": "a backward that reads its cotangent as if it were contiguous",
}


class Mutant(NamedTuple):
    kind: str
    part: str = ""
    """This names the input, attribute or output concerned. The default is the first output."""
    start: int = 0
    """A `garbage` mutant spoils the elements from this index on."""

    @property
    def name(self) -> str:
        return f"{self.kind}[{self.part}]" if self.part else self.kind

    @property
    def words(self) -> str:
        if self.kind in IN_GRADIENTS:
            return f"{IN_GRADIENTS[self.kind].words} for {self.part}"
        if self.kind in IN_VALUES:
            return IN_VALUES[self.kind].words + (f" in {self.part}" if self.part else "")
        return _WORDS[self.kind].format(self.part)

    @property
    def in_cotangent(self) -> bool:
        return self.kind.startswith("cotangent")

    @property
    def in_gradient(self) -> bool:
        return self.in_cotangent or self.kind.startswith("gradient")

    def in_gradient_of(self, name: str) -> bool:
        return self.in_gradient and self.part == name

    @property
    def output(self) -> str:
        """This names the output that the mutant changes, if that is not the first."""
        return self.part if self.kind in (*IN_VALUES, "garbage") else ""

    @property
    def route(self) -> tuple[str, str]:
        """Mutants with the same route pass the same tensors through the same wrappers."""
        if self.in_gradient:
            return "gradient", self.part
        return "values" if self.kind in (*IN_VALUES, "transposed") else self.kind, self.part

    @property
    def reruns(self) -> bool:
        """This is true if the mutant changes the operator's arguments, and so every output."""
        kinds = "swapped-operands", "ignored-input", "ignored-factor", "ignored-attribute"
        return self.kind in kinds


def is_of_a_framework(recorded: RecordedCall) -> bool:
    """Tell whether a call takes a framework's tensors, which may have any layout and shape."""
    return package_of(recorded.call.framework) in PACKAGES


def value_mutants(recorded: RecordedCall, outputs: Arrays) -> Iterator[Mutant]:
    """Yield the mutants that may apply to a call. Some of them may be equivalent."""
    operands = list(dict.fromkeys(recorded.names[at] for at in recorded.operands()))
    yield from (Mutant(kind) for kind in (*IN_VALUES, "transposed"))
    yield from (Mutant("copied-input", name) for name in operands)
    yield from (Mutant("ignored-input", name) for name in operands)
    yield from (Mutant("ignored-factor", name) for name in operands[1:])
    yield Mutant("swapped-operands")
    yield from (Mutant("ignored-attribute", name) for name in recorded.attributes)
    for name in list(recorded.groups(outputs))[1:]:
        yield from (Mutant(kind, name) for kind in IN_FURTHER_OUTPUTS)
    if is_of_a_framework(recorded):
        has_strides = recorded.call.framework.has_strides
        yield from (Mutant(kind) for kind in TRIGGERS if has_strides or "strides" not in kind)


def gradient_mutants(names: Sequence[str]) -> Iterator[Mutant]:
    return (Mutant(kind, name) for name in dict.fromkeys(names) for kind in IN_GRADIENTS)


def targeted(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> Arrays:
    """Return the outputs that a mutant of values changes."""
    groups = recorded.groups(outputs)
    names = groups.get(mutant.output or next(iter(groups), ""), [])
    numeric = [name for name in names if category(outputs[name].dtype) != "other"]
    return {name: outputs[name] for name in numeric if outputs[name].size}


@np.errstate(all="ignore")
def wrong_values(mutant: Mutant, recorded: RecordedCall, outputs: Arrays) -> Arrays:
    """Return what the mutant gives in place of some of `outputs`."""
    inputs = recorded.call.inputs
    if mutant.reruns:
        if not (altered := altered_call(mutant, recorded, inputs)):
            return {}
        call = replace(recorded.call, function=altered[0], inputs=altered[1])
        try:
            wrong = replace(recorded, call=call).run()
        except Exception:  # The operator refuses such arguments, so no test is needed to tell.
            return {}
        return {name: array for name, array in wrong.items() if name in outputs}
    chosen, trigger = targeted(mutant, recorded, outputs), TRIGGERS.get(mutant.kind)
    if trigger and not any(trigger(inputs[at]) for at in recorded.operands()):
        return {}
    if mutant.kind != "copied-input":
        return {name: _changed(mutant, out) for name, out in chosen.items()}
    named = [at for at in recorded.operands() if recorded.names[at] == mutant.part]
    return {
        name: source.reshape(out.shape).astype(out.dtype)
        for name, out in chosen.items()
        for source in (inputs[at] for at in named[:1])
        if source.size == out.size and category(source.dtype) == category(out.dtype)
    }


@np.errstate(all="ignore")
def wrong_gradient(mutant: Mutant, gradient: Array) -> Array:
    """Return a mutated gradient, or a mutated cotangent if that is what the mutant changes."""
    if mutant.kind == "cotangent-ignored":
        return np.ones_like(gradient)
    is_spared = not gradient.size or (mutant.in_cotangent and gradient.flags.c_contiguous)
    return gradient if is_spared else _changed(mutant, gradient)


def is_default(attribute: Attribute) -> bool:
    try:
        return bool(np.array_equal(attribute.value, attribute.ignored))
    except (ValueError, TypeError):
        return False


def altered_call(
    mutant: Mutant, recorded: RecordedCall, inputs: Sequence[Tensor]
) -> tuple[Function, list[Tensor]] | None:
    """Return the function and inputs that a mutant reruns, or None if it spares this call."""
    function, altered, operands = recorded.call.function, list(inputs), recorded.operands()
    if mutant.kind == "ignored-attribute":
        attribute = recorded.attributes.get(mutant.part)
        if attribute is None or is_default(attribute) or not recorded.with_attribute:
            return None
        return recorded.with_attribute(mutant.part, attribute.ignored), altered
    if mutant.kind in ("ignored-input", "ignored-factor"):
        ignored = [at for at in operands if recorded.names[at] == mutant.part]
        for at in ignored:
            altered[at] = np.full(inputs[at].shape, "factor" in mutant.kind, inputs[at].dtype)
        return (function, altered) if ignored else None
    for one, other in combinations(operands, 2):
        if (inputs[one].shape, inputs[one].dtype) == (inputs[other].shape, inputs[other].dtype):
            altered[one], altered[other] = inputs[other], inputs[one]
            return function, altered
    return None


def _changed(mutant: Mutant, array: Array) -> Array:
    if mutant.kind == "transposed":
        return array.swapaxes(-1, -2).reshape(array.shape) if array.ndim > 1 else array
    if mutant.kind.endswith("garbage"):
        return GARBAGE.applied(array, slice(mutant.start, None))
    return (IN_VALUES | IN_GRADIENTS).get(mutant.kind, PLAINLY_WRONG).applied(array)
