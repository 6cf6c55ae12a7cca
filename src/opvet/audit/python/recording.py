"""Record a call of any Python function: its inputs, its attributes and its results."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments, OwnBackward, signature_of
from opvet.call.options import overloads_of
from opvet.call.recorded import Attribute, RecordedCall
from opvet.compare.structure import leaves, map_leaves
from opvet.frameworks import framework_of, values_of
from opvet.frameworks.interception import interception_of, is_traced
from opvet.frameworks.layout import laid_out_like
from opvet.frameworks.protocol import Function, Tensor
from opvet.frameworks.spelling import package_of

_OMITTED: Any = object()
_SETTINGS = (bool, int, float, str, tuple, list, np.generic, type(None))
_overloads = cache(overloads_of)


def record(arguments: Arguments, written: set[str]) -> RecordedCall:
    """Record a call, in which the arguments in `written` get results.

    A traced input has no values, so some are made up for it.
    """
    arguments = arguments.with_tensors(list(map(_with_values, arguments.tensors)))
    call, names = arguments.bind(), [arguments.names[slot] for slot in arguments.positions]
    positional = arguments.names[: arguments.positional_count]

    def with_attribute(name: str, value: Any) -> Function:
        def changed(*args: Any, **kwargs: Any) -> Any:
            given = (
                dict(zip(positional, args, strict=True)) | kwargs | ({name: value} if name else {})
            )
            others = [given.pop(key) for key in positional]
            return arguments.fn(
                *others, **{key: it for key, it in given.items() if it is not _OMITTED}
            )

        def run(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            with arguments.holding(tensors):
                return outputs_of(arguments.invoke(changed, tensors), names, tensors, written)

        return run

    function = call.function if isinstance(arguments.fn, OwnBackward) else with_attribute("", 0)
    call = replace(call, function=function, inputs=[laid_out_like(it, it) for it in call.inputs])
    supplied, unset = _built_in_parameters(arguments)
    attributes, doc = unset | _attributes(arguments), getattr(arguments.fn, "__doc__", None) or ""
    return RecordedCall(
        call, names, attributes, with_attribute, doc=doc, supplied={*names, *supplied}
    )


def with_writes(
    recorded: RecordedCall, tensors: Sequence[Tensor], written: set[str]
) -> RecordedCall:
    """Once a call has returned, add the arguments that it has changed to `written`."""
    if recorded.call.framework.mutable:
        now = zip(recorded.names, recorded.call.inputs, map(values_of, tensors), strict=True)
        written |= {name for name, a, b in now if (a.shape, a.tobytes()) != (b.shape, b.tobytes())}
    return replace(recorded, written=[at for at, it in enumerate(recorded.names) if it in written])


def outputs_of(
    result: Any, names: Sequence[str], tensors: Sequence[Tensor], written: set[str]
) -> dict[str, Tensor]:
    """Return a result's tensors by name, or else its floats, or else the arguments written to."""
    found = dict(_named_leaves(result))
    return (
        {name: leaf for name, leaf in found.items() if framework_of(leaf)}
        or {name: np.float64(leaf) for name, leaf in found.items() if isinstance(leaf, float)}
        or {name: tensor for name, tensor in zip(names, tensors, strict=True) if name in written}
    )


def with_outputs(result: Any, changed: Mapping[str, Tensor]) -> Any:
    """Return `result` with other tensors under some of the names that `outputs_of` gives."""
    names = (name for name, _ in _named_leaves(result))
    return map_leaves(lambda leaf: changed.get(next(names), leaf), result)


def _with_values(tensor: Tensor) -> Tensor:
    if not is_traced(tensor):
        return tensor
    made_up = np.random.default_rng(tensor.size).uniform(0.1, 0.9, tensor.shape)
    return interception_of(tensor).concrete(made_up.astype(tensor.dtype))


def _named_leaves(result: Any) -> list[tuple[str, Any]]:
    """Name each leaf of a result. An entry of a returned dictionary is named by its key."""
    return [(re.sub(r"^out\['(\w+)'\]", r"\1", path), leaf) for path, leaf in leaves(result, "out")]


def _built_in_parameters(arguments: Arguments) -> tuple[set[str], dict[str, Attribute]]:
    """Return the given and the unset parameters of a function that has only schemas."""
    if not inspect.isbuiltin(arguments.fn) or signature_of(arguments.fn):
        return set(), {}
    overloads, count = (
        _overloads(arguments.fn, package_of(arguments.framework)),
        arguments.positional_count,
    )
    supplied = {each.name for overload in overloads for each in overload[:count]}
    given = {*supplied, *arguments.keywords}
    rest = (each for overload in overloads for each in overload if each.name not in given)
    defaults = {each.name: None if each.default is each.empty else each.default for each in rest}
    return supplied, {name: Attribute(value, value) for name, value in defaults.items()}


def _attributes(arguments: Arguments) -> dict[str, Attribute]:
    # The keywords of a `partial` count as given in the call.
    fn = arguments.fn
    fn, bound = (fn.func, fn.keywords) if isinstance(fn, partial) else (fn, {})
    declared = signature_of(fn)
    defaults = {name: it.default for name, it in declared.items() if it.default is not it.empty}
    # One that can only be given by position cannot be set without those before it.
    # A ufunc's `where` and `casting` belong to NumPy, and not to the operator.
    unset = {
        name: value
        for name, value in defaults.items()
        if declared[name].kind != declared[name].POSITIONAL_ONLY and not isinstance(fn, np.ufunc)
    }
    tensors = {arguments.names[slot] for slot in arguments.positions}
    given = bound | dict(zip(arguments.names, arguments.values, strict=False))
    found = {}
    for name, value in (unset | given).items():
        if name in tensors or not isinstance(value, _SETTINGS):
            continue
        if name in defaults:
            found[name] = Attribute(value, defaults[name])
        elif isinstance(value, bool | np.bool_ | float | np.floating):
            is_flag = isinstance(value, bool | np.bool_)
            found[name] = Attribute(value, type(value)(not is_flag))
        elif name in (*arguments.keywords, *bound) and name not in declared:
            found[name] = Attribute(value, _OMITTED)
    return found
