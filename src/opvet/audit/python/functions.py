"""Plant faults in a Python function, whichever framework's tensors it takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from types import MethodType
from typing import Any

from opvet.audit.mutants import Outputs, Scene
from opvet.audit.python.invocation import Invocation, results_of, with_results
from opvet.audit.python.stage import STAGE, Effect, Sample, Sight
from opvet.audit.python.taps import is_tracer, taps_of, when_known
from opvet.compare.precision import Array
from opvet.frameworks.protocol import Tensor


class Site:
    """Stands in for an operator, and behaves like it until a fault is switched on."""

    def __init__(self, function: Callable[..., Any], subject: str) -> None:
        self.__wrapped__, self._subject = function, subject

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return call_staged(self._subject, self.__wrapped__, args, keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and inspect.isfunction(self.__wrapped__)
        return MethodType(self, instance) if binds else self

    def __getitem__(self, grid: Any) -> "Site":
        """Triton's `kernel[grid](...)`."""
        kernel: Any = self.__wrapped__

        @wraps(inspect.unwrap(_innermost(kernel)))
        def launch(*args: Any, **keywords: Any) -> Any:
            return kernel[grid](*args, **keywords)

        return Site(launch, self._subject)


def _innermost(kernel: Any) -> Any:
    """Triton's decorators each keep what they wrap as `fn`."""
    return _innermost(kernel.fn) if hasattr(kernel, "fn") else kernel


def call_staged(
    subject: str, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    __tracebackhide__ = True
    sight, plants = STAGE.sight(subject), STAGE.plants(subject)
    if sight is None and not plants:
        return function(*args, **keywords)
    with STAGE.inside(subject):
        try:
            invocation = invocation_of(subject, function, args, keywords)
            scene = invocation.scene()
        except Exception:  # Symbolic or sparse tensors, which hold no plain values.
            STAGE.effect.blocked = True
            return function(*args, **keywords)
        if sight:
            result = function(*args, **keywords)
            _record(sight, invocation, scene, result)
            return result
        tensors = tapped_inputs(invocation.names, invocation.tensors)
        result = invocation.on(tensors)
        try:
            scene = invocation.note_writes(scene)
            outputs = results_of(result) | invocation.filled(tensors, result)
            return with_results(result, tapped_outputs(scene, tensors, outputs))
        except Exception:  # The test must earn nothing by an error that is not its own.
            STAGE.effect = Effect(reached=True, blocked=True)
            return result


def invocation_of(
    subject: str, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Invocation:
    return Invocation(function, args, keywords, STAGE.written.setdefault(subject, set()))


def tapped_inputs(names: Sequence[str], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        taps_of(tensor).regraded(tensor, STAGE.gradient) if STAGE.touches_gradient(name) else tensor
        for name, tensor in zip(names, tensors, strict=True)
    ]


def tapped_outputs(
    scene: Scene, inputs: Sequence[Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Replacements for some outputs. Those that are arguments are changed where they lie."""
    if STAGE.touches_cotangents():
        return {name: taps_of(out).regraded(out, STAGE.gradient) for name, out in outputs.items()}
    if STAGE.fault.in_gradient:
        return {}
    if any(map(is_tracer, [*inputs, *outputs.values()])):
        return _traced(scene, inputs, outputs)
    replaced = {}
    for name, array in STAGE.values(scene, _arrays(outputs)).items():
        tensor = outputs[name]
        if any(tensor is inputs[at] for at in scene.written) and array.shape == tuple(tensor.shape):
            taps_of(tensor).overwrite(tensor, array)
        else:
            replaced[name] = taps_of(tensor).replaced(tensor, array)
    return replaced


def _traced(
    scene: Scene, inputs: Sequence[Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    def change(arrays: list[Array], given: list[Array], may_rerun: bool) -> list[Array]:
        if STAGE.fault.reruns and not may_rerun:
            STAGE.effect.blocked = True
            return arrays
        right = dict(zip(outputs, arrays, strict=True))
        wrong = STAGE.values(replace(scene, call=replace(scene.call, inputs=given)), right)
        return list((right | wrong).values())

    return dict(zip(outputs, when_known(list(outputs.values()), list(inputs), change), strict=True))


def _record(sight: Sight, invocation: Invocation, scene: Scene, result: Any) -> None:
    def sample() -> Sample:
        known = invocation.note_writes(scene)
        outputs = results_of(result) | invocation.filled(invocation.tensors, result)
        if any(map(is_tracer, outputs.values())):
            sight.partial = True
            return Sample(known)
        return Sample(known, {name: array.copy() for name, array in _arrays(outputs).items()})

    sight.backward |= any(taps_of(each).is_tracked(each) for each in invocation.tensors)
    sight.wants_gradients = sight.backward
    sight.add(sample)


def _arrays(outputs: dict[str, Tensor]) -> Outputs:
    return {name: taps_of(out).framework.to_numpy(out) for name, out in outputs.items()}
