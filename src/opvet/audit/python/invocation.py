"""One call of any Python function, taken apart into tensors, attributes and results."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opvet.audit.mutants import Attribute, RecordedCall
from opvet.audit.python.hooks import is_tracer, stand_in
from opvet.call.arguments import Arguments, OwnBackward
from opvet.call.call import Call
from opvet.compare.precision import Array
from opvet.compare.structure import leaves, map_leaves
from opvet.frameworks import framework_of
from opvet.frameworks.layout import laid_out_like
from opvet.frameworks.protocol import Function, Tensor

_OMITTED: Any = object()
_SETTINGS = (bool, int, float, str, tuple, list, np.generic, type(None))


class Invocation(OwnBackward):
    """Called with `values`, or others in their place. `written` names those that get results."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        written: set[str],
    ) -> None:
        while isinstance(function, partial):
            args, keywords = (*function.args, *args), {**function.keywords, **keywords}
            function = function.func
        self.function, self._count, self.written = function, len(args), written
        self._parameters = _parameters_of(function)
        named = [name for name, each in self._parameters.items() if each.kind < each.VAR_POSITIONAL]
        numbered = [f"arg{at}" for at in range(len(args))]
        self.keys = [*(named + numbered[len(named) :])[: len(args)], *keywords]
        self.values = [*args, *keywords.values()]
        self._arguments = Arguments(self, tuple(self.values))
        self.names = [self.keys[position] for position in self._arguments.positions]
        self.tensors = self._arguments.tensors

    def __call__(self, *values: Any) -> Any:
        return self._call(dict(zip(self.keys, values, strict=True)))

    def differentiable(self, arguments: Arguments, call: Call) -> Call:
        own = self.function
        return own.differentiable(arguments, call) if isinstance(own, OwnBackward) else call

    def on(self, tensors: Sequence[Tensor]) -> Any:
        """The result with other tensors in place of its own."""
        return self(*self._arguments.rebuilt(tensors, lambda array: array))

    def record(self) -> RecordedCall:
        """The record has copies of the inputs as they are now. A tracer's values are made up."""
        known = map_leaves(lambda each: stand_in(each) if is_tracer(each) else each, self.values)
        arguments = Arguments(self, tuple(known))
        call = arguments.bind()

        def with_attribute(name: str, value: Any) -> Function:
            def run(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
                given = dict(zip(self.keys, arguments.rebuilt(tensors), strict=True))
                result = self._call(given | ({name: value} if name else {}))
                return results_of(result) | self.filled(tensors, result)

            return run

        function = (
            call.function if isinstance(self.function, OwnBackward) else with_attribute("", 0)
        )
        inputs = [laid_out_like(array, array) for array in call.inputs]
        call = replace(call, function=function, inputs=inputs)
        return RecordedCall(call, self.names, self._attributes(), with_attribute)

    def note_writes(self, recorded: RecordedCall) -> RecordedCall:
        """Once the call has returned, add to its record which arguments hold results."""
        framework = recorded.call.framework
        if framework.mutable:
            pairs = zip(self.names, recorded.call.inputs, self.tensors, strict=True)
            self.written.update(
                name for name, old, new in pairs if not _same(old, framework.to_numpy(new))
            )
        return replace(
            recorded, written=[at for at, n in enumerate(self.names) if n in self.written]
        )

    def filled(self, tensors: Sequence[Tensor], result: Any) -> dict[str, Tensor]:
        """The arguments that hold the results of a function which returns none."""
        if results_of(result):
            return {}
        pairs = zip(self.names, tensors, strict=True)
        return {name: tensor for name, tensor in pairs if name in self.written}

    def _call(self, given: dict[str, Any]) -> Any:
        args = [given.pop(key) for key in self.keys[: self._count]]
        return self.function(*args, **{key: at for key, at in given.items() if at is not _OMITTED})

    def _attributes(self) -> dict[str, Attribute]:
        defaults = {
            name: each.default
            for name, each in self._parameters.items()
            if each.default is not each.empty
        }
        given = dict(zip(self.keys, self.values, strict=True))
        # One that can only be given by position cannot be set without those before it.
        # A ufunc's `where` and `casting` belong to NumPy, and not to the operator.
        unset = {
            name: value
            for name, value in defaults.items()
            if self._parameters[name].kind != inspect.Parameter.POSITIONAL_ONLY
            and not isinstance(self.function, np.ufunc)
        }
        found = {}
        for name, value in (unset | given).items():
            if name in self.names or not isinstance(value, _SETTINGS):
                continue
            if name in defaults:
                found[name] = Attribute(value, defaults[name])
            elif isinstance(value, bool | np.bool_ | float | np.floating):
                is_flag = isinstance(value, bool | np.bool_)
                found[name] = Attribute(value, type(value)(not is_flag))
            elif name in self.keys[self._count :] and name not in self._parameters:
                found[name] = Attribute(value, _OMITTED)
        return found


def results_of(result: Any) -> dict[str, Tensor]:
    """The tensors in a result by name, or else its plain floats."""
    found = dict(_named_leaves(result))
    tensors = {name: leaf for name, leaf in found.items() if framework_of(leaf)}
    floats = {name: leaf for name, leaf in found.items() if isinstance(leaf, float)}
    return tensors or {name: np.float64(leaf) for name, leaf in floats.items()}


def with_results(result: Any, changed: Mapping[str, Tensor]) -> Any:
    """`result`, with other tensors under some of the names that `results_of` gives."""
    names = (name for name, _ in _named_leaves(result))
    return map_leaves(lambda leaf: changed.get(next(names), leaf), result)


def _named_leaves(result: Any) -> list[tuple[str, Any]]:
    """An entry of a returned dictionary goes by its key."""
    return [(re.sub(r"^out\['(\w+)'\]", r"\1", path), leaf) for path, leaf in leaves(result, "out")]


def _parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and function.__name__ == "apply" and hasattr(owner, "forward"):
        declared = list(_parameters_of(owner.forward).items())
        # An autograd function's forward takes a context first, unless it is set up apart.
        return dict(declared if "setup_context" in vars(owner) else declared[1:])
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # Built-in functions often have no signature.
        return {}


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
