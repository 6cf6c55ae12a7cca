"""Check the values and gradients of one module, at the inputs that it had in the model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from opvet.call.arguments import Arguments
from opvet.call.backward import Backward
from opvet.call.call import Call
from opvet.call.constants import with_varied_parameters
from opvet.call.reference import TensorReference
from opvet.call.repeat import draw_differently, randomness
from opvet.call.writes import change_text, modified
from opvet.compare.precision import Array, is_inexact, typical, widen
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.forward.errors import are_plainly_right
from opvet.forward.reference import check_against_reference
from opvet.frameworks.layers import Layers
from opvet.frameworks.protocol import Framework, InputTypes, Tensor
from opvet.gradient import check_call
from opvet.gradient.connected import ignored_inputs
from opvet.gradient.factors import RandomFactors
from opvet.gradient.reference import Sides, check_as_used, sides_of
from opvet.locating.alone import Boundary, IsolatedModule
from opvet.locating.visits import Visit
from opvet.sweep.subject import OperatorRaised, backward_errors

__tracebackhide__ = True

# With more weights than this, deriving a bound for the values costs more than all else.
_MANY_WEIGHTS = 1 << 16


@dataclass
class ModuleOutcome:
    """This is the result of checking one call of a module."""

    faults: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    values_agree: bool | None = None
    """This is None if the values could not be compared."""

    @contextmanager
    def noting(self, what: str) -> Iterator[None]:
        """Record any fault or doubt that keeps a check of `what` from passing."""
        try:
            with self.doubting(what):
                yield
        except Mismatch as mismatch:
            self.faults += mismatch.findings

    @contextmanager
    def doubting(self, what: str) -> Iterator[None]:
        """Record any doubt that keeps a check of `what` from passing, and let a fault through."""
        try:
            yield
        except Inconclusive as doubt:
            self.doubts += [f"{what}: {it.message.splitlines()[0]}" for it in doubt.findings]
        except OperatorRaised as refusal:
            # A reference adds a note to its errors.
            who = "the float64 run" if hasattr(refusal, "__notes__") else "it"
            self.doubts.append(f"{what}: {who} raised {refusal}")
        except UsageError as refusal:
            self.doubts.append(f"{what}: {str(refusal).splitlines()[0]}")


@dataclass(frozen=True)
class Backend:
    """This holds the framework and the devices on which the modules of one model are checked."""

    framework: Framework
    layers: Layers
    like: Tensor
    """This is a tensor on the model's device."""
    elsewhere: Tensor | None
    """This is a tensor on the reference's device, if that is not the model's."""


