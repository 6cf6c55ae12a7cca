"""Find the modules that overwrite an input or a cotangent which the model still needs.

Such a write is harmless where nothing shares the tensor. So the step is run again with private
copies for the modules that may have written, and a module is to blame if that changes the step.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from opvet.compare.precision import Array, typical
from opvet.compare.structure import leaves, map_leaves
from opvet.findings import Finding
from opvet.frameworks.layers import Layer
from opvet.frameworks.protocol import Tensor
from opvet.gradient.contract import gross_misses
from opvet.locating.step import TrainingStep
from opvet.locating.visits import Visit


def harmful_writes(step: TrainingStep, root: Visit) -> Iterator[tuple[Visit, Finding]]:
    intended = {
        it.path
        for it in root.below()
        if it.overwritten and it.counterpart and it.counterpart.overwritten
    }
    writers = {it.path: it for it in root.below() if _written(it) and it.path not in intended}
    if not writers:
        return
    sound = _Shielded(step, writers)
    # A module whose result is unused is called for what it writes.
    if unused := [at for at, it in writers.items() if it.overwritten and at not in sound.used]:
        writers = {path: visit for path, visit in writers.items() if path not in unused}
        sound = _Shielded(step, writers)
    suspects, blamed = list(writers), list[str]()

    def damage(exposed: int) -> list[str]:
        """Name the results that change if the first few suspects get the model's own tensors."""
        return sound.changes_in(_Shielded(step, [*blamed, *suspects[exposed:]]))

    if not (suspects and damage(len(suspects))):
        return
    sound.forget(sound.changes_in(_Shielded(step, writers)))  # Atomic sums never repeat.
    while suspects and damage(len(suspects)):
        # Parents come before their children, so that a parent's copies hide no child's write.
        first = bisect_left(range(1, len(suspects)), True, key=lambda count: bool(damage(count)))
        visit = writers[suspects[first]]
        yield visit, _finding(visit, (damage(first + 1) or ["result"])[0])
        blamed += [path for path in suspects if type(writers[path].layer) is type(visit.layer)]
        suspects = [path for path in suspects[first:] if path not in blamed]


def _written(visit: Visit) -> list[tuple[str, str]]:
    """Name the tensors that a call may have overwritten, each with a sentence that says so."""
    inputs = [name for name, it in visit.inputs.items() if it.is_overwritten]
    outputs = [name for name, it in visit.outputs.items() if it.is_cotangent_overwritten]
    return [
        *((name, f"It overwrites its argument {name}") for name in visit.overwritten),
        *((name, f"Its backward overwrites the cotangent of {name}") for name in outputs),
        *((name, f"Its backward overwrites its argument {name}") for name in inputs),
    ]


def _finding(visit: Visit, changed: str) -> Finding:
    tensor, text = _written(visit)[0]
    message = (
        f"{text}, which the model still needs\n"
        f"  the model's {changed} is another when this module works on copies"
    )
    return Finding("input-modified", message, tensor=tensor)


class _Shielded:
    """In this step, the modules at some paths get copies of their inputs and cotangents."""

    def __init__(self, step: TrainingStep, paths: Collection[str]) -> None:
        self._step, self._paths = step, paths
        self.used: set[str] = set()
        """These are the paths whose results have had a cotangent."""
        self._results: dict[str, Array] = step.run(self._watch, results=True)

    def changes_in(self, other: "_Shielded") -> list[str]:
        sizes = {name: typical(array, 1) for name, array in self._results.items()}
        # A gradient that is all rounding, as a bias has before a normalisation, is far below this.
        usual = sorted(sizes.values())[len(sizes) // 2] if sizes else 0
        return [
            name
            for name, array in self._results.items()
            if (found := other._results.get(name, array)).shape != array.shape
            or gross_misses(found, array, max(sizes[name], usual))
        ]

    def forget(self, names: Sequence[str]) -> None:
        self._results = {name: it for name, it in self._results.items() if name not in names}

    def _watch(
        self, path: str, _: Layer, call: Callable[..., Any], args: Sequence[Any], kwargs: Any
    ) -> Any:
        if path not in self._paths:
            return call(*args, **kwargs)
        framework, layers = self._step.framework, self._step.layers
        given = {id(it): it for _, it in leaves([args, kwargs]) if framework.owns(it)}
        copies = {key: layers.cloned(tensor) for key, tensor in given.items()}
        args, kwargs = map_leaves(lambda leaf: copies.get(id(leaf), leaf), [args, kwargs])
        result = call(*args, **kwargs)
        for _, leaf in leaves(result):
            if framework.owns(leaf) and framework.is_tracked(leaf):
                layers.on_cotangent(leaf, partial(self._copied_cotangent, path))
        return result

    def _copied_cotangent(self, path: str, cotangent: Tensor) -> Tensor:
        self.used.add(path)
        return self._step.layers.cloned(cotangent)
