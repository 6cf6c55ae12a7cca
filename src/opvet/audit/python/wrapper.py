"""Mutate a Python function, whichever framework's tensors it takes."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial, wraps
from types import MethodType
from typing import Any

from opvet.audit.changes import PLAINLY_WRONG
from opvet.audit.mutants import altered_call
from opvet.audit.python.identity import Proxy
from opvet.audit.python.importing import IMPORT
from opvet.audit.python.injector import ANY_CHECK, INJECTOR, Effect
from opvet.audit.python.recording import outputs_of, record, with_outputs, with_writes
from opvet.call.arguments import Arguments, tensors_in
from opvet.call.recorded import Arrays, RecordedCall
from opvet.compare.precision import Array
from opvet.findings import UsageError
from opvet.frameworks import values_of
from opvet.frameworks.interception import interception_of, is_traced, is_tracked
from opvet.frameworks.protocol import Tensor


class Wrapper(Proxy):
    """A wrapper stands in for an operator, and behaves like it until a mutant is switched on."""

    def __init__(self, function: Callable[..., Any], subject: str) -> None:
        self.__wrapped__, self._subject = function, subject

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if INJECTOR.hides(ANY_CHECK):
            return self.__wrapped__(*args, **keywords)
        if log := INJECTOR.log(self._subject):
            log.ran_at_import |= IMPORT.has_called(self.__wrapped__)
        return call_operator(self._subject, self.__wrapped__, args, keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and inspect.isfunction(self.__wrapped__)
        return MethodType(self, instance) if binds else self

    def __getitem__(self, grid: Any) -> "Wrapper":
        """Support Triton's `kernel[grid](...)`."""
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
    if INJECTOR.log(subject) is None and not INJECTOR.mutates(subject):
        return function(*args, **keywords)
    try:
        arguments = Arguments(function, args, keywords).with_parameters()
    except UsageError as error:  # They belong to two frameworks.
        INJECTOR.obstructed(subject, error)
        return function(*args, **keywords)
    return intercept(subject, arguments, partial(_as_given, arguments))


def _as_given(arguments: Arguments, tensors: Sequence[Tensor]) -> Any:
    """Call the user's own function or module. A hooked parameter is put in for this call only."""
    __tracebackhide__ = True
    own = arguments.tensors
    hooked = {id(own[at]): tensors[at] for at in arguments.parameters if tensors[at] is not own[at]}
    with arguments.holdings.replaced(hooked) if arguments.holdings and hooked else nullcontext():
        return arguments.invoke(arguments.fn, tensors, other=lambda it: it)


def intercept(
    subject: str,
    arguments: Arguments,
    run: Callable[[Sequence[Tensor]], Any],
    stand_ins: Collection[int] = (),
) -> Any:
    """Log a call, or make it with the mutant. `run` makes it as it stands, with any tensors.

    `stand_ins` are the indices of the tensors that a check has put in place of parameters.
    """
    __tracebackhide__ = True
    log, written, given = INJECTOR.log(subject), INJECTOR.written[subject], arguments.tensors
    with INJECTOR.inside(subject):
        try:
            recorded = record(arguments, written)
        except Exception as error:  # Symbolic or sparse tensors hold no plain values.
            INJECTOR.obstructed(subject, error)
            return run(given)
        if log:
            result = run(given)
            # A parameter is tracked by default, so only a tracked argument asks for gradients.
            passed = (it for at, it in enumerate(given) if at not in arguments.parameters)
            log.tracks_arguments |= any(map(is_tracked, passed))
            results = tensors_in(result, arguments.framework).values()
            log.backward |= log.tracks_arguments or any(map(is_tracked, results))
            log.wants_gradients = log.tracks_arguments
            log.add(partial(_completed, recorded, given, result, written))
            return result
        result = run(tensors := hooked_inputs(recorded, given, stand_ins))
        try:
            recorded = with_writes(recorded, given, written)
            outputs = outputs_of(result, recorded.names, tensors, written)
            return with_outputs(result, mutated_outputs(recorded, tensors, outputs))
        except Exception as error:  # The test must earn nothing by an error that is not its own.
            INJECTOR.effect = Effect(reached=True, obstacle=repr(error))
            return result


