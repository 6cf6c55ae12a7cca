"""Sweep an operator in one combination of dtypes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opvet.ascend.runtime import Plan
from opvet.ascend.sweep.faults import Faults, Symptom, symptom
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.ascend.sweep.lengths import SIDE, Budget, survey
from opvet.ascend.sweep.oracles import (
    Oracle,
    ReferenceOracle,
    RulesOnly,
    SameElements,
    agreement_of,
)
from opvet.ascend.sweep.reference import OperatorReference, Rejected
from opvet.ascend.sweep.trials import MOST_STEPS, Trial, TrialRunner
from opvet.findings import Finding
from opvet.suite import Notes

# A shape is left out if the launches so far suggest more steps. A kernel that works element by
# element still gets to some 100,000 of them, and one whose work grows faster has room to spare.
_AFFORDABLE_STEPS = MOST_STEPS // 16
# The first forms differ in rank, and get the whole budget. Later ones only add a key.
_MAIN_FORMS = 2


class CombinationSweep:
    def __init__(self, runner: TrialRunner, notes: Notes) -> None:
        self.runner, self.faults, self._notes = runner, Faults(runner.runtime), notes
        self._refused: Counter[str] = Counter()
        self._asked, self._judged, self._most_elements = 0, 0, 0
        self._has_worked = False
        self._keys: dict[int, Form] = {}
        """Each key that the tiling chose, with the first form for which it did."""
        self._swept_keys: set[int] = set()
        self._checked_keys: set[int] = set()
        self._oracles: dict[str, str] = {}
        self._remarks: dict[Symptom, Finding] = {}

    def run(
        self, forms: Sequence[Form], reference: OperatorReference | None, budget: Budget
    ) -> None:
        for at, (form, oracle) in enumerate(self._with_oracles(forms, reference)):
            is_main = at < _MAIN_FORMS and not (at and isinstance(oracle, SameElements))
            if not self.faults.is_stuck:
                self._sweep(form, oracle, budget if is_main else SIDE)
        if self._has_worked or self.faults.faults or self.faults.doubts:
            return
        reason = next(iter(self._refused), "Every tensor would be too large.")
        message = (
            "The kernel changed nothing at any shape. Does a branch handle its tiling key?"
            if self._judged
            else f"Nothing ran, since none of {self._asked} shapes was accepted: {reason}"
        )
        self.faults.doubts.append(Finding("unchecked", message))

    def note_keys(self, forms: Sequence[Form]) -> None:
        """Record the keys that the tiling chooses for forms which are not swept."""
        for form in forms:
            if isinstance(plan := self.runner.plan(form, form.anchors[0]), Plan):
                self._keys.setdefault(plan.tiling.key, form)

    @property
    def unswept_keys(self) -> dict[int, Form]:
        """The keys that the tiling chose and that no shape was swept with, each with a form."""
        return {key: form for key, form in self._keys.items() if key not in self._swept_keys}

    @property
    def unchecked_keys(self) -> list[int]:
        """The keys that were swept, but whose values no oracle judged."""
        return sorted(self._swept_keys - self._checked_keys)

    def report(self, known_keys: Sequence[int]) -> None:
        """Record the counts and the notes for the report."""
        self._notes.findings.extend(self._remarks.values())
        self._notes.details["sweep"] = {
            "forms": self._oracles,
            "asked": self._asked,
            "refused": self._refused.total(),
            "launched": self._judged,
            "most_elements": self._most_elements,
            "keys": sorted(map(str, self.runner.keys), key=int),
            "known_keys": [str(key) for key in sorted({*self._keys, *known_keys})],
        }

    def _with_oracles(
        self, forms: Sequence[Form], reference: OperatorReference | None
    ) -> list[tuple[Form, Oracle]]:
        """Give each form its oracle.

        Forms that the reference rejects are dropped, unless all are.
        """
        if reference:
            oracle = ReferenceOracle(self.runner, reference)
            rejections = [self._rejection(form, oracle) for form in forms]
            if not all(rejections):
                return [(x, oracle) for x, why in zip(forms, rejections, strict=True) if not why]
            message = (
                f"{reference.title} was of no use with {forms[0]}: {rejections[0]}\n  Mend it, "
                'state forms that it takes in opvet.toml, or do without it by --ref "".'
            )
            self.faults.doubts.append(Finding("unchecked", message))
        return [(x, agreement_of(self.runner, x)) for x in forms]

    def _rejection(self, form: Form, oracle: ReferenceOracle) -> str:
        trial = self.runner.run(form, form.anchors[0], oracle.period)
        try:
            if trial and trial.execution.results:
                oracle.judge(trial)
        except Rejected as why:
            return str(why)
        return ""

    def _sweep(self, form: Form, oracle: Oracle, budget: Budget) -> None:
        found, examine = survey(self.runner, form, budget), partial(self._examine, form, oracle)
        self._oracles[str(form)] = oracle.title
        for plan in found.plans.values():
            self._keys.setdefault(plan.tiling.key, form)
        self._refused += found.refused
        self._asked += len(found.plans) + len(found.fatal) + found.refused.total()
        for lengths in sorted(found.fatal, key=math.prod):
            self.faults.add(Trial(form, lengths, None, [found.fatal[lengths]]), examine)
        costs: dict[Lengths, int] = {}

        def is_affordable(lengths: Lengths) -> bool:
            estimates = (steps * _growth(known, lengths) for known, steps in costs.items() if steps)
            return not self.faults.is_stuck and min(estimates, default=0) <= _AFFORDABLE_STEPS

        for lengths in found.chosen(budget, is_affordable):
            if lengths in costs or not (trial := examine(lengths)):
                continue
            costs[lengths] = trial.execution.steps
            self._count(trial, oracle)
            self.faults.add(trial, examine)
            if any(each.kind == "value" for each in trial.findings):
                # Wrong values are costly to judge, and more of them would say nothing new.
                examine = partial(self._examine, form, RulesOnly())

    def _count(self, trial: Trial, oracle: Oracle) -> None:
        if trial.plan and trial.tensors:
            self._judged += 1
            self._has_worked |= not trial.execution.is_idle
            sizes = (array.size for given in trial.tensors.values() for array in given)
            self._most_elements = max(self._most_elements, 1, *sizes)
            self._swept_keys.add(trial.plan.tiling.key)
            if not isinstance(oracle, RulesOnly):
                self._checked_keys.add(trial.plan.tiling.key)
        for remark in trial.execution.notes:
            self._remarks.setdefault(symptom(remark), remark)

    def _examine(self, form: Form, oracle: Oracle, lengths: Lengths) -> Trial | None:
        """Launch and judge one shape, or return None if the tiling or the reference refuses."""
        trial = self.runner.run(form, lengths, oracle.period)
        if trial is None or trial.findings:
            return trial
        try:
            return replace(trial, findings=oracle.judge(trial))
        except Rejected as why:
            self._refused[f"The reference: {why}"] += 1
            return None


def _growth(known: Lengths, lengths: Lengths) -> float:
    """Return the most by which a linear kernel's work can grow from `known` to `lengths`."""
    return math.prod(max(1, new / old) for old, new in zip(known, lengths, strict=True))
