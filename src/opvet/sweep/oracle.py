"""Decide whether an output at an edge input is wrong. docs/sweep.md lists what is let pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, coarsest, is_inexact, precision, typical, widen
from opvet.compare.scan import Bound, Wrong, misses, scan
from opvet.compare.tolerance import ErrorModel, derive_tolerance, tolerance_at_thresholds
from opvet.compare.values import Pair
from opvet.sweep.subject import NO_ANSWER, Arrays, Evaluate, OpUnderTest, Outputs
from opvet.sweep.values import is_narrow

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

Excuses = Iterator[tuple[str, Array | bool]]
"""Reasons, each with the elements that it lets pass."""


def reach(arrays: Arrays, power: int) -> bool:
    """Whether that power of every input, and of its reciprocal, stays within its dtype."""
    for array in filter(_is_float, arrays):
        sizes = np.abs(widen(array))
        sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
        limit = max(precision(array.dtype).largest ** (1 / power) / (16 if power == 2 else 1), 32)
        if (sizes > limit).any() or (sizes < 1 / max(limit, 2 ** (28 / power))).any():
            return False
    return True


def _is_float(array: Array) -> bool:
    return is_inexact(array.dtype)


@dataclass
class ValueOracle:
    """Holds one output at `arrays` to `expected`, which is what `standard` gives there."""

    subject: OpUnderTest
    arrays: Arrays
    standard: Evaluate
    wide: bool
    """Whether `standard` computes in float64."""
    name: str
    actual: Array
    expected: Array
    excuses: set[str]
    """The reasons for which elements have been let pass are added here."""

    def __post_init__(self) -> None:
        self._floats = list(filter(_is_float, self.arrays))
        self._inexact, self._pointwise = _is_float(self.actual), self.subject.properties.pointwise
        self._output_scale = self.subject.properties.output_scale
        if self._inexact and not _is_float(self.expected):
            self.expected = self.expected.astype(np.float64)
        self._got, self._wanted = widen(self.actual), widen(self.expected)
        dtypes = [array.dtype for array in filter(_is_float, (*self._floats, self.actual))]
        # Float8 is a storage format: kernels widen it before they compute.
        computed = [dtype for dtype in dtypes if precision(dtype).bits > 8]
        self._compute = coarsest(computed or dtypes or [np.dtype(float)])

    def wrong(self, *, tiny: bool) -> tuple[Pair, Wrong] | None:
        loose = self._loose() if self._inexact else Bound()
        found = self._beyond(loose)
        if found is None and tiny and self._pointwise and self._inexact:
            return self._lost_near_zero(loose)
        return found

    def _beyond(self, bound: Bound) -> tuple[Pair, Wrong] | None:
        actual, expected, suspects = self.actual, self.expected, self._missing(bound)
        excuses = self._for_floats() if self._inexact else self._for_integers()
        # Cheap excuses come first, and none is worked out once no suspect is left.
        while suspects.any() and (excuse := next(excuses, None)):
            reason, excused = excuse
            if (suspects & excused).any():
                self.excuses.add(reason)
                suspects = suspects & np.logical_not(excused)
        if not suspects.any():
            return None
        if self._floats or self._inexact:
            bound = self._derived(bound)
            if not (suspects := suspects & self._missing(bound)).any():
                self.excuses.add(UNSETTLED)
                return None
        # What is not in question takes the operator's value, so that it goes unmentioned.
        right = expected if self._inexact else expected.astype(actual.dtype)
        pair = Pair(self.name, actual, np.where(suspects, right, self._got))
        wrong = scan(pair.actual, pair.expected, bound)
        return (pair, wrong) if wrong else None

    def _missing(self, bound: Bound) -> Array:
        flat = Bound(bound.relative, np.ravel(bound.absolute)) if np.ndim(bound.absolute) else bound
        mask = np.zeros(self.actual.size, bool)
        mask[misses(self.actual.ravel(), self.expected.ravel(), flat)[0]] = True
        return mask.reshape(self.actual.shape)

    def _loose(self) -> Bound:
        compute = self._compute
        floor = (_FLOOR_ROUNDINGS if compute.bits > 16 else 4) * compute.unit
        scale = max(self._output_scale, min(self.subject.properties.input_scale, 1))
        # Float64 kernels hold float32 constants.
        floor = max(floor, 2.0**-30) * scale + compute.underflow
        return Bound(_GROSS.get(compute.bits, 2 * compute.eps), floor)

    def _derived(self, loose: Bound) -> Bound:
        actual, expected, compute = self.actual, self.expected, self._compute
        inputs = [widen(array) for array in self.arrays] if self.wide else self.arrays
        sensitivity = Sensitivity(lambda arrays: [self.standard(arrays)[self.name]], inputs, 0)
        model = ErrorModel(compute, sensitivity)
        if self._inexact:
            outcome = derive_tolerance(actual, expected, model)
        else:
            wrong = scan(actual, expected, loose)
            outcome = tolerance_at_thresholds(actual, expected, model, wrong) if wrong else loose
        bound = outcome.bound if isinstance(outcome, Wrong) else outcome
        if self._inexact and not self._pointwise:
            # x * scale + shift rounds at the size of x, also where the result does not feel x.
            offset = 16 * compute.accumulator.unit * sensitivity.input_scale
            loose += Bound(0, min(offset, 0.02) * self._output_scale)
        alike = any(array.shape == actual.shape for array in self._floats)
        if alike and compute.bits == 32 and not self.subject.properties.uniform:
            # An angle made from a position, as in a rotary embedding, is rounded at its own size.
            drift = 2 * compute.eps * max(actual.shape, default=0)
            loose += Bound(0, drift * typical(expected))
        return bound * (_MARGIN.get(compute.bits, 1.0) if self._inexact else 1.0) + loose

    def _for_floats(self) -> Excuses:
        got, wanted, compute = self._got, self._wanted, self._compute
        largest = min(precision(self.actual.dtype).largest, compute.largest)
        # Beyond the range, or within rounding of its end, a result may be infinite or saturated.
        beyond = np.isfinite(wanted) & (np.abs(wanted) > largest * (1 - 16 * compute.eps))
        yield OVERFLOW, beyond & ~(self._pointwise & (np.abs(got) < largest / 8))
        yield from self._for_non_finite()
        if self._big_integers:
            yield from self._for_big_integers()
        power = 2 if len(self._floats) == 1 else 4
        if not self._pointwise and not reach(self.arrays, power):
            # Above 1e18, a float32 norm may overflow while squaring. That is not reported.
            yield OVERFLOW, ~np.isfinite(got) | ~self._needs_no_squares(power)
        if self.subject.reference and not reach(self.arrays, 4):
            flags = self._narrow[1]
            small = not any((np.abs(widen(array)) > 1).any() for array in self._floats)
            yield OVERFLOW, "overflow" in flags or ("underflow" in flags and small)
        if self._pointwise:
            yield UNSETTLED, self._formula_loses()
            # On a jump there is one right answer; far out on a sine there is none.
            far = self._reached_by(lambda x: np.abs(x) * compute.eps > 2**-10)
            yield UNSETTLED, far & np.isfinite(got) & self._unsettled()
        else:
            yield OVERFLOW, np.isnan(got) & self._leaves_range_anyway()
            # Whatever divides by a size adds an epsilon to it, which references often leave out.
            faint = any(0 < np.abs(widen(array)).max(initial=0) < 2**-20 for array in self._floats)
            yield UNSETTLED, faint & (np.abs(got) <= np.abs(wanted))
            yield UNSETTLED, self._unsettled()

    def _needs_no_squares(self, power: int) -> Array:
        """Where overflow inside the operator cannot explain a finite result.

        A result in proportion to the one extreme input, as a sum is, has nothing that could absorb
        an infinity. It may only be lost to zero, or be off by a trifle beside the largest element,
        as a small singular value is. Picking an element allows for neither.
        """
        first, *others = [array for array in self._floats if not reach([array], power)]
        half = None if others else self._with_floats(lambda x: x / 2 if x is first else x)
        if half is None:
            return np.zeros(self.actual.shape, bool)
        got, wanted, sizes = self._got, self._wanted, np.abs(widen(first))
        gross = (got != 0) & (np.abs(got - wanted) > sizes[np.isfinite(sizes)].max() / 1000)
        picks = np.isin(np.abs(wanted), sizes).all()
        return np.asarray(np.isclose(2 * half, wanted, 1e-3, 0) & (wanted != 0) & (gross | picks))

    def _for_big_integers(self) -> Excuses:
        """Such integers may be added up before they become floats, and are rounded when they do."""
        integers = [array for array in self.arrays if array.dtype.kind in "iu"]
        total = sum(np.abs(array * 1.0).sum() for array in integers)
        adds = len(integers) > 1 or not self._pointwise
        yield OVERFLOW, adds and total >= min(np.iinfo(array.dtype).max for array in integers)
        if self.subject.reference and not self._floats:
            yield OVERFLOW, self._wrapped()
        random, spread = np.random.default_rng(0), np.zeros(self.actual.shape)
        for _ in range(_PERTURBATIONS):
            moved = list(self.arrays)
            for at in self._big_integers:
                sizes = max(4 * self._compute.eps, 2.0**-19) * random.random(moved[at].shape)
                moved[at] = moved[at] - (moved[at] * sizes).astype(moved[at].dtype)
            if (result := self._near(moved)) is not None:
                spread = np.fmax(spread, np.abs(result - self._wanted))
        yield UNSETTLED, np.abs(self._got - self._wanted) <= 4 * spread

    def _for_non_finite(self) -> Excuses:
        got, wanted, lost = self._got, self._wanted, ~np.isfinite(self._wanted)
        has_nan, has_inf = self._reached_by(np.isnan), self._reached_by(np.isinf)
        if (plain := lost & ~has_nan & ~has_inf).any():
            yield UNDEFINED, plain & ~(self._is_pole() & np.isfinite(got))
        # An infinity less itself, or times zero, has no one right answer.
        invented = np.isnan(wanted) & has_inf
        yield CONVENTION, invented
        if not self._pointwise and (invented.any() or got.dtype.kind == "c"):
            yield CONVENTION, has_inf | has_nan & (got.dtype.kind == "c")
        if not self._pointwise and (has_inf | has_nan).any():
            yield CONVENTION, np.isnan(got) & self._is_an_accident()
        if self._pointwise and len(self._floats) == 1:
            yield CONVENTION, has_nan & np.isnan(got)  # A reference written with `where` drops it.
        if self.subject.reference and has_inf.any():
            yield OVERFLOW, lost & ("overflow" in self._narrow[1])
        if (np.isnan(wanted) & has_nan).any():
            yield CONVENTION, np.isnan(wanted) & self._ignores_nan()

    def _for_integers(self) -> Excuses:
        actual, expected = self.actual, self.expected
        if actual.dtype != bool:
            limits, values = np.iinfo(actual.dtype), expected.astype(object)
            yield OVERFLOW, np.asarray((values < limits.min) | (values > limits.max), bool)
            if self._pointwise:  # A cast of something that the integer cannot hold.
                yield (
                    OVERFLOW,
                    self._reached_by(lambda x: ~(abs(x) < limits.max) | (x < limits.min)),
                )
        if self._big_integers and self.subject.reference:
            yield OVERFLOW, self._wrapped()
        if self._pointwise:
            return
        # Which of two equals is picked, or where NaN sorts, is open. It must be an index.
        plausible = (actual >= 0) & (actual <= np.int64(max(map(np.size, self.arrays))))
        if actual.dtype != bool:
            yield CONVENTION, plausible & self._reached_by(lambda x: ~np.isfinite(x))
        yield OVERFLOW, plausible & (not reach(self.arrays, 2))
        # Among thousands of ties, a few come out the same however they are broken.
        unsettled = self._unsettled()
        yield UNSETTLED, plausible & (unsettled | (unsettled[actual != expected].mean() > 0.9))

    def _lost_near_zero(self, loose: Bound) -> tuple[Pair, Wrong] | None:
        """`exp(x) - 1` is accurate beside 1 and useless beside x. One such branch is let pass."""
        if len(self._floats) != 1 or self._floats[0].shape != self.actual.shape or not self.wide:
            return None
        floor = np.abs(widen(self._floats[0])) / 64 + precision(self.actual.dtype).underflow
        strict = Bound(max(0.02, 8 * loose.relative), np.asarray(floor))
        if np.count_nonzero(self._missing(strict)) <= 0.75 * np.isfinite(self.expected).sum():
            return None
        moved = self._near([widen(x) * (1 + 2.0**-20) if _is_float(x) else x for x in self.arrays])
        if moved is None or (moved == self.expected).any():  # The standard has lost them too.
            return None
        return self._beyond(strict)

    def _reached_by(self, test: Callable[[Array], Array]) -> Array:
        """The outputs that a floating input which passes the test may have a part in."""
        reached = np.zeros(self.actual.shape, bool)
        for index, array in enumerate(self.arrays):
            if _is_float(array):
                found = test(widen(array))
                local = index in self.subject.properties.spanning and array.shape == reached.shape
                reached |= found if local else found.any()
        return reached

    def _is_pole(self) -> Array | bool:
        """Where a result is infinite by definition, as log(0) is, and not through overflow."""
        if not (self.subject.reference and self._pointwise and len(self._floats) == 1):
            return False
        exact = self._narrow[1] & {"divide", "overflow", "underflow"} == {"divide"}
        return np.asarray(np.isinf(self._wanted) & exact & self._reached_by(lambda x: x == 0))

    def _ignores_nan(self) -> Array:
        """Where no number in place of the NaN would matter, as in 0 * x, or only its sign."""
        got, results = self._got, []
        for value in (1e3, -1e3, 0.3, -0.3):
            result = self._with_floats(partial(_nan_replaced, value=value))
            results.append(np.full(got.shape, np.nan) if result is None else result)
        close = np.isclose(results, got, 0.02, self._output_scale / 1e3) | np.isnan(results)
        by_sign = (results[0] == results[2]) & (results[1] == results[3]) & (np.abs(got) <= 1)
        return np.asarray(close.all(0) | by_sign & self._pointwise)

    def _is_an_accident(self) -> bool:
        """Whether a finite expectation comes from the order of operations, as in an inverse."""
        results = []
        for seed in range(2):
            random, filled = np.random.default_rng(seed), [widen(array) for array in self.arrays]
            for x in filter(lambda array: array.dtype.kind == "f", filled):
                sizes = random.uniform(1, 2, x.shape)
                np.copyto(x, np.copysign(sizes * 2.0**24, x), where=np.isinf(x))
                np.copyto(x, sizes, where=np.isnan(x))
            if not self.wide or (result := self._near(filled)) is None:
                return False
            results.append(result)
        steady = np.isclose(results[0], results[1], 0.01, self._output_scale / 1e3)
        skips_nan = (
            any(np.isnan(x).any() for x in self._floats) and not np.isnan(self._wanted).any()
        )
        return bool((np.isfinite(self._wanted) & ~steady).any() and not skips_nan)

    def _leaves_range_anyway(self) -> Array | bool:
        """Where the other inputs overflow or vanish, so that a 0 or an infinity makes NaN of it."""

        def filled(x: Array) -> Array:
            near_one = np.linspace(0.9, 1.1, x.size).reshape(x.shape)
            return np.where((x == 0) | np.isinf(x), near_one, widen(x))

        result = self._with_floats(filled)
        if result is None or max(map(np.size, self.arrays)) < 8:
            return False
        kind = coarsest([array.dtype for array in self._floats] or [self._got.dtype])
        # With nothing replaced, an exact zero is the answer, and no sign of underflow.
        replaced = any(((x == 0) | np.isinf(x)).any() for x in self._floats)
        vanishes = (np.abs(result) < kind.underflow) & (replaced | (result != 0))
        return np.asarray(vanishes | (np.abs(result) > kind.largest))

    def _wrapped(self) -> Array | bool:
        """Where the reference's own integers have wrapped around."""
        floats = [array.astype(np.float64) for array in self.arrays]
        if (real := self._near(floats)) is None or self.expected.dtype == bool:
            return bool(self._narrow[1])
        gap, largest = np.abs(real - self.expected), max(abs(x).max(initial=0) for x in floats)
        # Floats lose the last digits of what they are given; a wrap loses the first.
        apart = ~(gap <= np.abs(real) / 4 + largest * (1 + 1e-9))
        return np.asarray(apart | (gap > max(largest / 2, 2.0**61)))

    def _formula_loses(self) -> Array | bool:
        """Where the reference, computed in the operator's dtype, is about as far off."""
        if not (self.subject.reference and self.wide and is_narrow(self.arrays)):
            return False
        narrow, wanted = (self._narrow[0] or {}).get(self.name), self._wanted
        if narrow is None or narrow.shape != wanted.shape or "overflow" in self._narrow[1]:
            return False
        return np.asarray(np.abs(self._got - wanted) <= 8 * np.abs(widen(narrow) - wanted))

    def _unsettled(self) -> Array:
        """Where inputs a few roundings apart give quite different results."""
        random, results = np.random.default_rng(0), []
        for _ in range(_PERTURBATIONS):
            result = self._near([self._perturbed(array, random) for array in self.arrays])
            if result is not None:
                results.append(result.real * 1.0)
        if not results:
            return np.full(self.actual.shape, bool(self._floats))
        low, high = np.min(results, 0), np.max(results, 0)
        if not self._inexact:
            return np.asarray(low != high)
        calm = high - low <= np.maximum(-low, high) / 4
        # Noise around zero is no excuse for NaN.
        calm |= ~np.isfinite(self._got) & (high - low <= self._output_scale / 4)
        return np.asarray(~calm & np.isfinite(self.expected))

    def _perturbed(self, array: Array, random: np.random.Generator) -> Array:
        if not _is_float(array):  # Ties among integers are broken by fractions.
            fractions = self.subject.reference and not self._floats and array.dtype != bool
            return array + random.random(array.shape) / 4 if fractions else array
        kind = precision(array.dtype)
        size = 32 * kind.accumulator.unit if self.wide else 8 * kind.eps
        values = widen(array) * (1 + size * random.uniform(-1, 1, array.shape))
        values = np.where(values == 0, random.uniform(1, 2, array.shape) * kind.eps**2, values)
        return values if self.wide else values.astype(array.dtype)

    def _with_floats(self, change: Callable[[Array], Array]) -> Array | None:
        return self._near([change(x).astype(x.dtype) if _is_float(x) else x for x in self.arrays])

    def _near(self, arrays: Arrays) -> Array | None:
        """The standard's result at other inputs, or None if they are outside its domain."""
        try:
            result = self.standard([np.asarray(array) for array in arrays]).get(self.name)
        except NO_ANSWER:
            return None
        return widen(result) if result is not None and result.shape == self.actual.shape else None

    @cached_property
    def _narrow(self) -> tuple[Outputs | None, set[str]]:
        return self.subject.flags(self.arrays)

    @cached_property
    def _big_integers(self) -> list[int]:
        """The inputs with integers that float32 cannot halve, or near their dtype's limits."""
        return [
            at
            for at, array in enumerate(self.arrays)
            if array.dtype.kind in "iu"
            and np.abs(array * 1.0).max(initial=0) >= min(2**23, np.iinfo(array.dtype).max // 2)
        ]


def _nan_replaced(array: Array, value: float) -> Array:
    return np.where(np.isnan(array), value, widen(array))
