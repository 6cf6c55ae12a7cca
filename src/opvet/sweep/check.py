"""`opvet.check`: one example in, hundreds of edge inputs checked. docs/sweep.md is its manual."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from opvet.call.call import Arguments
from opvet.compare.precision import is_inexact
from opvet.findings import Finding, ReferenceConflict, UsageError, Verdict
from opvet.forward import check_output, writable_inputs
from opvet.frameworks import Framework
from opvet.gradient import check_grad, chosen_inputs
from opvet.repro.call import source_of_call
from opvet.sweep.engine import Sweep, SweepConfig
from opvet.sweep.results import Summary
from opvet.sweep.space import Domain
from opvet.sweep.subject import compiled_form, subject_for
from opvet.sweep.variations import Key, by_position, examples_of

__tracebackhide__ = True

# Ten times what the slowest operators of the catalogue take, which are JAX's.
EAGER_SECONDS, COMPILED_SECONDS = 300.0, 900.0


def check(
    fn: Callable[..., Any],
    *example: Any,
    ref: Callable[..., Any] | None = None,
    order: int | None = None,
    compiled: bool = False,
    wrt: Key | Collection[Key] | None = None,
    inplace: int | Collection[int] = (),
    dtypes: Collection[Any] = (),
    attributes: Mapping[Key, Sequence[Any]] | None = None,
    domain: Mapping[Key, Any] | None = None,
    known: Mapping[str, str] | None = None,
    strict: bool = False,
    seconds: float | None = None,
    seed: int = 0,
) -> Summary:
    """Check values and gradients of `fn` on edge inputs derived from one ordinary example.

    `ref`, `wrt` and `inplace` are as in `check_output` and `check_grad`; `order=0` leaves gradients
    out, and the default is 1 wherever there can be one. `dtypes` and `attributes` repeat the sweep
    with other dtypes and other values of arguments that are not tensors. `domain` limits an
    argument, and `known` excuses a finding by its name.
    """
    if seconds is None:
        seconds = COMPILED_SECONDS if compiled else EAGER_SECONDS
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise UsageError(f"seconds must be a positive number, not {seconds!r}.")
    sweep = Sweep(float(seconds), seed, known or {}, strict=strict)
    highest = 1 if order is None else order
    for title, args in examples_of(fn, example, dtypes, attributes or {}):
        sweep.add(config_for(fn, args, ref, highest, compiled, wrt, inplace, domain), title)
    parameters = Arguments(fn, example, with_parameters=wrt is None).parameters
    if highest and (order or wrt is not None) and not (sweep.has_gradient or parameters):
        message = (
            "No gradient was checked. That takes floating inputs and outputs, and a framework's "
            "tensors or opvet.native.with_backward.\n  Leave order= and wrt= out if there is none."
        )
        sweep.doubt(Finding("unchecked", message))
    summary = sweep.verdict()
    if highest and parameters:  # A module's own are checked on the example.
        check_grad(fn, *example, seed=seed)
    return summary


def config_for(
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    ref: Callable[..., Any] | None,
    order: int,
    compiled: bool,
    wrt: Key | Collection[Key] | None = None,
    inplace: int | Collection[int] = (),
    domain: Mapping[Any, Any] | None = None,
    kept: Sequence[str] | None = None,
) -> SweepConfig:
    """Bind the call, and refuse one that cannot work."""
    if order not in (0, 1, 2):
        raise UsageError(f"order must be 0, 1 or 2, not {order!r}.")
    if ref is not None and not callable(ref):
        raise UsageError("ref must be a function of NumPy arrays that computes the right result.")
    arguments = Arguments(fn, example)
    subject = subject_for(fn, ref, arguments, kept)
    call = subject.call
    if not call.inputs:
        raise UsageError(
            f"{call.name} was given no tensor, so there is nothing to derive inputs from. "
            "Pass an example after the function: check(fn, x, y)."
        )
    subject = replace(subject, writable=writable_inputs(arguments, inplace))
    has_floats = any(is_inexact(array.dtype) for array in call.inputs)
    if order and type(call.framework).vjp is not Framework.vjp and (has_floats or wrt is not None):
        subject = replace(subject, wrt=chosen_inputs(arguments, call, wrt))
    limits = by_position(arguments, domain or {}, "domain", of_tensors=True)

    def require_comparable() -> None:
        """Wrong values are left to the sweep, which shrinks and saves them."""
        try:
            if ref:
                check_output(fn, *example, ref=ref, inplace=inplace)
        except Verdict as verdict:
            if isinstance(verdict, ReferenceConflict) or verdict.findings[0].kind == "dtype":
                raise

    return SweepConfig(
        subject,
        order,
        compiled_form(subject, fn, arguments) if compiled else None,
        {i: Domain.of(limits[at]) for i, at in enumerate(arguments.positions) if at in limits},
        lambda: source_of_call(fn, ref, arguments, call, kept),
        require_comparable,
    )
