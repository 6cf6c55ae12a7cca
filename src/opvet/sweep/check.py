"""`opvet.check`: one example in, hundreds of edge inputs checked. docs/sweep.md is its manual."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from opvet.compare.precision import is_inexact
from opvet.findings import Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.forward import check_output
from opvet.frameworks import Framework
from opvet.frameworks.call import Arguments
from opvet.gradient import chosen_inputs
from opvet.repro.recipe import recipe_for
from opvet.sweep.binding import compiled_form, subject_for
from opvet.sweep.campaign import Summary
from opvet.sweep.engine import Sweep, SweepConfig
from opvet.sweep.space import Domain
from opvet.sweep.variations import Key, by_position, variations_of

__all__ = ["Summary", "check"]

EAGER_SECONDS, COMPILED_SECONDS = 30.0, 180.0


def check(
    fn: Callable[..., Any],
    *example: Any,
    ref: Callable[..., Any] | None = None,
    order: int = 1,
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
    out. `dtypes` and `attributes` repeat the sweep with other dtypes and other values of arguments
    that are not tensors. `domain` limits an argument, and `known` excuses a finding by its name.
    """
    __tracebackhide__ = True
    if seconds is None:
        seconds = COMPILED_SECONDS if compiled else EAGER_SECONDS
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise UsageError(f"seconds must be a positive number, not {seconds!r}.")
    sweep = Sweep(float(seconds), seed, known or {})
    options = {"wrt": wrt, "inplace": inplace, "domain": domain or {}}
    add_sweeps(sweep, fn, example, ref, order, compiled, dtypes, attributes or {}, **options)
    return sweep.verdict()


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
    sweep.add(config_for(fn, example, ref, order, compiled, **options))
    for title, args in variations:
        with sweep.variation(title):
            sweep.add(config_for(fn, args, ref, order, compiled, **options))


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
    """Bind the call, and refuse one that cannot work. An error of the operator comes through."""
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
    allowed = {inplace} if isinstance(inplace, int) else set(inplace)
    if stray := [at for at in allowed if isinstance(at, bool) or at not in arguments.positions]:
        raise UsageError(f"inplace takes positions of tensor arguments, such as 0, not {stray[0]}.")
    domains = {
        index: Domain.of(given)
        for key, given in by_position(arguments, domain or {}, "domain", of_tensors=True).items()
        for index, at in enumerate(arguments.positions)
        if at == key
    }
    has_floats = any(is_inexact(array.dtype) for array in call.inputs)
    subject = replace(
        subject,
        writable=[index for index, at in enumerate(arguments.positions) if at in allowed],
        wrt=chosen_inputs(arguments, call, wrt)
        if order and (has_floats or wrt is not None)
        else [],
    )
    if ref:
        _require_comparable(fn, example, ref, allowed)
    return SweepConfig(
        subject,
        order,
        compiled_form(subject, fn, arguments) if compiled else None,
        domains,
        lambda: recipe_for(fn, ref, arguments, call, kept),
    )


def _require_comparable(
    fn: Callable[..., Any], example: tuple[Any, ...], ref: Any, inplace: Collection[int]
) -> None:
    """Wrong values are left to the sweep, which shrinks and saves them."""
    __tracebackhide__ = True
    try:
        with suppress(Inconclusive):
            check_output(fn, *example, ref=ref, inplace=inplace)
    except Mismatch as mismatch:
        if isinstance(mismatch, ReferenceConflict) or mismatch.findings[0].kind == "dtype":
            raise
