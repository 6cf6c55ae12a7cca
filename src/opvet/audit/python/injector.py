"""Hold the state that all wrappers share while a test runs: a mutant, or the logs of calls."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from opvet.audit.changes import VECTOR
from opvet.audit.mutants import Mutant, wrong_gradient, wrong_values
from opvet.call.recorded import Arrays, RecordedCall
from opvet.call.repeat import difference
from opvet.compare.precision import Array, category, sample, widen
from opvet.frameworks.protocol import Pull

ANY_CHECK = "(a check)"
"""This subject is hidden while one of opvet's checks runs, since the hook mutates there."""

# A log keeps this many calls that are alike, since more would rarely bring a new mutant.
_MOST_ALIKE = 6


class Control(Enum):
    """A control run does all that a mutant does, but passes on the correct values."""

    FULL = auto()
    BRIEF = auto()
    """Each sweep tries only one input."""


@dataclass
class CallLog:
    """A log has the calls that one test makes of one operator in the baseline."""

    calls: list[RecordedCall] = field(default_factory=list)
    error: str = ""
    """This says why some call could not be recorded."""
    backward: bool = False
    """This is true if the test may run the operator's backward."""
    tracks_arguments: bool = False
    """This is true if the test called the operator directly with a tensor that tracks gradients."""
    wants_gradients: bool = True
    """If this is false, gradients count only where the operator has a custom backward."""
    wraps_kernel: bool = False
    ran_at_import: bool = False
    """This is true if the operator was also called while the test file was imported."""
    sweeps: bool = False
    """This is true if the test makes hundreds of calls for each that is logged."""
    short_name: str = ""
    """This is the bare name of a checked function, if its subject also names its module."""
    _alike: Counter[object] = field(default_factory=Counter)

    def add(self, record: Callable[[], RecordedCall]) -> None:
        try:
            recorded = record()
        except Exception as error:  # Symbolic or sparse tensors hold no plain values.
            self.error = repr(error)
            return
        forms = [(array.ndim, array.size > VECTOR) for array in recorded.call.inputs]
        kind = (*recorded.names, *recorded.attributes, *forms)
        self._alike[kind] += 1
        if self._alike[kind] <= _MOST_ALIKE:
            self.calls.append(recorded)


@dataclass
class Effect:
    """An effect says what a mutant did during one test."""

    reached: bool = False
    changed: bool = False
    obstacle: str = ""
    """This says why some call could not be mutated."""
    size: int = 0
    """This is the size of the largest array that the mutant changed."""
    errors: list[tuple[float, float]] = field(default_factory=list)
    """These are some of the errors that it made, each with the magnitude of the correct value."""


@dataclass
class Injector:
    """With a `subject`, its `mutant` is switched on. With `logs`, every use is recorded."""

    test: str = ""
    subject: str | None = None
    mutant: Mutant = field(default_factory=lambda: Mutant(""))
    control: Control | None = None
    logs: dict[str, CallLog] | None = None
    effect: Effect = field(default_factory=Effect)
    written: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Each operator has been seen to write its results to these arguments."""
    kernel_calls: int = 0
    undo: ExitStack = field(default_factory=ExitStack)
    """This puts back the inputs that a mutant has overwritten, which other runs may share."""
    _hidden: list[str] = field(default_factory=list)

    def log(self, subject: str) -> CallLog | None:
        if self.logs is None or self.hides(subject):
            return None
        return self.logs.setdefault(subject, CallLog())

    def mutates(self, subject: str) -> bool:
        active = subject == self.subject and not self.hides(subject)
        self.effect.reached |= active
        return active

    def obstructed(self, subject: str, error: Exception) -> None:
        """Note why a call can be neither logged nor mutated."""
        self.effect.obstacle = repr(error)
        if self.logs is not None:
            self.logs[subject].error = repr(error)

    def hides(self, subject: str) -> bool:
        return subject in self._hidden

    @contextmanager
    def inside(self, subject: str) -> Iterator[None]:
        """An operator that calls itself is mutated once, in its outermost call."""
        self._hidden.append(subject)
        try:
            yield
        finally:
            self._hidden.remove(subject)

    @contextmanager
    def outside(self, subject: str) -> Iterator[None]:
        hidden = self._hidden
        self._hidden = [name for name in hidden if name != subject]
        try:
            yield
        finally:
            self._hidden = hidden

    def values(self, recorded: RecordedCall, outputs: Arrays) -> Arrays:
        """Return replacements for some of the outputs."""
        if self.mutant.in_gradient:
            return {}
        with self.inside(str(self.subject)):
            wrong = wrong_values(self.mutant, recorded, outputs)
        for name, array in wrong.items():
            self.note(outputs[name], array)
        return {name: outputs[name].copy() for name in wrong} if self.control else wrong

    def gradient(self, right: Array) -> Array:
        wrong = wrong_gradient(self.mutant, right)
        self.note(right, wrong)
        return right.copy() if self.control else wrong

    def pull(self, pull: Pull, names: Sequence[str], cotangents: Arrays) -> list[Array | None]:
        """Run a mutated backward on NumPy arrays. `names` are those of its results."""
        if self.mutant.in_cotangent:
            cotangents = {name: self.gradient(each) for name, each in cotangents.items()}
        return [
            self.gradient(each) if each is not None and self.mutant.in_gradient_of(name) else each
            for name, each in zip(names, pull(cotangents), strict=True)
        ]

    @np.errstate(all="ignore")
    def note(self, right: Array, wrong: Array) -> None:
        """Add what the mutant made of one array to its effect."""
        effect = self.effect
        if (effect.changed and right.size <= effect.size) or not differs(self.mutant, right, wrong):
            return
        effect.changed, effect.size = True, right.size
        if right.shape == wrong.shape:
            places = sample(np.flatnonzero(right != wrong))
            before, after = (widen(each.flat[places]) * 1.0 for each in (right, wrong))
            effect.errors += zip(abs(after - before).tolist(), abs(before).tolist(), strict=True)


@np.errstate(all="ignore")
def differs(mutant: Mutant, right: Array, wrong: Array) -> bool:
    """Tell whether two arrays differ by more than another order of addition would explain."""
    if right.dtype != wrong.dtype or category(right.dtype) == "other":
        return right.dtype != wrong.dtype
    return difference("", right, wrong, mutant.kind != "lower-precision") is not None


INJECTOR = Injector()
