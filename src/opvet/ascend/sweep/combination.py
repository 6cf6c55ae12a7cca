"""Sweep an operator in one combination of dtypes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opvet.ascend.sweep.faults import Faults, Symptom, symptom
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.ascend.sweep.lengths import SIDE, Ration, survey
from opvet.ascend.sweep.oracles import Oracle, Referee, RulesOnly, SameElements, agreement_of
from opvet.ascend.sweep.reference import OperatorReference, Rejected
from opvet.ascend.sweep.trials import MOST_STEPS, Bench, Trial
from opvet.findings import Finding
from opvet.suite import Notes

# A shape is left out if the launches so far suggest more steps. A kernel that works element by
# element still gets to some 100,000 of them, and one whose work grows faster has room to spare.
_AFFORDABLE_STEPS = MOST_STEPS // 16
# The first forms differ in rank, and get the whole ration. Later ones only add a key.
_MAIN_FORMS = 2


class CombinationSweep:
    def __init__(self, bench: Bench, notes: Notes) -> None:
        self.bench, self.faults, self._notes = bench, Faults(bench.runtime), notes
        self._refused: Counter[str] = Counter()
        self._asked, self._judged, self._most_elements = 0, 0, 0
        self._has_worked = False
        self._keys: set[int] = set()
        self._oracles: dict[str, str] = {}
        self._remarks: dict[Symptom, Finding] = {}

    def run(
        self, forms: Sequence[Form], reference: OperatorReference | None, ration: Ration
    ) -> None:
        for at, (form, oracle) in enumerate(self._with_oracles(forms, reference)):
            is_main = at < _MAIN_FORMS and not (at and isinstance(oracle, SameElements))
            if not self.faults.is_stuck:
                self._sweep(form, oracle, ration if is_main else SIDE)
        if self._has_worked or self.faults.faults or self.faults.doubts:
            return
        reason = next(iter(self._refused), "Every tensor would be too large.")
        message = (
            "The kernel changed nothing at any shape. Does a branch handle its tiling key?"
            if self._judged
            else f"Nothing ran, since none of {self._asked} shapes was accepted: {reason}"
        )
        self.faults.doubts.append(Finding("unchecked", message))

    def report(self, known_keys: Sequence[int]) -> None:
        """Leave the counts and the notes for the report."""
        self._notes.findings.extend(self._remarks.values())
        if self._judged and RulesOnly.title in self._oracles.values():
            message = (
                "Values were not checked, only the hardware's rules and that outputs are written."
                " Name a reference with --ref."
            )
            self._notes.findings.append(Finding("note", message))
        self._notes.details["sweep"] = {
            "forms": self._oracles,
            "asked": self._asked,
            "refused": self._refused.total(),
            "launched": self._judged,
            "most_elements": self._most_elements,
            "keys": sorted(map(str, self.bench.keys), key=int),
            "known_keys": [str(key) for key in sorted(self._keys.union(known_keys))],
        }

    def _with_oracles(
        self, forms: Sequence[Form], reference: OperatorReference | None
    ) -> list[tuple[Form, Oracle]]:
        """A form that the reference rejects is not valid, unless it rejects them all."""
        if reference:
            referee = Referee(self.bench, reference)
            objections = [self._objection(form, referee) for form in forms]
            if not all(objections):
                return [(x, referee) for x, why in zip(forms, objections, strict=True) if not why]
            message = (
                f"{reference.title} was of no use with {forms[0]}: {objections[0]}\n  Mend it, "
                'state forms that it takes in opvet.toml, or do without it by --ref "".'
            )
            self.faults.doubts.append(Finding("unchecked", message))
        return [(x, agreement_of(self.bench, x)) for x in forms]

    def _objection(self, form: Form, referee: Referee) -> str:
        trial = self.bench.run(form, form.anchors[0], referee.period)
        try:
            if trial and trial.execution.results:
                referee.judge(trial)
        except Rejected as why:
            return str(why)
        return ""

    def _sweep(self, form: Form, oracle: Oracle, ration: Ration) -> None:
        found, examine = survey(self.bench, form, ration), partial(self._examine, form, oracle)
        self._oracles[str(form)] = oracle.title
        self._keys |= {plan.tiling.key for plan in found.plans.values()}
        self._refused += found.refused
        self._asked += len(found.plans) + len(found.fatal) + found.refused.total()
        for lengths in sorted(found.fatal, key=math.prod):
            self.faults.add(Trial(form, lengths, None, [found.fatal[lengths]]), examine)
        costs: dict[Lengths, int] = {}

        def is_affordable(lengths: Lengths) -> bool:
            estimates = (steps * _growth(known, lengths) for known, steps in costs.items() if steps)
            return not self.faults.is_stuck and min(estimates, default=0) <= _AFFORDABLE_STEPS

        for lengths in found.chosen(ration, is_affordable):
            if lengths in costs or not (trial := examine(lengths)):
                continue
            costs[lengths] = trial.execution.steps
            if trial.tensors:
                self._judged += 1
                self._has_worked |= not trial.execution.is_idle
                sizes = (array.size for given in trial.tensors.values() for array in given)
                self._most_elements = max(self._most_elements, 1, *sizes)
            for remark in trial.execution.notes:
                self._remarks.setdefault(symptom(remark), remark)
            self.faults.add(trial, examine)
            if any(each.kind == "value" for each in trial.findings):
                # Wrong values are costly to judge, and more of them would say nothing new.
                examine = partial(self._examine, form, RulesOnly())

    def _examine(self, form: Form, oracle: Oracle, lengths: Lengths) -> Trial | None:
        """None if the host code or the reference refuses these lengths."""
        trial = self.bench.run(form, lengths, oracle.period)
        if trial is None or trial.findings:
            return trial
        try:
            return replace(trial, findings=oracle.judge(trial))
        except Rejected as why:
            self._refused[f"The reference: {why}"] += 1
            return None


def _growth(known: Lengths, lengths: Lengths) -> float:
    """At most how many times the work of `known` a linear kernel has at `lengths`."""
    return math.prod(max(1, new / old) for old, new in zip(known, lengths, strict=True))
