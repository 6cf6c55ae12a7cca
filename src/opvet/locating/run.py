"""Find the faults in a user's model, and leave the model as it was."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from opvet.call.arguments import Arguments
from opvet.call.holdings import Holdings
from opvet.compare.precision import Array, is_inexact
from opvet.findings import Finding, ReferenceConflict, UsageError
from opvet.frameworks import framework_of_function
from opvet.frameworks.layers import Layer, layers_of
from opvet.frameworks.protocol import Framework, Tensor
from opvet.locating.checks import Backend
from opvet.locating.interrupts import deferring_interrupts
from opvet.locating.matching import match, shared
from opvet.locating.overwrites import harmful_writes
from opvet.locating.recording import random_state, record
from opvet.locating.search import Search
from opvet.locating.step import TrainingStep
from opvet.locating.verdict import Fault, ModelSummary, faults_of, summary_of
from opvet.locating.visits import Visit
from opvet.sweep.progress import Progress

__tracebackhide__ = True


@dataclass(frozen=True)
class Located:
    backend: Backend
    root: Visit
    faults: list[Fault]
    summary: ModelSummary


@contextmanager
def located(
    model: Layer,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    against: Layer | None,
    cotangents: Mapping[str, Array] | None = None,
) -> Iterator[Located]:
    """Search a model. Within the context, both models still hold copies of their attributes."""
    arguments = _arguments(model, args, kwargs, against)
    framework, like = arguments.framework, arguments.tensors[0]
    layers = layers_of(framework)
    assert layers
    like, theirs = _held(framework, model, like), _held(framework, against, like)
    is_elsewhere = layers.device(like) != layers.device(theirs)
    backend = Backend(framework, layers, like, theirs if is_elsewhere else None)
    with deferring_interrupts(), ExitStack() as stack:
        stack.enter_context(replace(arguments.bind(), templates=[like, theirs]).isolated())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(_guarded(framework, model, against))
        progress = stack.enter_context(closing(Progress()))
        likes = [like, theirs]
        rewind = random_state(layers, likes)
        step = TrainingStep(framework, layers, model, args, kwargs or {}, rewind, cotangents or {})
        root = record(step, likes)
        if against is not None:
            _match(root, _reference_step(step, arguments, against, like, theirs), theirs)
        search = Search(backend, root, progress)
        search.examine(root)
        progress.show("opvet: looking for overwritten tensors")
        faults = faults_of(search, list(harmful_writes(step, root)))
        yield Located(backend, root, faults, summary_of(search))


def _arguments(
    model: Layer, args: Sequence[Any], kwargs: Mapping[str, Any] | None, against: Layer | None
) -> Arguments:
    framework = framework_of_function(model) if callable(model) else None
    if not (framework and framework.is_module(model) and layers_of(framework)):
        raise UsageError(
            f"locate takes a PyTorch module or a Paddle layer, not a {type(model).__name__}. "
            "Check a function with opvet.check."
        )
    if against is not None and not framework.is_module(against):
        raise UsageError(
            f"against must be a {framework.name} model too, whose modules have the same names."
        )
    arguments = Arguments(model, args, kwargs)
    if arguments.framework is not framework or not arguments.tensors:
        raise UsageError(f"Pass the model's inputs after it, as {framework.name} tensors.")
    return arguments


def _held(framework: Framework, model: Layer | None, otherwise: Tensor) -> Tensor:
    """Return a tensor with the device and the dtype in which a model computes."""
    tensors = [] if model is None else framework.parameters(model).values()
    stored = [] if model is None else framework.buffers(model)
    return next((it for it in (*tensors, *stored) if "float" in str(it.dtype)), otherwise)


@contextmanager
def _guarded(framework: Framework, model: Layer, against: Layer | None) -> Iterator[None]:
    """Give every layer copies of its attributes and buffers, and restore the originals on exit."""
    holdings = Holdings(framework, model, {"against": against})
    copies = {
        id(it): framework.copied(it) for it in holdings.buffers if not framework.is_tracked(it)
    }
    with holdings.replaced(copies):
        yield


def _reference_step(
    step: TrainingStep, arguments: Arguments, against: Layer, ours: Tensor, theirs: Tensor
) -> TrainingStep:
    """Return the same step for the reference, with inputs on its device and in its dtype."""
    framework = step.framework

    def moved(tensor: Tensor) -> Tensor:
        values = framework.to_numpy(tensor)
        if tensor.dtype == ours.dtype and is_inexact(values.dtype):
            values = values.astype(framework.to_numpy(theirs).dtype)
        copy = framework.from_numpy(values.copy(), theirs)
        return framework.tracked(copy) if framework.is_tracked(tensor) else copy

    args, kwargs = arguments.split(arguments.rebuilt(list(map(moved, arguments.tensors))))
    return replace(step, model=against, args=args, kwargs=kwargs, has_backward=False)


def _match(root: Visit, step: TrainingStep, like: Tensor) -> None:
    try:
        counterpart = record(step, [like])
    except Exception as error:
        error.add_note("Raised by against, which gets the model's inputs.")
        raise
    if (
        not root.outputs.keys()
        == counterpart.outputs.keys()
        == {*shared(root.outputs, counterpart.outputs)}
    ):
        ours, theirs = (
            ", ".join(f"{name} {it.values.shape}" for name, it in side.outputs.items())
            for side in (root, counterpart)
        )
        message = f"The model's results are {ours or 'none'}, and the reference's are {theirs}."
        raise ReferenceConflict(Finding("structure", message, modules=("",)))
    match(root, counterpart)
