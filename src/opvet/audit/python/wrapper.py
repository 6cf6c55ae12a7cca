"""Mutate a Python function, whichever framework's tensors it takes."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from types import MethodType
from typing import Any

from opvet.audit.mutants import Arrays, RecordedCall, altered_call
from opvet.audit.python.hooks import hooks_of, is_tracer, when_known
from opvet.audit.python.injector import INJECTOR, Effect
from opvet.audit.python.invocation import Invocation, results_of, with_results
from opvet.compare.precision import Array
from opvet.frameworks.protocol import Tensor


class Wrapper:
    """Stands in for an operator, and behaves like it until a mutant is switched on."""

    def __init__(self, function: Callable[..., Any], subject: str) -> None:
        self.__wrapped__, self._subject = function, subject

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return call_operator(self._subject, self.__wrapped__, args, keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and inspect.isfunction(self.__wrapped__)
        return MethodType(self, instance) if binds else self

    def __getitem__(self, grid: Any) -> "Wrapper":
        """Triton's `kernel[grid](...)`."""
        kernel: Any = self.__wrapped__
        innermost = kernel
        while hasattr(innermost, "fn"):  # Triton's decorators each keep there what they wrap.
            innermost = innermost.fn

        @wraps(inspect.unwrap(innermost))
        def launch(*args: Any, **keywords: Any) -> Any:
            return kernel[grid](*args, **keywords)

        return Wrapper(launch, self._subject)


def call_operator(
    subject: str, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    __tracebackhide__ = True
    log, mutates = INJECTOR.log(subject), INJECTOR.mutates(subject)
    if log is None and not mutates:
        return function(*args, **keywords)
    with INJECTOR.inside(subject):
        try:
            invocation = invocation_of(subject, function, args, keywords)
            recorded = invocation.record()
        except Exception as error:  # Symbolic or sparse tensors hold no plain values.
            INJECTOR.effect.obstacle = repr(error)
            if log:
                log.error = repr(error)
            return function(*args, **keywords)
        if log:
            result = function(*args, **keywords)
            log.backward |= any(hooks_of(each).is_tracked(each) for each in invocation.tensors)
            log.wants_gradients = log.backward
            log.add(partial(_completed, recorded, invocation, result))
            return result
        tensors = hooked_inputs(invocation.names, invocation.tensors)
        result = invocation.on(tensors)
        try:
            recorded = invocation.note_writes(recorded)
            outputs = results_of(result) | invocation.filled(tensors, result)
            return with_results(result, mutated_outputs(recorded, tensors, outputs))
        except Exception as error:  # The test must earn nothing by an error that is not its own.
            INJECTOR.effect = Effect(reached=True, obstacle=repr(error))
            return result


def invocation_of(
    subject: str, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Invocation:
    return Invocation(function, args, keywords, INJECTOR.written.setdefault(subject, set()))


def hooked_inputs(names: Sequence[str], tensors: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(names, tensors, strict=True)
    return [_hooked(it) if INJECTOR.mutant.in_gradient_of(name) else it for name, it in pairs]


def _hooked(tensor: Tensor) -> Tensor:
    return hooks_of(tensor).with_grad_hook(tensor, INJECTOR.gradient)


def mutated_outputs(
    recorded: RecordedCall, inputs: Sequence[Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Replacements for some outputs. Those that are arguments are changed where they lie."""
    if INJECTOR.mutant.kind == "cotangent-ignored":
        return {name: _hooked(output) for name, output in outputs.items()}
    if INJECTOR.mutant.in_gradient:
        return {}
    if any(map(is_tracer, [*inputs, *outputs.values()])):
        return dict(zip(outputs, _traced(recorded, inputs, outputs), strict=True))
    replaced = {}
    for name, array in INJECTOR.values(recorded, _arrays(outputs)).items():
        tensor = outputs[name]
        is_argument = any(tensor is inputs[at] for at in recorded.written)
        if is_argument and array.shape == tuple(tensor.shape):
            hooks_of(tensor).overwrite(tensor, array)
        else:
            replaced[name] = hooks_of(tensor).replaced(tensor, array)
    return replaced


def _traced(recorded: RecordedCall, inputs: Sequence[Tensor], outputs: dict[str, Tensor]) -> Any:
    """A callback changes the values. It cannot call JAX, so a rerun is traced beside the call."""

    def change(arrays: list[Array], given: list[Array]) -> list[Array]:
        right = dict(zip(outputs, arrays, strict=True))
        return list((right | INJECTOR.values(recorded.at(given), right)).values())

    def note(wrong: list[Array], right: list[Array]) -> list[Array]:
        for pair in zip(right, wrong, strict=True):
            INJECTOR.note(*pair)
        return wrong

    if not INJECTOR.mutant.reruns:
        return when_known(list(outputs.values()), list(inputs), change)
    results = dict(outputs)
    if not INJECTOR.placebo and (altered := altered_call(INJECTOR.mutant, recorded, inputs)):
        tensors = list(map(sys.modules["jax"].numpy.asarray, altered[1]))
        with suppress(Exception):  # The operator refuses such arguments.
            results |= altered[0](tensors)
    return when_known([results[name] for name in outputs], list(outputs.values()), note)


def _completed(recorded: RecordedCall, invocation: Invocation, result: Any) -> RecordedCall:
    """The record of a call that has returned, with its outputs unless they are traced."""
    recorded = invocation.note_writes(recorded)
    outputs = results_of(result) | invocation.filled(invocation.tensors, result)
    if any(map(is_tracer, outputs.values())):
        return recorded
    copies = {name: array.copy() for name, array in _arrays(outputs).items()}
    return replace(recorded, outputs=copies)


def _arrays(outputs: dict[str, Tensor]) -> Arrays:
    return {name: hooks_of(out).framework.to_numpy(out) for name, out in outputs.items()}
