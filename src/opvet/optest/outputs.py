"""OpTest.check_output: every mode's results against `self.outputs`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, coarsest, is_inexact, precision
from opvet.compare.scan import Bound
from opvet.compare.values import Pair, compare_pairs
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.forward import check_values, require_precise_enough, require_unmodified
from opvet.frameworks.call import Call
from opvet.optest.legacy import Legacy
from opvet.optest.modes import DECOMPOSED, EAGER, IN_PLACE, LEGACY, PIR, Operator, Request
from opvet.optest.pir import Pir
from opvet.optest.spec import Value, as_array

# Paddle's own OpTest adds this to any atol, so tests that give one were written with it.
_IMPLIED_RTOL = 1e-5


def check_outputs(
    operator: Operator,
    request: Request,
    skipped: Collection[str],
    rtol: float | None,
    atol: float | None,
) -> None:
    __tracebackhide__ = True
    spec = operator.spec
    expected = [
        value for value in spec.outputs if value.slot not in skipped and value.name not in skipped
    ]
    if not expected:
        message = f"check_output of {spec.op_type} has nothing to compare. Fill self.outputs."
        raise Inconclusive(Finding("unchecked", message))
    calls = operator.calls(request, [value.name for value in expected])
    if getattr(operator.test, "prim_op_type", None) == "prim" and len(calls) > 1:
        calls.pop(DECOMPOSED, None)  # A primitive's forward has nothing to be decomposed into.
    if EAGER in calls and (in_place := operator.in_place_call()):
        calls[IN_PLACE] = in_place
    accepted: dict[str, Array] = {}
    for mode, call in calls.items():
        with operator.attempt(mode, call), np.errstate(all="ignore"):
            results = _run(operator, mode, call, expected)
            if mode == PIR and request.symbolic:
                _check_symbolic_shapes(operator, call, results)
            pairs = [_pair(call, value, results) for value in expected if value.name in results]
            if not pairs and mode != LEGACY:
                operator.notes.append(f"{mode}: python_api returns none of the expected outputs")
            # A result identical to one that has passed needs no bound of its own.
            if fresh := [pair for pair in pairs if not _same(pair.actual, accepted.get(pair.name))]:
                _compare(call, fresh, rtol, atol)
                accepted |= {pair.name: pair.actual for pair in fresh}


def _same(array: Array, other: Array | None) -> bool:
    return other is not None and array.dtype == other.dtype and np.array_equal(array, other)


def _run(operator: Operator, mode: str, call: Call, expected: list[Value]) -> dict[str, Array]:
    __tracebackhide__ = True
    if isinstance(call.function, Legacy):
        tensors = call.function.fetch(call.inputs)
        for value in expected:
            _require_lod(call, value, tensors[value.name])
        return {name: as_array(tensor) for name, tensor in tensors.items()}
    if isinstance(call.function, Pir):
        return call.function(call.inputs)
    inputs = call.tensors({})
    results = {name: call.framework.to_numpy(out) for name, out in call.function(inputs).items()}
    if mode == EAGER:
        require_unmodified(call, inputs, updated_inputs(operator))
    return results


def updated_inputs(operator: Operator) -> list[int]:
    """Inputs that the operator declares as outputs too, as `Param` and `ParamOut` are."""
    spec = operator.spec
    kernels = paddle._C_ops
    in_place_only = hasattr(kernels, f"{spec.op_type}_") and not hasattr(kernels, spec.op_type)
    if in_place_only or getattr(operator.test.python_api, "__name__", "").endswith("_"):
        return list(range(len(spec.inputs)))

    def stem(slot: str) -> str:
        for affix in ("output", "input", "out", "in", "_"):
            slot = slot.lower().replace(affix, "")
        return slot.removesuffix("s")

    stems = {stem(slot.name) for slot in spec.proto.outputs} - {""}
    return [at for at, value in enumerate(spec.inputs) if stem(value.slot) in stems]


def _require_lod(call: Call, value: Value, tensor: Any) -> None:
    lod = [np.diff(offsets).tolist() for offsets in tensor.lod()]
    if value.lod and lod != value.lod:
        message = f"Output of {call.name} is wrong: {value.name} has LoD {lod}, not {value.lod}."
        raise Mismatch(Finding("shape", message))


def _pair(call: Call, value: Value, results: dict[str, Array]) -> Pair:
    __tracebackhide__ = True
    actual, expected = results[value.name], value.array
    if actual.shape != expected.shape:
        shapes = f"{value.name} has shape {actual.shape}, expected {expected.shape}."
        raise Mismatch(Finding("shape", f"Output of {call.name} is wrong: {shapes}"))
    # Expected arrays come from NumPy in whatever dtype it chose, so only their values count.
    if is_inexact(actual.dtype) and not is_inexact(expected.dtype):
        expected = expected.astype(np.float64)
    elif is_inexact(actual.dtype):
        require_precise_enough(Pair(value.name, actual, expected), call, "in self.outputs")
    return Pair(value.name, actual, expected)


def _compare(call: Call, pairs: list[Pair], rtol: float | None, atol: float | None) -> None:
    """Derived bounds come first, so that a loose tolerance is used only where it is needed."""
    __tracebackhide__ = True
    given = Bound(rtol or _IMPLIED_RTOL, atol or 0.0) if rtol or atol else None
    inexact = [pair.actual.dtype for pair in pairs if is_inexact(pair.actual.dtype)]
    if given and rtol and inexact and 16 * coarsest(inexact).eps < rtol < _IMPLIED_RTOL:
        compare_pairs(f"Output of {call.name}", pairs, given)

    def own_outputs(inputs: list[Array]) -> list[Array]:
        results = call.run(dict(enumerate(inputs)))
        return [results[pair.name] for pair in pairs]

    try:
        check_values(call, pairs, None, Sensitivity(own_outputs, call.inputs, 0), own_spread=True)
    except Mismatch:
        if given is None:
            raise
        rounding = max((precision(dtype).eps for dtype in inexact), default=0)
        compare_pairs(
            f"Output of {call.name}", pairs, replace(given, relative=given.relative + rounding)
        )


def _check_symbolic_shapes(operator: Operator, call: Call, results: dict[str, Array]) -> None:
    __tracebackhide__ = True
    assert isinstance(call.function, Pir)
    wrong = call.function.misinferred(call.inputs, results)
    if wrong is None:
        operator.notes.append("symbolic shapes: Paddle infers none for this program")
    for name in wrong or ():
        message = (
            f"Symbolic inference for {operator.spec.op_type} is wrong: what it infers for {name} "
            f"does not fit the result, of shape {results[name].shape}."
        )
        raise Mismatch(Finding("shape", message))
