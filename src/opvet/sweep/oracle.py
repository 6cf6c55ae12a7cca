"""Decide whether an output at an edge input is wrong beyond excuse. docs/sweep.md has the rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import (
    Array,
    Precision,
    coarsest,
    is_inexact,
    precision,
    typical,
    widen,
)
from opvet.compare.scan import Bound, Wrong, misses, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance, tolerance_at_thresholds
from opvet.compare.values import Pair
from opvet.sweep.infer import OpProperties
from opvet.sweep.subject import NO_ANSWER, Arrays, Evaluate, OpUnderTest, Outputs, is_narrow

# The derived bounds were fitted to ordinary inputs, one check at a time; a sweep makes hundreds.
_MARGIN = {16: 2.0, 32: 4.0, 64: 4.0}
# Relative errors that are no fault at an edge. Subtler ones show on the example.
_GROSS = {32: 2.0**-11, 64: 2.0**-20}
# Roundings of an ordinary result that a vanishing one may be off by, as in 1 + erf(x).
_FLOOR_ROUNDINGS = 256
# Enough ways to break ties that an index which depends on the way is unlikely to stay put.
_PERTURBATIONS = 12

OVERFLOW, UNSETTLED = "it overflows the dtype", "it is ill-conditioned, or a tie"
UNDEFINED, CONVENTION = "it is outside the domain", "conventions for NaN and infinity differ"


def reach(arrays: Arrays, power: int) -> bool:
    """Whether that power of every input, and of its reciprocal, stays within its dtype."""
    for array in arrays:
        if is_inexact(array.dtype):
            sizes = np.abs(widen(array))
            sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
            limit = max(
                precision(array.dtype).largest ** (1 / power) / (16 if power == 2 else 1), 32
            )
            if sizes.size and (
                sizes.max() > limit or sizes.min() < 1 / max(limit, 2 ** (28 / power))
            ):
                return False
    return True


@dataclass
class ValueOracle:
    """Holds results at `arrays` to `expected`, which is what `standard` gives there."""

    subject: OpUnderTest
    properties: OpProperties
    arrays: Arrays
    standard: Evaluate
    expected: Outputs
    wide: bool
    """Whether `standard` computes in float64."""

    def __post_init__(self) -> None:
        self.excuses: set[str] = set()
        self._floats = [array for array in self.arrays if is_inexact(array.dtype)]

    def wrong(self, name: str, actual: Array, *, tiny: bool = False) -> tuple[Pair, Wrong] | None:
        expected = self.expected[name]
        if is_inexact(actual.dtype) and not is_inexact(expected.dtype):
            expected = expected.astype(np.float64)
        loose = self._loose(actual)
        found = self._beyond(name, actual, expected, loose)
        if found is None and tiny and self.properties.pointwise and is_inexact(actual.dtype):
            return self._lost_near_zero(name, actual, expected, loose)
        return found

    def _beyond(
        self, name: str, actual: Array, expected: Array, loose: Bound
    ) -> tuple[Pair, Wrong] | None:
        suspects = _missing(actual, expected, loose)
        for reason, excused in self._excuses(name, actual, expected, suspects):
            if (suspects & excused).any():
                self.excuses.add(reason)
                suspects = suspects & ~excused
            if not suspects.any():
                return None
        bound = loose
        if self._floats or is_inexact(actual.dtype):
            bound = self._derived(name, actual, expected, loose)
            if not (suspects := suspects & _missing(actual, expected, bound)).any():
                self.excuses.add(UNSETTLED)
                return None
        # What is not in question takes the operator's value, so that it goes unmentioned.
        pair = Pair(name, actual, np.where(suspects, expected, widen(actual)))
        if not is_inexact(actual.dtype) and actual.dtype != expected.dtype:
            pair = Pair(name, actual, np.where(suspects, expected.astype(actual.dtype), actual))
        wrong = scan(pair.actual, pair.expected, bound)
        return (pair, wrong) if wrong else None

    def _loose(self, actual: Array) -> Bound:
        if not is_inexact(actual.dtype):
            return Bound()
        compute_dtype = self._compute_dtype(actual)
        floor = (_FLOOR_ROUNDINGS if compute_dtype.bits > 16 else 4) * compute_dtype.unit
        # Float64 kernels hold float32 constants.
        floor = max(floor, 2.0**-30) * max(
            self.properties.output_scale, min(self.properties.input_scale, 1)
        )
        return Bound(
            _GROSS.get(compute_dtype.bits, 2 * compute_dtype.eps), floor + compute_dtype.underflow
        )

    def _compute_dtype(self, actual: Array) -> Precision:
        dtypes = [each.dtype for each in (*self._floats, actual) if is_inexact(each.dtype)]
        return coarsest([each for each in dtypes if precision(each).bits > 8] or dtypes)

    def _derived(self, name: str, actual: Array, expected: Array, loose: Bound) -> Bound:
        def outputs(inputs: list[Array]) -> list[Array]:
            return [self.standard(inputs)[name]]

        inputs = [widen(array) for array in self.arrays] if self.wide else self.arrays
        spread = Sensitivity(outputs, inputs, 0)
        setting = ErrorModel(self._compute_dtype(actual), spread)
        if is_inexact(actual.dtype):
            outcome = derive_tolerance(actual, expected, setting)
        else:
            wrong = scan(actual, expected, loose)
            outcome = tolerance_at_thresholds(actual, expected, setting, wrong) if wrong else loose
        bound = outcome.bound if isinstance(outcome, Wrong) else outcome
        margin = _MARGIN.get(setting.compute_dtype.bits, 1.0) if is_inexact(actual.dtype) else 1.0
        if is_inexact(actual.dtype) and not self.properties.pointwise:
            # x * scale + shift rounds at the size of x, also where the result does not feel x.
            offset = 16 * setting.compute_dtype.accumulator.unit * spread.input_scale
            loose += Bound(0, min(offset, 0.02) * self.properties.output_scale)
        alike = any(each.shape == actual.shape for each in self._floats)
        if alike and setting.compute_dtype.bits == 32 and not self.properties.uniform:
            # An angle made from a position, as in a rotary embedding, is rounded at its own size.
            drift = 2 * setting.compute_dtype.eps * max(actual.shape, default=0)
            loose += Bound(0, drift * typical(expected))
        return bound * margin + loose

    def _excuses(
        self, name: str, actual: Array, expected: Array, suspects: Array
    ) -> Iterator[tuple[str, Array | bool]]:
        """Cheap ones first: the caller stops once no suspect is left."""
        yield "", False
        if not is_inexact(actual.dtype):
            yield from self._for_integers(name, actual, expected)
            return
        got, wanted = widen(actual), widen(expected)
        pointwise, compute = self.properties.pointwise, self._compute_dtype(actual)
        largest = min(precision(actual.dtype).largest, compute.largest)
        # Beyond the range, or within rounding of its end, a result may be infinite or saturated.
        beyond = np.isfinite(wanted) & (np.abs(wanted) > largest * (1 - 16 * compute.eps))
        yield OVERFLOW, beyond & ~(pointwise & (np.abs(got) < largest / 8))
        yield from self._for_non_finite(name, got, wanted)
        if self._big_integers:
            yield from self._for_big_integers(name, got, wanted, compute)
        power = 2 if len(self._floats) == 1 else 4
        if not pointwise and not reach(self.arrays, power):
            # Above 1e18, a float32 norm may overflow while squaring. That is not reported.
            yield OVERFLOW, ~np.isfinite(got) | ~self._needs_no_squares(name, got, wanted, power)
        if self.subject.reference and not reach(self.arrays, 4):
            yield OVERFLOW, "overflow" in self._narrow[1] or self._underflows
        if pointwise:
            yield UNSETTLED, self._formula_loses(name, got, wanted)
            # On a jump there is one right answer; far out on a sine there is none.
            far = self._reached_by(lambda x: np.abs(x) * compute.eps > 2**-10, got)
            yield UNSETTLED, far & np.isfinite(got) & self._unsettled(name, got)
        else:
            yield OVERFLOW, np.isnan(got) & self._leaves_range_anyway(name, got)
            # Whatever divides by a size adds an epsilon to it, which references often leave out.
            faint = any(0 < np.abs(widen(each)).max(initial=0) < 2**-20 for each in self._floats)
            yield UNSETTLED, faint & (np.abs(got) <= np.abs(wanted))
            yield UNSETTLED, self._unsettled(name, got)

    def _needs_no_squares(self, name: str, got: Array, wanted: Array, power: int) -> Array:
        """Where overflow inside the operator cannot explain a finite result.

        A result in proportion to the one extreme input, as a sum is, has nothing that could absorb
        an infinity. It may only be lost to zero, unless it is just one of that input's elements.
        """
        extreme = [array for array in self._floats if not reach([array], power)]
        halved = [(x / 2).astype(x.dtype) if x is extreme[0] else x for x in self.arrays]
        half = self._near(name, halved, got) if len(extreme) == 1 else None
        if half is None:
            return np.zeros(got.shape, bool)
        picks = np.isin(np.abs(wanted), np.abs(widen(extreme[0]))).all()
        proportional = np.isclose(2 * half, wanted, 1e-3, 0) & ((got != 0) | picks)
        return np.asarray(proportional & (wanted != 0))

    def _for_big_integers(
        self, name: str, got: Array, wanted: Array, compute: Precision
    ) -> Iterator[tuple[str, Array | bool]]:
        """Such integers may be added up before they become floats, and are rounded when they do."""
        integers = [array for array in self.arrays if array.dtype.kind in "iu"]
        total = sum(np.abs(array * 1.0).sum() for array in integers)
        adds = len(integers) > 1 or not self.properties.pointwise
        yield OVERFLOW, adds and total >= min(np.iinfo(array.dtype).max for array in integers)
        if self.subject.reference and not self._floats:
            yield OVERFLOW, self._wrapped(name, wanted)
        random, spread = np.random.default_rng(0), np.zeros(got.shape)
        for _ in range(_PERTURBATIONS):
            moved = list(self.arrays)
            for at in self._big_integers:
                sizes = max(4 * compute.eps, 2.0**-19) * random.random(moved[at].shape)
                moved[at] = moved[at] - (moved[at] * sizes).astype(moved[at].dtype)
            if (result := self._near(name, moved, got)) is not None:
                spread = np.fmax(spread, np.abs(result - wanted))
        yield UNSETTLED, np.abs(got - wanted) <= 4 * spread

    def _for_non_finite(
        self, name: str, got: Array, wanted: Array
    ) -> Iterator[tuple[str, Array | bool]]:
        lost = ~np.isfinite(wanted)
        has_nan, has_inf = self._reached_by(np.isnan, got), self._reached_by(np.isinf, got)
        plain = lost & ~has_nan & ~has_inf
        if plain.any():
            yield UNDEFINED, plain & ~(self._is_pole(got, wanted) & np.isfinite(got))
        # An infinity less itself, or times zero, has no one right answer.
        invented = np.isnan(wanted) & has_inf
        yield CONVENTION, invented
        if not self.properties.pointwise and (invented.any() or got.dtype.kind == "c"):
            yield CONVENTION, has_inf | has_nan & (got.dtype.kind == "c")
        if not self.properties.pointwise and (has_inf | has_nan).any():
            yield CONVENTION, np.isnan(got) & self._is_an_accident(name, wanted)
        if self.properties.pointwise and len(self._floats) == 1:
            yield CONVENTION, has_nan & np.isnan(got)  # A reference written with `where` drops it.
        if self.subject.reference and has_inf.any():
            yield OVERFLOW, lost & ("overflow" in self._narrow[1])
        if (np.isnan(wanted) & has_nan).any():
            yield CONVENTION, np.isnan(wanted) & self._ignores_nan(name, got)

    def _for_integers(
        self, name: str, actual: Array, expected: Array
    ) -> Iterator[tuple[str, Array | bool]]:
        if actual.dtype != bool:
            limits, values = np.iinfo(actual.dtype), expected.astype(object)
            yield OVERFLOW, np.asarray((values < limits.min) | (values > limits.max), bool)
            if self._floats:  # A cast of something that the integer cannot hold.
                held = self._reached_by(lambda x: ~(np.abs(x) < limits.max), actual)
                below = self._reached_by(lambda x: x < limits.min, actual)
                yield OVERFLOW, (held | below) & self.properties.pointwise
        if self._big_integers and self.subject.reference:
            yield OVERFLOW, self._wrapped(name, expected)
        if self.properties.pointwise:
            return
        # Which of two equals is picked, or where NaN sorts, is open. It must be an index.
        plausible = (actual >= 0) & (actual <= np.int64(max(map(np.size, self.arrays))))
        if self._floats:
            yield (
                CONVENTION,
                plausible
                & self._reached_by(lambda x: ~np.isfinite(x), actual)
                & (actual.dtype != bool),
            )
            yield OVERFLOW, plausible & (not reach(self.arrays, 2))
        unsettled = self._unsettled(name, actual)
        # Among thousands of ties, a few come out the same however they are broken.
        wrong = actual != expected
        yield UNSETTLED, plausible & (unsettled | (unsettled[wrong].mean() > 0.9))

    def _lost_near_zero(
        self, name: str, actual: Array, expected: Array, loose: Bound
    ) -> tuple[Pair, Wrong] | None:
        """`exp(x) - 1` is accurate beside 1 and useless beside x. One such branch is let pass."""
        if len(self._floats) != 1 or self._floats[0].shape != actual.shape or not self.wide:
            return None
        sizes = np.abs(widen(self._floats[0]))
        strict = Bound(
            max(0.02, 8 * loose.relative),
            np.asarray(sizes / 64 + precision(actual.dtype).underflow),
        )
        if (
            np.count_nonzero(_missing(actual, expected, strict))
            <= 0.75 * np.isfinite(expected).sum()
        ):
            return None
        moved = [
            widen(each) * (1 + 2.0**-20) if is_inexact(each.dtype) else each for each in self.arrays
        ]
        if (self.standard(moved)[name] == expected).any():  # The standard has lost them too.
            return None
        return self._beyond(name, actual, expected, strict)

    def _reached_by(self, test: Callable[[Array], Array], output: Array) -> Array:
        """The outputs that an input which passes the test may have a part in."""
        reached = np.zeros(output.shape, bool)
        for index, array in enumerate(self.arrays):
            if is_inexact(array.dtype):
                found = test(widen(array))
                local = index in self.properties.spanning and array.shape == output.shape
                reached |= found if local else found.any()
        return reached

    def _is_pole(self, got: Array, wanted: Array) -> Array:
        """As log(0) is: infinite by definition, and not through overflow."""
        if not (self.subject.reference and self.properties.pointwise and len(self._floats) == 1):
            return np.zeros(got.shape, bool)
        exact = self._narrow[1] & {"divide", "overflow", "underflow"} == {"divide"}
        at_zero = self._reached_by(lambda x: x == 0, got)
        return np.asarray(np.isinf(wanted) & exact & at_zero)

    def _ignores_nan(self, name: str, got: Array) -> Array:
        """Where no number in place of the NaN would matter, as in 0 * x, or only its sign."""
        results = []
        for value in (1e3, -1e3, 0.3, -0.3):
            filled = [
                np.where(np.isnan(each), np.array(value).astype(each.dtype), each)
                if is_inexact(each.dtype)
                else each
                for each in self.arrays
            ]
            result = self._near(name, filled, got)
            results.append(np.full(got.shape, np.nan) if result is None else result)
        close = np.isclose(results, got, 0.02, self.properties.output_scale / 1e3) | np.isnan(
            results
        )
        by_sign = (results[0] == results[2]) & (results[1] == results[3]) & (np.abs(got) <= 1)
        return np.asarray(close.all(0) | by_sign & self.properties.pointwise)

    def _is_an_accident(self, name: str, wanted: Array) -> bool:
        """Whether a finite expectation comes from the order of operations, as in an inverse."""
        results = []
        for seed in range(2):
            random, filled = np.random.default_rng(seed), [widen(each) for each in self.arrays]
            for each in filter(lambda array: array.dtype.kind == "f", filled):
                sizes = random.uniform(1, 2, each.shape)
                np.copyto(each, np.copysign(sizes * 2.0**24, each), where=np.isinf(each))
                np.copyto(each, sizes, where=np.isnan(each))
            if not self.wide or (result := self._near(name, filled, wanted)) is None:
                return False
            results.append(result)
        floor = self.properties.output_scale / 1e3
        moves = np.isfinite(wanted) & ~np.isclose(results[0], results[1], 0.01, floor)
        if any(np.isnan(each).any() for each in self._floats):  # Or NaN is skipped on purpose.
            return bool(moves.any() and np.isnan(wanted).any())
        return bool(moves.any())

    def _leaves_range_anyway(self, name: str, got: Array) -> Array | bool:
        """Where the other inputs overflow or vanish, so that a 0 or an infinity makes NaN of it."""
        filled = list(self.arrays)
        for at, array in enumerate(filled):
            if is_inexact(array.dtype):
                near_one = (
                    np.linspace(0.9, 1.1, array.size).reshape(array.shape).astype(array.dtype)
                )
                filled[at] = np.where((array == 0) | np.isinf(array), near_one, array)
        result, kind = (
            self._near(name, filled, got),
            coarsest([each.dtype for each in self._floats] or [got.dtype]),
        )
        if result is None or max(map(np.size, filled)) < 8:
            return False
        # With nothing replaced, an exact zero is the answer, and no sign of underflow.
        replaced = not all(map(partial(np.array_equal, equal_nan=True), filled, self.arrays))
        vanishes = (np.abs(result) < kind.underflow) & (replaced | (result != 0))
        return np.asarray(vanishes | (np.abs(result) > kind.largest))

    def _wrapped(self, name: str, expected: Array) -> Array | bool:
        """Where the reference's own integers have wrapped around."""
        real = self._near(name, [array.astype(np.float64) for array in self.arrays], expected)
        if real is None or expected.dtype == bool:
            return bool(self._narrow[1])
        largest = max(np.abs(array.astype(np.float64)).max(initial=0) for array in self.arrays)
        # Floats lose the last digits of what they are given; a wrap loses the first.
        apart = ~(np.abs(real - expected) <= np.abs(real) / 4 + largest * (1 + 1e-9))
        return np.asarray(apart | (np.abs(real - expected) > max(largest / 2, 2.0**61)))

    def _formula_loses(self, name: str, got: Array, wanted: Array) -> Array | bool:
        """Where the reference, computed in the operator's dtype, is about as far off."""
        if not (self.subject.reference and self.wide and is_narrow(self.arrays)):
            return False
        narrow = (self._narrow[0] or {}).get(name)
        if narrow is None or narrow.shape != got.shape or "overflow" in self._narrow[1]:
            return False
        return np.asarray(np.abs(got - wanted) <= 8 * np.abs(widen(narrow) - wanted))

    def _unsettled(self, name: str, got: Array) -> Array:
        """Where inputs a few roundings apart give quite different results."""
        random, results = np.random.default_rng(0), []
        for _ in range(_PERTURBATIONS):
            perturbed = [self._perturbed(array, random) for array in self.arrays]
            if (result := self._near(name, perturbed, got)) is not None:
                results.append(result.real * 1.0)
        if not results:
            return np.full(got.shape, bool(self._floats))
        low, high = np.min(results, 0), np.max(results, 0)
        if not is_inexact(got.dtype):
            return np.asarray(low != high)
        calm = high - low <= np.maximum(-low, high) / 4
        # Noise around zero is no excuse for NaN.
        calm |= ~np.isfinite(got) & (high - low <= self.properties.output_scale / 4)
        return np.asarray(~calm & np.isfinite(self.expected[name]))

    def _perturbed(self, array: Array, random: np.random.Generator) -> Array:
        if not is_inexact(array.dtype):  # Ties among integers are broken by fractions.
            fractions = self.subject.reference and not self._floats and array.dtype != bool
            return array + random.random(array.shape) / 4 if fractions else array
        kind = precision(array.dtype)
        size = 32 * kind.accumulator.unit if self.wide else 8 * kind.eps
        values = widen(array) * (1 + size * random.uniform(-1, 1, array.shape))
        values = np.where(values == 0, random.uniform(1, 2, array.shape) * kind.eps**2, values)
        return values if self.wide else values.astype(array.dtype)

    def _near(self, name: str, arrays: Arrays, like: Array) -> Array | None:
        try:
            result = self.standard(arrays).get(name)
        except NO_ANSWER:  # Outside the domain, where it says nothing.
            return None
        return widen(result) if result is not None and result.shape == like.shape else None

    @cached_property
    def _narrow(self) -> tuple[Outputs | None, set[str]]:
        return self.subject.flags(self.arrays)

    @property
    def _underflows(self) -> bool:
        huge = any((np.abs(widen(array)) > 1).any() for array in self._floats)
        return "underflow" in self._narrow[1] and not huge

    @cached_property
    def _big_integers(self) -> list[int]:
        """The inputs with integers that float32 cannot halve, or near their dtype's limits."""
        return [
            at
            for at, array in enumerate(self.arrays)
            if array.dtype.kind in "iu"
            and np.abs(array * 1.0).max(initial=0) >= min(2**23, np.iinfo(array.dtype).max // 2)
        ]


def _missing(actual: Array, expected: Array, bound: Bound) -> Array:
    flat = Bound(bound.relative, np.ravel(bound.absolute)) if np.ndim(bound.absolute) else bound
    mask = np.zeros(actual.size, bool)
    mask[misses(actual.ravel(), expected.ravel(), flat)[0]] = True
    return mask.reshape(actual.shape)
