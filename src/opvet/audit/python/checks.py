"""Find the operator in a test that calls opvet's checks or a native kernel."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, partialmethod, wraps
from pathlib import Path
from typing import Any

import opvet
from opvet import ascend
from opvet.audit.python.functions import Site, call_staged, invocation_of
from opvet.audit.python.identity import identity
from opvet.audit.python.stage import STAGE, Sample
from opvet.compare.precision import Array
from opvet.frameworks.call import Arguments, Call, OwnBackward
from opvet.frameworks.explicit import Differentiable
from opvet.native import Kernel, Out
from opvet.native.arguments import Buffer
from opvet.repro.case import SavedCase

RESULT_IN = "result in "
"""Begins the subject of a test that only shows `assert_close` a finished result."""

_ANY_CHECK = "(a check)"


def install(scratch: Path) -> None:
    """Before the tests are imported, so that they import the wrappers."""
    for name in ("check_output", "check_grad", "check", "assert_close"):
        check = getattr(opvet, name)
        wrapper = wraps(check)(partial(_compared if name == "assert_close" else _checked, check))
        for home in (opvet, sys.modules[check.__module__]):
            setattr(home, name, wrapper)
    # A case that shows a planted fault must not lie among the user's own.
    SavedCase.write = partialmethod(_saved_in, SavedCase.write, scratch)  # type: ignore[method-assign, assignment]
    kernel: Any
    for kernel in (Kernel, ascend.Kernel):
        kernel.launch = partialmethod(_launched, kernel.launch)


def _saved_in(
    saved: SavedCase, write: Callable[[SavedCase, Path], Path], scratch: Path, _: Path
) -> Path:
    return write(saved, scratch)


def _checked(check: Callable[..., Any], fn: Any, /, *args: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if STAGE.hides(_ANY_CHECK) or not callable(fn):
        return check(fn, *args, **options)
    (subject, origin), kernel_calls = identity(fn, STAGE.test), STAGE.kernel_calls
    if sight := STAGE.sight(subject):
        sight.origin = origin
        sight.backward |= check.__name__ != "check_output"
        sight.partial |= check.__name__ == "check"
        sight.add(lambda: Sample(invocation_of(subject, fn, args, {}).scene()))
    elif STAGE.plants(subject):
        fn = _Paired(fn, subject) if isinstance(fn, OwnBackward) else Site(fn, subject)
    try:
        with STAGE.inside(_ANY_CHECK):
            return check(fn, *args, **options)
    finally:
        if sight:
            sight.wraps_kernel |= STAGE.kernel_calls > kernel_calls


def _compared(check: Callable[..., Any], /, actual: Any, expected: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if not STAGE.hides(_ANY_CHECK):
        wrong = call_staged(RESULT_IN + STAGE.test, lambda: actual, (), {})
        return check(wrong, wrong if expected is actual else expected, **options)
    return check(actual, expected, **options)


def _launched(
    kernel: Kernel, launch: Callable[..., list[Array]], arguments: Sequence[Any], **options: Any
) -> Any:
    """Faults go in after the guards have looked, so that only the test can see them."""
    __tracebackhide__ = True
    STAGE.kernel_calls += 1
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
    return list(call_staged(f"{kernel.path.name}:{kernel.__name__}", run, (), given).values())


def _refilled(argument: Any, given: dict[str, Any], name: str) -> Any:
    if isinstance(argument, Out):
        return argument
    kind: Any = type(argument)
    return kind(given[name], name=argument.name) if isinstance(argument, Buffer) else given[name]


class Outside(Site):
    """For the calls that tests make directly of a function that they also give to a check."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        call = self.__wrapped__ if STAGE.hides(_ANY_CHECK) else super().__call__
        return call(*args, **keywords)


class _Paired(Site, OwnBackward):
    def differentiable(self, arguments: Arguments, call: Call) -> Call:
        assert isinstance(self.__wrapped__, OwnBackward)
        call = self.__wrapped__.differentiable(arguments, call)
        names = [arguments.parameter_names()[at] for at in arguments.positions]
        assert isinstance(call.function, Differentiable)
        return replace(call, function=_FaultyBackward(call.function, names))


class _FaultyBackward(Differentiable):
    def __init__(self, right: Differentiable, names: list[str]) -> None:
        self._right, self._names = right, names

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return self._right(arrays)

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Sequence[Array | None]:
        names = [self._names[at] for at in wrt]
        return STAGE.pull(partial(self._right.pull, arrays, wrt), names, cotangents)
