"""Check the values of a call at one input, beside its reference."""

from collections.abc import Sequence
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
from opvet.compare.precision import (
    Array,
    compute_precision,
    is_inexact,
    widen,
)
from opvet.compare.scan import Bound
from opvet.compare.structure import leaves
from opvet.compare.values import Pair
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict
from opvet.forward.dtypes import require_fitting_dtypes
from opvet.forward.errors import check_values
from opvet.forward.evidence import require_numbers, require_values
from opvet.forward.nesting import paired
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Tensor

__tracebackhide__ = True

# With this many further roundings of bias, all that lies within one `eps` of the truth passes.
_FAIR_BEYOND_GRADIENTS = 0.5


def check_against_reference(
    call: Call, reference: Reference, given: Bound | None = None, seed: int = 0
) -> None:
    """`given` is the user's own bound, if there is one."""
    runs = _Runs(call, reference)
    pairs, peer = runs.pairs, runs.peer
    require_values(pairs)
    # The reference does not follow the parameters that it is not given.
    seen = [
        it[:0] if at in reference.unseen and it.ndim else it for at, it in enumerate(call.inputs)
    ]
    sensitivity = Sensitivity(runs.expected, list(map(widen, seen)), seed)

    def depends(output: int, index: int) -> bool:
        return index in reference.unseen or sensitivity.depends(output, index)

    require_fitting_dtypes(pairs, call, reference.is_foreign, peer, depends)
    # NumPy adds up half types in their own dtype, which no sound kernel does.
    is_peer = isinstance(reference, TensorReference) and not reference.is_operator
    narrow = Sensitivity(partial(runs.expected, wide=False), seen, seed) if is_peer else None
    try:
        check_values(call, pairs, given, sensitivity, narrow=narrow)
    except Mismatch:
        if given or not reference.unseen:
            raise
        # Only the operator can show how far the rounding of those parameters moves its results.
        check_values(
            call, pairs, None, Sensitivity(runs.actual, call.inputs, seed), own_spread=True
        )
    for output in range(0 if given else len(pairs)):
        _require_unbiased(call, runs, output)
    require_numbers(f"Output of {call.name}", pairs, runs.theirs.result, "out", call.inputs)
    runs.require_writes_compared()


@dataclass(frozen=True)
class _Run:
    result: Any
    inputs: Sequence[Tensor]
    """As the function has left them."""


class _Runs:
    """The first run of the operator and of its reference, and the means to repeat either."""

    def __init__(self, call: Call, reference: Reference) -> None:
        self._call, self.reference = call, reference
        arguments, framework = reference.arguments, reference.arguments.framework
        tensors = [
            framework.tracked(tensor) if framework.is_tracked(like) else tensor
            for tensor, like in zip(call.tensors({}), arguments.originals, strict=True)
        ]
        with reference.operator_errors():
            self._ours = _Run(arguments.run(tensors), tensors)
        require_unmodified(call, tensors, arguments.written)
        with reference.errors():
            self.theirs = _Run(*reference.run(call.inputs))
        # An argument that both have overwritten is a result too, and so is a buffer.
        self._written = list(filter(self._is_overwritten, arguments.written))
        self._buffers = [name for name, _, _ in reference.buffers_left(changed_only=True)]
        self.pairs = [
            replace(it, actual=it.actual.copy()) for it in self._paired(self._ours, self.theirs)
        ]

    def expected(self, inputs: list[Array], wide: bool = True) -> list[Array]:
        theirs = _Run(*self.reference.run(inputs, wide=wide))
        return [pair.expected for pair in self._paired(self._ours, theirs)]

    def actual(self, inputs: list[Array]) -> list[Array]:
        tensors = replace(self._call, inputs=inputs).tensors({})
        ours = _Run(self.reference.arguments.run(tensors), tensors)
        return [pair.actual.copy() for pair in self._paired(ours, self.theirs)]

    def peer(self, name: str) -> Array | None:
        """What a reference of tensors gives in the operator's own dtypes, if it takes those."""
        return self._peers.get(name)

    def excusing(self, name: str) -> Array | None:
        """The same, unless the operator would thereby excuse itself."""
        return None if self.reference.is_operator else self.peer(name)

    def require_writes_compared(self) -> None:
        """A reference that fills a cache has a result there, which the operator may lack."""
        if not isinstance(self.reference, TensorReference):
            return
        returned = {id(leaf) for _, leaf in leaves(self.theirs.result)}
        for index, tensor in enumerate(self.theirs.inputs):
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
    def _peers(self) -> dict[str, Array]:
        if isinstance(self.reference, TensorReference):
            with suppress(Exception):
                results = self.expected(list(self._call.inputs), wide=False)
                return dict(zip((pair.name for pair in self.pairs), results, strict=True))
        return {}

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


def _require_unbiased(call: Call, runs: _Runs, output: int) -> None:
    """The allowance for a chain of half-precision roundings is none for a steady error."""
    pair = runs.pairs[output]
    if not is_inexact(pair.actual.dtype):
        return
    floats = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    working = compute_precision([pair.actual.dtype, *(call.inputs[at].dtype for at in floats)])
    movable = [index for index in floats if index not in runs.reference.unseen]
    bias = Bias(runs.actual, runs.expected, call.inputs, movable, working)
    headline = f"Output of {call.name} is wrong in {pair.name} ({array_text(pair.actual)})"
    if bias.may_show(pair.actual, pair.expected):
        allowed = _FAIR_BEYOND_GRADIENTS * working.unit
        factor = bias.steady(output, pair, allowed, runs.excusing(pair.name))
        if factor is not None:
            raise Mismatch(bias.finding("value", headline, pair, factor))
    for index in floats:
        start = call.inputs[index]
        if (share := lost_step(pair.actual, pair.expected, start)) is None:
            continue
        peer = runs.excusing(pair.name)
        if peer is None or lost_step(peer, pair.expected, start) is None:
            message = (
                f"{headline}\n  it should be a small step from {call.label(index).name}, and goes "
                f"{share:.0%} of the way that correct rounding would"
            )
            raise Mismatch(Finding("value", message, tensor=pair.name))
