"""Make the call of a saved case again, if its code can be trusted."""

import linecache
import sys
import warnings
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from opvet.findings import UsageError
from opvet.frameworks import framework_of
from opvet.repro.case import CallSource, SavedCase
from opvet.repro.script import printable, recipe_of
from opvet.repro.source import FROM_NUMPY


def require_trust(saved: SavedCase) -> None:
    recipe = recipe_of(saved)
    if not saved.is_trusted:
        code = f"{recipe.live.text}\noperator({recipe.live.arguments})"
        where = "".join(f"\nwith modules imported from {folder}" for folder in recipe.folders)
        raise UsageError(
            printable(
                "This case was saved elsewhere, and a replay would run this code of its own:\n\n"
                f"{code}\n{where}\nPass --trust to run it, or --script to print its script only."
            )
        )


def restored(saved: SavedCase, operator: str) -> tuple[Any, Any, tuple[Any, ...]]:
    """The operator, its reference if it has one, and its arguments. This runs the case's code."""
    recipe = recipe_of(saved)
    with warnings.catch_warnings(action="ignore"):
        scope = _scope(recipe, operator)
    tensors = dict(zip(recipe.names, _tensors(saved, recipe), strict=True))
    args = eval(f"({recipe.live.arguments},)", scope | tensors)
    return scope["operator"], scope.get("reference"), args


def _scope(recipe: CallSource, operator: str) -> dict[str, Any]:
    if recipe.live.missing and not operator:
        raise UsageError(
            f"The case could not record {', '.join(recipe.live.missing)}. "
            "Name the function to run: --operator MODULE:NAME."
        )
    sys.path += [*recipe.folders, str(Path.cwd())]
    file, text = "<saved case>", recipe.live.text + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope: dict[str, Any] = {"__name__": "saved_case"}
    try:
        exec(compile(text, file, "exec"), scope)
        if operator:
            scope["operator"] = resolve_name(operator)
    except Exception as error:
        raise UsageError(
            f"The case's operator cannot be loaded: {type(error).__name__}: {error}"
        ) from None
    return scope


def _tensors(saved: SavedCase, recipe: CallSource) -> list[Any]:
    package = recipe.framework
    if package == "numpy":
        return list(saved.arrays)
    if package not in FROM_NUMPY:
        raise UsageError(f"Cases of {package} cannot be replayed; the file holds their inputs.")
    try:
        scope = {package: import_module(package), "array": np.zeros(1, np.float32)}
    except ImportError:
        raise UsageError(f"This case needs {package}, which is not installed.") from None
    like = eval(FROM_NUMPY[package].format("array"), scope)
    like = like if recipe.device == "cpu" else like.to(recipe.device)
    framework = framework_of(like)
    assert framework
    with framework.double_precision():
        return [framework.from_numpy(array.copy(), like) for array in saved.arrays]
