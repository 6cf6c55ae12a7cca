"""The oracles for an operator's outputs at one input."""

import time
from functools import partial

import numpy as np
from msgspec import structs

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, is_inexact, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.forward import check_values, require_unmodified
from opvet.frameworks.call import Call
from opvet.frameworks.repeat import difference, randomness
from opvet.sweep.fault import Claim, Fault, Form
from opvet.sweep.generate import Sample
from opvet.sweep.infer import VECTOR, Traits, roughly_equal
from opvet.sweep.judge import CONVENTION, Judge, reach
from opvet.sweep.subject import Arrays, Aside, Evaluate, OpUnderTest, Outputs, Refused, loudly

# Every dtype holds these, and few right results are made of them.
STALE = (77, 101)
# Allocators keep several free blocks of a size, and an operator may take its result last.
_STALE_BLOCKS = 8


def soil(call: Call, like: Arrays, value: int) -> None:
    """Leave `value` in free memory of the sizes that a run is about to ask for."""
    for array in like:
        stale = np.full(array.shape, value).astype(array.dtype)
        count = _STALE_BLOCKS if array.size < 1 << 14 else 2
        blocks = [
            call.framework.allocated(stale, call.templates[0])
            for _ in range(count * bool(array.size))
        ]
        blocks.clear()


