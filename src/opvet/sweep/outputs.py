"""The oracles for an operator's outputs at one input."""

from dataclasses import replace
from functools import partial

import numpy as np

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, is_inexact, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.forward import check_values, require_unmodified
from opvet.frameworks.call import Call
from opvet.frameworks.repeat import difference, randomness
from opvet.repro.case import Claim, Form
from opvet.repro.script import STALE
from opvet.sweep.generate import Sample
from opvet.sweep.infer import VECTOR, OpProperties, roughly_equal
from opvet.sweep.oracle import CONVENTION, ValueOracle, reach
from opvet.sweep.results import Defect
from opvet.sweep.subject import (
    REJECTED,
    Arrays,
    Discarded,
    Evaluate,
    OperatorRaised,
    OpUnderTest,
    Outputs,
)

# Allocators keep several free blocks of a size, and an operator may take its result last.
_STALE_BLOCKS = 8


def poison(call: Call, like: Arrays, value: int) -> None:
    """Leave `value` in free memory of the sizes that a run is about to ask for."""
    for array in filter(np.size, like):
        stale = np.full(array.shape, value).astype(array.dtype)
        count = _STALE_BLOCKS if array.size < 1 << 14 else 2
        blocks = [call.framework.allocated(stale, call.templates[0]) for _ in range(count)]
        blocks.clear()


