"""Render a draft as an `OpTest` file for Paddle's own repository, which does not have opvet."""

import ast
import inspect
import math
import re
import unittest
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle

from opvet.catalog import definitions
from opvet.findings import UsageError
from opvet.optest.imports import StandIns
from opvet.optest.names import (
    declared_attributes,
    find_protos,
    legacy_attribute_names,
    legacy_input_names,
)
from opvet.optest.paddle_env import paddle_mode
from opvet.scaffold.draft import Draft, run_source, template
from opvet.scaffold.examples import Example, enlarged, shapes_in
from opvet.scaffold.trials import Attempt, Trials, first_line, is_disagreement

# Paddle's base class refuses a gradient check on fewer elements.
_LEAST_ELEMENTS = 100
# Its fixed tolerance fails right gradients in these cases, and older versions refuse empty arrays.
_BEYOND_THE_BASE_CLASS = ("empty", "many rows", "long rows", "large values")
# A program makes an attribute's value with these, if the operator could also take it as a tensor.
_CONSTANTS = ("pd_op.full", "pd_op.full_int_array")
_PLUMBING = ("pd_op.data", "builtin.combine", "builtin.split", *_CONSTANTS)
# These are the codes of INT and LONG in Paddle's `AttrType`.
_INTEGER_ATTRIBUTES = (0, 9)
# The file has no array makers of its own, so each is rewritten as a call of NumPy.
_MAKERS_IN_NUMPY = {
    r"\bnormal\((.*?)\)": r"np.random.standard_normal([\1])",
    r"\buniform\(([^,]+, [^,)]+),? ?(.*?)\)": r"np.random.uniform(\1, [\2])",
    r"\bintegers\(([^,]+), ([^,)]+),? ?(.*?)\)": r"np.random.randint(\1, \2 + 1, [\3])",
    r"\bmask\((.*?)\)": r"np.random.random([\1]) < 0.5",
}


class _NoOperator(Exception):
    """The call is not one operator of Paddle's."""


@dataclass(frozen=True)
class _Case:
    title: str
    op_type: str
    arrays: Mapping[str, str]
    """This maps each variable to the expression that makes its array."""
    inputs: Mapping[str, str]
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
        found = _tried(draft, name, example, cases[:1], attempt)
        if isinstance(found, _Case):
            cases.append(found)
        elif cases:
            left_out[first_line(found)].append(name)
        else:
            raise UsageError(f"No OpTest runs for {draft.function.path}: {first_line(found)}")
    remarks = [f"It leaves out {', '.join(names)}: {why}" for why, names in left_out.items()]
    remarks += [f"{x.title} fails: {x.failure}" for x in cases if x.failure]
    return _text(draft, cases, remarks), len(cases), remarks


def _tried(
    draft: Draft, name: str, example: Example, base: list[_Case], attempt: Attempt
) -> _Case | BaseException:
    tried: list[_Case] = []

    def describe() -> None:
        larger = (each for each in enlarged(example) if _is_large(each))
        runs = (
            x for x in larger if isinstance(Trials(draft, attempt).run(x, needs_values=False), dict)
        )
        if not (chosen := next(runs, None)):
            raise _NoOperator(f"OpTest needs {_LEAST_ELEMENTS} elements in each input.")
        tried.append(_described(draft, name, chosen))
        if base and tried[0].op_type != base[0].op_type:
            raise _NoOperator(f"That is another operator, {tried[0].op_type}.")

    def run() -> None:
        scope = run_source(_text(draft, tried, []))
        if not draft.reference:  # The operator's own results at least show that the case runs.
            scope["reference"] = _own_results(draft)
        own = scope[_class_name(draft)]
        for method in unittest.TestLoader().getTestCaseNames(own):
            own(method).debug()

    if error := attempt(f"describing {name} for OpTest", describe):
        return error
    error = attempt(f"running {name} as an OpTest", run)
    if is_disagreement(error):
        return replace(tried[0], failure=first_line(error))
    return error or tried[0]


def _is_large(example: Example) -> bool:
    floats = (
        x for x in (*example.arguments, *example.options.values()) if not re.match("int|mask", x)
    )
    return not any(shape and 0 < math.prod(shape) < _LEAST_ELEMENTS for shape in shapes_in(floats))


