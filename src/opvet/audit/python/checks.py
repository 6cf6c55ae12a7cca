"""Find the operator in a test that calls opvet's checks, a native kernel or an `OpTest`."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opvet.audit.python.frames import call_and_scope, variables_of
from opvet.audit.python.identity import names_of
from opvet.audit.python.importing import IMPORT
from opvet.audit.python.injector import ANY_CHECK, INJECTOR, CallLog, Control
from opvet.audit.python.origins import are_independent, have_one_origin
from opvet.audit.python.recording import record
from opvet.audit.python.wrapper import call_operator, hooked_inputs, intercept, mutated_outputs
from opvet.call.arguments import Arguments
from opvet.call.hooks import UNTAPPED, Hook, Tap
from opvet.call.recorded import RecordedCall
from opvet.call.writes import Writable
from opvet.compare.structure import leaves
from opvet.frameworks import framework_of, values_of
from opvet.frameworks.interception import is_tracked
from opvet.frameworks.protocol import Function, Pull, Tensor

__tracebackhide__ = True

RESULT_IN = "result in "
"""This begins the subject of a test that only gives `assert_close` a finished result."""

_MAY_BE_ONE_RESULT = (
    "both arguments of assert_close have the same bits, and its caller's source does not rule out "
    "that one operator made both. Name the operator with --op."
)


class AuditHook(Hook):
    requires_gradient_tests = False  # Here a missing one costs a score, and fails no other test.

    def __init__(self) -> None:
        self._mutated: Callable[..., Any] | None = None
        """The running check was given this function, and its mutant is switched on."""

    def check(
        self, check: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if INJECTOR.hides(ANY_CHECK) or not (args and callable(args[0])):
            return check(*args, **options)
        fn, kwargs = args[0], options.get("kwargs") or {}
        name, origin = names_of(fn, INJECTOR.test)
        subject, kernel_calls = origin or name, INJECTOR.kernel_calls

        def recorded() -> RecordedCall:
            arguments = Arguments(fn, args[1:], kwargs).with_parameters()
            inplace = Writable.of(arguments, options.get("inplace", ())).inputs
            return replace(record(arguments.writing(inplace), set()), written=inplace)

        if log := INJECTOR.log(subject):
            log.short_name = name if origin else ""
            log.backward |= check.__name__ != "check_output" and options.get("order") != 0
            log.ran_at_import |= IMPORT.has_called(fn)
            log.sweeps |= check.__name__ == "check"
            log.add(recorded)
        if INJECTOR.control is Control.BRIEF and check.__name__ == "check":
            options = {**options, "inputs": 1}
        self._mutated = fn if INJECTOR.mutates(subject) else None
        try:
            with INJECTOR.inside(ANY_CHECK):
                return check(*args, **options)
        finally:
            self._mutated = None
            if log:
                log.wraps_kernel |= INJECTOR.kernel_calls > kernel_calls

    def invoke(
        self,
        arguments: Arguments,
        fn: Callable[..., Any],
        tensors: Sequence[Tensor],
        run: Callable[[Sequence[Tensor]], Any],
    ) -> Any:
        subject = str(INJECTOR.subject)
        if self._mutated is None or INJECTOR.hides(subject):
            return run(tensors)
        if fn != self._mutated:
            # A reference that calls the operator would share a real fault, so it shares the mutant.
            with INJECTOR.outside(ANY_CHECK):
                return run(tensors)
        if all(map(arguments.framework.owns, tensors)):
            return intercept(subject, arguments.with_tensors(tensors), run, arguments.parameters)
        # The operator is its own reference, and gets another framework's tensors.
        return call_operator(subject, fn, *arguments.split(arguments.rebuilt(tensors)))

    def backward_tap(self, arguments: Arguments) -> Tap:
        if arguments.fn is not self._mutated or INJECTOR.hides(str(INJECTOR.subject)):
            return UNTAPPED
        return _MutatingTap([arguments.names[slot] for slot in arguments.positions])

    def compared(self, actual: Any, expected: Any) -> tuple[Any, Any]:
        if INJECTOR.hides(ANY_CHECK):
            return actual, expected
        subject = RESULT_IN + INJECTOR.test

        def mutated(result: Any) -> Any:
            return call_operator(subject, lambda: result, (), {})

        # If both sides run the same code, they would share a real fault, so both get the mutant.
        caller = sys._getframe(2)  # The frame between is that of `assert_close`.
        call, scope = call_and_scope(caller)
        if expected is actual or (call and scope and have_one_origin(call, scope)):
            expected = mutated(expected)
        elif (
            INJECTOR.mutates(subject)
            and _are_identical(actual, expected)
            and not (call and scope and are_independent(call, scope, variables_of(caller)))
        ):
            INJECTOR.effect.obstacle = _MAY_BE_ONE_RESULT
            return actual, expected
        return mutated(actual), expected

    def operator(
        self, name: str, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """A kernel's mutants go in after the guards have looked, so only the test can see them."""
        INJECTOR.kernel_calls += 1
        if not INJECTOR.test:
            IMPORT.kernels.add(name)
        elif log := INJECTOR.log(name):
            log.ran_at_import |= name in IMPORT.kernels
        return call_operator(name, fn, args, kwargs)

    def tap(self, name: str, record: Callable[[], RecordedCall]) -> Tap:
        if log := INJECTOR.log(name):
            log.add(record)
            return _WatchingTap(log)
        if not INJECTOR.mutates(name):
            return UNTAPPED
        recorded = record()
        return _MutatingTap(recorded.names, recorded)

    def gradient_tap(self, operators: Collection[str], names: Sequence[str]) -> Tap:
        for log in filter(None, map(INJECTOR.log, operators)):
            log.backward = True
        return _MutatingTap(names) if any(map(INJECTOR.mutates, operators)) else UNTAPPED


def _are_identical(actual: Any, expected: Any) -> bool:
    """Tell whether both results hold tensors, and the same bits in them."""

    def contents(result: Any) -> list[bytes]:
        return [values_of(leaf).tobytes() for _, leaf in leaves(result) if framework_of(leaf)]

    return contents(actual) == contents(expected) != []


@dataclass(frozen=True)
class _WatchingTap(Tap):
    log: CallLog

    def forward(self, function: Function, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        self.log.backward |= any(map(is_tracked, tensors))
        return function(tensors)

    def backward(self, pull: Pull, wrt: Sequence[int]) -> Pull:
        self.log.backward = True
        return pull


@dataclass(frozen=True)
class _MutatingTap(Tap):
    names: Sequence[str]
    recorded: RecordedCall | None = None
    """Only the forward pass needs this."""

    def forward(self, function: Function, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        assert self.recorded is not None
        now = self.recorded.at(list(map(values_of, tensors)))
        outputs = function(hooked_inputs(now, tensors))
        return outputs | mutated_outputs(now, tensors, outputs)

    def backward(self, pull: Pull, wrt: Sequence[int]) -> Pull:
        return partial(INJECTOR.pull, pull, [self.names[at] for at in wrt])
