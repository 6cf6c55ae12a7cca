"""Find the operator in a test that calls opvet's checks or a native kernel."""

import ast
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, partialmethod, wraps
from pathlib import Path
from typing import Any

import opvet
from opvet import ascend
from opvet.audit.python.frames import call_in
from opvet.audit.python.identity import identity
from opvet.audit.python.injector import INJECTOR
from opvet.audit.python.wrapper import Wrapper, call_operator, invocation_of
from opvet.call.arguments import Arguments, OwnBackward
from opvet.call.call import Call
from opvet.compare.precision import Array
from opvet.frameworks.explicit import Differentiable
from opvet.native import Kernel, Out
from opvet.native.arguments import Buffer
from opvet.repro.case import SavedCase

RESULT_IN = "result in "
"""Begins the subject of a test that only shows `assert_close` a finished result."""

_ANY_CHECK = "(a check)"


def install(scratch: Path) -> None:
    """Call this before the tests are imported, so that they import the wrappers."""
    for name in ("check_output", "check_grad", "check", "assert_close"):
        check = getattr(opvet, name)
        wrapper = wraps(check)(partial(_compared if name == "assert_close" else _checked, check))
        for home in (opvet, sys.modules[check.__module__]):
            setattr(home, name, wrapper)
    # A case that shows a mutant must not lie among the user's own.
    write = SavedCase.write
    SavedCase.write = lambda self, folder: write(self, scratch)  # type: ignore[method-assign]
    kernel: Any
    for kernel in (Kernel, ascend.Kernel):
        kernel.launch = partialmethod(_launched, kernel.launch)


def _checked(check: Callable[..., Any], fn: Any, /, *args: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if INJECTOR.hides(_ANY_CHECK) or not callable(fn):
        return check(fn, *args, **options)
    name, origin = identity(fn, INJECTOR.test)
    subject, kernel_calls = origin or name, INJECTOR.kernel_calls
    if log := INJECTOR.log(subject):
        log.short_name = name if origin else ""
        log.backward |= check.__name__ != "check_output" and options.get("order") != 0
        log.add(lambda: invocation_of(subject, fn, args, {}).record())
    elif INJECTOR.mutates(subject):
        if callable(ref := options.get("ref")):
            options["ref"] = _unshielded(Wrapper(ref, subject) if ref is fn else ref)
        fn = _Paired(fn, subject) if isinstance(fn, OwnBackward) else Wrapper(fn, subject)
    try:
        with INJECTOR.inside(_ANY_CHECK):
            return check(fn, *args, **options)
    finally:
        if log:
            log.wraps_kernel |= INJECTOR.kernel_calls > kernel_calls


def _unshielded(ref: Callable[..., Any]) -> Callable[..., Any]:
    """A reference that calls the operator would share a real fault, so it shares the mutant."""

    @wraps(ref, updated=())
    def reference(*args: Any) -> Any:
        with INJECTOR.outside(_ANY_CHECK):
            return ref(*args)

    return reference


def _compared(check: Callable[..., Any], /, actual: Any, expected: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if INJECTOR.hides(_ANY_CHECK):
        return check(actual, expected, **options)

    def mutated(result: Any) -> Any:
        return call_operator(RESULT_IN + INJECTOR.test, lambda: result, (), {})

    # One expression on both sides runs the same code twice, so both sides get the mutant.
    call = call_in(sys._getframe(1))
    sides = [ast.dump(side) for side in call.args] if call else []
    if expected is actual or (len(sides) == 2 and sides[0] == sides[1]):
        expected = mutated(expected)
    return check(mutated(actual), expected, **options)


def _launched(
    kernel: Kernel, launch: Callable[..., list[Array]], arguments: Sequence[Any], **options: Any
) -> Any:
    """Mutants go in after the guards have looked, so that only the test can see them."""
    __tracebackhide__ = True
    INJECTOR.kernel_calls += 1
    named = dict(zip(kernel.names(arguments), arguments, strict=True))
    outputs = [name for name, each in named.items() if isinstance(each, Buffer) and each.is_output]

    def run(**given: Any) -> dict[str, Array]:
        __tracebackhide__ = True
        passed = [_refilled(each, given, name) for name, each in named.items()]
        return dict(zip(outputs, launch(kernel, passed, **options), strict=True))

    given = {
        name: each.values if isinstance(each, Buffer) else each
        for name, each in named.items()
        if not isinstance(each, Out)
    }
    return list(call_operator(f"{kernel.path.name}:{kernel.__name__}", run, (), given).values())


def _refilled(argument: Any, given: dict[str, Any], name: str) -> Any:
    if isinstance(argument, Out):
        return argument
    kind: Any = type(argument)
    return kind(given[name], name=argument.name) if isinstance(argument, Buffer) else given[name]


class DirectWrapper(Wrapper):
    """Mutates the direct calls of a function that tests also give to a check, but not opvet's."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        call = self.__wrapped__ if INJECTOR.hides(_ANY_CHECK) else super().__call__
        return call(*args, **keywords)


class _Paired(Wrapper, OwnBackward):
    def differentiable(self, arguments: Arguments, call: Call) -> Call:
        assert isinstance(self.__wrapped__, OwnBackward)
        call = self.__wrapped__.differentiable(arguments, call)
        names = [arguments.names[at] for at in arguments.positions]
        assert isinstance(call.function, Differentiable)
        return replace(call, function=_MutatedBackward(call.function, names))


class _MutatedBackward(Differentiable):
    def __init__(self, right: Differentiable, names: list[str]) -> None:
        self._right, self._names = right, names

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return self._right(arrays)

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Sequence[Array | None]:
        names = [self._names[at] for at in wrt]
        return INJECTOR.pull(partial(self._right.pull, arrays, wrt), names, cotangents)
