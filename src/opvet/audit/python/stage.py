"""What is switched on while one test runs, and what the operator's wrappers saw."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from opvet.audit.mutants import Mutant, Outputs, Scene, wrong_gradient, wrong_values
from opvet.compare.precision import Array, category, sample, widen
from opvet.frameworks.repeat import difference

# Calls of one operator that are studied in each test. With more, the test is run for every fault.
_SAMPLES = 6


@dataclass(frozen=True)
class Sample:
    scene: Scene
    outputs: Outputs | None = None
    """What the test got, if that is known."""


@dataclass
class Sight:
    """One test's use of one operator."""

    samples: list[Sample] = field(default_factory=list)
    partial: bool = False
    """Whether it makes calls that the samples do not stand for."""
    backward: bool = False
    wants_gradients: bool = True
    """If not, gradients count only where the operator has a backward written for it."""
    wraps_kernel: bool = False
    origin: str = ""
    """Where a function that was given to a check can be imported from."""

    def add(self, make: Callable[[], Sample]) -> None:
        if len(self.samples) == _SAMPLES:
            self.partial = True
            return
        try:
            self.samples.append(make())
        except Exception:  # Symbolic or sparse tensors, which hold no plain values.
            self.partial = True


@dataclass
class Effect:
    """What a fault did during one test."""

    reached: bool = False
    changed: bool = False
    blocked: bool = False
    """Whether there was a call in which it could not be planted."""
    size: int = 0
    """Of the largest array that it changed."""
    errors: list[tuple[float, float]] = field(default_factory=list)
    """Some of the errors that it made, each with the magnitude of the right value."""


@dataclass
class Stage:
    """With a `subject`, its `fault` is switched on. With `sights`, every use is recorded."""

    test: str = ""
    subject: str | None = None
    fault: Mutant = field(default_factory=lambda: Mutant(""))
    sights: dict[str, Sight] | None = None
    effect: Effect = field(default_factory=Effect)
    written: dict[str, set[str]] = field(default_factory=dict)
    """By operator, the arguments that it has been seen to write its results to."""
    kernel_calls: int = 0
    _hidden: list[str] = field(default_factory=list)

    def sight(self, subject: str) -> Sight | None:
        if self.sights is None or self.hides(subject):
            return None
        return self.sights.setdefault(subject, Sight())

    def plants(self, subject: str) -> bool:
        active = subject == self.subject and not self.hides(subject)
        self.effect.reached |= active
        return active

    def hides(self, subject: str) -> bool:
        return subject in self._hidden

    @contextmanager
    def inside(self, subject: str) -> Iterator[None]:
        """An operator that calls itself has one fault, in its outermost call."""
        self._hidden.append(subject)
        try:
            yield
        finally:
            self._hidden.remove(subject)

    def values(self, scene: Scene, outputs: Outputs) -> Outputs:
        """Replacements for some of the outputs."""
        if self.fault.in_gradient:
            return {}
        with self.inside(str(self.subject)):
            wrong = wrong_values(self.fault, scene, outputs)
        for name, array in wrong.items():
            self._note(outputs[name], array)
        return wrong

    def touches_cotangents(self) -> bool:
        return self.fault.kind == "cotangent-ignored"

    def touches_gradient(self, name: str) -> bool:
        return self.fault.in_gradient and self.fault.part == name

    def gradient(self, right: Array) -> Array:
        wrong = wrong_gradient(self.fault, right)
        self._note(right, wrong)
        return wrong

    def pull(
        self,
        pull: Callable[[dict[str, Array]], Sequence[Array | None]],
        names: Sequence[str],
        cotangents: dict[str, Array],
    ) -> list[Array | None]:
        """A backward on NumPy arrays, with the fault. `names` are those of its results."""
        if self.touches_cotangents():
            cotangents = {name: self.gradient(each) for name, each in cotangents.items()}
        return [
            self.gradient(each) if each is not None and self.touches_gradient(name) else each
            for name, each in zip(names, pull(cotangents), strict=True)
        ]

    @np.errstate(all="ignore")
    def _note(self, right: Array, wrong: Array) -> None:
        effect = self.effect
        if (effect.changed and right.size <= effect.size) or not differs(self.fault, right, wrong):
            return
        effect.changed, effect.size = True, right.size
        if right.shape == wrong.shape:
            places = sample(np.flatnonzero(right != wrong))
            before, after = (widen(each.flat[places]) * 1.0 for each in (right, wrong))
            effect.errors += zip(abs(after - before).tolist(), abs(before).tolist(), strict=True)


@np.errstate(all="ignore")
def differs(fault: Mutant, right: Array, wrong: Array) -> bool:
    """By more than a right operator might, which may add in another order."""
    if right.dtype != wrong.dtype or category(right.dtype) == "other":
        return right.dtype != wrong.dtype
    return difference("", right, wrong, fault.kind != "lower-precision") is not None


STAGE = Stage()
