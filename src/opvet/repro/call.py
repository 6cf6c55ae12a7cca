"""Write a user's call down for a saved case, and make it again if its code can be trusted."""

import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.call import Call
from opvet.findings import UsageError
from opvet.frameworks import framework_of
from opvet.repro.case import CallSource, Code, SavedCase
from opvet.repro.script import printable
from opvet.repro.source import FROM_NUMPY, Unwritable, Writer, identifier, package_of

_SCRIPTS_OWN = (
    *("np", "torch", "paddle", "jax", "run", "out", "ends", "backward", "cotangents", "second"),
    *("grads", "got", "expected", "results", "stale", "freed", "zip", "print", "range", "tuple"),
    *("sources", "list", "str", "types"),
)


def source_of_call(
    fn: Callable[..., Any],
    ref: Callable[..., Any] | None,
    arguments: Arguments,
    call: Call,
    kept: Sequence[str] | None,
) -> CallSource:
    live, standalone = Writer(quoting=False), Writer(quoting=True)
    for writer in (live, standalone):
        writer.bind("operator", fn)
    if ref:
        live.bind("reference", ref)
    names: list[str] = []
    for index in range(len(call.inputs)):
        name = identifier(call.label(index).name)
        while name in {*_SCRIPTS_OWN, *names, *live.names, *standalone.names}:
            name += "_"
        names.append(name)
    marks = [object() for _ in names]
    given = {id(mark): name for mark, name in zip(marks, names, strict=True)}
    codes = [_code(writer, arguments.rebuilt(marks), given) for writer in (live, standalone)]
    package = package_of(call.framework)
    device = str(call.templates[0].device) if package == "torch" else "cpu"
    outputs = None if kept is None else list(kept)
    return CallSource(package, names, codes[0], codes[1], live.folders, device, outputs)


def _code(writer: Writer, args: Sequence[Any], given: Mapping[int, str]) -> Code:
    texts = []
    for position, argument in enumerate(args):
        try:
            texts.append(writer.expression(argument, given))
        except Unwritable:
            texts.append("...")
            writer.missing.append(f"argument {position}")
    return Code(writer.text, list(dict.fromkeys(writer.missing)), ", ".join(texts))


def require_trust(saved: SavedCase) -> None:
    source = saved.source
    if not saved.is_trusted:
        code = f"{source.live.text}\noperator({source.live.arguments})"
        where = "".join(f"\nwith modules imported from {folder}" for folder in source.folders)
        raise UsageError(
            "This case was saved elsewhere, and a replay would run this code of its own:\n\n"
            + printable(f"{code}\n{where}")
            + "\nPass --trust to run it, or --script to print its script only."
        )


def restored(saved: SavedCase, operator: str) -> tuple[Any, Any, tuple[Any, ...]]:
    """The operator, its reference if it has one, and its arguments. This runs the case's code."""
    source = saved.source
    scope = _scope(source, operator)
    tensors = dict(zip(source.names, _tensors(saved, source), strict=True))
    args = eval(f"({source.live.arguments},)", scope | tensors)
    return scope["operator"], scope.get("reference"), args


def _scope(source: CallSource, operator: str) -> dict[str, Any]:
    if source.live.missing and not operator:
        raise UsageError(
            f"The case could not record {', '.join(source.live.missing)}. "
            "Name the function to run: --operator MODULE:NAME."
        )
    sys.path += [*source.folders, str(Path.cwd())]
    file, text = "<saved case>", source.live.text + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope: dict[str, Any] = {"__name__": "saved_case"}
    try:
        exec(compile(text, file, "exec"), scope)
        if operator:
            scope["operator"] = resolve_name(operator)
    except Exception as error:
        raise UsageError(f"The case's operator cannot be loaded: {error!r}") from None
    return scope


def _tensors(saved: SavedCase, source: CallSource) -> list[Any]:
    package = source.framework
    if package == "numpy":
        return list(saved.arrays)
    if package not in FROM_NUMPY:
        raise UsageError(f"Cases of {package} cannot be replayed; the file holds their inputs.")
    try:
        scope = {package: import_module(package), "array": np.zeros(1, np.float32)}
    except ImportError:
        raise UsageError(f"This case needs {package}, which is not installed.") from None
    like = eval(FROM_NUMPY[package].format("array"), scope)
    like = like if source.device == "cpu" else like.to(source.device)
    framework = framework_of(like)
    assert framework
    with framework.double_precision():
        return [framework.from_numpy(array.copy(), like) for array in saved.arrays]
