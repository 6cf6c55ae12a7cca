"""Keep account of the faults that the probes which passed could have caught."""

import numpy as np

from opvet.compare.device import largest_known
from opvet.compare.precision import Array, typical
from opvet.gradient.differences import SAFETY
from opvet.gradient.groups import Tally, sums
from opvet.gradient.point import Variable
from opvet.gradient.probe import Probe

# A check is conclusive if a zero or doubled gradient would miss its bound by this factor.
CONCLUSIVE = 2
# It must also have been able to see a scale error of this much more than the caller allows.
_VISIBLE_ERROR = 0.25
# Strength is that of a good group, but not the best, which among many noisy ones may be a fluke.
_GOOD = 0.9
# Noise can underestimate its own size by chance, but hardly by this factor.
_FLUKE = 64
# More probes run until a gradient scaled by 1.0005 would be caught...
_AMPLE = 2000
# ...and so would one element wrong by this much, for all elements but a few.
_ELEMENT_ERROR = {64: 0.005}
_COARSE_ELEMENT_ERROR = 0.05
_UNSEEN_SHARE = 0.002
# Where elements share a bound, those whose gradient happens to be near zero stay unseen anyway.
_UNSEEN_SHARE_IN_GROUPS = 0.01


class Coverage:
    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self.strength = 0.0
        """The best ratio of a derivative to its bound.

        Its inverse is the least scale error caught.
        """
        self.doubt = 0.0
        """The relative size of the smallest alarm that was neither proved nor refuted."""
        self.still = False
        """Most outputs were smooth and stood still, where a slope of one would have shown."""
        self.rough: Array | None = None
        """Outputs that were at a kink in every probe."""
        self._unseen: Array | None = None
        """Elements whose error no probe would have shown."""
        self.width = variable.values.size
        """The least number of elements that have shared one bound."""

    @property
    def visible(self) -> float | None:
        """Return the relative error to look for in each element, or None once few are left."""
        if self.are_few(self.count_unseen()):
            return None
        least = _ELEMENT_ERROR.get(self._variable.working.bits, _COARSE_ELEMENT_ERROR)
        return least + SAFETY * self._variable.rtol

    def add(self, probe: Probe, tally: Tally) -> None:
        strength = typical(tally.strengths, _GOOD)
        if strength < CONCLUSIVE:  # A few groups may be sharp all the same, beyond any fluke.
            every = sums(probe, tally.grouping)
            moving = np.abs(every.measured / every.bound)[every.measured != 0]
            strength = max(typical(moving, _GOOD), largest_known(moving) / _FLUKE)
        self.strength = max(self.strength, strength)
        self.width = min(self.width, probe.step.size // tally.grouping.count)
        self.rough = probe.slopes.rough if self.rough is None else self.rough & probe.slopes.rough
        if tally.faint is not None:
            self._unseen = tally.faint if self._unseen is None else self._unseen & tally.faint

    def add_stillness(self, probe: Probe) -> None:
        """Note a probe of all elements in which the gradient may be zero throughout."""
        if self.strength < CONCLUSIVE:
            # A mean of n elements has slopes of 1/n, which a random step sums to 1/sqrt(n).
            share = min(1.0, probe.slopes.error.size / probe.step.size) ** 0.5
            sharp = SAFETY * probe.slopes.error < share * typical(probe.step) / 2
            finite = np.isfinite(probe.variable.point.centre).sum()
            self.still |= bool(2 * np.count_nonzero(sharp & ~probe.slopes.rough) > finite)

    def set_aside(self, places: Array) -> None:
        """Stop waiting to see elements that cannot be moved."""
        if self._unseen is not None:
            self._unseen &= ~places

    @property
    def sharp(self) -> bool:
        return self.strength * min(1 / _AMPLE + 2 * self._variable.rtol, 1 / CONCLUSIVE) >= 1

    @property
    def ample(self) -> bool:
        if self.rough is None or not self.sharp:
            return False
        share = _UNSEEN_SHARE if self.width == 1 else _UNSEEN_SHARE_IN_GROUPS
        few = self.count_unseen() <= share * self._variable.values.size
        return bool(few and not self.rough.any())

    @property
    def conclusive(self) -> bool:
        visible = min(_VISIBLE_ERROR + self._variable.rtol, 1 / CONCLUSIVE)
        return self.strength * visible >= 1 and not 0 < self.doubt * self.strength < 1

    def are_few(self, elements: int) -> bool:
        """Tell whether so many elements are too few to be worth a probe of their own."""
        return elements <= _UNSEEN_SHARE * self._variable.values.size

    def count_unseen(self) -> int:
        unseen = self._unseen
        return self._variable.values.size if unseen is None else int(np.count_nonzero(unseen))
