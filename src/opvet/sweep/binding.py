"""From a user's function, arguments and reference to a `OpUnderTest`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from opvet.compare.precision import Array, widen
from opvet.compare.structure import children, leaves
from opvet.frameworks import framework_of
from opvet.frameworks.call import Arguments
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Function, Tensor
from opvet.sweep.subject import Evaluate, OpUnderTest, Outputs


def subject_for(
    fn: Callable[..., Any],
    ref: Callable[..., Any] | None,
    arguments: Arguments,
    kept: Collection[str] | None = None,
) -> OpUnderTest:
    """`kept` names the outputs that count, if not all do."""
    call = arguments.bind()
    whole = _with_numbers(fn, arguments) if type(call.framework) is NumPy else call.function

    def some(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: each for name, each in whole(tensors).items() if name in (kept or ())}

    return OpUnderTest(
        replace(call, function=whole if kept is None else some),
        _reference_of(ref, arguments) if ref else None,
        constants=_constants(fn, arguments.rebuilt(call.templates)),
    )


def _constants(fn: Any, example: tuple[Any, ...]) -> list[float]:
    inner = getattr(fn, "func", fn)
    mentioned = [
        example,
        *(getattr(fn, name, None) or () for name in ("args", "keywords", "__defaults__")),
        getattr(getattr(inner, "__code__", None), "co_consts", ()),
    ]
    numbers = [leaf for _, leaf in leaves(mentioned) if type(leaf) in (int, float)]
    return [each for each in dict.fromkeys(numbers) if 1e-3 <= abs(each) <= 1e4][:8]


def _reference_of(ref: Callable[..., Any], arguments: Arguments) -> Evaluate:
    """`ref` as a function from arrays to outputs. A list of numbers stands for an array too."""

    def named(value: Any, path: str) -> Iterator[tuple[str, Array]]:
        if framework := framework_of(value):
            yield path, framework.to_numpy(value)
            return
        if all(isinstance(leaf, Number) for _, leaf in leaves(value)):
            with suppress(ValueError):  # Ragged.
                yield path, np.asarray(value)
        for step, item in (children(value) or {}).items():
            yield from named(item, path + step)

    return lambda arrays: dict(named(ref(*arguments.rebuilt(arrays, widen)), "out"))


def _with_numbers(fn: Callable[..., Any], arguments: Arguments) -> Function:
    """A function of NumPy arrays may give Python numbers, which count as outputs too."""

    def flat(arrays: Sequence[Tensor]) -> Outputs:
        found = leaves(fn(*arguments.rebuilt(arrays)), "out")
        kinds = np.ndarray | np.generic | Number
        return {path: np.asarray(leaf) for path, leaf in found if isinstance(leaf, kinds)}

    return flat


def compiled_form(
    subject: OpUnderTest, fn: Callable[..., Any], arguments: Arguments
) -> OpUnderTest:
    framework, example = subject.call.framework, arguments.rebuilt(subject.call.templates)
    traced = sorted(set(arguments.positions))
    order = [traced.index(at) if at in traced else len(traced) + at for at in range(len(example))]
    constants = [None if at in traced else each for at, each in enumerate(example)]

    def compile_afresh() -> Callable[[list[Any]], Any]:
        def whole(given: list[Any]) -> Any:
            joined = [*given, *constants]
            return fn(*[joined[at] for at in order])

        return framework.compiled(whole)

    unused, programs = [compile_afresh()], {}

    def flat(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        key = tuple((tuple(each.shape), each.dtype) for each in tensors)
        if key not in programs:
            programs[key] = unused.pop() if unused else compile_afresh()
        args = arguments.rebuilt(tensors)
        found = leaves(programs[key]([args[at] for at in traced]), "out")
        return {path: leaf for path, leaf in found if framework.owns(leaf)}

    call = replace(subject.call, name=f"{subject.call.name} (compiled)", function=flat)
    return replace(subject, call=call, eager=subject)
