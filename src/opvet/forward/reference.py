"""Check the outputs of one call against those of its reference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from opvet.call.call import Call
from opvet.call.reference import Reference, TensorReference
from opvet.call.writes import change_text, require_unmodified
from opvet.compare.bias import Bias, lost_step
from opvet.compare.patterns import array_text
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, compute_precision, is_inexact, precision, widen
from opvet.compare.scan import Bound
from opvet.compare.structure import leaves
from opvet.compare.values import Pair
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict
from opvet.forward.dtypes import require_fitting_dtypes
from opvet.forward.errors import check_values, copied, meets_least_tolerance
from opvet.forward.evidence import require_numbers, require_values
from opvet.forward.nesting import paired
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Tensor

__tracebackhide__ = True

# Values may have this many more roundings of bias than gradients. Any output that is within one
# `eps` of the true value then passes.
_EXTRA_BIAS_ROUNDINGS = 0.5


def check_against_reference(
    call: Call, reference: Reference, given: Bound | None = None, seed: int = 0
) -> None:
    """Raise a verdict unless the outputs are right. `given` is the user's own bound, if any."""
    runs = _comparable_runs(call, reference, seed)
    # Most right outputs are settled here, with no further run and no copy of a large array.
    scale = runs.narrow_sensitivity.input_scale
    if given or not all(meets_least_tolerance(pair, scale) for pair in runs.pairs):
        _check_values(call, runs, given, seed)
    if not given:
        _require_unbiased(call, runs)
    require_numbers(f"Output of {call.name}", runs.pairs, runs.theirs.result, "out", call.inputs)
    runs.require_writes_compared()


def require_same_forms(call: Call, reference: Reference) -> None:
    """Check the nesting, shapes and dtypes of the outputs, and leave their values alone."""
    _comparable_runs(call, reference, seed=0)


def _comparable_runs(call: Call, reference: Reference, seed: int) -> "_Runs":
    runs = _Runs(call, reference, seed)
    require_values(runs.pairs)
    require_fitting_dtypes(runs.pairs, call, reference.is_foreign, runs.narrow_result, runs.depends)
    return runs


@dataclass(frozen=True)
class _Run:
    result: Any
    inputs: Mapping[int, Tensor]
    """The inputs that the function may have overwritten, by position."""


class _Runs:
    """Holds the first run of the operator and of its reference, and can repeat either."""

    def __init__(self, call: Call, reference: Reference, seed: int) -> None:
        self._call, self.reference, self._seed = call, reference, seed
        self._ours = self._first_run()
        with reference.errors():
            self.theirs = self._reference_run(call.inputs, wide=True)
        # An argument that both have overwritten is a result too, and so is a buffer.
        self._written = list(filter(self._is_overwritten, reference.arguments.written))
        self._buffers = [name for name, _, _ in reference.buffers_left(changed_only=True)]
        self.pairs = self._paired(self._ours, self.theirs)
        """They hold the operator's own memory, so copy them before it runs again."""

    def expected(self, inputs: list[Array], wide: bool = True) -> list[Array]:
        theirs = self._reference_run(inputs, wide=wide)
        return [pair.expected for pair in self._paired(self._ours, theirs)]

    def actual(self, inputs: list[Array]) -> list[Array]:
        tensors = replace(self._call, inputs=inputs).tensors({})
        ours = _Run(self.reference.arguments.run(tensors), dict(enumerate(tensors)))
        return [pair.actual.copy() for pair in self._paired(ours, self.theirs)]

    @cached_property
    def sensitivity(self) -> Sensitivity:
        """Measures the reference in float64."""
        inputs = list(map(widen, self.narrow_sensitivity.inputs))
        return Sensitivity(self.expected, inputs, self._seed)

    @cached_property
    def narrow_sensitivity(self) -> Sensitivity:
        """Measures the reference in the operator's dtypes."""
        # The reference does not follow the parameters that it is not given, so they are left empty.
        unseen = self.reference.unseen
        inputs = [x[:0] if at in unseen and x.ndim else x for at, x in enumerate(self._call.inputs)]
        return Sensitivity(partial(self.expected, wide=False), inputs, self._seed)

    def depends(self, output: int, index: int) -> bool:
        return index in self.reference.unseen or self.sensitivity.depends(output, index)

    def narrow_result(self, name: str) -> Array | None:
        """Return an output of `against` in the operator's own dtypes, if it accepts those."""
        return self._narrow_results.get(name)

    def peer(self, name: str) -> Array | None:
        """Return the narrow result whose errors the operator may share. It cannot be its own."""
        return None if self.reference.is_operator else self.narrow_result(name)

    def require_writes_compared(self) -> None:
        """Raise `Inconclusive` if only the reference overwrites an argument, such as a cache."""
        if not isinstance(self.reference, TensorReference):
            return
        returned = {id(leaf) for _, leaf in leaves(self.theirs.result)}
        for index, tensor in self.theirs.inputs.items():
            is_compared = index in self._written or id(tensor) in returned
            if (
                not is_compared
                and index not in self._call.parameters
                and self._is_overwritten(index)
            ):
                label = self._call.label(index)
                message = (
                    f"The reference overwrites {label.title}, and {self._call.name} does not.\n"
                    f"  To compare that too, pass inplace={label.name!r}, or else clone it there."
                )
                raise Inconclusive(Finding("unchecked", message, tensor=label.name))

    @cached_property
    def _narrow_results(self) -> dict[str, Array]:
        if isinstance(self.reference, TensorReference):
            with suppress(Exception):
                results = self.expected(list(self._call.inputs), wide=False)
                return dict(zip((pair.name for pair in self.pairs), results, strict=True))
        return {}

    def _first_run(self) -> _Run:
        arguments, framework = self.reference.arguments, self.reference.arguments.framework
        tensors = [
            framework.tracked(tensor) if framework.is_tracked(like) else tensor
            for tensor, like in zip(self._call.tensors({}), arguments.originals, strict=True)
        ]
        with self.reference.operator_errors():
            result = arguments.run(tensors)
        require_unmodified(self._call, tensors, arguments.written)
        return _Run(result, {index: tensors[index] for index in arguments.written})

    def _reference_run(self, inputs: Sequence[Array], *, wide: bool) -> _Run:
        result, tensors = self.reference.run(inputs, wide=wide)
        return _Run(result, dict(enumerate(tensors)))

    def _is_overwritten(self, index: int) -> bool:
        tensor = self.theirs.inputs[index]
        framework = framework_of(tensor)
        if framework is None or not framework.mutable:
            return False
        return bool(change_text("", self._call.inputs[index], framework.to_numpy(tensor)))

    def _paired(self, ours: _Run, theirs: _Run) -> list[Pair]:
        sides = [("out", ours.result, theirs.result)]
        label = self._call.label
        sides += [(label(at).name, ours.inputs[at], theirs.inputs[at]) for at in self._written]
        if self._buffers:
            sides += [it for it in self.reference.buffers_left() if it[0] in self._buffers]
        return [it for name, a, b in sides for it in paired(a, b, name, ReferenceConflict)]