def _own_results(draft: Draft) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return list(map(paddle.to_tensor, value))
        return paddle.to_tensor(value) if isinstance(value, np.ndarray) else value

    def results(*arguments: Any, **options: Any) -> Any:
        with paddle_mode(static=False):
            given = {name: convert(value) for name, value in options.items()}
            found = draft.function.value(*map(convert, arguments), **given)
            return [x.numpy() for x in found] if isinstance(found, list | tuple) else found.numpy()

    return results


def _described(draft: Draft, name: str, example: Example) -> _Case:
    """Read the operator's inputs, attributes and outputs from a static program that calls it."""
    texts = dict(zip(draft.names, example.arguments, strict=True)) | example.options
    arrays = {key: _in_numpy(text) for key, text in texts.items() if shapes_in([text])}
    values = {key: eval(_in_numpy(text), {"np": np}) for key, text in texts.items()}
    with paddle_mode(static=True), paddle.static.program_guard(program := paddle.static.Program()):
        given = {
            key: _data(key, value) if key in arrays else value for key, value in values.items()
        }
        positional = [given.pop(key) for key in draft.names]
        result = draft.function.value(*positional, **given)
    found = [each for each in program.global_block().ops if each.name() not in _PLUMBING]
    if len(found) != 1:
        names = ", ".join(dict.fromkeys(each.name().removeprefix("pd_op.") for each in found))
        raise _NoOperator(f"The call is not one operator, but runs these: {names or 'none'}.")
    operator, proto = found[0], find_protos(found[0].name().removeprefix("pd_op."))[-1]
    slots, inputs, attrs = legacy_input_names(proto), {}, dict(operator.attrs())
    differentiated = []
    for operand, source in zip(operator.get_input_names(), operator.operands_source(), strict=True):
        maker, slot = (
            source.get_defining_op() if source.initialized() else None,
            slots.get(operand, operand),
        )
        if maker and maker.name() in _CONSTANTS:
            attrs[operand] = maker.attrs()["value"]
        elif maker and maker.name() == "builtin.combine":
            key = maker.operand_source(0).name.rpartition("_")[0]
            inputs[slot] = f'[(f"{key}{{at}}", each) for at, each in enumerate({key})]'
            differentiated += [f"{key}{at}" for at in range(len(values[key]))]
        elif maker:
            inputs[slot] = source.name
            if values[source.name].dtype.kind == "f":
                differentiated.append(slot)
    outputs = [slot.name for slot in proto.outputs if not slot.intermediate]
    results = result if isinstance(result, list | tuple) else [result]
    passed = [key if key in arrays else texts[key] for key in draft.names]
    passed += [f"{key}={key if key in arrays else text}" for key, text in example.options.items()]
    return _Case(
        name,
        proto.type,
        arrays,
        inputs,
        dict(_legacy(attrs, proto)),
        outputs[: len(results)],
        ", ".join(passed),
        differentiated if "float" in str(results[0].dtype).lower() else [],
    )


def _legacy(attrs: Mapping[str, Any], proto: Any) -> Iterator[tuple[str, Any]]:
    renamed, declared = legacy_attribute_names(proto), declared_attributes(proto)
    integers = {each.name for each in proto.attrs if each.type in _INTEGER_ATTRIBUTES}
    for name, value in attrs.items():
        if (name := renamed.get(name, name)) in declared and isinstance(
            value, int | float | str | list
        ):
            yield name, int(value) if name in integers and isinstance(value, float) else value


def _data(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_data(f"{name}_{at}", each) for at, each in enumerate(value)]
    return paddle.static.data(name, np.shape(value), np.asarray(value).dtype.name)


def _in_numpy(text: str) -> str:
    for maker, spelt in _MAKERS_IN_NUMPY.items():
        text = re.sub(maker, spelt, text)
    return re.sub(
        r"positive_definite\((\d+)\)", r"np.cov(np.random.standard_normal([\1, 99]))", text
    )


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
    """Return the source of the catalogue's functions that an expression calls, directly or not."""
    names, sources = re.findall(r"\bdefs\.(\w+)", text), {}
    for name in names:
        if name not in sources and inspect.isfunction(function := getattr(definitions, name, None)):
            tree = ast.parse(inspect.getsource(function))
            for node in ast.walk(tree):  # The annotations must go, since they name opvet's types.
                for field in {"annotation", "returns"} & set(node._fields):
                    setattr(node, field, None)
            sources[name] = ast.unparse(tree)
            names += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return list(sources.values())
