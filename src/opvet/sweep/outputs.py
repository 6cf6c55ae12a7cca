"""Apply every oracle to an operator's outputs at one input."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from opvet.call.call import Call
from opvet.call.repeat import difference, randomness
from opvet.call.writes import require_unmodified
from opvet.compare.conventions import NON_FINITE, powers_fit
from opvet.compare.envelope import GROSS
from opvet.compare.precision import Array, category, is_inexact, precision, widen
from opvet.compare.scan import Bound, Wrong, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.forward.reference import check_against_reference
from opvet.repro.case import Claim, Form
from opvet.repro.script import STALE
from opvet.sweep.oracle import UNSETTLED, Standard, ValueOracle
from opvet.sweep.probe import roughly_equal
from opvet.sweep.results import Defect, Evidence
from opvet.sweep.sample import Sample
from opvet.sweep.space import VECTOR
from opvet.sweep.subject import (
    NO_ANSWER,
    Arrays,
    Discarded,
    OperatorRaised,
    OpUnderTest,
    Outputs,
    most_elements,
)
from opvet.sweep.values import are_finite

# Allocators keep several free blocks of a size, and an operator may take its result last.
_STALE_BLOCKS = 8
# From this many elements on, only two blocks are filled, to save time.
_LARGE_BLOCK = 1 << 14


def poison(call: Call, like: Arrays, value: int) -> None:
    """Leave `value` in free memory of the sizes that a run is about to ask for."""
    for array in filter(np.size, like):
        stale = np.full(array.shape, value).astype(array.dtype)
        count = _STALE_BLOCKS if array.size < _LARGE_BLOCK else 2
        blocks = [call.framework.allocated(stale, call.templates[0]) for _ in range(count)]
        del blocks


class OutputChecks:
    """Checks the outputs at one sample.

    `defect` raises `Discarded` or `OperatorRaised` if the sample cannot be judged.
    """

    def __init__(self, subject: OpUnderTest, sample: Sample) -> None:
        self._subject, self._sample = subject, sample
        self._call, self._arrays = subject.at(sample.arrays), sample.arrays
        self.excuses: set[str] = set()
        self.judged = False
        """Whether any result was finite, so that a wrong one could have been seen."""

    def defect(self) -> Defect | None:
        # The reference runs first, so that the operator is never given what it rejects.
        expected = self._expected()
        try:
            tensors = self._call.tensors({})
            self._actual = self._subject.run_on(tensors)
            defect = self._modified(tensors) or self._stale() or self._against_standard(expected)
            defect = defect or self._mistyped() or self._nan_at_zero()
        except Mismatch as mismatch:
            return Defect(mismatch.findings[0])
        if not self._actual and any(map(np.size, expected.values() if expected else self._arrays)):
            return Defect(Finding("structure", f"{self._call.name} returned no tensor."))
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
                raise Discarded("the reference rejects it")
        return subject.expect(arrays)

    def _modified(self, tensors: list[object]) -> Defect | None:
        try:
            require_unmodified(self._call, tensors, self._subject.writable)
        except Mismatch as mismatch:
            for index, (before, tensor) in enumerate(zip(self._arrays, tensors, strict=True)):
                after = self._call.framework.to_numpy(tensor)
                comparable = index not in self._subject.writable and after.shape == before.shape
                if comparable and (wrong := scan(after, before, Bound())):
                    claim = _claim("input", index, Pair("", after, before), wrong)
                    return Defect(mismatch.findings[0], claim)
            raise
        return None

    def _stale(self) -> Defect | None:
        """Run again with other numbers in free memory, which unwritten elements then show."""
        sample = self._sample
        if sample.layout or not (sample.ordinary or sample.cause == "zeros"):
            return None
        runs = []
        for value in STALE:
            tensors = self._call.tensors({})
            poison(self._call, list(self._actual.values()), value)
            runs.append(self._subject.run_on(tensors))
        for which, (name, first) in enumerate(self._actual.items()):
            terms = max(1, most_elements(self._arrays) / max(first.size, 1))
            later = [run.get(name, first) for run in runs]
            unlike = [output for output in later if output.tobytes() != first.tobytes()]
            changes = (difference(name, first, output, terms) for output in unlike)
            if not (change := next(filter(None, changes), None)):
                continue
            stale = any(
                (widen(out) == value).any() for out, value in zip(later, STALE, strict=True)
            )
            if not stale and sample.cause != "empty" and (finding := randomness(self._call)):
                return Defect(finding)
            if not stale and sample.cause != "empty" and not difference(name, later[0], later[1]):
                message = (
                    f"{self._call.name} gives another result on its first call than on later "
                    f"ones: {change}\n  It keeps state, as autotuning that adds into {name} does."
                )
                return Defect(Finding("nondeterministic", message, tensor=name))
            message = (
                f"{self._call.name} leaves {name} unwritten, or reads memory that it has not "
                f"written: with other numbers left in free memory, {change}"
            )
            finding = Finding("uninitialized", message, tensor=name)
            return Defect(finding, Claim("stale", which, [], "", ""))
        return None

    def _against_standard(self, expected: Outputs | None) -> Defect | None:
        subject, sample = self._subject, self._sample
        if expected is None:
            if defect := self._against_itself():
                return defect
            if not subject.properties.upcasts or subject.eager or sample.layout:
                return None
            return self._against(Standard(subject.upcast, "float64 gives", wide=True))
        standard = Standard(subject.expect, "expected", wide=True, narrow=subject.expect_narrow)
        if not (defect := self._against(standard, expected)):
            return self._by_check_output()
        with suppress(*NO_ANSWER):
            if self._against_itself():
                return replace(defect, evidence=Evidence.CONTRADICTION)
        # The same values are also tried in the plain layout, and are reported there.
        return None if sample.layout and not sample.ordinary else defect

    def _against_itself(self) -> Defect | None:
        """Require the same result when compiled, in any layout, and at any place in a loop."""
        subject, defect = self._subject, None
        if subject.eager:
            defect = self._against(Standard(subject.eager.run, "eager gives"))
        elif not all(array.flags.c_contiguous for array in self._arrays):
            defect = self._against(Standard(self._run_contiguous, "contiguous inputs give"))
        elif has_lanes(subject, self._sample):
            source = "at another place the same input gives"
            defect = self._against(Standard(self._run_reversed, source))
        elif not subject.reference:
            defect = self._last_rows_alone()
        # At edge values, two orders of summation may lose different digits.
        may_differ = not (self._sample.ordinary or subject.properties.pointwise)
        if defect and not (may_differ and defect.evidence is Evidence.SLIGHT):
            return replace(defect, evidence=Evidence.CONTRADICTION)
        return defect

    def _run_contiguous(self, arrays: Arrays) -> Outputs:
        return self._subject.run([array.copy(order="C") for array in arrays])

    def _run_reversed(self, arrays: Arrays) -> Outputs:
        """Run on reversed inputs, which swaps the values of a loop's vector body and its tail."""
        outputs = self._subject.run([np.flip(array).copy() for array in arrays])
        return {name: np.flip(output) for name, output in outputs.items()}

    def _by_check_output(self) -> Defect | None:
        """Hold the user's own example to the bounds of `check_output`, unless it has ties."""
        subject = self._subject
        if self._sample.cause != "example" or subject.eager or subject.rtol:
            return None
        if UNSETTLED in self.excuses:
            return None
        assert subject.reference
        with suppress(Inconclusive):  # Other samples have to decide.
            check_against_reference(self._call, subject.reference)
        return None

    def _against(self, standard: Standard, expected: Outputs | None = None) -> Defect | None:
        """Return the defect with the strongest evidence, so that a note hides no fault."""
        try:
            expected = standard.run(self._arrays) if expected is None else expected
        except OperatorRaised as refusal:
            raise Discarded("there is nothing to compare it with") from refusal
        defects = [
            self._in_output(which, Pair(name, actual, expected[name]), standard)
            for which, (name, actual) in enumerate(self._actual.items())
            if name in expected
        ]
        return min(filter(None, defects), key=lambda each: each.evidence.value, default=None)

    def _in_output(self, which: int, pair: Pair, standard: Standard) -> Defect | None:
        if pair.actual.shape != pair.expected.shape:
            return self._misshapen(which, pair.name, pair.expected, standard.source)
        oracle = ValueOracle(self._subject, self._sample, standard, pair)
        found = oracle.wrong()
        self.excuses |= oracle.excuses
        if not found:
            return None
        pair, wrong, evidence = found
        headline = f"Output of {self._call.name} is wrong"
        message = describe(headline, pair, wrong, f"got {{}}, {standard.source} {{}}")
        claim = _claim("output", which, pair, wrong)
        return Defect(pair.finding("value", message, wrong), claim, evidence=evidence)

    def _mistyped(self) -> Defect | None:
        """Require the example's output dtypes, unless an input has become 0-d or changed dtype."""
        example = self._subject.call.inputs
        pairs = zip(self._arrays, example, strict=True)
        if any(x.dtype != usual.dtype or (usual.ndim and not x.ndim) for x, usual in pairs):
            return None
        for which, (name, actual) in enumerate(self._actual.items()):
            got = actual.dtype.name
            if (usual := self._subject.dtypes.get(name, got)) != got:
                message = f"{self._call.name} gives {name} as {got}, but {usual} on the example."
                finding = Finding("dtype", message, tensor=name)
                return Defect(finding, Claim("dtype", which, [], got, usual))
        return None

    def _nan_at_zero(self) -> Defect | None:
        """Without a reference, report a NaN at a zero if the results near it have a limit."""
        subject, random = self._subject, np.random.default_rng(0)
        lost = any(np.isnan(widen(output)).any() for output in self._actual.values())
        # A function of two numbers may be left undefined at zero on purpose, as a remainder is.
        is_binary = len(subject.properties.spanning) > 1
        if subject.reference or is_binary or not lost or self._sample.cause != "zeros":
            return None
        pairs = zip(self._arrays, subject.call.inputs, strict=True)
        floats = [(x, widen(usual)) for x, usual in pairs if category(x.dtype) == "floating"]
        # Where several arguments vanish together, a quotient of them may have a limit by accident.
        if sum(not x.all() for x, _ in floats) > 1:
            return None
        # A scale or a count, which stays well above zero in the example, may be a divisor.
        if floats[1:] and any(not x.all() and it.min() > it.max() / 4 for x, it in floats):
            return None

        def beside(arrays: Arrays, lowest: float = 1) -> Outputs:
            def moved(x: Array) -> Array:
                sizes = precision(x.dtype).eps ** 1.5 * random.uniform(lowest, 4, x.shape)
                return np.where(x == 0, sizes, x).astype(x.dtype)

            return subject.run([moved(x) if is_inexact(x.dtype) else x for x in arrays])

        with suppress(*NO_ANSWER):
            limit, *others = (beside(self._arrays, lowest) for lowest in (1, 1, -4, -4, -16))
            for name, actual in self._actual.items():
                gaps = np.array([abs(widen(it[name]) * 1.0 - widen(limit[name])) for it in others])
                is_lost = np.isnan(widen(actual)) & np.isfinite(gaps[0])
                has_limit = not (
                    gaps[:, is_lost] > subject.properties.output_scale * GROSS**2
                ).any()
                limit[name] = np.where(is_lost & has_limit, limit[name], actual)
            return self._against(Standard(beside, "the limit is"), limit)
        return None

    def _misshapen(self, which: int, name: str, expected: Array, source: str) -> Defect | None:
        actual, arrays = self._actual[name], self._arrays
        if not are_finite(arrays) or not powers_fit(arrays, 2):
            self.excuses.add(NON_FINITE)  # Libraries count distinct NaNs differently, say.
            return None
        # NumPy makes a 0-d array 1-d, and squeezes, in many places where frameworks do not.
        squeezed = actual.squeeze().shape == expected.squeeze().shape
        if self._subject.reference and squeezed and self._sample.cause == "0-d":
            return None
        shapes = f"{name} has shape {actual.shape}, {source} {expected.shape}"
        finding = Finding("shape", f"Output of {self._call.name} is wrong: {shapes}", tensor=name)
        return Defect(finding, Claim("shape", which, [], repr(actual.shape), repr(expected.shape)))

    def _last_rows_alone(self) -> Defect | None:
        """If rows are independent, compare a long axis's last rows with a run on them alone."""
        subject, arrays = self._subject, self._arrays
        length = max(max(array.shape, default=0) for array in arrays)
        shapes = [each.shape for each in self._actual.values()]
        if length < 4 * VECTOR or not self._sample.ordinary:
            return None
        pointing = any(each.dtype.kind in "iu" and length not in each.shape for each in arrays)
        if pointing or any(shape.count(length) != 1 for shape in shapes):
            return None

        def cut(array: Array, rows: Array) -> Array:
            return array.take(rows, array.shape.index(length)) if length in array.shape else array

        def alone(rows: Array, arrays: Arrays = arrays) -> Outputs:
            return subject.run([cut(array, rows) for array in arrays])

        def agrees(rows: Array) -> bool:
            in_company = {name: cut(output, rows) for name, output in self._actual.items()}
            return roughly_equal(alone(rows), in_company)

        first, last = np.arange(VECTOR), np.arange(length - VECTOR, length)
        try:
            # The rows are independent if early ones give the same results in another selection.
            if agrees(last) or not (agrees(first) and agrees(2 * VECTOR - 2 * first)):
                return None
        except OperatorRaised:
            return None

        def with_window(arrays: Arrays) -> Outputs:
            outputs = subject.run(arrays)
            for name, window in alone(last, arrays).items():
                axis = outputs[name].shape.index(length)
                np.moveaxis(outputs[name], axis, 0)[last] = np.moveaxis(window, axis, 0)
            return outputs

        return self._against(Standard(with_window, "the last rows by themselves give"))


def has_lanes(subject: OpUnderTest, sample: Sample) -> bool:
    """Whether reversing the inputs would move special values between a loop's body and tail."""
    size = most_elements(sample.arrays)
    special = not sample.ordinary and not sample.layout
    return subject.properties.uniform and special and 1 < size <= VECTOR


def _claim(quantity: str, which: int, pair: Pair, wrong: Wrong) -> Claim:
    place = wrong.places[0]
    got, wanted = (
        repr(widen(np.asarray(x.flat[place])).item()) for x in (pair.actual, pair.expected)
    )
    slack = wrong.bound.at(pair.expected, place)
    return Claim(quantity, which, [place], got, wanted, float(slack) if np.isfinite(slack) else 0.0)
