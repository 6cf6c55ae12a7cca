"""`OpTest.check_output` compares every mode's results with `self.outputs`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from opvet.call.call import Call
from opvet.call.writes import require_unmodified
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, coarsest, is_inexact
from opvet.compare.scan import Bound, identical
from opvet.compare.values import Pair, compare_pairs
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.forward.dtypes import require_precise_enough
from opvet.forward.errors import check_values, copied
from opvet.optest import intent
from opvet.optest.legacy import Legacy
from opvet.optest.modes import DECOMPOSED, EAGER, IN_PLACE, PIR, SYMBOLIC, Operator
from opvet.optest.pir import Pir
from opvet.optest.spec import Operand, as_array

__tracebackhide__ = True

# Paddle's own OpTest adds this to any atol, so tests that give one were written with it.
_IMPLIED_RTOL = 1e-5
# A tolerance of fewer roundings than this was written for a wider dtype, and is not enforced.
_FEWEST_ROUNDINGS = 16


def check_outputs(
    operator: Operator,
    modes: Collection[str],
    expected: list[Operand],
    rtol: float | None,
    atol: float | None,
) -> None:
    if not expected:
        message = f"check_output of {operator.spec.op_type} has nothing to compare."
        raise Inconclusive(Finding("unchecked", f"{message} Fill self.outputs."))
    accepted: dict[str, Array] = {}
    for mode, call in _calls(operator, modes, expected):
        with operator.attempt(mode, call), np.errstate(all="ignore"):
            results = _run(operator, mode, call, expected)
            if mode == PIR and SYMBOLIC in modes:
                _check_symbolic_shapes(operator, call, results)
            pairs = [_pair(call, output, results) for output in expected if output.name in results]
            if not pairs:
                operator.notes.append(f"{mode}: python_api returns none of the expected outputs")
                continue
            # A result identical to one that has passed needs no bound of its own.
            if fresh := [pair for pair in pairs if not _same(pair.actual, accepted.get(pair.name))]:
                _compare(call, fresh, rtol, atol)
                accepted |= {pair.name: pair.actual for pair in fresh}
            operator.checked.add(mode)
    if operator.checked:
        _require_telling_data(operator, expected)


def _calls(
    operator: Operator, modes: Collection[str], expected: list[Operand]
) -> Iterator[tuple[str, Call]]:
    if getattr(operator.test, "prim_op_type", None) == "prim" and len(modes) > 1:
        modes = set(modes) - {DECOMPOSED}  # A primitive has nothing to be decomposed into.
    yield from operator.calls(modes, [output.name for output in expected]).items()
    has_kernel = EAGER in operator.checked or EAGER not in modes
    if IN_PLACE in modes and has_kernel and (call := operator.in_place_call()):
        yield IN_PLACE, call


def _require_telling_data(operator: Operator, expected: list[Operand]) -> None:
    """Unrelated operators agree on zeros and on NaN, so these must be an edge case on purpose."""
    inputs = [operand.array for operand in operator.spec.inputs]
    results = [output.array for output in expected if output.array.size]
    test = operator.test
    if sum(map(np.size, inputs)) < 2 or not results or test._opvet_had_telling_data:
        return
    if not any(array.any() for array in inputs + results):
        # Random fractions become zeros when they are cast to integers.
        may_be_cast = all(array.dtype.kind in "iu" for array in inputs)
        if intent.is_zero_case(
            type(test), test._testMethodName, operator.spec.op_type, may_be_cast
        ):
            return
        problem = "inputs and expected outputs are all zero"
        advice = "use np.zeros, beside a class that tests this operator on other data"
    elif any(np.isnan(array).all() for array in results):
        code = intent.code_of(type(test), "setUp", test._testMethodName)
        if intent.mentions(code, "nan") or any(np.isnan(array).any() for array in inputs):
            return
        problem, advice = "expected output is NaN throughout", "write it with np.nan"
    else:
        test._opvet_had_telling_data = True
        return
    message = (
        f"Output of {operator.spec.op_type} was not really checked: the {problem}, so other "
        f"operators would pass too.\n  Use other data. If this edge case is meant, {advice}."
    )
    raise Inconclusive(Finding("unchecked", message))


def _same(array: Array, other: Array | None) -> bool:
    return other is not None and identical(array, other)


def _run(operator: Operator, mode: str, call: Call, expected: list[Operand]) -> dict[str, Array]:
    if isinstance(call.function, Legacy):
        tensors = call.function.fetch(call.inputs)
        for output in expected:
            _require_lod(call, output, tensors[output.name])
        return {name: as_array(tensor) for name, tensor in tensors.items()}
    if isinstance(call.function, Pir):
        return call.function(call.inputs)
    inputs = call.tensors({})
    results = {name: call.framework.to_numpy(out) for name, out in call.function(inputs).items()}
    if mode == EAGER:
        require_unmodified(call, inputs, updated_inputs(operator))
    return results


def updated_inputs(operator: Operator) -> list[int]:
    """Find the inputs that the operator declares as outputs too, as `Param` and `ParamOut` are."""
    spec = operator.spec
    kernels, name = paddle._C_ops, spec.proto.type
    in_place_only = hasattr(kernels, f"{name}_") and not hasattr(kernels, name)
    if in_place_only or getattr(operator.test.python_api, "__name__", "").endswith("_"):
        return list(range(len(spec.inputs)))

    def stem(slot: str) -> str:
        for affix in ("output", "input", "out", "in", "_"):
            slot = slot.lower().replace(affix, "")
        return slot.removesuffix("s")

    stems = {stem(slot.name) for slot in spec.proto.outputs} - {""}
    return [at for at, operand in enumerate(spec.inputs) if stem(operand.slot) in stems]


def _require_lod(call: Call, output: Operand, tensor: Any) -> None:
    lod = [np.diff(offsets).tolist() for offsets in tensor.lod()]
    if output.lod and lod != output.lod:
        message = f"Output of {call.name} is wrong: {output.name} has LoD {lod}, not {output.lod}."
        raise Mismatch(Finding("shape", message, tensor=output.name))


def _pair(call: Call, output: Operand, results: dict[str, Array]) -> Pair:
    actual, expected = results[output.name], output.array
    if actual.shape != expected.shape:
        shapes = f"{output.name} has shape {actual.shape}, expected {expected.shape}."
        message = f"Output of {call.name} is wrong: {shapes}"
        raise Mismatch(Finding("shape", message, tensor=output.name))
    # Expected arrays come from NumPy in whatever dtype it chose, so only their values count.
    if is_inexact(actual.dtype) and not is_inexact(expected.dtype):
        expected = expected.astype(np.float64)
    elif is_inexact(actual.dtype):
        require_precise_enough(Pair(output.name, actual, expected), call, "in self.outputs")
    return Pair(output.name, actual, expected)


def _compare(call: Call, pairs: list[Pair], rtol: float | None, atol: float | None) -> None:
    """Derived bounds come first, so that a loose tolerance is used only where it is needed."""
    given = Bound(rtol or _IMPLIED_RTOL, atol or 0.0) if rtol or atol else None
    inexact = [pair.actual.dtype for pair in pairs if is_inexact(pair.actual.dtype)]
    rounding = coarsest(inexact).eps if inexact else 0
    if given and rtol and rounding and _FEWEST_ROUNDINGS * rounding < rtol < _IMPLIED_RTOL:
        compare_pairs(f"Output of {call.name}", pairs, given)

    pairs = copied(pairs)

    def own_outputs(inputs: list[Array]) -> list[Array]:
        results = call.run(dict(enumerate(inputs)))
        return [results[pair.name] for pair in pairs]

    try:
        check_values(call, pairs, None, Sensitivity(own_outputs, call.inputs, 0), own_spread=True)
    except Mismatch:
        if given is None:
            raise
        compare_pairs(
            f"Output of {call.name}", pairs, replace(given, relative=given.relative + rounding)
        )


def _check_symbolic_shapes(operator: Operator, call: Call, results: dict[str, Array]) -> None:
    assert isinstance(call.function, Pir)
    wrong = call.function.misinferred(call.inputs, results)
    if wrong is None:
        operator.notes.append("symbolic shapes: Paddle infers none for this program")
    for name in wrong or ():
        message = (
            f"Symbolic inference for {operator.spec.op_type} is wrong: what it infers for {name} "
            f"does not fit the result, of shape {results[name].shape}."
        )
        raise Mismatch(Finding("shape", message, tensor=name))
