"""Render a draft as an `OpTest` file for Paddle's own repository, which does not have opvet."""

import ast
import inspect
import math
import re
import unittest
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.catalog import definitions
from opvet.findings import UsageError
from opvet.optest.describing import describe
from opvet.optest.imports import StandIns
from opvet.optest.paddle_env import paddle_mode
from opvet.scaffold.draft import Draft, run_source, template
from opvet.scaffold.examples import Example, enlarged, shapes_in
from opvet.scaffold.trials import Attempt, Trials, first_line, is_disagreement

# Paddle's base class refuses a gradient check on fewer elements.
_LEAST_ELEMENTS = 100
# Its fixed tolerance fails right gradients in these cases, and older versions refuse empty arrays.
_BEYOND_THE_BASE_CLASS = ("empty", "many rows", "long rows", "large values")
# The file has no array makers of its own, so each is rewritten as a call of NumPy.
_MAKERS_IN_NUMPY = {
    r"\bnormal\((.*?)\)": r"np.random.standard_normal([\1])",
    r"\buniform\(([^,]+, [^,)]+),? ?(.*?)\)": r"np.random.uniform(\1, [\2])",
    r"\bintegers\(([^,]+), ([^,)]+),? ?(.*?)\)": r"np.random.randint(\1, \2 + 1, [\3])",
    r"\bmask\((.*?)\)": r"np.random.random([\1]) < 0.5",
    r"\bpositive_definite\((\d+)\)": r"np.cov(np.random.standard_normal([\1, 99]))",
}


class _Unsuitable(Exception):
    """A case cannot be a part of this file."""


@dataclass(frozen=True)
class _Case:
    title: str
    op_type: str
    arrays: Mapping[str, str]
    """This maps each variable to the expression that makes its array."""
    inputs: Mapping[str, str]
    """This maps each input slot to an expression of those variables."""
    attrs: Mapping[str, Any]
    outputs: list[str]
    call: str
    """The reference is called with these arguments."""
    differentiated: list[str]
    failure: str = ""


def op_test_file(draft: Draft, attempt: Attempt) -> tuple[str, int, list[str]]:
    """Return the file's text, the number of its cases, and remarks on what it leaves out."""
    if draft.function.framework != "paddle" or draft.function.is_module:
        raise UsageError("--optest is for the function of a Paddle operator, such as paddle.trace.")
    StandIns().install()
    cases: list[_Case] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, example in draft.cases.items():
        if example.options.keys() & {"dtype", "strided"} or name in _BEYOND_THE_BASE_CLASS:
            left_out["Paddle's base class checks small, contiguous float64 arrays."].append(name)
            continue
        found = _tried(draft, name, example, cases[0].op_type if cases else "", attempt)
        if isinstance(found, _Case):
            cases.append(found)
        elif cases:
            left_out[first_line(found)].append(name)
        else:
            raise UsageError(f"No OpTest runs for {draft.function.path}: {first_line(found)}")
    remarks = [f"It leaves out {', '.join(names)}: {why}" for why, names in left_out.items()]
    remarks += [f"{case.title} fails: {case.failure}" for case in cases if case.failure]
    return _text(draft, cases, remarks), len(cases), remarks


def _tried(
    draft: Draft, name: str, example: Example, op_type: str, attempt: Attempt
) -> _Case | BaseException:
    """Make a case of an example, and run it. Return the error if it cannot be an `OpTest`."""
    made: list[_Case] = []

    def make() -> None:
        made.append(_case_of(draft, name, _large_enough(Trials(draft, attempt), example)))
        if op_type and made[0].op_type != op_type:
            raise _Unsuitable(f"That is another operator, {made[0].op_type}.")

    def run() -> None:
        scope = run_source(_text(draft, made, []))
        if not draft.reference:  # The operator's own results at least show that the case runs.
            scope["reference"] = _as_numpy_function(draft)
        test_class = scope[_class_name(draft)]
        for method in unittest.TestLoader().getTestCaseNames(test_class):
            test_class(method).debug()

    if error := attempt(f"describing {name} for OpTest", make):
        return error
    error = attempt(f"running {name} as an OpTest", run)
    if is_disagreement(error):
        return replace(made[0], failure=first_line(error))
    return error or made[0]


