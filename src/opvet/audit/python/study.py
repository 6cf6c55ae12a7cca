"""Work out which faults a test's own data shows, and which show on any data at all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from typing import Any

import numpy as np

from opvet.audit.mutants import (
    VECTOR,
    Mutant,
    Outputs,
    Scene,
    gradient_faults,
    is_default,
    is_refused,
    targeted,
    value_faults,
    wrong_gradient,
    wrong_values,
)
from opvet.audit.python.stage import Sample, Sight, differs
from opvet.audit.python.taps import taps_of
from opvet.compare.precision import Array, is_inexact, typical, widen

# Calls on which a fault is tried with other data before it is taken to change nothing.
_TRIES = 4
# Studying a larger call takes several times its memory, and adds little to smaller ones.
_LARGE = 1 << 20


@dataclass
class Study:
    """One test's use of one operator."""

    shown: list[Mutant] = field(default_factory=list)
    """The faults that change its results."""
    hidden: dict[Mutant, str] = field(default_factory=dict)
    """Those that change only other results, each with what is special about these."""
    partial: bool = False
    backward: bool = False
    origin: str = ""


class Student:
    """For one operator. It remembers what it has tried, since tests resemble each other."""

    def __init__(self) -> None:
        self._settled: set[Mutant] = set()
        self._tries: Counter[object] = Counter()
        self._random = np.random.default_rng(0)

    @np.errstate(all="ignore")
    def study(self, sight: Sight) -> Study:
        study = Study(partial=sight.partial, backward=sight.backward, origin=sight.origin)
        for sample in sight.samples:
            if self._settled and sum(array.size for array in sample.scene.call.inputs) > _LARGE:
                study.partial = True
                continue
            try:
                if not sight.wraps_kernel:  # Its values are the kernel's, which is audited itself.
                    self._values(sample, study)
                self._gradients(sample.scene, sight, study)
            except Exception:  # As when the test expects the call to raise.
                study.partial = True
            self._settled.update(study.shown, study.hidden)
        return study

    def _values(self, sample: Sample, study: Study) -> None:
        scene = sample.scene
        outputs = scene.run() if sample.outputs is None else sample.outputs
        repeats = _repeats(scene, outputs)
        others: list[tuple[Scene, Outputs]] | None = None
        for fault in value_faults(scene, outputs):
            if fault in study.shown or (fault.reruns and not repeats):
                continue
            if _changes(fault, scene, outputs):
                study.shown.append(fault)
            elif fault in self._settled or fault in study.hidden or is_refused(fault, scene):
                continue
            elif reason := _hidden_by_size(fault, scene, outputs):
                study.hidden[fault] = reason
            elif repeats and self._tries[fault] < _TRIES:
                self._tries[fault] += 1
                others = list(self._other_data(scene, outputs)) if others is None else others
                if reason := _hidden_by_values(fault, scene, others, outputs):
                    study.hidden[fault] = reason

    def _gradients(self, scene: Scene, sight: Sight, study: Study) -> None:
        """Whether a test shows these depends on its cotangents, so all count as shown."""
        kinds = [(array.dtype, min(array.size, 2)) for array in scene.call.inputs]
        key = (*scene.names, *kinds, sight.wants_gradients)
        if self._tries[key] >= _TRIES:
            return
        self._tries[key] += 1
        for each in chain([scene], (other for other, _ in self._other_data(scene, {}))):
            with suppress(Exception):  # It has no backward.
                gradients = self._pull(each, sight.wants_gradients)
                for fault in gradient_faults([name for name, _ in gradients]):
                    own = (array for name, array in gradients if name == fault.part)
                    if any(differs(fault, array, wrong_gradient(fault, array)) for array in own):
                        study.shown += [fault] * (fault not in study.shown)
                if any(np.any(array) for _, array in gradients):
                    fault = Mutant("cotangent-ignored")
                    study.shown += [fault] * (fault not in study.shown)
                if all(np.any(array) for _, array in gradients):
                    return

    def _pull(self, scene: Scene, wanted: bool) -> list[tuple[str, Array]]:
        call, framework = scene.call, scene.call.framework
        wrt = [at for at in scene.operands() if is_inexact(call.inputs[at].dtype)]
        with call.isolated():
            linear = framework.vjp(call.function, call.tensors({}), wrt)
            ends = {name: linear.outputs[name] for name in linear.tracked}
            ends = {name: end for name, end in ends.items() if name in (scene.slots or ends)}
            if not wanted and not any(taps_of(e).has_own_backward([e]) for e in ends.values()):
                return []
            seeds = {
                name: framework.from_numpy(self._like(framework.to_numpy(end), 1, 1), end)
                for name, end in ends.items()
            }
            found = zip(wrt, linear.pull(seeds), strict=True)
            return [(scene.names[at], framework.to_numpy(g)) for at, g in found if g is not None]

    def _other_data(self, scene: Scene, outputs: Outputs) -> Iterator[tuple[Scene, Outputs]]:
        """Near the test's values, then of either sign, then wide: any within the domain."""
        arrays = scene.call.inputs
        for near, spread in ((True, 0.25), (False, 1), (False, 8)) if scene.operands() else ():
            inputs = list(arrays)
            for at in scene.operands():
                inputs[at] = self._like(arrays[at], arrays[at] if near else 0, spread)
            other = replace(scene, call=replace(scene.call, inputs=inputs))
            try:
                results = other.run()
            except Exception:
                continue
            if _is_finite(results) or not _is_finite(outputs):
                yield other, results

    def _like(self, array: Array, centre: Array | float, spread: float) -> Array:
        if not is_inexact(array.dtype):  # They may be indices, so they keep to their range.
            top = max(int(array.max(initial=1)), 1)
            return np.asarray(
                self._random.integers(0, top, array.shape, endpoint=True), array.dtype
            )
        noise: Any = self._random.normal(size=array.shape)
        if array.dtype.kind == "c":
            noise = noise + 1j * self._random.normal(size=array.shape)
        if isinstance(centre, np.ndarray):
            centre, noise = widen(centre), np.abs(noise) * (typical(centre) or 1)
        return np.asarray(centre + spread * noise).astype(array.dtype)