class ModuleCheck:
    """This checks one call, without the modules that are cut off, against its counterpart.

    A call that has no counterpart is compared with its own run in float64.
    """

    def __init__(
        self,
        backend: Backend,
        visit: Visit,
        boundary: Boundary,
        *,
        compiled: Callable[..., object] | None = None,
        keeps_values: bool = False,
    ) -> None:
        self._backend, self.visit, self.boundary = backend, visit, boundary
        alone = partial(IsolatedModule, backend.framework, backend.layers, visit, boundary)
        self.ours = self.theirs = alone()
        if compiled is not None:
            self.ours.call = compiled
        if compiled is not None or (
            visit.counterpart and visit.counterpart.layer is not visit.layer
        ):
            self.theirs = alone(is_reference=True)
        self._given = Arguments(
            self.ours, (), {at: it.tensor for at, it in boundary.inputs.items()}
        )
        self.arguments = self._given.with_parameters()
        self.call = self.arguments.bind()
        self.theirs.keeps_values = keeps_values
        self.reference = TensorReference(
            self.arguments, self.theirs, backend.framework, backend.elsewhere
        )
        tracked = [at for at, it in enumerate(boundary.inputs.values()) if it.is_tracked]
        has_floats = any(is_inexact(it.values.dtype) for it in boundary.outputs.values())
        has_gradients = has_floats and visit.mode.gradients
        self.tracked = [*tracked, *self.call.parameters] if has_gradients else []
        self._seen = [at for at in self.tracked if at not in self.reference.unseen]

    def entangled(self) -> list[Visit]:
        """Run both sides, and return the cuts whose parameters they use without calling them.

        It raises `OperatorRaised` if either side cannot run with those cuts.
        """
        found: list[Visit] = []
        for side, call in self._sides():
            with call.isolated(), backward_errors(call):
                backward = Backward(call, self.tracked)
                hidden = set(map(id, backward.linear.parameters()))
                found += [cut for cut in self.boundary.cuts.values() if side.holds(cut, hidden)]
                self._forget_changed(side, backward)
                with side.refusing_cuts():
                    backward.gradients(backward.outputs if self.tracked else {}, wanted=())
        return found

    def without_wiring(self) -> Boundary:
        """Return the boundary without the outputs that both sides merely pass on.

        Call `entangled` first, which shows those.
        """
        same = self.ours.passed_on.items() & self.theirs.passed_on.items()
        passed = {name for name, _ in same}
        outputs = {name: it for name, it in self.boundary.outputs.items() if name not in passed}
        return replace(self.boundary, outputs=outputs)

    def outcome(self, *, vary: bool = False, differences: bool = True) -> ModuleOutcome:
        """Run the checks. With `vary`, parameters that are constant get other values too."""
        outcome = ModuleOutcome()
        replaceable = self.arguments.replaceable if vary else []
        varied = [at for at in replaceable if at not in self.reference.unseen]
        with self.call.isolated(), outcome.noting("values"):
            with_varied_parameters(self.call, varied, 0, partial(self._beside_reference, outcome))
        if self.theirs.keeps_values and self.reference.unseen:
            remark = "\n  its parameters are not the reference's, which has kept its own values"
            outcome.faults = [replace(it, message=it.message + remark) for it in outcome.faults]
        # Without a reference, the float64 run has shown only that the dtype does no harm.
        compared = self._seen if self.visit.counterpart and outcome.values_agree else []
        rest = [at for at in self.tracked if at not in compared]
        if rest and differences and not outcome.faults:
            exact = self._given.with_parameters(exact=True).bind().tracking(self.tracked)
            with exact.isolated(), outcome.noting("gradients"), backward_errors(exact):
                is_as_wide = bool(
                    outcome.values_agree and not (outcome.doubts or self.visit.counterpart)
                )
                check = partial(self._by_differences, rest, is_as_wide)
                with_varied_parameters(exact, varied, 0, check)
        return outcome

    def _beside_reference(self, outcome: ModuleOutcome, call: Call) -> None:
        sides = cache(partial(sides_of, call.tracking(self.tracked), self.reference, self._seen))
        outcome.values_agree = None
        try:
            with backward_errors(call):
                if not self._is_plainly_right(call, sides):
                    self._check_values(call)
        except Mismatch:
            outcome.values_agree = False
            raise
        outcome.values_agree = True
        if self.reference.keeps_order:
            sides.cache_clear()
        outputs = self.boundary.outputs.items()
        real = {
            self.boundary.called(at): it.cotangent for at, it in outputs if it.cotangent is not None
        }
        if self._seen:
            with outcome.doubting("gradients"), backward_errors(call):
                check_as_used(sides(), self._seen, real)

    def _sides(self) -> Iterator[tuple[IsolatedModule, Call]]:
        yield self.ours, self.call
        if self.theirs is not self.ours:
            yield self.theirs, self.reference.call(self.call.inputs)

    def _forget_changed(self, side: IsolatedModule, backward: Backward) -> None:
        """Do not count a tensor as passed on if it has been changed in place."""
        inputs = dict(zip(self.boundary.inputs, backward.call.inputs, strict=False))
        for name, source in list(side.passed_on.items()):
            key = self.boundary.called(name)
            values = self._backend.framework.to_numpy(backward.linear.outputs[key])
            if source not in inputs or change_text("", inputs[source], values):
                del side.passed_on[name]

    def _is_plainly_right(self, call: Call, sides: Callable[[], Sides]) -> bool:
        """Tell whether a layer that is mostly weights can be spared the full check of its values.

        It can if the forward passes that its gradient check needs are already close enough.
        """
        holdings, sizes = self.arguments.holdings, [array.size for array in call.inputs]
        is_heavy = 2 * sum(sizes[at] for at in call.parameters) > sum(sizes) > _MANY_WEIGHTS
        if not (is_heavy and self._seen and holdings) or holdings.buffers:
            return False
        narrow, wide, _ = sides()
        dtypes = {it.values.dtype for it in self.boundary.outputs.values()}
        dtypes |= {it.dtype for it in call.inputs if is_inexact(it.dtype)}
        is_spared = not any(modified(call, at, narrow.arguments[at]) for at in call.parameters)
        return len(dtypes) == 1 and is_spared and are_plainly_right(narrow.outputs, wide.outputs)

    def _check_values(self, call: Call) -> None:
        try:
            check_against_reference(call, self.reference)
        except Mismatch as mismatch:
            kind, wide = mismatch.findings[0].kind, self.reference.call(call.inputs)
            if kind == "input-modified" and self._expect_writes(wide):
                return self._check_values(call)
            if kind == "value" and self._is_lost_in_sums(call, wide, mismatch.findings):
                return None
            if kind == "nondeterministic" and randomness(wide):
                raise Inconclusive(*mismatch.findings) from None
            if self._draw_differently(call, wide):
                if not self.reference.keeps_order:  # Dropout draws its mask in the order of memory.
                    self.reference.keeps_order = True
                    return self._check_values(call)
                message = "it draws other random numbers than its reference in float64"
                raise Inconclusive(Finding("nondeterministic", message)) from None
            raise

    def _is_lost_in_sums(self, call: Call, wide: Call, findings: Sequence[Finding]) -> bool:
        """Tell whether the errors would be lost in a sum, as in an activation's far tail."""
        outputs, names = call.run({}), {finding.tensor for finding in findings}
        wrong = {name: array for name, array in outputs.items() if name in names}
        return wrong.keys() == names and are_plainly_right(wrong, wide.run({}))

    def _expect_writes(self, wide: Call) -> bool:
        """Count the parameters that the reference overwrites as results, and tell if there are any.

        An embedding with `max_norm` does that to its weight.
        """
        _, left = self.reference.run(wide.inputs)
        written = [at for at in wide.parameters if modified(wide, at, left[at])]
        if not written or self.reference.arguments.written:
            return False
        self.reference.arguments = self.arguments.writing(written)
        return True

    def _draw_differently(self, ours: Call, theirs: Call) -> bool:
        rewind = self.visit.rewind
        try:
            self.ours.rewind = self.theirs.rewind = lambda: None
            return draw_differently(ours, theirs, rewind)
        finally:
            self.ours.rewind = self.theirs.rewind = rewind

    def _by_differences(self, wrt: Sequence[int], is_as_wide: bool, call: Call) -> None:
        """Check gradients by finite differences.

        `is_as_wide` says that the values and gradients are known to agree with those in float64.
        """
        backward, rng = Backward(call, self.tracked), RandomFactors(0)
        cotangents = {name: rng.like(backward.outputs[name]) for name in backward.differentiable}
        unreached = [at for at, it in backward.gradients(cotangents).items() if it is None]
        idle = [at for at in unreached if ignored_inputs(call, backward.outputs, [at])]
        if not (used := [at for at in wrt if at not in idle]):
            return
        sharper: Mismatch | None = None
        # The check in float64 decides. In a narrower type, rounding turns a tail such as 1 + erf(x)
        # into steps, and hides an error of several percent in the gradient of a large mean.
        if is_as_wide:
            try:
                with suppress(Inconclusive, OperatorRaised), backward_errors(call):
                    check_call(_widened_and_summed(call, backward.outputs), used)
                    return
            except Mismatch as mismatch:
                sharper = mismatch
        # A finding in the module's own dtype is easier to read, so that one is preferred.
        with suppress(Inconclusive) if sharper else nullcontext():
            check_call(call, used)
        if sharper:
            raise sharper


def _widened_and_summed(call: Call, outputs: Mapping[str, Array]) -> Call:
    """Return the call in float64, casts included, with a large number added to each result.

    As in the model, an element that no sum would notice, such as one of 1e-28, then has no effect.
    """
    framework, types = call.framework, InputTypes([array.dtype for array in call.inputs])
    sizes = {name: typical(output, 1) for name, output in outputs.items()}

    def function(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        results = call.function(tensors).items()
        return {name: it + sizes[name] if name in sizes else it for name, it in results}

    @contextmanager
    def setting() -> Iterator[None]:
        with framework.uncompiled(), framework.widening(types):
            yield

    return replace(call, function=function, inputs=list(map(widen, call.inputs)), setting=setting)
