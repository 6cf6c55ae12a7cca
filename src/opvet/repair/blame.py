"""Tell whether a mismatch with the reference shows a fault, or only a wrong guess by the repair."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from opvet.ascend.host import Refusal
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.reference import Rejected
from opvet.compare.precision import Array
from opvet.findings import UsageError, Verdict
from opvet.repair.closeness import GROSS, wrong
from opvet.repair.evidence import Unrepairable
from opvet.repair.readings import Tensor
from opvet.repair.reference import OperatorParts, Reference
from opvet.repair.shipped.expected_output import numpy_type
from opvet.repair.trials import ReferenceTrial

# Inputs are moved by about two roundings, in this many ways, to find where the reference jumps.
_PERTURBATIONS = 4
_PERTURBATION_BY_SIZE = {2: 2.0**-7, 4: 2.0**-22, 8: 2.0**-51}
# Tiling fields are compared as float32, which has 7 digits.
_SAME_FIELD = 1e-5
_SHOWN_FIELDS = 6


def fault_in(
    operator: OperatorParts,
    trial: ReferenceTrial,
    actual: Mapping[Tensor, Array],
    fields: Mapping[str, float],
) -> str:
    """Describe the fault that a mismatch shows, or raise `Unrepairable` if it may show none."""
    reference, reading = operator.reference, trial.reading
    assert reference
    guessed = [*reading.guessed, *trial.drawn_indices]
    is_sure_of_shapes = reading.has_known_shapes or _is_elementwise(reference, trial)
    if guessed or not is_sure_of_shapes:
        doubt = f"{', '.join(guessed or ['the shapes'])} had to be guessed"
    elif any(x.size != trial.expected[output].size for output, x in actual.items()):
        return f"The kernel does not finish once its inputs are filled ({reading})."
    elif not _is_gross(reference, trial, actual):
        doubt = "rounding may explain it"
    elif operator.runtime and (other := _with_own_tiling(operator.runtime, trial, fields)):
        return other
    elif trial.ranges and reference.prepares_inputs and reading.ranges is None:
        doubt = "golden.py prepares its own inputs, so random ones may not be valid"
    elif ignored := _ignored_input(reference, trial):
        doubt = f"the reference ignores {ignored}, which may have to follow from the other inputs"
    elif reading.ranges is not None or _is_elementwise(reference, trial):
        return f"The kernel's output differs from the reference, {reference.name} ({reading})."
    else:
        doubt = "the operator's own tiling does not bear that reading out"
    raise Unrepairable(
        f"Read as {reading}, the kernel differs from the reference. That may be no fault, since "
        f"{doubt}. State the call's shapes, attributes and ranges under "
        f"[[kernel.{operator.folder.name}.forms]] in opvet.toml, and run --fix again."
    )


def _is_elementwise(reference: Reference, trial: ReferenceTrial) -> bool:
    """Return whether shuffled, flat inputs give the same results, so that shapes do not matter."""
    sizes = {x.size for x in (*trial.inputs, *trial.expected.values()) if x is not None}
    if len(sizes) > 1:
        return False
    order = np.random.default_rng(0).permutation(sizes.pop())
    results = _results(
        reference, trial, [x if x is None else x.ravel()[order] for x in trial.inputs]
    )
    return bool(results) and not any(
        wrong(results[x], y[order]).any() for x, y in trial.expected.items()
    )


def _ignored_input(reference: Reference, trial: ReferenceTrial) -> str:
    """Return a random input that the kernel reads and the reference ignores, if there is one."""
    for at in trial.ranges:
        tensor, inputs = trial.reading.inputs[at], list(trial.inputs)
        assert tensor
        inputs[at] = np.zeros(tensor.shape, numpy_type(tensor.dtype))
        results = _results(reference, trial, inputs)
        is_same = results and not any(wrong(results[x], y).any() for x, y in trial.expected.items())
        if tensor.argument.read_as and is_same:
            return tensor.name
    return ""


def _is_gross(reference: Reference, trial: ReferenceTrial, actual: Mapping[Tensor, Array]) -> bool:
    """Return whether some element is far off, at a point where the reference is continuous."""
    far = {
        x: wrong(actual[x], y, GROSS if "float" in x.dtype else 1)
        for x, y in trial.expected.items()
    }
    draw = np.random.default_rng(0)

    def perturbed(values: Array | None) -> Array | None:
        if values is None or "float" not in values.dtype.name:
            return values
        factors = 1 + _PERTURBATION_BY_SIZE[values.itemsize] * draw.choice([-1, 1], values.shape)
        return np.asarray(values.astype(float) * factors).astype(values.dtype)

    for _ in range(_PERTURBATIONS):
        for output, values in _results(
            reference, trial, list(map(perturbed, trial.inputs))
        ).items():
            slack = GROSS if "float" in output.dtype else 1
            far[output] &= ~wrong(values, trial.expected[output], slack)
    return any(each.any() for each in far.values())


def _results(
    reference: Reference, trial: ReferenceTrial, inputs: list[Array | None]
) -> dict[Tensor, Array]:
    """Return the reference's flat results for other inputs, or nothing if it rejects them."""
    with suppress(Rejected, ValueError), np.errstate(all="ignore"):
        pairs = zip(trial.outputs, reference.results(trial.reading, inputs), strict=True)
        like = trial.expected
        return {x: np.resize(y, like[x].size).astype(like[x].dtype) for x, y in pairs if x}
    return {}


def _with_own_tiling(runtime: Runtime, trial: ReferenceTrial, typed: Mapping[str, float]) -> str:
    """Blame the test's tiling data if the kernel is right under the operator's own tiling."""
    reading, definition = trial.reading, runtime.definition
    pairs = zip(reading.inputs, trial.inputs, strict=True)
    tensors = {x.name: [y] for x, y in pairs if x and y is not None}
    dtypes = {x.name: x.dtype for x in (*reading.inputs, *reading.outputs) if x}
    operands = [x for x in definition.inputs + definition.outputs if x.name in dtypes]
    every = range(definition.combinations)
    fitting = [at for at in every if all(x.dtypes[at] == dtypes[x.name] for x in operands)]
    shapes = {name: [x] for name, x in trial.output_shapes.items()}
    shapes |= {name: [x[0].shape] for name, x in tensors.items()}
    with suppress(UsageError, Verdict):
        plan = runtime.plan(fitting[0], shapes, tensors, reading.attributes) if fitting else None
        if plan is None or isinstance(plan, Refusal):
            return ""
        results = runtime.execute(plan, tensors).results
        own = {x: results[x.name][0].ravel() for x in trial.expected if x.name in results}
        if len(own) == len(trial.expected) and trial.slacks(own):
            fields = runtime.host.fields(plan.tiling)
            differing = [
                (isinstance(value, int), f"{name} is {typed[name]:g}, not {value:g}")
                for name, value in fields.items()
                if name in typed and not isinstance(value, list)
                if not math.isclose(typed[name], value, rel_tol=_SAME_FIELD)
            ]
            listed = "; ".join(text for _, text in sorted(differing)[:_SHOWN_FIELDS])
            listed = listed and f" In the test, {listed}."
            return (
                f"The tiling that the test types in is wrong for its tensors ({reading}). With the "
                f"operator's own, the kernel is right.{listed}"
            )
    return ""
