"""Run probes on one input, follow up their alarms, and keep account of what they showed."""

import math
from collections import deque
from enum import Enum, auto
from itertools import takewhile

import numpy as np

from opvet.compare.precision import Array, Precision, sample, typical
from opvet.findings import Finding, Inconclusive
from opvet.frameworks.layout import Layout, contiguous
from opvet.gradient.confirm import Confirmation, confirm
from opvet.gradient.coverage import CONCLUSIVE, Coverage
from opvet.gradient.directions import Reach, StepPlan, direction, restricted, usual_step
from opvet.gradient.explain import explain, headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.groups import Sums, Tally, finest_tally, group_outputs, sums
from opvet.gradient.inner import inner_precision
from opvet.gradient.locate import WrongDerivative, examine, is_mixing, suspects
from opvet.gradient.paths import along_paths
from opvet.gradient.point import Variable, dot
from opvet.gradient.probe import Measured, Probe, run_probe
from opvet.gradient.singular import require_singular

__tracebackhide__ = True

# Probes spent on cutting kinks out of a sum: enough for two kink values among a million.
_PIECES = 80
# Where there are about as many outputs as inputs, a kink mutes few of them, so fewer probes do.
_FEW_PIECES = 10
# A gradient is all noise if moving the inputs by a few roundings changes this share of it.
_NOISY = 1 / 4
# An output that moves by this many roundings has jumped.
_JUMP_ROUNDINGS = 64
# For values of this size or more, steps in proportion to 1 are much like the usual ones.
_NEAR_ONE = 0.5


class Support(Enum):
    CHECKED = auto()
    ZERO = auto()
    """The outputs stand still, and the gradient is exactly zero."""
    NOISE = auto()
    """The outputs stand still, and the gradient is zero but for rounding."""


class RoundsInside(Exception):
    """The operator is coarser than its dtypes say, so the check must start again."""

    def __init__(self, inner: Precision) -> None:
        self.inner = inner


def _noise(variable: Variable, cotangent: Array, rng: RandomFactors) -> float:
    """Measure how far the gradient moves when the inputs move by a few roundings."""
    gradient = variable.gradient(cotangent)
    moves = (nearby.gradient(cotangent) - gradient for nearby in variable.neighbours(rng))
    return max(map(typical, moves), default=0.0)


