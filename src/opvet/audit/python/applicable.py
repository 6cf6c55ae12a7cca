"""Find the mutants of an operator. One that no data shows is equivalent, and is left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from opvet.audit.mutants import (
    Mutant,
    gradient_mutants,
    is_of_a_framework,
    value_mutants,
    wrong_gradient,
)
from opvet.audit.python.hidden import (
    Result,
    changes,
    hidden_by_size,
    hidden_by_values,
    is_finite,
    never_given,
)
from opvet.audit.python.injector import CallLog, differs
from opvet.call.backward import Backward
from opvet.call.recorded import Arrays, RecordedCall
from opvet.compare.precision import Array, is_inexact, typical, widen
from opvet.frameworks.interception import interception_of

# A mutant is tried with other data on this many calls before it is taken to be equivalent.
_TRIES = 4
# Trying a mutant takes several times a call's memory, so a larger call only looks for new ones.
_LARGE = 1 << 20
# One element hides most mutants. This shape has a tail, and unequal axes.
_SEVERAL = (5, 7)


class _OtherData(NamedTuple):
    """This describes random inputs on which a mutant is tried."""

    is_near: bool
    """If this is true, they lie a little above the test's values, and so mostly in the domain."""
    spread: float
    shape: tuple[int, ...] = ()


# The last spread is wide enough to reach the flat parts of activations such as relu6.
_NEAR, _BOTH_SIGNS, _WIDE = _OtherData(True, 0.25), _OtherData(False, 1), _OtherData(False, 8)


@dataclass
class OperatorUse:
    """This is one test's use of one operator. Fields that `CallLog` also has mean the same."""

    backward: bool
    short_name: str
    error: str
    sweeps: bool
    ran_at_import: bool
    written: set[str] = field(default_factory=set)
    """The operator leaves its results in these arguments."""
    supplied: set[str] = field(default_factory=set)
    """Some call was given each of these arguments."""
    elements: int = 0
    """This is the size of the inputs, which stands for the cost of the test."""
    shown: list[Mutant] = field(default_factory=list)
    """These mutants change the results."""
    hidden: dict[Mutant, str] = field(default_factory=dict)
    """Only other data would show these mutants. Each value says what is special about this data."""
    unproven: set[Mutant] = field(default_factory=set)
    """The effect of these mutants in `shown` cannot be told from the operator's own randomness."""


