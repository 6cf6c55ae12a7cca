"""Turn the user's call and options into a sweep's configuration, and reject bad options."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any

import numpy as np

from opvet.call import hooks
from opvet.call.arguments import Arguments, Key, Keys, tensors_in
from opvet.call.reference import Against, Reference, reference_for
from opvet.call.writes import Writable
from opvet.compare.precision import is_inexact
from opvet.compare.scan import Bound
from opvet.compare.structure import leaves
from opvet.compare.tolerance import given_bound
from opvet.findings import ReferenceConflict, UsageError, Verdict
from opvet.forward.reference import require_same_forms
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Framework, Tensor
from opvet.gradient.selection import chosen_inputs
from opvet.repro.call import source_of_call
from opvet.repro.case import CallSource
from opvet.sweep.space import Domain
from opvet.sweep.subject import OpUnderTest, Outputs, least_values
from opvet.sweep.variations import by_slot

__tracebackhide__ = True

# This many inputs cover all that is derived for an operator of three or four arguments.
BUDGET = 500
# Numbers in this range may be thresholds. Smaller ones are epsilons, and larger ones are masks.
_LEAST_CONSTANT, _GREATEST_CONSTANT = 1e-3, 1e4
# With both signs, this many fit into one vector of samples beside the usual round numbers.
_MOST_CONSTANTS = 8


@dataclass(frozen=True)
class SweepConfig:
    """One operator with one example, ready to be swept."""

    subject: OpUnderTest
    order: int
    compiled: OpUnderTest | None = None
    domains: Mapping[int, Domain] = field(default_factory=dict)
    source: Callable[[], CallSource | None] = lambda: None
    require_comparable: Callable[[], None] = lambda: None
    cautious: bool = False
    """Whether the operator may crash if its arguments' lengths disagree."""
    values: bool = True
    """Whether outputs are checked. It is false if another sweep checks them."""
    verified: bool = False
    """Whether the caller has already checked the example against its own expected results."""
    budget: int = BUDGET
    autocast: bool = False
    is_asked_for: bool = True
    """It is false for a variation that opvet chose, which can fail but is never inconclusive."""


def config_for(
    arguments: Arguments,
    *,
    ref: Callable[..., Any] | None = None,
    against: Against | None = None,
    order: int,
    compiled: bool = False,
    wrt: Keys | None = None,
    inplace: Keys = (),
    domain: Mapping[Key, Any] | None = None,
    kept: Sequence[str] | None = None,
    rtol: float | None = None,
    told: Collection[int] = (),
) -> SweepConfig:
    """Configure a sweep of `arguments`, which must already include their parameters.

    If `kept` is given, only the outputs that it names are checked.
    """
    if order not in (0, 1, 2):
        raise UsageError(f"order must be 0, 1 or 2, not {order!r}.")
    writable = Writable.of(arguments, inplace)
    arguments = arguments.writing(writable.inputs)
    reference = reference_for(arguments, ref, against)
    subject = subject_for(arguments, reference, kept)
    call = subject.call
    if not call.inputs:
        raise UsageError(
            f"{call.name} was given no tensor, so there is nothing to derive inputs from. "
            "Pass an example after the function: check(fn, x, y)."
        )
    subject = replace(subject, writable=writable.inputs, destroys=writable.words, told=told)
    subject = replace(subject, rtol=(given_bound(rtol, None) or Bound()).relative)
    limits = by_slot(arguments, domain or {}, "domain", arguments.positions, "tensor")
    domains = {i: Domain.of(limits[at]) for i, at in enumerate(arguments.positions) if at in limits}
    # The reference is not given these parameters, so they must not change.
    unseen = reference.unseen if reference else ()
    domains |= dict.fromkeys(unseen, Domain.of("fixed"))
    has_floats = any(is_inexact(array.dtype) for array in call.inputs)
    if order and type(call.framework).vjp is not Framework.vjp and (has_floats or wrt is not None):
        call, chosen = chosen_inputs(arguments, call, wrt)
        seen = [index for index in chosen if index not in unseen]
        subject = replace(subject, call=call.tracking(chosen) if seen != chosen else call, wrt=seen)

    def require_comparable() -> None:
        """Raise if shapes or dtypes conflict. The sweep itself finds and shrinks wrong values."""
        try:
            if reference:
                require_same_forms(call, reference)
        except Verdict as verdict:
            if isinstance(verdict, ReferenceConflict) or verdict.findings[0].kind == "dtype":
                raise

    return SweepConfig(
        subject,
        order,
        compiled_form(subject, arguments) if compiled else None,
        domains,
        lambda: source_of_call(arguments, reference, call, kept),
        require_comparable,
    )


def subject_for(
    arguments: Arguments, reference: Reference | None, kept: Collection[str] | None = None
) -> OpUnderTest:
    def with_numbers(arrays: Sequence[Tensor]) -> Outputs:
        """A function of NumPy arrays may give Python numbers, which count as outputs too."""
        found = leaves(arguments.run(arrays), "out")
        kinds = np.ndarray | np.generic | Number
        return {path: np.asarray(leaf) for path, leaf in found if isinstance(leaf, kinds)}

    call = arguments.bind()
    if type(call.framework) is NumPy:
        call = replace(call, function=with_numbers)
    call = call if kept is None else call.keeping(kept)
    constants = _constants(arguments.fn, arguments.values)
    return OpUnderTest(call, reference, constants=constants, least=least_values(call.inputs))


def compiled_form(subject: OpUnderTest, arguments: Arguments) -> OpUnderTest:
    """Return the operator under its framework's compiler, compiled afresh for each shape."""
    framework, values = subject.call.framework, arguments.values
    traced = sorted({slot for slot in arguments.positions if slot < len(values)})
    order = [traced.index(at) if at in traced else len(traced) + at for at in range(len(values))]
    constants = [None if at in traced else value for at, value in enumerate(values)]
    fn, count, keywords = arguments.fn, arguments.positional_count, arguments.keywords

    def compile_afresh() -> Callable[[list[Any]], Any]:
        def whole(given: list[Any]) -> Any:
            joined = [*given, *constants]
            slots = [joined[at] for at in order]
            return fn(*slots[:count], **{key: slots[count + at] for at, key in enumerate(keywords)})

        return framework.compiled(whole)

    unused, programs = [compile_afresh()], {}

    def run(tensors: Sequence[Tensor]) -> Any:
        key = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
        if key not in programs:
            programs[key] = unused.pop() if unused else compile_afresh()
        args = arguments.rebuilt(tensors)
        return programs[key]([args[at] for at in traced])

    def flat(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        with arguments.holding(tensors):
            return tensors_in(hooks.current().invoke(arguments, fn, tensors, run), framework)

    call = replace(subject.call, name=f"{subject.call.name} (compiled)", function=flat)
    return replace(subject, call=call, eager=subject)


def _constants(fn: Any, example: tuple[Any, ...]) -> list[float]:
    """Collect the numbers in a function's arguments and code that could be thresholds."""
    inner = getattr(fn, "func", fn)
    mentioned = [
        example,
        *(getattr(fn, name, None) or () for name in ("args", "keywords", "__defaults__")),
        getattr(getattr(inner, "__code__", None), "co_consts", ()),
    ]
    numbers = [leaf for _, leaf in leaves(mentioned) if type(leaf) in (int, float)]
    moderate = (it for it in numbers if _LEAST_CONSTANT <= abs(it) <= _GREATEST_CONSTANT)
    return list(dict.fromkeys(moderate))[:_MOST_CONSTANTS]
