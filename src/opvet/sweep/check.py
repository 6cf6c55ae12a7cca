"""`opvet.check` tests hundreds of edge inputs from one example. See docs/reference/sweep.md."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from opvet.call import hooks
from opvet.call.arguments import Arguments, Key, Keys, listed
from opvet.call.reference import Against
from opvet.findings import Finding, UsageError
from opvet.gradient import check_grad
from opvet.sweep.attributes import other_values, told_lengths
from opvet.sweep.binding import BUDGET, config_for
from opvet.sweep.engine import Sweep
from opvet.sweep.results import Summary
from opvet.sweep.reuse import reused_program
from opvet.sweep.variations import examples_of

__tracebackhide__ = True


@hooks.intercepted
def check(
    fn: Callable[..., Any],
    *example: Any,
    ref: Callable[..., Any] | None = None,
    against: Against | None = None,
    kwargs: Mapping[str, Any] | None = None,
    order: int | None = None,
    compiled: bool = False,
    wrt: Keys | None = None,
    inplace: Keys = (),
    dtypes: Collection[Any] = (),
    attributes: Mapping[Key, Sequence[Any]] | None = None,
    domain: Mapping[Key, Any] | None = None,
    known: Mapping[str, str] | None = None,
    rtol: float | None = None,
    strict: bool = False,
    autocast: bool = False,
    inputs: int = BUDGET,
    seconds: float | None = None,
    seed: int = 0,
) -> Summary:
    """Check values and gradients of `fn` on edge inputs derived from one ordinary example.

    `ref`, `against`, `kwargs`, `wrt` and `inplace` are as in `check_output` and `check_grad`.
    `order=0` leaves gradients out, and the default is 1 wherever there can be one. `dtypes` and
    `attributes` repeat the sweep with other dtypes and other values of arguments that are not
    tensors. `domain` limits an argument, and `known` excuses a finding by its name. `rtol` is for
    a kernel that approximates on purpose. `strict` makes faults of the notes at extreme inputs.
    """
    if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
        raise UsageError(f"seconds must be a positive number, not {seconds!r}.")
    if not (isinstance(inputs, int) and inputs > 0):
        raise UsageError(f"inputs must be a positive integer, not {inputs!r}.")
    sweep = Sweep(seconds, seed, known or {}, strict=strict)
    if wrt is not None and not listed(wrt) and order is None:
        order, wrt = 0, None
    highest = 1 if order is None else order
    given, is_exact = Arguments(fn, example, kwargs), ref is None and against is None
    bind = partial(config_for, ref=ref, against=against, order=highest, compiled=compiled)
    bind = partial(bind, wrt=wrt, inplace=inplace, domain=domain, rtol=rtol)
    examples = examples_of(given, dtypes, attributes or {}, exact=is_exact)
    bind = partial(bind, told=told_lengths(given, bind(examples[0][1]).subject, bind))
    configs = [
        (replace(bind(arguments), budget=inputs, autocast=autocast), title)
        for title, arguments in examples
    ]
    first = configs[0][0].subject
    with closing(first.call.framework.configurations()) as tunings:
        for tuning in tunings:
            for config, title in configs:
                sweep.add(config, ", ".join(filter(None, (title, tuning))))
    for config, title in other_values(given, first, bind, attributes or {}):
        sweep.add(config, title)
    if compiled and attributes and (finding := reused_program(examples)):
        sweep.fail(finding, "compiled-value-state")
    parameters = highest and first.call.parameters
    if highest and (order or wrt is not None) and not (sweep.has_gradient or parameters):
        message = (
            "No gradient was checked. That takes floating inputs and outputs, and a framework's "
            "tensors or opvet.native.with_backward.\n  Leave order= and wrt= out if there is none."
        )
        sweep.doubt(Finding("unchecked", message))
    summary = sweep.verdict()
    # The example is the only input at which parameters that the reference lacks can be checked.
    if parameters and first.reference and first.reference.unseen:
        check_grad(
            fn, *example, against=against, kwargs=kwargs, wrt=wrt, inplace=inplace, seed=seed
        )
    return summary