def _check_values(call: Call, runs: _Runs, given: Bound | None, seed: int) -> None:
    reference, runs.pairs = runs.reference, copied(runs.pairs)
    # NumPy adds up half types in their own dtype, which no sound kernel does.
    is_peer = isinstance(reference, TensorReference) and not reference.is_operator
    narrow = runs.narrow_sensitivity if is_peer else None
    try:
        check_values(call, runs.pairs, given, runs.sensitivity, narrow=narrow)
    except Mismatch:
        if given or not reference.unseen:
            raise
        # The reference lacks some parameters, so only the operator shows what rounding them does.
        own = Sensitivity(runs.actual, call.inputs, seed)
        check_values(call, runs.pairs, None, own, own_spread=True)


def _require_unbiased(call: Call, runs: _Runs) -> None:
    """Half precision has wide bounds for rounding errors. A steady error must not hide in them."""
    arrays = [*call.inputs, *(pair.actual for pair in runs.pairs)]
    if any(is_inexact(x.dtype) and precision(x.dtype).bits == 16 for x in arrays):
        for output, pair in enumerate(copied(runs.pairs)):
            if is_inexact(pair.actual.dtype):
                _require_no_steady_factor(call, runs, output, pair)
                _require_full_step(call, runs, pair)


def _require_no_steady_factor(call: Call, runs: _Runs, output: int, pair: Pair) -> None:
    floats = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    working = compute_precision([pair.actual.dtype, *(call.inputs[at].dtype for at in floats)])
    movable = [index for index in floats if index not in runs.reference.unseen]
    bias = Bias(runs.actual, runs.expected, call.inputs, movable, working)
    if bias.may_show(pair.actual, pair.expected):
        allowed = _EXTRA_BIAS_ROUNDINGS * working.unit
        factor = bias.steady(output, pair, allowed, runs.peer(pair.name))
        if factor is not None:
            raise Mismatch(bias.finding("value", _headline(call, pair), pair, factor))


def _headline(call: Call, pair: Pair) -> str:
    return f"Output of {call.name} is wrong in {pair.name} ({array_text(pair.actual)})"


def _require_full_step(call: Call, runs: _Runs, pair: Pair) -> None:
    """An optimizer that loses its small step would still be within each element's bound."""
    for index, start in enumerate(call.inputs):
        if (share := lost_step(pair.actual, pair.expected, start)) is None:
            continue
        peer = runs.peer(pair.name)
        if peer is None or lost_step(peer, pair.expected, start) is None:
            message = (
                f"{_headline(call, pair)}\n  it should be a small step from "
                f"{call.label(index).name}, and goes {share:.0%} of the way that correct rounding "
                "would"
            )
            raise Mismatch(Finding("value", message, tensor=pair.name))