class OutputChecks:
    """Raises `Discarded` or `OperatorRaised` where the input says nothing."""

    def __init__(self, subject: OpUnderTest, properties: OpProperties, sample: Sample) -> None:
        self._subject, self._properties, self._sample = subject, properties, sample
        self._call, self._arrays = subject.at(sample.arrays), sample.arrays
        self.excuses: set[str] = set()
        self.has_answer = False
        """Whether the inputs are finite, and so are the expected or else the actual outputs."""
        self.judged = False
        """Whether there was a finite result to be wrong about."""

    def defect(self) -> Defect | None:
        # First, so that the operator is never given what the reference rejects.
        expected = self._expected()
        self.has_answer = _are_finite([*self._arrays, *(expected or {}).values()])
        try:
            tensors = self._call.tensors({})
            self._actual = self._subject.run_on(tensors)
            defect = (
                self._modified(tensors)
                or self._stale()
                or self._against_standard(expected)
                or self._across_lanes()
                or self._in_a_window()
            )
        except Mismatch as mismatch:
            return Defect(mismatch.findings[0])
        if not self._actual and any(map(np.size, expected.values() if expected else self._arrays)):
            return Defect(Finding("structure", f"{self._call.name} returned no tensor."))
        self.has_answer &= _are_finite(list(self._actual.values()))
        self.judged = any(np.isfinite(widen(output)).any() for output in self._actual.values())
        forms = [Form.of(name, output) for name, output in self._actual.items()]
        return defect and replace(defect, outputs=forms)

    def _expected(self) -> Outputs | None:
        subject, arrays = self._subject, self._arrays
        if not subject.reference:
            return None
        if not any(is_inexact(array.dtype) for array in arrays) and not self._sample.ordinary:
            # NumPy flags an integer division that would kill the process, and gives 0.
            result, flags = subject.flags(arrays)
            if result and flags and not any(is_inexact(each.dtype) for each in result.values()):
                raise Discarded(REJECTED)
        return subject.expect(arrays)

    def _modified(self, tensors: list[object]) -> Defect | None:
        try:
            require_unmodified(self._call, tensors, self._subject.writable)
        except Mismatch as mismatch:
            for index, (before, tensor) in enumerate(zip(self._arrays, tensors, strict=True)):
                after = self._call.framework.to_numpy(tensor)
                comparable = index not in self._subject.writable and after.shape == before.shape
                if comparable and (wrong := scan(after, before, Bound())):
                    return Defect(
                        mismatch.findings[0], _claim("input", index, after, before, wrong)
                    )
            raise
        return None

    def _stale(self) -> Defect | None:
        """An element that is never written shows what the memory last held."""
        sample = self._sample
        if sample.layout or not (sample.ordinary or sample.cause == "zeros"):
            return None
        runs = []
        for value in STALE:
            tensors = self._call.tensors({})
            poison(self._call, list(self._actual.values()), value)
            runs.append(self._subject.run_on(tensors))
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
                if not stale and (finding := randomness(self._call)) and sample.cause != "empty":
                    return Defect(finding)
                message = (
                    f"{self._call.name} leaves {name} unwritten, or reads memory that it has not "
                    f"written: with other numbers left in free memory, {change}"
                )
                return Defect(
                    Finding("uninitialized", message, tensor=name),
                    Claim("stale", which, [], "", ""),
                )
        return None

    def _against_standard(self, expected: Outputs | None) -> Defect | None:
        subject, properties, arrays = self._subject, self._properties, self._arrays
        if expected is not None:
            exact = self._sample.cause == "example" and not subject.eager
            if exact and (defect := self._exactly(expected)):
                return defect
            return self._against(subject.expect, expected, "expected", wide=True)
        defect = None
        if subject.eager:
            defect = self._against(subject.eager.run, None, "eager gives")
        elif not all(array.flags.c_contiguous for array in arrays):
            defect = self._against(partial(_contiguous, subject), None, "contiguous inputs give")
        # A default epsilon may follow the dtype, and shows beside tiny values.
        elif properties.upcasts and (properties.pointwise or self._sample.cause != "tiny"):
            defect = self._against(subject.upcast, None, "float64 gives", wide=True)
        return defect

    def _exactly(self, expected: Outputs) -> Defect | None:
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
            return gross or Defect(mismatch.findings[0])
        return None

    def _against(
        self, standard: Evaluate, expected: Outputs | None, source: str, *, wide: bool = False
    ) -> Defect | None:
        try:
            expected = standard(self._arrays) if expected is None else expected
        except OperatorRaised as refusal:
            raise Discarded("there is nothing to compare it with") from refusal
        oracle = ValueOracle(
            self._subject, self._properties, self._arrays, standard, expected, wide
        )
        oracle.excuses = self.excuses
        for which, (name, actual) in enumerate(self._actual.items()):
            if name not in expected:
                continue
            if actual.shape != expected[name].shape:
                if defect := self._misshapen(which, name, expected[name], source):
                    return defect
            elif found := oracle.wrong(name, actual, tiny=self._sample.cause == "tiny"):
                return self._wrong_value(which, *found, source)
        return None

    def _misshapen(self, which: int, name: str, expected: Array, source: str) -> Defect | None:
        actual, arrays = self._actual[name], self._arrays
        if not _are_finite(arrays) or not reach(arrays, 2):
            self.excuses.add(CONVENTION)  # How many distinct NaNs there are, say.
            return None
        # NumPy makes a 0-d array 1-d, and squeezes, in many places where frameworks do not.
        if (
            self._subject.reference
            and actual.squeeze().shape == expected.squeeze().shape
            and self._sample.cause == "0-d"
        ):
            return None
        shapes = f"{name} has shape {actual.shape}, {source} {expected.shape}"
        message = f"Output of {self._call.name} is wrong: {shapes}"
        return Defect(
            Finding("shape", message, tensor=name),
            Claim("shape", which, [], repr(actual.shape), repr(expected.shape)),
        )

    def _wrong_value(self, which: int, pair: Pair, wrong: Wrong, source: str) -> Defect:
        headline = f"Output of {self._call.name} is wrong"
        message = describe(headline, pair, wrong, f"got {{}}, {source} {{}}")
        claim = _claim("output", which, pair.actual, pair.expected, wrong)
        return Defect(pair.finding("value", message, wrong), claim)

    def _across_lanes(self) -> Defect | None:
        """A loop's vector body and its tail are two kernels, which must agree."""
        if self._subject.reference or not has_lanes(self._properties, self._sample):
            return None

        def reversed_run(arrays: Arrays) -> Outputs:
            outputs = self._subject.run([np.flip(array).copy() for array in arrays])
            return {name: np.flip(output) for name, output in outputs.items()}

        other = reversed_run(self._arrays)
        if all(other[name].tobytes() == each.tobytes() for name, each in self._actual.items()):
            return None
        return self._against(reversed_run, other, "at another place the same input gives")

    def _in_a_window(self) -> Defect | None:
        """Where rows are independent, the last of a long axis come out as they do by themselves."""
        subject, arrays = self._subject, self._arrays
        length = max(max(array.shape, default=0) for array in arrays)
        shapes = [each.shape for each in self._actual.values()]
        if subject.reference or subject.eager or length < 4 * VECTOR or not self._sample.ordinary:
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
        except OperatorRaised:
            return None

        def with_window(arrays: Arrays) -> Outputs:
            outputs = subject.run(arrays)
            for name, window in alone(last, arrays).items():
                axis = outputs[name].shape.index(length)
                np.moveaxis(outputs[name], axis, 0)[last] = np.moveaxis(window, axis, 0)
            return outputs

        return self._against(with_window, None, "the last rows by themselves give")


def _are_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(widen(array)).all() for array in arrays if is_inexact(array.dtype))


def has_lanes(properties: OpProperties, sample: Sample) -> bool:
    size = max(map(np.size, sample.arrays))
    return properties.uniform and not sample.ordinary and not sample.layout and 1 < size <= VECTOR


def _contiguous(subject: OpUnderTest, arrays: Arrays) -> Outputs:
    return subject.run([array.copy(order="C") for array in arrays])


def _claim(quantity: str, which: int, actual: Array, expected: Array, wrong: Wrong) -> Claim:
    place = wrong.places[0]
    got, wanted = (repr(widen(np.asarray(each.flat[place])).item()) for each in (actual, expected))
    slack = wrong.bound.at(expected, place)
    return Claim(quantity, which, [place], got, wanted, float(slack) if np.isfinite(slack) else 0.0)
