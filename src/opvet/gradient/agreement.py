"""Compare gradients, element by element, with those of a run in a wider dtype.

That run is the operator's own upcast, or the user's reference. docs/methods.md has the method.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opvet.call.accelerator import sums_in_any_order, tf32_outputs
from opvet.call.backward import Backward, Gradients, or_zeros, wrong_gradient_text
from opvet.compare.bias import Bias
from opvet.compare.device import beside, is_on_device, largest, largest_known
from opvet.compare.perturb import Sensitivity, perturbed
from opvet.compare.precision import Array, Precision, precision, sample, typical, widen
from opvet.compare.scan import Bound, Wrong, error_and_allowance, scan
from opvet.compare.tolerance import TF32, unordered_sum, within_chain
from opvet.compare.values import Pair, describe
from opvet.findings import Finding
from opvet.frameworks.layout import Layout, contiguous
from opvet.gradient.contract import gross_misses
from opvet.gradient.differences import SAFETY, OneSided

# Worst-case roundings of a backward pass. Wide types get more: long sums are kept in them.
_HALF_ROUNDINGS, _SINGLE_ROUNDINGS = 16, 512
# Of those, the share that a saved result costs a difference such as 1 - tanh(x)^2.
_SAVED_SHARE = 1 / 8
# In a sum of this many terms the roundings average out, and a quarter of the worst case is left.
_LONG_SUM, _LONG_SUM_SHARE = 32, 1 / 4
# In 520 gradients of right kernels, the noise was at most 1.6 roundings. This leaves room.
_SUM_NOISE = 3
# Fewer elements do not show how noisy a gradient is.
_FEWEST_SUMS = 16
# Enough redraws that quantised noise, or the way in which a tie breaks, does not repeat in all.
_REDRAWS = 8
# A step of this many times `eps` changes an input's last digits, and no more.
_LAST_DIGITS = 4
# Two sound backwards in one dtype err alike within this factor, as PyTorch's compiler assumes.
_LIKE_THE_REFERENCE = 2
# For normal errors, the upper quartile of their sizes is this many medians. A few rows that have
# lost all their digits would move the quartile itself.
_UPPER_QUARTILE = 1.7
# Its largest errors may fall on other elements, and are up to this many of its usual ones.
_LARGEST_OF_USUAL = 16
# Errors in a smaller share of the elements are not usual. They come from ties that broke otherwise.
_USUAL_SHARE = 1 / 4
# Float64's roundings leave less than this share of its terms in a gradient that is truly zero.
_CANCELLED = 2.0**-36
# So many elements are measured one by one, with steps of this share of their size.
_MOST_KINKS, _BESIDE = 16, 2.0**-26
# A move by this share of an element is four times the reach of a kink's allowance in bfloat16.
_OFF_THE_KINK = 1 / 4

_SINGLE = precision(np.dtype(np.float32))


@dataclass(frozen=True)
class Allowance:
    """The bounds on a gradient.

    Most elements stay far below `chain`, and a few may add `rarely`.
    """

    strict: Bound
    chain: Bound
    rarely: Bound = field(default_factory=Bound)

    def misses(self, actual: Array, expected: Array) -> Wrong | None:
        return within_chain(actual, expected, self.strict, self.chain, self.rarely)


@dataclass(eq=False)
class Comparison:
    """One backward pass of `narrow` and one of `wide`, with the same cotangents."""

    narrow: Backward
    wide: Backward
    cotangents: dict[str, Array]
    wrt: Sequence[int]
    working: Precision
    rtol: float = 0.0
    layout: Layout = contiguous
    peer: Callable[[], Backward | None] = lambda: None
    """The reference in the operator's dtypes, which shows what error a sound backward has."""
    given: Gradients | None = None
    """What `narrow` gives, if that pass has been made."""
    wide_pass: Gradients | None = None
    """What `wide` gives, if that pass has been made."""

    def __post_init__(self) -> None:
        inputs = self.narrow.call.inputs
        self.given = self.given or self.narrow.gradients(self.cotangents, self.layout, self.wrt)
        self.actual = {at: or_zeros(self.given[at], inputs[at]) for at in self.wrt}
        self.stated = self.wide_pass or self.wide.gradients(self.cotangents)
        wide = self.wide.call.inputs
        self.expected = {at: or_zeros(self.stated[at], wide[at]) for at in self.wrt}
        self._nonzero = {at: _nonzero_sample(it) for at, it in self.expected.items()}
        # An input without a gradient may be a mask, whose values mean nothing once they are moved.
        self._movable = [index for index, it in self.stated.items() if it is not None]

    def under(self, cotangents: dict[str, Array], layout: Layout = contiguous) -> "Comparison":
        """Make the same comparison for other cotangents."""
        return replace(self, cotangents=cotangents, layout=layout, given=None, wide_pass=None)

    def outcome(self, index: int, lost: float = 0.0) -> Wrong | Allowance:
        """Return the allowance that a gradient meets, or its wrong elements.

        `lost` is always allowed.
        """
        if outcome := self._tightest_outcome(index, lost):
            return outcome
        pair = self._pair(index)
        outcome = self._wider_outcome(index, lost)
        if isinstance(outcome, Wrong) or self.working.bits > 16:
            return outcome
        if wrong := self._wrong_off_kinks(index, pair, lost):
            # The finding needs the elements that were set aside at a kink.
            self.actual[index], self.expected[index] = pair.actual, pair.expected
        return wrong or outcome

    def _outcome_here(self, index: int, lost: float) -> Wrong | Allowance:
        return self._tightest_outcome(index, lost) or self._wider_outcome(index, lost)

    def _tightest_outcome(self, index: int, lost: float) -> Wrong | Allowance | None:
        """Judge a gradient that meets the tightest allowance, as most do. Else return None."""
        if not np.isfinite(self.expected[index].sum()):  # There the standard says nothing.
            self.set_aside(index, ~np.isfinite(self.expected[index]))
        allowance = self._tightest_allowance(index, lost)
        if allowance.misses(self.actual[index], self.expected[index]):
            return None
        return self._narrow_sum(index) or allowance

    def _wider_outcome(self, index: int, lost: float) -> Wrong | Allowance:
        for allowance in self._wider_allowances(index, lost):
            if not (wrong := allowance.misses(self.actual[index], self.expected[index])):
                return self._narrow_sum(index) or allowance
        self.narrow.require_repeatable()
        assert wrong
        if wrong.count <= _MOST_KINKS and self._is_on_kinks(index, wrong.places[0]):
            places = np.arange(self.actual[index].size).reshape(self.actual[index].shape)
            self.set_aside(index, places == wrong.places[0])
            return self._outcome_here(index, lost)
        return wrong

    def _wrong_off_kinks(self, index: int, pair: Pair, lost: float) -> Wrong | None:
        """Find the elements that a nearby kink has excused, and that are wrong away from it too.

        In half precision many elements are near a kink, such as half of the maxima of long rows.
        """
        actual, expected = pair.actual, pair.expected
        allowance = self._allowance_without_kinks(index, lost)
        plain = allowance.strict + allowance.chain
        excused = _beyond(actual, expected, plain)
        if not excused.any():
            return None
        # Neighbours move in opposite directions, which breaks a tie between them.
        signs = excused * (np.cumsum(excused).reshape(excused.shape) % 2 * 2 - 1)
        for step in (_OFF_THE_KINK, -_OFF_THE_KINK):
            moved = self._moved(index, perturbed(self.narrow.call.inputs[index], step * signs))
            if moved and isinstance(there := moved._outcome_here(index, lost), Wrong):
                again = _beyond(moved.actual[index], moved.expected[index], there.bound + plain)
                if wrong := scan(np.where(again & excused, actual, expected), expected, plain):
                    return wrong
        return None

    def _moved(self, index: int, values: Array) -> "Comparison | None":
        """Compare at other values of one input, if both sides still compute the same function."""

        def at(backward: Backward) -> Backward:
            inputs = list(backward.call.inputs)
            inputs[index] = values
            return backward.at(inputs)

        def peer() -> Backward | None:
            return at(unmoved) if (unmoved := self.peer()) else None

        try:
            narrow, wide = at(self.narrow), at(self.wide)
            pairs = ((it, wide.outputs[name]) for name, it in narrow.outputs.items())
            if any(gross_misses(ours, theirs, typical(theirs, 1)) for ours, theirs in pairs):
                return None
            return replace(self, narrow=narrow, wide=wide, peer=peer, given=None, wide_pass=None)
        except Exception:  # The inputs have left the domain.
            return None

    def _is_on_kinks(self, index: int, place: int) -> bool:
        """Tell whether an element's gradient lies between the slopes at its outputs' kinks.

        Rounding may put each output on either side of its own kink, as on a grid of pixels.
        """
        call, names = self.wide.call, list(self.cotangents)
        array, weights = call.inputs[index], list(self.cotangents.values())
        if array.dtype != np.float64 or is_on_device(array) or any(map(np.iscomplexobj, weights)):
            return False

        def function(inputs: Sequence[Array]) -> Array:
            outputs = call.run({index: inputs[index].copy()})
            return np.concatenate([widen(outputs[name]).ravel() for name in names])

        move = {index: (np.arange(array.size) == place) * 1.0}
        length = _BESIDE * (abs(array.flat[place]) or typical(array) or 1.0)
        try:
            cotangent = np.concatenate([widen(each).ravel() for each in weights])
            sides = OneSided(function, call.inputs, cotangent, precision(array.dtype))
            near, far = (sides.of_sum(move, size * length) for size in (1, 4))
        except Exception:  # The inputs have left the domain.
            return False
        # At a jump or a pole, slopes change with the step.
        is_kink = SAFETY * (near.apart(far) + near.noise) < near.high - near.low
        return bool(is_kink and near.distance(float(self.actual[index].flat[place])) <= 0)

    def set_aside(self, index: int, elements: Array) -> None:
        for side in (self.actual, self.expected):
            side[index] = side[index].copy()
            side[index][elements] = 0
        self._nonzero[index] = _nonzero_sample(self.expected[index])

    def is_cancelled(self, index: int) -> bool:
        """Tell whether the true gradient is zero, as that of a bias before a normalisation is."""
        if self.stated[index] is None:
            return False
        return self.size(index, 1) <= _CANCELLED * self._largest_term(index)

    def size(self, index: int, quantile: float = 0.75) -> float:
        """Return a quantile of the magnitudes in the expected gradient that are not zero."""
        return typical(self._nonzero[index], quantile)

    def wrong_finding(self, index: int, wrong: Wrong, source: str) -> Finding:
        """Describe wrong elements. `source` names what gave the expected gradient."""
        pair = self._pair(index)
        text = describe(self._headline(index), pair, wrong, f"backward gives {{}}, {source} {{}}")
        return pair.finding("gradient", text, wrong)

    def bias_finding(self, index: int, floor: float = 0.0) -> Finding | None:
        """Return a finding if a gradient is off by a steady factor.

        An error of `floor` is allowed.
        """
        pair = self._pair(index)
        if not self._bias.may_show(pair.actual, pair.expected):
            return None
        allowed = self.rtol + floor / (self.size(index) or 1.0)
        peer = self._peer_gradients[index] if self._peer_gradients else None
        factor = self._bias.steady(self.wrt.index(index), pair, allowed, peer)
        if factor is None:
            return None
        return self._bias.finding("gradient", self._headline(index), pair, factor)

    def saved_rounding(self, index: int) -> float | Array:
        """Estimate what an elementwise backward loses if it subtracts from its saved result."""
        array = self.narrow.call.inputs[index]
        for name, cotangent in self.cotangents.items():
            if cotangent.size == array.size:
                terms = typical(self.wide.outputs[name], 0.75) / (typical(array) or 1.0)
                sizes = np.abs(widen(cotangent)).reshape(array.shape)
                return np.asarray(
                    sizes * (min(terms, 1) * self._share * _SAVED_SHARE), like=beside(array)
                )
        return 0.0

    @property
    def _output_size(self) -> int:
        return sum(cotangent.size for cotangent in self.cotangents.values())

    @property
    def _share(self) -> float:
        if self.working.bits <= 16:
            return self.working.unit * _HALF_ROUNDINGS
        return _SINGLE.unit * _SINGLE_ROUNDINGS  # Kernels in float64 hold float32 constants.

    def _tightest_allowance(self, index: int, lost: float) -> Allowance:
        share = self._share * (_LONG_SUM_SHARE if self._is_long_sum(index) else 1)
        strict = Bound(self.rtol, 4 * precision(self.actual[index].dtype).underflow + lost)
        return Allowance(strict, Bound(share, share * self.size(index)))

    def _allowance_without_kinks(self, index: int, lost: float) -> Allowance:
        """Return the widest allowance that no kink can have widened."""
        tightest = self._tightest_allowance(index, lost)
        strict = tightest.strict + Bound(0, self.saved_rounding(index))
        if self.is_cancelled(index):
            strict += Bound(0, self._share * self._largest_term(index))
        return Allowance(strict, tightest.chain)

    def _wider_allowances(self, index: int, lost: float) -> Iterator[Allowance]:
        """Yield ever wider allowances. Each costs more to derive than the one before."""
        yield (plain := self._allowance_without_kinks(index, lost))
        strict, chain, expected = plain.strict, plain.chain, self.expected[index]
        if self._peer_gradients:
            errors = np.nan_to_num(np.abs(self._peer_gradients[index] - expected), posinf=0)
            usual = _usual_error(errors, expected)
            strict += Bound(0, np.asarray(_LIKE_THE_REFERENCE * (errors + usual)))
            chain += Bound(0, _LARGEST_OF_USUAL * usual)
            yield Allowance(strict, chain)
        # At a tie or a kink, any gradient that the standard gives right beside it is right.
        strict += Bound(0, self._jumps[index])
        # Cancellation inside the backward shows as its own noise. That excuses a few elements and
        # never the bulk, or a sum in too narrow a type would excuse itself.
        most = 2 * largest_known(np.abs(expected))  # Elements of opposite sign may swap at a tie.
        noise = Bound(0, np.minimum(_LAST_DIGITS * self._noise[index], most))
        for moves in self._sensitivity.estimates(self.wrt.index(index), plain.chain.relative):
            yield Allowance(strict, chain + Bound(0, moves), noise)
        yield Allowance(strict, chain + self._on_accelerator(index), noise)

    def _is_long_sum(self, index: int) -> bool:
        return self.working.bits <= 16 and self._output_size >= _LONG_SUM * self.actual[index].size

    def _narrow_sum(self, index: int) -> Wrong | None:
        """Find the wrong elements of a sum that is kept in 16 bits, which is noisy throughout.

        Allowances add up, and together they could hide that.
        """
        actual, expected, unit = self.actual[index], self.expected[index], self.working.unit
        if not self._is_long_sum(index) or actual.size < _FEWEST_SUMS or self.is_cancelled(index):
            return None
        noise = typical(np.abs(sample(actual) - sample(expected)), 0.75)
        limit = (_SUM_NOISE * unit + self.rtol) * self.size(index)
        if noise <= limit or not self._peer_gradients:
            return None
        limit = max(limit, _SUM_NOISE * typical(self._peer_gradients[index] - expected, 0.75))
        *_, moves = [0 * expected, *self._sensitivity.estimates(self.wrt.index(index), unit)]
        limit = max(limit, _SUM_NOISE / 2 * typical(moves, 0.75), typical(self._jumps[index], 0.75))
        bound = Bound(0, limit) + self._on_accelerator(index)
        wrong = scan(actual, expected, bound)
        return wrong if wrong and wrong.count > actual.size / 3 else None

    def _largest_term(self, index: int) -> float:
        """Estimate the size of the terms that cancel in a gradient."""
        outputs = max(typical(self.wide.outputs[name], 0.75) for name in self.cotangents)
        array = self.narrow.call.inputs[index]
        own = outputs / (typical(array) or 1.0) * min(1, self._output_size / max(1, array.size))
        return max(own, *(self.size(at, 0.9) for at in self.wrt))

    def _on_accelerator(self, index: int) -> Bound:
        """Allow a backward to use atomic additions, and to use TF32 if its forward does."""
        call, expected = self.narrow.call, self.expected[index]
        if self.working.bits == 32 and tf32_outputs(call):
            saved = self.saved_rounding(index) / (self._share * _SAVED_SHARE)
            return Bound(1, saved + self.size(index)) * (_HALF_ROUNDINGS * TF32)
        if sums_in_any_order(call, lambda: self._gradients(self.narrow)[index]):
            return unordered_sum(precision(self.actual[index].dtype), expected, self._output_size)
        return Bound()

    @cached_property
    def _peer_gradients(self) -> dict[int, Array] | None:
        try:
            peer = self.peer()
            return self._gradients(peer) if peer else None
        except Exception:  # The reference lacks the operator's dtype, so it excuses nothing.
            return None

    @cached_property
    def _jumps(self) -> dict[int, Array]:
        return self._changes(self.wide, self.expected, from_zero=True)

    @cached_property
    def _noise(self) -> dict[int, Array]:
        return self._changes(self.narrow, self.actual, from_zero=False)

    def _changes(
        self, backward: Backward, centre: dict[int, Array], *, from_zero: bool
    ) -> dict[int, Array]:
        """Measure how far each gradient moves when the inputs change in their last digits."""
        widest = {at: np.zeros(it.shape, like=beside(it)) for at, it in centre.items()}
        for draw in range(_REDRAWS):
            # Opposite moves come in pairs, so that both sides of a kink are met.
            rng, sign = np.random.default_rng(draw // 2), (-1) ** draw
            inputs = list(backward.call.inputs)
            for index in self._movable:
                array = inputs[index]
                step = _LAST_DIGITS * precision(array.dtype).eps
                shares = np.asarray(
                    sign * step * rng.uniform(-1, 1, array.shape), like=beside(array)
                )
                inputs[index] = perturbed(array, shares)
                if from_zero:
                    inputs[index] = np.where(array == 0, shares * step, inputs[index])
            try:
                nearby = self._gradients(backward.at(inputs))
            except Exception:  # The inputs have left the domain.
                continue
            for at in self.wrt:
                change = np.abs(widen(nearby[at]) - widen(centre[at]))
                np.fmax(widest[at], np.where(np.isfinite(change), change, 0), out=widest[at])
        return widest

    @cached_property
    def _sensitivity(self) -> Sensitivity:
        inputs = [widen(array) for array in self._variables()]
        return Sensitivity(self._as_function(self.wide), inputs, seed=0)

    @cached_property
    def _bias(self) -> Bias:
        inputs = self._variables()
        functions = self._as_function(self.narrow), self._as_function(self.wide)
        return Bias(*functions, inputs, range(len(inputs)), self.working)

    def _variables(self) -> list[Array]:
        return [*self.cotangents.values(), *(self.narrow.call.inputs[at] for at in self._movable)]

    def _as_function(self, backward: Backward) -> Callable[[list[Array]], list[Array]]:
        """Return the gradients as a function of `_variables`."""

        def gradients(variables: list[Array]) -> list[Array]:
            cotangents = dict(zip(self.cotangents, variables, strict=False))
            moved = dict(zip(self._movable, variables[len(cotangents) :], strict=True))
            inputs = [moved.get(at, array) for at, array in enumerate(backward.call.inputs)]
            return list(self._gradients(backward.at(inputs), cotangents).values())

        return gradients

    def _gradients(
        self, backward: Backward, cotangents: dict[str, Array] | None = None
    ) -> dict[int, Array]:
        found = backward.gradients(cotangents or self.cotangents, wanted=self.wrt)
        return {at: or_zeros(found[at], backward.call.inputs[at]) for at in self.wrt}

    def _pair(self, index: int) -> Pair:
        return Pair(self.narrow.call.label(index).name, self.actual[index], self.expected[index])

    def _headline(self, index: int) -> str:
        call = self.narrow.call
        return wrong_gradient_text(call, call.label(index).title)


def _usual_error(errors: Array, expected: Array) -> float:
    """Estimate the upper quartile of the errors that a sound backward has throughout."""
    if np.count_nonzero(errors) < _USUAL_SHARE * np.count_nonzero(expected):
        return 0.0
    return _UPPER_QUARTILE * typical(errors[errors != 0])


def _beyond(actual: Array, expected: Array, bound: Bound) -> Array:
    """Mark the finite elements that miss a bound."""
    error, allowed = error_and_allowance(actual, expected, bound)
    return (error > allowed) & np.isfinite(error)


def _nonzero_sample(array: Array) -> Array:
    """Sample the magnitudes that are not zero. What is left of terms that cancel counts as zero."""
    some = np.abs(sample(array))
    if 2 * np.count_nonzero(some > _CANCELLED * typical(some, 1)) > some.size:
        return some
    sizes = np.abs(array)
    return sample(sizes[sizes > _CANCELLED * largest(sizes[np.isfinite(sizes)])])
