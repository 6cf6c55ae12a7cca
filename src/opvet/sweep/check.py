"""`opvet.check`: one example in, hundreds of edge inputs checked. docs/sweep.md is its manual."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from opvet.compare.precision import is_inexact
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.forward import check_output, writable_inputs
from opvet.frameworks import Framework
from opvet.frameworks.call import Arguments
from opvet.gradient import check_grad, chosen_inputs
from opvet.repro.recipe import source_of_call
from opvet.sweep.engine import Sweep, SweepConfig
from opvet.sweep.results import Summary
from opvet.sweep.space import Domain
from opvet.sweep.subject import compiled_form, subject_for
from opvet.sweep.variations import Key, by_position, variations_of

__all__ = ["Summary", "check"]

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
    seconds: float | None = None,
    seed: int = 0,
) -> Summary:
    """Check values and gradients of `fn` on edge inputs derived from one ordinary example.

    `ref`, `wrt` and `inplace` are as in `check_output` and `check_grad`; `order=0` leaves gradients
    out, and the default is 1 wherever there can be one. `dtypes` and `attributes` repeat the sweep
    with other dtypes and other values of arguments that are not tensors. `domain` limits an
    argument, and `known` excuses a finding by its name.
    """
    __tracebackhide__ = True
    if seconds is None:
        seconds = COMPILED_SECONDS if compiled else EAGER_SECONDS
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise UsageError(f"seconds must be a positive number, not {seconds!r}.")
    sweep = Sweep(float(seconds), seed, known or {})
    options = {"wrt": wrt, "inplace": inplace, "domain": domain or {}}
    highest = 1 if order is None else order
    add_sweeps(sweep, fn, example, ref, highest, compiled, dtypes, attributes or {}, **options)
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


def add_sweeps(
    sweep: Sweep,
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    ref: Callable[..., Any] | None,
    order: int,
    compiled: bool,
    dtypes: Collection[Any] = (),
    attributes: Mapping[Key, Sequence[Any]] | None = None,
    **options: Any,
) -> None:
    """Sweep the example, then each variation of it."""
    __tracebackhide__ = True
    if order not in (0, 1, 2):
        raise UsageError(f"order must be 0, 1 or 2, not {order!r}.")
    if ref is not None and not callable(ref):
        raise UsageError("ref must be a function of NumPy arrays that computes the right result.")
    variations = list(variations_of(fn, example, dtypes, attributes or {}))
    config = config_for(fn, example, ref, order, compiled, **options)
    _require_comparable(fn, example, ref, options.get("inplace", ()))
    sweep.add(config)
    for title, args in variations:
        config = config_for(fn, args, ref, order, compiled, **options)
        with sweep.variation(title):
            with config.subject.call.isolated(), suppress(Mismatch):
                config.subject.run(config.subject.call.inputs)  # It may refuse this variation.
            _require_comparable(fn, args, ref, options.get("inplace", ()))
            sweep.add(config)


def config_for(
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    ref: Callable[..., Any] | None,
    order: int,
    compiled: bool,
    *,
    wrt: Key | Collection[Key] | None = None,
    inplace: int | Collection[int] = (),
    domain: Mapping[Key, Any] | None = None,
    kept: Sequence[str] | None = None,
) -> SweepConfig:
    """Bind the call, and refuse one that cannot work."""
    __tracebackhide__ = True
    arguments = Arguments(fn, example)
    subject = subject_for(fn, ref, arguments, kept)
    call = subject.call
    if not call.inputs:
        raise UsageError(
            f"{call.name} was given no tensor, so there is nothing to derive inputs from. "
            "Pass an example after the function: check(fn, x, y)."
        )
    if type(call.framework).vjp is Framework.vjp:
        order = 0
    domains = {
        index: Domain.of(given)
        for key, given in by_position(arguments, domain or {}, "domain", of_tensors=True).items()
        for index, at in enumerate(arguments.positions)
        if at == key
    }
    has_floats = any(is_inexact(array.dtype) for array in call.inputs)
    subject = replace(
        subject,
        writable=writable_inputs(arguments, inplace),
        wrt=chosen_inputs(arguments, call, wrt)
        if order and (has_floats or wrt is not None)
        else [],
    )
    return SweepConfig(
        subject,
        order,
        compiled_form(subject, fn, arguments) if compiled else None,
        domains,
        lambda: source_of_call(fn, ref, arguments, call, kept),
    )


def _require_comparable(
    fn: Callable[..., Any], example: tuple[Any, ...], ref: Any, inplace: int | Collection[int]
) -> None:
    """Wrong values are left to the sweep, which shrinks and saves them."""
    __tracebackhide__ = True
    try:
        with suppress(Inconclusive):
            if ref:
                check_output(fn, *example, ref=ref, inplace=inplace)
    except Mismatch as mismatch:
        if isinstance(mismatch, ReferenceConflict) or mismatch.findings[0].kind == "dtype":
            raise