class ProbeSchedule:
    def __init__(self, variable: Variable, rng: RandomFactors) -> None:
        self._variable, self._rng = variable, rng
        self.coverage = Coverage(variable)
        self._frozen: Array | None = None
        """Elements at a singularity, which no step moves."""
        # An alarm that comes to nothing shows that an assumption fails, and it is then dropped.
        self._pooled = False
        self._misled = False
        self._precision_known = variable.point.inner is not None
        self._most_groups = variable.values.size
        self._bends: dict[float, bool] = {}
        """For each size of step, whether bends or jumps within it may have blunted a probe."""

    @property
    def _straight_step(self) -> float:
        """Return the longest step, up to the usual one, within which probes met only rounding.

        It is 0 if there is none, or if the probes have not been conclusive.
        """
        if self._pooled or not self.coverage.conclusive:
            return 0.0
        straight = takewhile(lambda size: not self._bends[size], sorted(self._bends))
        return min(max(straight, default=0.0), usual_step(self._variable.working))

    def could_add(self, plan: StepPlan) -> bool:
        """Tell whether a further plan could show more than the earlier ones did.

        Where the operator is straight, a finer step only drowns in more rounding.
        """
        straight = self._straight_step
        is_repeat = plan.reach is Reach.UNIT and self._variable.scale >= _NEAR_ONE
        return plan.size >= straight and not (is_repeat and straight)

    def probe(
        self, plan: StepPlan, layout: Layout = contiguous, *, piece: Array | None = None
    ) -> Measured | None:
        """Run one plan, and raise if it leads to a fault. Return its slopes if it passes."""
        variable = self._variable
        step = self._movable(direction(variable, plan.reach, self._rng, plan.size))
        step = variable.representable(step if piece is None else restricted(step, piece))
        while sample(step).any() or step.any():
            probe = run_probe(variable, step, plan.size, self._rng, layout, pooled=self._pooled)
            if not self._is_finite(probe):
                step = self._movable(step)
                continue
            self._note_bends(probe)
            alarm = self._follow_up(probe, whole=piece is None)
            if alarm is None:
                return Measured(step, probe.slopes)
            if self._pooled:
                self._misled |= alarm == 0
                self.coverage.doubt = min(filter(None, (self.coverage.doubt, alarm)), default=0)
                return None
            self._pooled = True
        return None

    def probe_between_kinks(self, plan: StepPlan) -> None:
        """Probe parts of the input, since one element at a kink mutes every sum that it enters.

        Kinks lie at particular values, so halving in order of value isolates them soonest.
        """
        rough = self.coverage.rough
        if self.coverage.width == 1 or (rough is not None and not rough.any()):
            return
        pieces = deque(np.array_split(np.argsort(self._variable.values, kind="stable"), 2))
        for _ in range(_PIECES if self._variable.point.size < pieces[0].size else _FEW_PIECES):
            if not pieces:
                return
            piece = pieces.popleft()
            measured = self.probe(plan, piece=piece)
            ends = self._variable.values[piece[[0, -1]]]
            if ends[0] != ends[1] and (measured is None or measured.slopes.rough.any()):
                pieces.extend(np.array_split(piece, 2))

    def probe_along_gradient(self) -> None:
        """Integrate the backward along itself, where slopes too faint to see singly add up."""
        variable, coverage, cotangent = self._variable, self.coverage, self._plain_cotangent()
        gradient = variable.gradient(cotangent)
        # Paths cross jumps. Finer steps have found a staircase, or refuted an alarm as on one.
        if self._misled or (coverage.still and not self._movable(gradient).any()):
            return
        paths = along_paths(variable, cotangent, gradient, self._straight_step)
        confirmation = confirm(variable, list(paths))
        found = confirmation.violation
        if found and not found.measured and self._is_noise(cotangent, gradient):
            return
        if found and found.gap * coverage.strength < CONCLUSIVE:  # Or the probes had seen it.
            variable.point.require_repeatable()
            factor = found.claimed / found.measured if found.measured else np.inf
            message = (
                f"{headline(variable)}\n  over all elements together: the backward accounts for "
                f"{factor:.4g} ± {found.bound:.1g} times the change of the outputs\n"
                "  single elements move the outputs too little in this dtype to be named"
            )
            raise variable.mismatch(Finding("gradient", message))
        coverage.strength = max(coverage.strength, confirmation.strength)

    def evidence(self) -> Support:
        variable, coverage = self._variable, self.coverage
        if coverage.conclusive:
            return Support.CHECKED
        variable.point.require_repeatable()
        if coverage.strength < CONCLUSIVE:
            cotangent = self._plain_cotangent()
            gradient = self._movable(variable.gradient(cotangent))
            if self._is_noise(cotangent, gradient):
                return Support.NOISE
            if not gradient.any() and (coverage.still or self._is_level_on_both_sides()):
                return Support.ZERO
        message = (
            f"Gradient of {variable.point.call.name} could not be checked for {variable.title()}:"
            f"\n  {self._obstacle()}"
        )
        raise Inconclusive(Finding("unchecked", message, tensor=variable.name))

    def _note_bends(self, probe: Probe) -> None:
        self._bends[probe.size] = probe.slopes.is_bent or self._bends.get(probe.size, False)
        # Float64 outputs that are mostly rough are far likelier to be rounded than to be at kinks.
        rough, working = probe.slopes.rough, self._variable.working
        is_usual = working.bits == 64 and probe.size == usual_step(working)
        if is_usual and probe.slopes.is_bent and 2 * np.count_nonzero(rough) > rough.size:
            self._require_declared_precision()

    def _require_declared_precision(self) -> None:
        if not self._precision_known and (inner := inner_precision(self._variable, self._rng)):
            raise RoundsInside(inner)
        self._precision_known = True

    def _is_noise(self, cotangent: Array, gradient: Array) -> bool:
        """Tell whether the outputs stand still, and the gradient is zero but for rounding."""
        if not self.coverage.still:
            return False
        return _noise(self._variable, cotangent, self._rng) > typical(gradient) * _NOISY

    def _is_level_on_both_sides(self) -> bool:
        """Tell whether this is a jump between constant pieces, as for floor at an integer."""
        variable = self._variable
        step = direction(variable, Reach.RELATIVE, self._rng, usual_step(variable.working))
        variable.representable(step)
        rows = np.stack([variable.change(step, multiple) for multiple in (1, 2, -1, -2)])
        jumps = np.abs(rows) > _JUMP_ROUNDINGS * variable.point.rounding
        return bool(jumps.any() and (rows[0] == rows[1]).all() and (rows[2] == rows[3]).all())

    def _follow_up(self, probe: Probe, *, whole: bool) -> float | None:
        """Return None if the probe passes, 0 if its alarm is refuted, and else the alarm's size."""
        tally = finest_tally(probe, self._most_groups, self.coverage.visible)
        while tally.grouping.count > 1 and tally.wrong:
            alarms = sums(probe, tally.grouping)
            mixes = is_mixing(probe, alarms)
            if not mixes:
                self._investigate(probe, alarms)
            # In a half type, mixing is as faint as noise, so pooled errors may save the grouping.
            if not self._pooled and (not mixes or probe.variable.working.bits <= 16):
                return 0.0
            self._most_groups = tally.grouping.count - 1
            tally = finest_tally(probe, self._most_groups, self.coverage.visible)
        if tally.total.over[0]:
            total, terms = tally.total, probe.cotangent / probe.unit * probe.slopes.slope
            alarm = total.residual[0] / max(abs(total.measured[0]), dot(terms, terms) ** 0.5)
            return 0.0 if self._investigate(probe, total) * alarm > 1 else float(alarm)
        self._record(probe, tally, whole=whole)
        return None

    def _record(self, probe: Probe, tally: Tally, *, whole: bool) -> None:
        coverage, unseen = self.coverage, self.coverage.count_unseen()
        coverage.add(probe, tally)
        if whole:
            coverage.add_stillness(probe)
        if self._frozen is not None:
            coverage.set_aside(self._frozen)
        if not coverage.sharp:
            return
        # Smaller groups that a sharp probe has refuted could only seem to fit a blunt one.
        self._most_groups = min(self._most_groups, probe.step.size // coverage.width)
        # If a finer step shows little new and no kink is left, what seemed to bend was noise.
        is_finer = probe.size < usual_step(self._variable.working)
        is_futile = coverage.are_few(unseen - coverage.count_unseen())
        if is_finer and is_futile and not np.any(coverage.rough):
            self._bends[probe.size] = False

    def _investigate(self, probe: Probe, alarm: Sums) -> float:
        """Raise if a suspect is wrong. Otherwise say how firmly the suspects were cleared."""
        self._require_declared_precision()
        # A fault must show in the first backward pass of a graph, which is the one that users run.
        probe.variable.point.backward.start_afresh()
        results = [
            examine(probe, place, group_outputs(probe.variable, alarm.grouping, group), self._rng)
            for place, group in suspects(probe, alarm)
        ]
        if faults := [result for result in results if isinstance(result, WrongDerivative)]:
            probe.variable.point.require_repeatable()
            raise probe.variable.mismatch(explain(probe, alarm, faults))
        cleared = [result.strength for result in results if isinstance(result, Confirmation)]
        return min(cleared, default=0)

    def _is_finite(self, probe: Probe) -> bool:
        """Tell whether the probe is usable.

        If it is not, deal with the elements that spoiled it.
        """
        if math.isfinite(dot(probe.gradient, probe.step) / probe.unit):
            return True
        broken = ~np.isfinite(probe.claimed)
        fresh = broken if self._frozen is None else broken & ~self._frozen
        if fresh.any():
            require_singular(probe.variable, fresh, self._rng)
            plain = probe.variable.gradient(self._plain_cotangent())
            if not self._pooled and np.isfinite(plain[fresh]).any():  # The weights overflowed.
                self._pooled = True
                return False
            self._frozen = broken if self._frozen is None else broken | self._frozen
        if probe.step[broken].any():
            return False
        probe.claimed[broken] = probe.gradient[broken] = 0
        return True

    def _movable(self, vector: Array) -> Array:
        return vector if self._frozen is None else np.where(self._frozen, 0, vector)

    def _plain_cotangent(self) -> Array:
        point = self._variable.point
        usable = np.isfinite(point.centre)
        if self.coverage.rough is not None and not self.coverage.rough.all():
            usable &= ~self.coverage.rough
        return point.plain_cotangent(self._rng, usable)

    def _obstacle(self) -> str:
        variable, coverage = self._variable, self.coverage
        movable = self._movable(np.isfinite(variable.values)).any()
        if not movable or not np.isfinite(variable.point.centre).any():
            return (
                "no element has a finite output and gradient. Use inputs inside the domain, or "
                "leave this argument out with wrt=."
            )
        if variable.rtol >= 1 / CONCLUSIVE:
            return f"rtol={variable.rtol:g} would also accept a zero gradient. Tighten it."
        if variable.working.bits <= 16 and coverage.strength:
            return (
                f"in {variable.working.real} alone, differences would not show a gradient that is "
                "off by a quarter. Give a reference that takes tensors as against=."
            )
        if coverage.rough is None or coverage.doubt:
            return (
                "finite differences disagree with the backward, but are too noisy here to prove "
                "it wrong. Use fewer elements, values nearer to 1, or a wider dtype."
            )
        if coverage.rough.any():
            return (
                "the outputs are at a kink, a tie or a jump, or are too noisy, so a zero or "
                "doubled gradient would pass too. Use inputs away from such points, or leave this "
                "argument out with wrt=."
            )
        return (
            "its effect on the outputs is lost in their rounding, so a zero or doubled gradient "
            "would pass too. Use inputs that do not saturate the operator, or a wider dtype."
        )