def _large_enough(trials: Trials, example: Example) -> Example:
    for larger in enlarged(example):
        texts = *larger.arguments, *larger.options.values()
        floats = shapes_in(text for text in texts if not text.startswith(("int", "mask")))
        is_small = any(shape and 0 < math.prod(shape) < _LEAST_ELEMENTS for shape in floats)
        if not is_small and isinstance(trials.run(larger, needs_values=False), dict):
            return larger
    raise _Unsuitable(f"OpTest needs {_LEAST_ELEMENTS} elements in each input.")


def _as_numpy_function(draft: Draft) -> Callable[..., Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        return draft.function.spelling.tensor_of(value) if isinstance(value, np.ndarray) else value

    def results(*arguments: Any, **options: Any) -> Any:
        with paddle_mode(static=False):
            given = {name: convert(value) for name, value in options.items()}
            found = draft.function.value(*map(convert, arguments), **given)
            return [x.numpy() for x in found] if isinstance(found, list | tuple) else found.numpy()

    return results


def _case_of(draft: Draft, title: str, example: Example) -> _Case:
    texts = dict(zip(draft.names, example.arguments, strict=True)) | example.options
    arrays = {name: _in_numpy(text) for name, text in texts.items() if shapes_in([text])}
    values = {name: eval(_in_numpy(text), {"np": np}) for name, text in texts.items()}
    call = describe(draft.function.value, values, draft.names, arrays)
    inputs, floating = dict(call.inputs), []
    for slot, name in call.inputs.items():
        if isinstance(values[name], list):
            inputs[slot] = f'[(f"{name}{{at}}", each) for at, each in enumerate({name})]'
            floating += [f"{name}{at}" for at in range(len(values[name]))]
        elif values[name].dtype.kind == "f":
            floating.append(slot)
    written = texts | {name: name for name in arrays}
    passed = [written[name] for name in draft.names]
    passed += [f"{name}={written[name]}" for name in example.options]
    return _Case(
        title,
        call.op_type,
        arrays,
        inputs,
        call.attrs,
        call.outputs,
        call=", ".join(passed),
        differentiated=floating if call.has_floating_output else [],
    )


def _in_numpy(text: str) -> str:
    for maker, in_numpy in _MAKERS_IN_NUMPY.items():
        text = re.sub(maker, in_numpy, text)
    return text


def _class_name(draft: Draft) -> str:
    return f"Test{_camel(draft.function.name)}Op"


def _camel(words: str) -> str:
    spelt = words.replace("=-", " minus ").replace(".", "_")
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[a-zA-Z\d]+", spelt))


def _text(draft: Draft, cases: list[_Case], remarks: list[str]) -> str:
    text = draft.reference.text if draft.reference else ""
    helpers = _definitions(text)
    return template("op_test.py.jinja").render(
        draft=draft,
        base=_class_name(draft),
        cases=cases,
        remarks=remarks,
        reference=text.replace("defs.", ""),
        helpers=helpers,
        code="".join([text, *helpers]),
        camel=_camel,
    )


def _definitions(text: str) -> list[str]:
    """Return the source of the catalogue's functions and constants that an expression needs."""
    names, sources = re.findall(r"\bdefs\.(\w+)", text), {}
    for name in names:
        value = getattr(definitions, name, None)
        if isinstance(value, float):
            sources[name] = f"{name} = {value!r}"
        elif name not in sources and inspect.isfunction(value):
            tree = ast.parse(inspect.getsource(value))
            for node in ast.walk(tree):  # The annotations must go, since they name opvet's types.
                for field in {"annotation", "returns"} & set(node._fields):
                    setattr(node, field, None)
            sources[name] = ast.unparse(tree)
            names += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return list(sources.values())
