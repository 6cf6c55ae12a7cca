"""Run one forward and backward pass of a model, on copies of all that it could change."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opvet.call.arguments import Arguments
from opvet.call.backward import Backward
from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.layers import Layer, Layers
from opvet.frameworks.layout import as_it_is
from opvet.frameworks.protocol import Framework
from opvet.gradient.factors import RandomFactors
from opvet.locating.interrupts import allow_interrupt
from opvet.locating.visits import copied, with_own_state

Watcher: TypeAlias = Callable[[str, Layer, Callable[..., Any], Sequence[Any], dict[str, Any]], Any]
"""A watcher makes each call of a module.

It gets the path, the module, and what a `Handler` gets.
"""


@dataclass(frozen=True)
class TrainingStep:
    framework: Framework
    layers: Layers
    model: Layer
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    rewind: Callable[[], None]
    """It puts the random state back to what it was when the user called."""
    cotangents: Mapping[str, Array] = field(default_factory=dict)
    """These are the cotangents of the model's results. If there are none, they are made up."""
    has_backward: bool = True

    def run(self, watch: Watcher, *, results: bool = False) -> dict[str, Array]:
        """Run the step, and return its tracked outputs, and with `results` its gradients too."""
        allow_interrupt()
        model = self.model

        def root(*args: Any, **kwargs: Any) -> Any:
            return watch("", model, model, args, kwargs)

        with ExitStack() as undo:
            undo.enter_context(self.framework.uncompiled())
            for path, layer in list(self.layers.named(model)):
                self.layers.intercept(undo, layer, partial(watch, path, layer))
            args, kwargs = with_own_state([self.args, dict(self.kwargs)], copied)
            arguments = Arguments(root, args, kwargs).with_parameters()
            call = arguments.bind()
            floats = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]
            tracked = [at for at in floats if self.framework.is_tracked(arguments.tensors[at])]
            self.rewind()
            backward = Backward(call, tracked or floats)
            cotangents = self._cotangents(backward) if self.has_backward else {}
            gradients = backward.gradients(cotangents, as_it_is, None if results else ())
        found = {f"result {name}": backward.outputs[name] for name in backward.differentiable}
        for index, gradient in gradients.items():
            if gradient is not None:
                found[f"gradient for {call.label(index).name.removeprefix('model.')}"] = gradient
        return found

    def _cotangents(self, backward: Backward) -> Mapping[str, Array]:
        """A result without axes is a loss. If there is none, all results get random cotangents."""
        outputs = {name: backward.outputs[name] for name in backward.differentiable}
        losses = {name: np.ones_like(output) for name, output in outputs.items() if not output.ndim}
        rng = RandomFactors(1)
        return self.cotangents or losses or {name: rng.like(it) for name, it in outputs.items()}