def _changes(fault: Mutant, scene: Scene, outputs: Outputs) -> bool:
    wrong = wrong_values(fault, scene, outputs)
    results = [name for name in wrong if name in (scene.slots or wrong)]
    return any(differs(fault, outputs[name], wrong[name]) for name in results)


def _repeats(scene: Scene, outputs: Outputs) -> bool:
    """A random or stateful operator changes when it is run again, fault or no fault."""
    try:
        again = scene.run()
        return not any(differs(Mutant(""), outputs[name], again[name]) for name in outputs)
    except Exception:
        return False


def _is_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(each).all() for each in outputs.values() if is_inexact(each.dtype))


def _hidden_by_size(fault: Mutant, scene: Scene, outputs: Outputs) -> str | None:
    sizes = [outputs[name].size for name in targeted(fault, scene, outputs)]
    if fault.kind == "dropped-tail" and any(size and size % VECTOR == 0 for size in sizes):
        return (
            f"a length of {max(sizes):,} divides evenly by {VECTOR}. "
            "Add a case with an odd length, which leaves a loop a tail"
        )
    return None


def _hidden_by_values(
    fault: Mutant, scene: Scene, others: list[tuple[Scene, Outputs]], outputs: Outputs
) -> str | None:
    attribute = scene.attributes.get(fault.part) if fault.kind == "ignored-attribute" else None
    if attribute and is_default(attribute):
        for value in _other_values(attribute.value):
            for each, results in [(scene, outputs), *others]:
                varied = replace(each, attributes={fault.part: attribute._replace(ignored=value)})
                if _changes(fault, varied, results):
                    return f"{fault.part} is always {attribute.value!r}. Add a case that changes it"
    elif any(_changes(fault, *other) for other in others):
        if attribute:
            return f"{fault.part} makes no difference to these inputs. Add some to which it does"
        return f"{_peculiarity(scene)}. Use random values of both signs, drawn for each input"
    return None


def _other_values(value: Any) -> list[Any]:
    if isinstance(value, bool | np.bool_):
        return [not value]
    if isinstance(value, int | np.integer):
        return [value + 1, value - 1]
    return [value / 2 + 0.125, value + 1] if isinstance(value, float | np.floating) else []


def _peculiarity(scene: Scene) -> str:
    arrays = {scene.names[at]: widen(scene.call.inputs[at]) * 1.0 for at in scene.operands()}
    arrays = {name: array for name, array in arrays.items() if array.size}
    constant = {name: a.flat[0] for name, a in arrays.items() if (a == a.flat[0]).all()}
    words: dict[Any, str] = {0: "zeros", 1: "ones"}
    facts = [f"{name} is all {words.get(at, f'{at:g}')}" for name, at in constant.items()]
    for (one, a), (other, b) in combinations(arrays.items(), 2):
        if a.shape == b.shape and not {one, other} & constant.keys():
            ratio = np.vdot(a, b) / np.vdot(a, a)
            if np.allclose(b, ratio * a, rtol=1e-2, atol=0):
                facts.append(f"{other} = {'' if np.isclose(ratio, 1) else f'{ratio:.3g} * '}{one}")
    varied = {name: array for name, array in arrays.items() if name not in constant}
    facts += [
        f"{name} holds only whole numbers" for name, a in varied.items() if (a == a.round()).all()
    ]
    signs = [f"{name} is never negative" for name, a in varied.items() if (a.real >= 0).all()]
    return ", and ".join([*facts, *signs][:3]) or "its values are a special case"
