"""`opvet.check`: one example in, hundreds of edge inputs checked. docs/sweep.md is its manual."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np

from opvet.compare.precision import DType, category, is_inexact
from opvet.compare.structure import leaves, map_leaves
from opvet.findings import Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.forward import check_output
from opvet.frameworks import Framework
from opvet.frameworks.call import Arguments
from opvet.gradient import chosen_inputs
from opvet.sweep.campaign import Summary
from opvet.sweep.conduct import Brief, Sweep
from opvet.sweep.recipe import recipe_for
from opvet.sweep.space import Domain
from opvet.sweep.subject import Subject, compiled_form, reference_of, with_numbers

__all__ = ["Summary", "check"]

EAGER_SECONDS, COMPILED_SECONDS = 30.0, 180.0

Key = int | str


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
    variations = list(_variations(fn, example, dtypes, attributes or {}))
    sweep.add(brief_for(fn, example, ref, order, compiled, **options))
    for title, args in variations:
        with sweep.variation(title):
            sweep.add(brief_for(fn, args, ref, order, compiled, **options))


def brief_for(
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    ref: Callable[..., Any] | None,
    order: int,
    compiled: bool,
    *,
    wrt: Key | Collection[Key] | None = None,
    inplace: int | Collection[int] = (),
    domain: Mapping[Key, Any] | None = None,
) -> Brief:
    """Bind the call, and refuse one that cannot work. An error of the operator comes through."""
    __tracebackhide__ = True
    arguments = Arguments(fn, example)
    call = arguments.bind()
    if not call.inputs:
        raise UsageError(
            f"{call.name} was given no tensor, so there is nothing to derive inputs from. "
            "Pass an example after the function: check(fn, x, y)."
        )
    if type(call.framework).vjp is Framework.vjp:
        order = 0
        if call.framework.name == "NumPy":
            call = replace(call, function=with_numbers(fn, arguments))
    allowed = {inplace} if isinstance(inplace, int) else set(inplace)
    if stray := [at for at in allowed if isinstance(at, bool) or at not in arguments.positions]:
        raise UsageError(f"inplace takes positions of tensor arguments, such as 0, not {stray[0]}.")
    domains = {
        index: Domain.of(given)
        for key, given in _by_position(arguments, domain or {}, "domain", of_tensors=True).items()
        for index, at in enumerate(arguments.positions)
        if at == key
    }
    has_floats = any(is_inexact(array.dtype) for array in call.inputs)
    subject = Subject(
        call,
        writable=[index for index, at in enumerate(arguments.positions) if at in allowed],
        wrt=chosen_inputs(arguments, call, wrt)
        if order and (has_floats or wrt is not None)
        else [],
        constants=_constants(fn, example),
    )
    if ref:
        _require_comparable(fn, example, ref, allowed)
        subject = replace(subject, reference=reference_of(ref, arguments))
    return Brief(
        subject,
        order,
        compiled_form(subject, fn, arguments) if compiled else None,
        domains,
        lambda: recipe_for(fn, ref, arguments, call),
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


def _constants(fn: Any, example: tuple[Any, ...]) -> list[float]:
    inner = getattr(fn, "func", fn)
    mentioned = [
        example,
        *(getattr(fn, name, None) or () for name in ("args", "keywords", "__defaults__")),
        getattr(getattr(inner, "__code__", None), "co_consts", ()),
    ]
    numbers = [leaf for _, leaf in leaves(mentioned) if type(leaf) in (int, float)]
    return [each for each in dict.fromkeys(numbers) if 1e-3 <= abs(each) <= 1e4][:8]


def _by_position(
    arguments: Arguments, given: Mapping[Key, Any], option: str, *, of_tensors: bool
) -> dict[int, Any]:
    if not isinstance(given, Mapping):
        raise UsageError(
            f"{option} must be a dict, whose keys are positions or names of arguments."
        )
    names = arguments.parameter_names()
    usable = [at for at in range(len(names)) if (at in arguments.positions) == of_tensors]
    found = {}
    for key, value in given.items():
        matches = [at for at in usable if key in (at, at - len(names), names[at])]
        if not matches:
            choices = ", ".join(f"{at} ({names[at]!r})" for at in usable) or "none"
            kind = "tensor" if of_tensors else "positional argument that is not a tensor"
            raise UsageError(f"{option}: {key!r} is no {kind}. There are: {choices}.")
        found[matches[0]] = value
    return found


def _variations(
    fn: Callable[..., Any],
    example: tuple[Any, ...],
    dtypes: Collection[Any],
    attributes: Mapping[Key, Sequence[Any]],
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    arguments = Arguments(fn, example)
    names = arguments.parameter_names()
    for position, values in _by_position(
        arguments, attributes, "attributes", of_tensors=False
    ).items():
        if not isinstance(values, list | tuple | range):
            raise UsageError(
                f"attributes gives a list of values for each argument, not {values!r}."
            )
        for value in values:
            yield (
                f"{names[position]}={value!r}",
                (*example[:position], value, *example[position + 1 :]),
            )
    for dtype in map(_dtype, dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]):
        yield dtype.name, _cast(example, arguments.framework, dtype)


def _dtype(given: Any) -> DType:
    name = getattr(given, "__name__", None) or str(given).rpartition(".")[2]
    with suppress(TypeError):
        if category(dtype := np.dtype(getattr(ml_dtypes, name, name))) != "other":
            return dtype
    raise UsageError(f"{given!r} is no dtype. Give names such as 'float16' or 'int64'.")


def _cast(example: tuple[Any, ...], framework: Framework, dtype: DType) -> tuple[Any, ...]:
    """Floats take the dtype; integers do if there are no floats, as they are then no indices."""
    arrays = [framework.to_numpy(leaf) for _, leaf in leaves(example) if framework.owns(leaf)]
    floats = any(is_inexact(array.dtype) for array in arrays)

    def cast(leaf: Any) -> Any:
        array = framework.to_numpy(leaf) if framework.owns(leaf) else None
        if array is None or (floats and not is_inexact(array.dtype)):
            return leaf
        values = array.real if dtype.kind != "c" else array + 0.5j * np.flip(array)
        if floats and not is_inexact(dtype):
            values = np.ceil(np.abs(values) * 4) * (np.sign(values) if dtype.kind == "i" else 1)
        return framework.from_numpy(np.array(values).astype(dtype), leaf)

    with framework.double_precision():
        return tuple(map_leaves(cast, example))
