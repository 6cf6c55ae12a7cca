"""Draws a kernel test's inputs, and computes its expected outputs. expected_output.h runs it.

Usage: expected_output.py FUNCTION ATTRIBUTES ROLE:DTYPE:SHAPE[:LOW:HIGH]...
Tensor number N is read from, or written to, expected_N.bin.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def numpy_type(dtype: str) -> Any:
    return importlib.import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else np.dtype(dtype)


def random_values(seed: int, dtype: str, shape: list[int], low: float, high: float) -> Any:
    draw = np.random.default_rng(seed)
    if "float" in dtype:
        return draw.uniform(low, high, shape).astype(numpy_type(dtype))
    return draw.integers(int(low), int(high), shape, endpoint=True).astype(dtype)


def load(name: str) -> tuple[Callable[..., Any], bool]:
    """Return the named function, and whether it comes from an operator's golden.py."""
    place, _, function = name.rpartition(":")
    if place.endswith(".py"):
        names = runpy.run_path(str(Path(__file__).parent / place))
    else:
        names = vars(importlib.import_module(place))
    first, *others = function.split(".")
    return functools.reduce(getattr, others, names[first]), "__golden__" in names


def accepted(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in keywords.items() if takes_all or name in parameters}


def compute(
    function: Callable[..., Any],
    is_golden: bool,
    inputs: list[Any],
    attributes: dict[str, Any],
    output_dtypes: list[str],
) -> list[Any]:
    """Call the reference. A golden.py gets the kernel's own types, and any other gets float64."""
    keywords = dict(attributes)
    if is_golden:
        inputs = [None if each is None else each.copy() for each in inputs]
        keywords["testcase_name"] = "kernel_test"
        keywords["input_dtypes"] = [None if x is None else x.dtype.name for x in inputs]
        keywords["input_ori_shapes"] = [None if x is None else x.shape for x in inputs]
        keywords["output_dtypes"] = output_dtypes
        for name in ("formats", "ori_formats"):
            keywords[f"input_{name}"] = ["ND"] * len(inputs)
            keywords[f"output_{name}"] = ["ND"] * len(output_dtypes)
    else:
        inputs = [
            x if x is None or "float" not in x.dtype.name else x.astype(float) for x in inputs
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
    results = function(*inputs, **accepted(function, keywords))
    results = results if isinstance(results, (tuple, list)) else [results]
    return [np.asarray(each) for each in results if each is not None]


def main(name: str, attributes: str, *tensors: str) -> None:
    inputs: list[Any] = []
    outputs = []
    for number, tensor in enumerate(tensors):
        role, dtype, lengths, *ends = tensor.split(":")
        shape, file = [int(each) for each in lengths.split(",")[:-1]], f"expected_{number}.bin"
        if role == "random":
            random_values(number, dtype, shape, *map(float, ends)).tofile(file)
        if role in ("random", "input"):
            inputs.append(np.fromfile(file, numpy_type(dtype)).reshape(shape))
        elif role == "absent":
            inputs.append(None)
        else:
            outputs.append((role, dtype, shape, file))
    dtypes = [dtype for _, dtype, _, _ in outputs]
    results = compute(*load(name), inputs, json.loads(attributes), dtypes)
    for number, (role, dtype, shape, file) in enumerate(outputs):
        if role == "output":
            results[number].ravel()[: shape[0]].astype(numpy_type(dtype)).tofile(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