class OutputInspection:
    """Raises `Aside` or `Refused` where the input says nothing."""

    def __init__(self, subject: OpUnderTest, traits: Traits, trial: Sample) -> None:
        self._subject, self._traits, self._trial = subject, traits, trial
        self._call, self._arrays = subject.at(trial.arrays), trial.arrays
        self.excuses: set[str] = set()
        self.seconds = 0.0
        """The processor time of one run of the reference, or of the operator if that is longer."""

    def fault(self) -> Fault | None:
        # First, so that the operator is never given what the reference rejects.
        started = time.thread_time()
        expected = self._expected()
        self.seconds = time.thread_time() - started
        try:
            tensors = self._call.tensors({})
            self._actual = self._run(tensors)
            fault = (
                self._modified(tensors)
                or self._stale()
                or self._against_standard(expected)
                or self._across_lanes()
                or self._in_a_window()
            )
        except Mismatch as mismatch:
            return Fault(mismatch.findings[0])
        return fault and structs.replace(
            fault, outputs=[Form.of(*each) for each in self._actual.items()]
        )

    def _expected(self) -> Outputs | None:
        subject, arrays = self._subject, self._arrays
        if not subject.reference:
            return None
        if not any(is_inexact(array.dtype) for array in arrays) and not self._trial.ordinary:
            # NumPy flags an integer division that would kill the process, and gives 0.
            result, flags = subject.flags(arrays)
            if result and flags and not any(is_inexact(each.dtype) for each in result.values()):
                raise Aside("the reference rejects it")
        return subject.expect(arrays)

    def _run(self, tensors: list[object]) -> Outputs:
        to_numpy = self._call.framework.to_numpy
        with loudly():
            return {
                name: np.array(to_numpy(out)) for name, out in self._call.function(tensors).items()
            }

    def _modified(self, tensors: list[object]) -> Fault | None:
        try:
            require_unmodified(self._call, tensors, self._subject.writable)
        except Mismatch as mismatch:
            for index, (before, tensor) in enumerate(zip(self._arrays, tensors, strict=True)):
                after = self._call.framework.to_numpy(tensor)
                comparable = index not in self._subject.writable and after.shape == before.shape
                if comparable and (wrong := scan(after, before, Bound())):
                    return Fault(mismatch.findings[0], _claim("input", index, after, before, wrong))
            raise
        return None

    def _stale(self) -> Fault | None:
        """An element that is never written shows what the memory last held."""
        trial = self._trial
        if trial.layout or not (trial.ordinary or trial.cause == "zeros"):
            return None
        runs = []
        for value in STALE:
            tensors = self._call.tensors({})
            soil(self._call, list(self._actual.values()), value)
            started = time.thread_time()
            runs.append(self._run(tensors))
            self.seconds = max(self.seconds, time.thread_time() - started)
        for which, (name, first) in enumerate(self._actual.items()):
            terms = max(1, max(map(np.size, self._arrays)) / max(first.size, 1))
            for later in (run[name] for run in runs):
                if first.tobytes() == later.tobytes() or not (
                    change := difference(name, first, later, terms)
                ):
                    continue
                stale = any(
                    (widen(run[name]) == value).any()
                    for run, value in zip(runs, STALE, strict=True)
                )
                if not stale and (finding := randomness(self._call)) and trial.cause != "empty":
                    return Fault(finding)
                message = (
                    f"{self._call.name} leaves {name} unwritten, or reads memory that it has not "
                    f"written: with other numbers left in free memory, {change}"
                )
                return Fault(Finding("uninitialized", message), Claim("stale", which, [], "", ""))
        return None

    def _against_standard(self, expected: Outputs | None) -> Fault | None:
        subject, traits, arrays = self._subject, self._traits, self._arrays
        if expected is not None:
            exact = self._trial.cause == "example" and not subject.eager
            if exact and (fault := self._exactly(expected)):
                return fault
            return self._against(subject.expect, expected, "expected", wide=True)
        fault = None
        if subject.eager:
            fault = self._against(subject.eager.run, None, "eager gives")
        elif not all(array.flags.c_contiguous for array in arrays):
            fault = self._against(partial(_contiguous, subject), None, "contiguous inputs give")
        # A default epsilon may follow the dtype, and shows beside tiny values.
        elif traits.twin and (traits.pointwise or self._trial.cause != "tiny"):
            fault = self._against(subject.twin, None, "float64 gives", wide=True)
        return fault

    def _exactly(self, expected: Outputs) -> Fault | None:
        """The user's own example is held to the bounds of `check_output`, with no excuses."""
        names, subject = list(self._actual), self._subject
        pairs = [Pair(name, self._actual[name], expected[name]) for name in names]
        spread = Sensitivity(
            lambda inputs: [*map(subject.expect(inputs).__getitem__, names)],
            [widen(array) for array in self._arrays],
            0,
        )
        try:
            check_values(self._call, pairs, None, spread)
        except Inconclusive:
            return None
        except Mismatch as mismatch:
            gross = self._against(subject.expect, expected, "expected", wide=True)
            return gross or Fault(mismatch.findings[0])
        return None

    def _against(
        self, standard: Evaluate, expected: Outputs | None, source: str, *, wide: bool = False
    ) -> Fault | None:
        try:
            expected = standard(self._arrays) if expected is None else expected
        except Refused as refusal:
            raise Aside("there is nothing to compare it with") from refusal
        judge = Judge(self._subject, self._traits, self._arrays, standard, expected, wide)
        judge.excuses = self.excuses
        for which, (name, actual) in enumerate(self._actual.items()):
            if name not in expected:
                continue
            if actual.shape != expected[name].shape:
                if fault := self._misshapen(which, name, expected[name], source):
                    return fault
            elif found := judge.wrong(name, actual, tiny=self._trial.cause == "tiny"):
                return self._value_fault(which, *found, source)
        return None

    def _misshapen(self, which: int, name: str, expected: Array, source: str) -> Fault | None:
        actual, arrays = self._actual[name], self._arrays
        if not all(np.isfinite(widen(array)).all() for array in arrays) or not reach(arrays, 2):
            self.excuses.add(CONVENTION)  # How many distinct NaNs there are, say.
            return None
        # NumPy makes a 0-d array 1-d, and squeezes, in many places where frameworks do not.
        if (
            self._subject.reference
            and actual.squeeze().shape == expected.squeeze().shape
            and self._trial.cause == "0-d"
        ):
            return None
        shapes = f"{name} has shape {actual.shape}, {source} {expected.shape}"
        message = f"Output of {self._call.name} is wrong: {shapes}"
        return Fault(
            Finding("shape", message),
            Claim("shape", which, [], repr(actual.shape), repr(expected.shape)),
        )

    def _value_fault(self, which: int, pair: Pair, wrong: Wrong, source: str) -> Fault:
        headline = f"Output of {self._call.name} is wrong"
        message = describe(headline, pair, wrong, f"got {{}}, {source} {{}}")
        claim = _claim("output", which, pair.actual, pair.expected, wrong)
        return Fault(Finding("value", message, pair.picture(wrong)), claim)

    def _across_lanes(self) -> Fault | None:
        """A loop's vector body and its tail are two kernels, which must agree."""
        if self._subject.reference or not has_lanes(self._traits, self._trial):
            return None

        def reversed_run(arrays: Arrays) -> Outputs:
            outputs = self._subject.run([np.flip(array).copy() for array in arrays])
            return {name: np.flip(output) for name, output in outputs.items()}

        other = reversed_run(self._arrays)
        if all(other[name].tobytes() == each.tobytes() for name, each in self._actual.items()):
            return None
        return self._against(reversed_run, other, "at another place the same input gives")

    def _in_a_window(self) -> Fault | None:
        """Where rows are independent, the last of a long axis come out as they do by themselves."""
        subject, arrays = self._subject, self._arrays
        length = max(max(array.shape, default=0) for array in arrays)
        shapes = [each.shape for each in self._actual.values()]
        if subject.reference or subject.eager or length < 4 * VECTOR or not self._trial.ordinary:
            return None
        pointing = any(each.dtype.kind in "iu" and length not in each.shape for each in arrays)
        if pointing or any(shape.count(length) != 1 for shape in shapes):
            return None

        def cut(array: Array, rows: Array) -> Array:
            return array.take(rows, array.shape.index(length)) if length in array.shape else array

        def alone(rows: Array, arrays: Arrays = arrays) -> Outputs:
            return subject.run([cut(array, rows) for array in arrays])

        def agrees(rows: Array) -> bool:
            return roughly_equal(
                alone(rows), {name: cut(out, rows) for name, out in self._actual.items()}
            )

        first, last = np.arange(VECTOR), np.arange(length - VECTOR, length)
        try:
            # Early rows, taken in another order and company, show that rows are independent.
            if agrees(last) or not (agrees(first) and agrees(first * 37 % (2 * VECTOR + 1))):
                return None
        except Refused:
            return None

        def with_window(arrays: Arrays) -> Outputs:
            outputs = subject.run(arrays)
            for name, window in alone(last, arrays).items():
                axis = outputs[name].shape.index(length)
                np.moveaxis(outputs[name], axis, 0)[last] = np.moveaxis(window, axis, 0)
            return outputs

        return self._against(with_window, None, "the last rows by themselves give")


def has_lanes(traits: Traits, trial: Sample) -> bool:
    size = max(map(np.size, trial.arrays))
    return traits.uniform and not trial.ordinary and not trial.layout and 1 < size <= VECTOR


def _contiguous(subject: OpUnderTest, arrays: Arrays) -> Outputs:
    return subject.run([array.copy(order="C") for array in arrays])


def _claim(quantity: str, which: int, actual: Array, expected: Array, wrong: Wrong) -> Claim:
    place = wrong.places[0]
    got, wanted = (repr(widen(np.asarray(each.flat[place])).item()) for each in (actual, expected))
    slack = wrong.bound.at(expected, place)
    return Claim(quantity, which, [place], got, wanted, float(slack) if np.isfinite(slack) else 0.0)