def hooked_inputs(
    recorded: RecordedCall, tensors: Sequence[Tensor], stand_ins: Collection[int] = ()
) -> list[Tensor]:
    """Put the mutant in an input's gradient. A stand-in is not copied, as a module holds it."""
    hooked = list(tensors)
    for at, name in enumerate(recorded.names):
        if INJECTOR.mutant.in_gradient_of(name):
            hooked[at] = _hooked(tensors[at], copy=at not in stand_ins)
    return hooked


def _hooked(tensor: Tensor, copy: bool = True) -> Tensor:
    return interception_of(tensor).with_grad_hook(tensor, INJECTOR.gradient, copy)


def mutated_outputs(
    recorded: RecordedCall, inputs: Sequence[Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return replacements for some outputs. Those that are arguments are changed in place."""
    if INJECTOR.mutant.in_cotangent:
        return {name: _hooked(output) for name, output in outputs.items()}
    if INJECTOR.mutant.in_gradient:
        return {}
    if INJECTOR.mutant.kind == "overwritten-input":
        _overwrite(recorded, inputs)
        return {}
    if any(map(is_traced, [*inputs, *outputs.values()])):
        return dict(zip(outputs, _traced(recorded, inputs, outputs), strict=True))
    replaced = {}
    for name, array in INJECTOR.values(recorded, _arrays(outputs)).items():
        tensor = outputs[name]
        is_argument = any(tensor is inputs[at] for at in recorded.written)
        if is_argument and array.shape == tuple(tensor.shape):
            interception_of(tensor).overwrite(tensor, array)
        else:
            replaced[name] = interception_of(tensor).replaced(tensor, array)
    return replaced


def _overwrite(recorded: RecordedCall, inputs: Sequence[Tensor]) -> None:
    at = next((at for at, it in enumerate(recorded.names) if it == INJECTOR.mutant.part), None)
    # No kernel can write each element of a tensor that is expanded.
    if at is not None and (right := recorded.call.inputs[at]).size and 0 not in right.strides:
        overwrite = partial(interception_of(inputs[at]).overwrite, inputs[at])
        INJECTOR.note(right, wrong := PLAINLY_WRONG.applied(right))
        if not INJECTOR.control:
            INJECTOR.undo.callback(overwrite, right)
            overwrite(wrong)


def _traced(recorded: RecordedCall, inputs: Sequence[Tensor], outputs: dict[str, Tensor]) -> Any:
    """Mutate traced outputs in a callback. That cannot call the operator, so a rerun is traced."""

    def change(arrays: list[Array], given: list[Array]) -> list[Array]:
        right = dict(zip(outputs, arrays, strict=True))
        return list((right | INJECTOR.values(recorded.at(given), right)).values())

    def note(wrong: list[Array], right: list[Array]) -> list[Array]:
        for pair in zip(right, wrong, strict=True):
            INJECTOR.note(*pair)
        return wrong

    tracing = interception_of(next(filter(is_traced, [*inputs, *outputs.values()])))
    if not INJECTOR.mutant.reruns:
        return tracing.when_known(list(outputs.values()), list(inputs), change)
    results = dict(outputs)
    if not INJECTOR.control and (altered := altered_call(INJECTOR.mutant, recorded, inputs)):
        tensors = [it if is_traced(it) else tracing.concrete(it) for it in altered[1]]
        with suppress(Exception):  # The operator refuses such arguments.
            results |= altered[0](tensors)
    return tracing.when_known([results[name] for name in outputs], list(outputs.values()), note)


def _completed(
    recorded: RecordedCall, tensors: Sequence[Tensor], result: Any, written: set[str]
) -> RecordedCall:
    """Complete the record of a call that has returned, with its outputs unless they are traced."""
    recorded = with_writes(recorded, tensors, written)
    outputs = outputs_of(result, recorded.names, tensors, written)
    if any(map(is_traced, outputs.values())):
        return recorded
    copies = {name: array.copy() for name, array in _arrays(outputs).items()}
    return replace(recorded, outputs=copies)


def _arrays(outputs: dict[str, Tensor]) -> Arrays:
    return {name: values_of(out) for name, out in outputs.items()}
