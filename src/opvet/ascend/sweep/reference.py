"""Load and call an operator's reference: its golden.py, or a function that the user names."""

import importlib
import inspect
import io
import runpy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from opvet.ascend.host import Definition
from opvet.ascend.runtime import Plan, Tensors
from opvet.compare.precision import Array, is_inexact, widen
from opvet.compare.structure import leaves
from opvet.files import shown
from opvet.findings import UsageError

_GOLDEN = "tests/assets/golden.py"


class Rejected(Exception):
    """The reference cannot be loaded, or has no answer. The text says why."""


@dataclass(frozen=True)
class OperatorReference:
    title: str
    function: Callable[..., Any]
    is_golden: bool
    """Whether it is from a golden.py, which gets the kernel's dtypes and extra keywords.
    """

    def results(self, definition: Definition, plan: Plan, tensors: Tensors) -> list[Array]:
        """Call the reference, and return one array for each tensor in its result."""
        inputs: list[Any] = []
        for operand in definition.inputs:
            given = tensors.get(operand.name, ())
            arrays = [
                x.copy() if self.is_golden or not is_inexact(x.dtype) else widen(x) for x in given
            ]
            inputs.append(arrays if operand.presence == "dynamic" else next(iter(arrays), None))
        keywords: dict[str, Any] = {each.name: each.default for each in definition.attributes}
        keywords |= plan.node.attributes
        if self.is_golden:
            keywords = {
                name: list(x) if isinstance(x, tuple) else x for name, x in keywords.items()
            }
            keywords |= _description(plan)
        else:
            while inputs and inputs[-1] is None:
                inputs.pop()
        taken = _taken(self.function, keywords)
        with users_code():
            result = self.function(*inputs, **taken)
            return [np.asarray(leaf) for _, leaf in leaves(result) if leaf is not None]


def named_reference(name: str, home: Path) -> OperatorReference:
    """Load MODULE:FUNCTION, or FILE.py:FUNCTION with a path that is relative to `home`."""
    place, _, function = name.rpartition(":")
    if not place:
        raise UsageError(f"{name!r} is no reference. Write numpy:tanh, or refs.py:gelu.")
    try:
        with users_code():
            first, *others = function.split(".")
            if place.endswith(".py"):
                found = reduce(getattr, others, runpy.run_path(str(home / place))[first])
            else:
                found = reduce(getattr, [first, *others], importlib.import_module(place))
    except Rejected as why:
        raise UsageError(f"The reference {name} cannot be loaded: {why}") from None
    return OperatorReference(name, found, is_golden=False)


def golden_of(folder: Path) -> OperatorReference | None:
    """Load the function that `__golden__` names for the kernel, or raise `Rejected`."""
    path = folder / _GOLDEN
    if not path.is_file():
        return None
    with users_code():
        names = runpy.run_path(str(path))
        listed = names.get("__golden__", {}).get("kernel", {})
        chosen = listed.get(folder.name) or next(iter(listed.values()), None)
        function = names[chosen] if isinstance(chosen, str) else chosen
    if function is None:
        raise Rejected("its __golden__ names no function for the kernel.")
    return OperatorReference(shown(path), function, is_golden=True)


@contextmanager
def users_code() -> Iterator[None]:
    """Silence the user's code, and turn whatever it raises into `Rejected`."""
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    except (Exception, SystemExit) as error:
        first_line = str(error).strip().partition("\n")[0]
        raise Rejected(f"{type(error).__name__}: {first_line[:200]}") from error


def _taken(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that a function accepts."""
    if isinstance(function, np.ufunc):
        return {}
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return {}
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return keywords
    return {name: value for name, value in keywords.items() if name in parameters}


def _description(plan: Plan) -> dict[str, Any]:
    """Return the keywords with which CANN's test tool describes a call to a golden.py."""
    described: dict[str, Any] = {"testcase_name": "sweep"}
    for side, operands in (("input", plan.node.inputs), ("output", plan.node.outputs)):
        first = [specs[0] if specs else None for specs in operands]
        described[f"{side}_dtypes"] = [each and each.dtype for each in first]
        described[f"{side}_ori_shapes"] = [each and each.shape for each in first]
        for key in ("formats", "ori_formats"):
            described[f"{side}_{key}"] = [each and each.format for each in first]
    return described
