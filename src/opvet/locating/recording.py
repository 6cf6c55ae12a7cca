"""Record what each module of a model gets and gives in one step."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.writes import change_text
from opvet.compare.precision import Array
from opvet.compare.structure import map_leaves
from opvet.findings import UsageError
from opvet.frameworks.layers import Layer, Layers
from opvet.frameworks.layout import as_it_is
from opvet.frameworks.protocol import Framework, Tensor
from opvet.locating.interrupts import allow_interrupt
from opvet.locating.step import TrainingStep
from opvet.locating.visits import Recorded, Visit, named_leaves, with_own_state


def record(step: TrainingStep, likes: Sequence[Tensor]) -> Visit:
    """Record a step, and return the model's own call.

    The random state is kept for the devices of `likes`.
    """
    recorder = VisitRecorder(step.framework, step.layers, likes)
    step.run(recorder.watch)
    recorder.note_overwrites()
    return recorder.outermost[0]


def random_state(layers: Layers, likes: Sequence[Tensor]) -> Callable[[], None]:
    """Return a function that restores the random state of Python, NumPy and the framework."""
    own, python, numpy = layers.random_state(likes), random.getstate(), np.random.get_state()

    def rewind() -> None:
        own()
        random.setstate(python)
        np.random.set_state(numpy)

    return rewind


class VisitRecorder:
    def __init__(self, framework: Framework, layers: Layers, likes: Sequence[Tensor]) -> None:
        self._framework, self._layers, self._likes = framework, layers, likes
        self.outermost: list[Visit] = []
        self._open: list[Visit] = []
        self._latest: dict[int, Recorded] = {}
        """It is keyed by `id`, so that a tensor which many modules get is kept once."""
        self._tensors: list[tuple[Tensor, Recorded]] = []
        self._cotangents: list[tuple[Tensor, Recorded]] = []

    def watch(
        self,
        path: str,
        layer: Layer,
        call: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        if path and not self._open:
            self._note_recomputation(layer, args, kwargs)
            return call(*args, **kwargs)
        return self.visit(path, layer, call, args, kwargs)

    def visit(
        self,
        path: str,
        layer: Layer,
        call: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """Make a call, and keep it if it returns."""
        allow_interrupt()
        given = _named(layer, args, kwargs)
        mode, rewind = self._layers.mode(self._likes[0]), random_state(self._layers, self._likes)
        visit = Visit(path, layer, call, self._kept(given), len(args), mode, rewind)
        self._open.append(visit)
        try:
            result = call(*args, **kwargs)
        finally:
            self._open.pop()
        visit.result, live = self._kept(result), named_leaves(given)
        inputs = [(name, it) for name, it in visit.inputs.items() if name in live]
        visit.overwritten = [name for name, it in inputs if self._differs(live[name], it.values)]
        (self._open[-1].children if self._open else self.outermost).append(visit)
        return result

    def note_overwrites(self) -> None:
        for tensor, recorded in self._tensors:
            recorded.is_overwritten = self._differs(tensor, recorded.values)
        for cotangent, recorded in self._cotangents:
            assert recorded.cotangent is not None
            recorded.is_cotangent_overwritten = self._differs(cotangent, recorded.cotangent)

    def _note_recomputation(
        self, layer: Layer, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """Note which inputs have gradients. A reentrant checkpoint shows it only in its rerun."""
        calls = self.outermost[0].below()
        if not (visits := [it for it in calls if it.layer is layer and not it.is_recomputed]):
            return
        visit = visits[-1]
        visit.is_recomputed = True
        visit.mode, live = (
            self._layers.mode(self._likes[0]),
            named_leaves(_named(layer, args, kwargs)),
        )
        for name, recorded in visit.inputs.items():
            if self._framework.owns(tensor := live.get(name)):
                recorded.is_tracked |= self._framework.is_tracked(tensor)

    def _kept(self, value: Any) -> Any:
        return map_leaves(self._recorded, with_own_state(value, self._layers.detached))

    def _recorded(self, tensor: Any) -> Any:
        framework = self._framework
        if not framework.owns(tensor):
            return tensor
        known = self._latest.get(id(tensor))
        if known and not self._differs(tensor, known.values):
            return known
        try:
            values = as_it_is(framework.to_numpy(tensor))
        except (UsageError, RuntimeError):  # It is sparse, or has no values, as under `vmap`.
            return self._layers.detached(tensor)
        kept = framework.stand_in(values, tensor, framework.offset(tensor))
        recorded = Recorded(kept, values, framework.is_tracked(tensor))
        self._latest[id(tensor)] = recorded
        self._tensors.append((tensor, recorded))
        if recorded.is_tracked:
            self._layers.on_cotangent(tensor, partial(self._note_cotangent, recorded))
        return recorded

    def _note_cotangent(self, recorded: Recorded, cotangent: Tensor) -> None:
        try:
            recorded.cotangent = as_it_is(self._framework.to_numpy(cotangent))
        except UsageError:  # It is sparse.
            return
        self._cotangents.append((cotangent, recorded))

    def _differs(self, tensor: Tensor, values: Array) -> bool:
        return bool(change_text("", values, self._framework.to_numpy(tensor)))


def _named(layer: Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = Arguments(layer, [None] * len(args)).names
    unique = [f"arg{at}" if name in kwargs else name for at, name in enumerate(names)]
    return dict(zip(unique, args, strict=True)) | kwargs
