"""Run a module's own code, cut off from the modules inside it.

The calls that it makes of those are not run. What it gives them counts among its results, and what
they gave it in the model counts among its inputs. So no error of theirs reaches it, no rounding
piles up, and each parameter is checked once however deep it lies.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from opvet.call.holdings import Portion
from opvet.compare.structure import leaves
from opvet.frameworks.layers import Layer, Layers
from opvet.frameworks.protocol import Framework, Tensor
from opvet.locating.interrupts import allow_interrupt
from opvet.locating.matching import shared
from opvet.locating.visits import Recorded, Visit, copied, filled
from opvet.sweep.subject import operator_errors


@dataclass(frozen=True)
class Boundary:
    """These tensors cross into and out of a module's own code, in the model and the reference."""

    inputs: dict[str, Recorded]
    aliases: dict[str, str]
    """For each place that takes a tensor, this names its input. One tensor may fill several."""
    outputs: dict[str, Recorded]
    cuts: dict[str, Visit]

    @staticmethod
    def of(visit: Visit, cuts: Sequence[Visit]) -> "Boundary":
        given = _common(visit.inputs, visit.reference.inputs)
        first = {id(it): name for name, it in reversed(given.items())}
        aliases = {name: first[id(it)] for name, it in given.items()}
        inputs = {name: given[name] for name in aliases.values()}
        results = _common(visit.outputs, visit.reference.outputs)
        outputs = {_result(name): it for name, it in results.items()}
        named, counts = {}, Counter[str]()
        for cut in cuts:
            counts[cut.path] += 1
            name = cut.path.removeprefix(f"{visit.path}.")
            name += f"#{counts[cut.path]}" if counts[cut.path] > 1 else ""
            named[name], counterpart = cut, cut.reference
            outputs |= _common(cut.inputs, counterpart.inputs, f"{name}.")
            returned = _common(cut.outputs, counterpart.outputs, f"{name}.")
            inputs |= returned
            aliases |= {key: key for key in returned}
        return Boundary(inputs, aliases, outputs, named)

    def called(self, output: str) -> str:
        """Return the name that the checks give an output."""
        return "out" if list(self.outputs) == [_result("out")] else f"out[{output!r}]"


def _common(
    ours: Mapping[str, Recorded], theirs: Mapping[str, Recorded], prefix: str = ""
) -> dict[str, Recorded]:
    return {prefix + name: ours[name] for name in shared(ours, theirs)}


def _result(path: str) -> str:
    return "result" + path.removeprefix("out")


class IsolatedModule(Portion):
    """This is a module of the model or of the reference, as a function of its boundary's tensors.

    `visit` is always the model's call, which sets the mode and the random state.
    """

    def __init__(
        self,
        framework: Framework,
        layers: Layers,
        visit: Visit,
        boundary: Boundary,
        *,
        is_reference: bool = False,
    ) -> None:
        self._framework, self._layers, self._boundary = framework, layers, boundary
        self._visit = own = _side(visit, is_reference)
        self._names = {_side(cut, is_reference): name for name, cut in boundary.cuts.items()}
        self._cut_layers = {id(cut.layer): cut.layer for cut in self._names}
        self._calls: dict[int, list[Visit]] = defaultdict(list)
        for call in calls_of(own, self._names):
            self._calls[id(call.layer)].append(call)
        run = {
            id(it.layer) for calls in self._calls.values() for it in calls if it not in self._names
        }
        inside = [layer for cut in self._names for layer in framework.layers(cut.layer)]
        self.left_out = [layer for layer in inside if id(layer) not in run | {id(own.layer)}]
        self.module, self.__name__ = own.layer, type(own.layer).__name__
        self.call, self.mode, self.rewind = own.call, visit.mode, visit.rewind
        self.passed_on: dict[str, str] = {}
        """This maps each output of the latest run that was itself an input to that input."""

    def __call__(self, /, **tensors: Tensor) -> Any:
        allow_interrupt()
        visit, layers, aliases = self._visit, self._layers, self._boundary.aliases
        # A write to an input matters only where that is shared, which the whole model must show.
        written = {aliases.get(name) for name in visit.overwritten}
        given = {name: layers.cloned(it) if name in written else it for name, it in tensors.items()}
        origins = {id(tensor): (name, tensor) for name, tensor in given.items()}
        outputs: dict[str, Tensor] = {}
        self.passed_on = {}

        def argument(path: str, own: Recorded) -> Tensor:
            return given[aliases[path]] if path in aliases else copied(own.tensor)

        def returned(path: str, own: Recorded) -> Tensor:
            tensor = layers.cloned(argument(path, own))
            origins[id(tensor)] = path, tensor
            return tensor

        def keep(name: str, tensor: Tensor, *, clone: bool) -> None:
            if name in self._boundary.outputs and self._framework.owns(tensor):
                outputs[name] = layers.cloned(tensor) if clone else tensor
                is_spent = self._boundary.outputs[name].is_cotangent_overwritten
                if is_spent and self._framework.is_tracked(outputs[name]):
                    layers.on_cotangent(outputs[name], layers.cloned)
                if id(tensor) in origins:
                    self.passed_on[name] = origins[id(tensor)][0]

        def stand_in(
            calls: Iterator[Visit], call: Callable[..., Any], args: Sequence[Any], kwargs: Any
        ) -> Any:
            if (cut := next(calls, None)) is None or cut not in self._names:
                return call(*args, **kwargs)
            for slot, value in [*zip(cut.slots, args, strict=False), *kwargs.items()]:
                for path, leaf in leaves(value, f"{self._names[cut]}.{slot}"):
                    keep(path, leaf, clone=True)
            return filled(cut.result, f"{self._names[cut]}.out", returned)

        args, kwargs = visit.split({at: filled(it, at, argument) for at, it in visit.slots.items()})
        with ExitStack() as undo:
            for key, layer in self._cut_layers.items():
                layers.intercept(undo, layer, partial(stand_in, iter(self._calls[key])))
            self.rewind()
            with layers.in_mode(self.mode), operator_errors():
                result = self.call(*args, **kwargs)
        for path, leaf in leaves(result, "out"):
            keep(_result(path), leaf, clone=False)
        return outputs.get(_result("out")) if self._boundary.called("") == "out" else outputs

    @contextmanager
    def refusing_cuts(self) -> Iterator[None]:
        """Raise within a backward pass if a checkpoint runs a module that was cut off."""

        def refuse(*_: object) -> None:
            raise RuntimeError("a checkpoint runs a module that was cut off")

        with ExitStack() as undo:
            for layer in self._cut_layers.values():
                self._layers.intercept(undo, layer, refuse)
            yield

    def holds(self, cut: Visit, parameters: Collection[int]) -> bool:
        """Tell whether a module that was cut off has one of those parameters, given by `id`."""
        layer: Layer = (cut if cut in self._names else cut.reference).layer
        return any(id(it) in parameters for it in self._framework.parameters(layer).values())


def _side(visit: Visit, is_reference: bool) -> Visit:
    return visit.reference if is_reference else visit


def calls_of(visit: Visit, cuts: Collection[Visit]) -> Iterator[Visit]:
    """Yield the inner calls that are still made, or replaced, when `cuts` are cut off."""
    for child in visit.children:
        yield child
        if child not in cuts:
            yield from calls_of(child, cuts)