class MutantFinder:
    """A finder serves one operator. It remembers what it has tried, since tests are alike."""

    def __init__(self) -> None:
        self._found: set[Mutant] = set()
        self._tries: Counter[object] = Counter()
        self._random = np.random.default_rng(0)

    @np.errstate(all="ignore")
    def applicable(self, log: CallLog) -> OperatorUse:
        use = OperatorUse(log.backward, log.short_name, log.error, log.sweeps, log.ran_at_import)
        for recorded in log.calls:
            elements = sum(array.size for array in recorded.call.inputs)
            use.elements += elements
            use.written.update(recorded.names[at] for at in recorded.written)
            use.supplied.update(recorded.supplied)
            try:
                outputs = recorded.run() if recorded.outputs is None else recorded.outputs
            except Exception as error:  # The test may expect the call to raise.
                use.error = repr(error)
                continue
            known = set(self._found) if elements > _LARGE else set()
            if not log.wraps_kernel:  # Its values are the kernel's, which is audited itself.
                mutants = [each for each in value_mutants(recorded, outputs) if each not in known]
                self._try_values(mutants, recorded, outputs, use)
                use.shown += _overwriting(recorded)
            for name in recorded.omitted:
                use.hidden[Mutant("ignored-attribute", name)] = never_given(name)
            if not any(mutant.in_gradient for mutant in known):
                self._try_gradients(recorded, log, use)
            self._found.update(use.shown, use.hidden)
        return use

    def _try_values(
        self, mutants: list[Mutant], recorded: RecordedCall, outputs: Arrays, use: OperatorUse
    ) -> None:
        repeats = cache(partial(_repeats, recorded, outputs))
        others = cache(lambda: list(self._other_data(recorded, outputs)))
        for mutant in mutants:
            if mutant not in use.shown and changes(mutant, recorded, outputs):
                use.shown.append(mutant)
                if mutant.reruns and not repeats():
                    use.unproven.add(mutant)
            elif mutant in self._found:
                continue
            elif reason := hidden_by_size(mutant, recorded, outputs):
                use.hidden[mutant] = reason
            elif self._tries[mutant] < _TRIES and (repeats() or not mutant.reruns):
                self._tries[mutant] += 1
                if reason := hidden_by_values(mutant, recorded, others(), outputs):
                    use.hidden[mutant] = reason

    def _try_gradients(self, recorded: RecordedCall, log: CallLog, use: OperatorUse) -> None:
        """Add the mutants of gradients. All count as shown, as a test's cotangents are unknown."""
        inputs = recorded.call.inputs
        kinds = [(array.dtype, min(array.size, 2)) for array in inputs]
        key = (*recorded.names, *kinds, log.wants_gradients, log.backward)
        if self._tries[key] >= _TRIES:
            return
        self._tries[key] += 1
        for call in chain([recorded], (other for other, _ in self._other_data(recorded, {}))):
            gradients = self._gradients(call, log)
            for mutant in gradient_mutants([name for name, _ in gradients]):
                own = (array for name, array in gradients if name == mutant.part)
                if any(differs(mutant, array, wrong_gradient(mutant, array)) for array in own):
                    use.shown.append(mutant)
            if any(np.any(array) for _, array in gradients):
                use.shown.append(Mutant("cotangent-ignored"))
                if is_of_a_framework(recorded) and _hooks_see_strides(recorded):
                    use.shown.append(Mutant("cotangent-strides"))
            if all(np.any(array) for _, array in gradients):
                return

    def _gradients(self, recorded: RecordedCall, log: CallLog) -> list[tuple[str, Array]]:
        """Return each operand's name and its gradient for a random cotangent."""
        call, names = recorded.call, recorded.names
        wrt = [at for at in recorded.operands() if is_inexact(call.inputs[at].dtype)]
        with call.isolated():
            try:
                backward = Backward(call, wrt)
            except Exception:  # It cannot be differentiated.
                return []
            results = [it for it in backward.differentiable if it in (recorded.slots or [it])]
            ends = [backward.linear.outputs[name] for name in results]
            own = (interception_of(end).has_own_backward(end) for end in ends)
            if not (wrt and ends and (log.wants_gradients or any(own))):
                return []
            seeds = {name: self._like(backward.outputs[name], 1, 1) for name in results}
            try:
                found = backward.gradients(seeds)
            except Exception:
                # If the test's backward works where this one fails, no mutant is known equivalent.
                found = {at: np.ones_like(call.inputs[at]) for at in wrt if log.backward}
            return [(names[at], array) for at, array in found.items() if array is not None]

    def _other_data(self, recorded: RecordedCall, outputs: Arrays) -> Iterator[Result]:
        """Yield the call's results on other values, if those lie in the operator's domain."""
        arrays, operands = recorded.call.inputs, recorded.operands()
        recipes = [_NEAR, _BOTH_SIGNS, _WIDE]
        if all(arrays[at].size == 1 for at in operands):
            recipes.append(_NEAR._replace(shape=_SEVERAL))
        for near, spread, shape in recipes if operands else ():
            inputs = list(arrays)
            for at in operands:
                array = np.resize(arrays[at], shape) if shape else arrays[at]
                inputs[at] = self._like(array, array if near else 0, spread)
            other = recorded.at(inputs)
            try:
                results = other.run()
            except Exception:  # The operator refuses them.
                continue
            if is_finite(results) or not is_finite(outputs):
                yield other, results

    def _like(self, array: Array, centre: Array | float, spread: float) -> Array:
        if not is_inexact(array.dtype):  # They may be indices, so they keep to their range.
            top = max(int(array.max(initial=1)), 1)
            drawn = self._random.integers(0, top, array.shape, endpoint=True)
            return np.asarray(drawn, array.dtype)
        noise: Any = self._random.normal(size=array.shape)
        if array.dtype.kind == "c":
            noise = noise + 1j * self._random.normal(size=array.shape)
        if isinstance(centre, np.ndarray):
            centre, noise = widen(centre), np.abs(noise) * (typical(centre) or 1)
        return np.asarray(centre + spread * noise).astype(array.dtype)


def _hooks_see_strides(recorded: RecordedCall) -> bool:
    return any(interception_of(each).hooks_see_strides for each in recorded.call.templates[:1])


def _overwriting(recorded: RecordedCall) -> list[Mutant]:
    """Return a mutant that writes to the first input, unless the operator is meant to write."""
    call, operands = recorded.call, recorded.operands()
    if not (is_of_a_framework(recorded) and call.framework.mutable) or recorded.written:
        return []
    given = [at for at in operands if call.inputs[at].size and at not in call.parameters]
    return [Mutant("overwritten-input", recorded.names[at]) for at in given[:1]]


def _repeats(recorded: RecordedCall, outputs: Arrays) -> bool:
    """Tell whether a second run gives the same results, unlike a random or stateful operator."""
    try:
        again = recorded.run()
        return not any(differs(Mutant(""), outputs[name], again[name]) for name in outputs)
    except Exception:
        return False
