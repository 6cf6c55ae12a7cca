"""Find the forms that an operator takes, from its definition and its behaviour alone.

Many tilings validate nothing, so it means little that one accepts a shape. A form is trusted only
if the kernel also stays within its tensors and fills its outputs at the form's anchors, which are
round lengths. A fault at other lengths is then the operator's own.
"""

import math
import re
from collections import deque
from dataclasses import dataclass, field, replace

from opvet.ascend.host import Refusal
from opvet.ascend.messages import UNFILLED
from opvet.ascend.runtime import Plan
from opvet.ascend.sweep.candidates import AXES, Candidates, reshaped
from opvet.ascend.sweep.faults import FINAL_KINDS, symptom
from opvet.ascend.sweep.forms import Form, Lengths, Pattern
from opvet.ascend.sweep.oracles import SameElements, agreement_of
from opvet.ascend.sweep.trials import Trial, TrialRunner, largest
from opvet.ascend.sweep.values import LONG_PERIOD
from opvet.findings import Finding

# A kernel has findings of these kinds if it is given shapes that it is not meant for.
_MISFITS = ("out-of-bounds", "unwritten", "uninitialized", UNFILLED)
# For each rank, the search asks the tiling about this many forms, and launches this many.
_MOST_ASKED, _MOST_LAUNCHED = 150, 12
# This many ranks are swept, and this many further forms for the keys that they reach.
_MOST_RANKS, _MOST_FOR_KEYS = 2, 4
# A kernel may be right only on one core, or only if all 48 get whole tiles.
_OTHER_ANCHORS = 256, 49_152
# An anchor with a larger tensor than this has an output that grows too fast to try.
_MOST_ELEMENTS = 1 << 19
# A tiling that asks for more at an anchor has computed it from sizes that it was not given.
_MOST_WORKSPACE_BYTES = 1 << 32
# An anchor's shortest axis has 4 elements, so this share ends halfway through the last slice.
_MOST_OF_AN_INPUT = 7 / 8


@dataclass
class Guess:
    forms: list[Form] = field(default_factory=list)
    failed: list[Trial] = field(default_factory=list)
    """For each rank, the first trial that the tiling accepted and the kernel failed."""
    refusals: list[Refusal] = field(default_factory=list)
    unswept: list[Form] = field(default_factory=list)
    """The forms for which the tiling chose a further key, but which failed or were not tried."""


class Guesser:
    def __init__(self, runner: TrialRunner, candidates: Candidates) -> None:
        self._runner, self._candidates, self._guess = runner, candidates, Guess()
        self._launched = 0
        self._is_stuck = False

    def guess(self) -> Guess:
        """Search each rank for a form, and then add the forms that reach other tiling keys."""
        forms, others = self._guess.forms, []
        for axes in AXES:
            if len(forms) < _MOST_RANKS and (found := self._search(self._plainest(axes))):
                tight = self._tightened(found)
                # An elementwise operator is usually given vectors of one length, so those are kept.
                forms.append(self._tightened(found, unseen=True) if len(axes) == 1 else tight)
                others += [tight, found]
        # The higher rank comes first, since rows can agree only if there are several.
        for form in reversed(forms):
            others += self._candidates.neighbours(form, with_outputs=False)
            others += self._candidates.other_attributes(form)
        if forms:
            self._add_for_keys([*others, *map(self._plainest, AXES)])
        forms[:] = map(self._doubted_if_partly_read, forms)
        if not forms and self._is_faulty_at_every_rank():
            forms.append(self._guess.failed[0].form)
        elif forms and (matrices := self._faulty_matrices()):
            forms.insert(1, matrices)
        return self._guess

    def _plainest(self, axes: tuple[str, ...]) -> Form:
        plainest = self._candidates.plainest(axes)
        return self._candidates.in_combination(plainest, self._runner.combination)

    def _search(self, start: Form) -> Form | None:
        """Search from `start` for a form that works.

        Host code makes its checks in order, so a change that meets a new rejection is progress, and
        its neighbours are tried next.
        """
        waiting, asked, rejections = deque([start]), set[str](), set[object]()
        self._launched, failed = 0, len(self._guess.failed)
        while waiting and len(asked) < _MOST_ASKED and self._launched < _MOST_LAUNCHED:
            if self._is_stuck:
                break
            if str(form := waiting.popleft()) in asked:
                continue
            asked.add(str(form))
            outcome = self._tried(form, is_first=form is start)
            if isinstance(outcome, Form):
                return outcome
            if isinstance(outcome, Refusal):
                self._guess.refusals += [outcome] if form is start else []
                rejection: object = outcome.places, re.sub(r"[^a-zA-Z]", "", outcome.reason)
            else:
                self._guess.failed += [outcome] if len(self._guess.failed) == failed else []
                rejection = tuple(map(symptom, outcome.findings))
            if rejection not in rejections:
                rejections.add(rejection)
                near = self._candidates.neighbours(form, not self._runner.runtime.has_inference)
                waiting.extendleft(reversed([*near, *self._candidates.last_resorts(form)]))
        return None

    def _tried(self, form: Form, is_first: bool = False) -> Form | Refusal | Trial:
        """Return the form with what its anchors showed, or the refusal or the failing trial."""
        outcome = self._at_anchors(form)
        for length in _OTHER_ANCHORS if is_first and len(form.axes) == 1 else ():
            if not (isinstance(outcome, Form) or self._is_stuck):
                again = self._at_anchors(replace(form, anchor=(length,)))
                is_better = isinstance(again, Form) or isinstance(outcome, Refusal)
                outcome = again if is_better and not isinstance(again, Refusal) else outcome
        return outcome

    def _at_anchors(self, form: Form) -> Form | Refusal | Trial:
        runner, plan = self._runner, self._runner.plan(form, form.anchors[0])
        if len(form.axes) == 1 and isinstance(plan, Plan) and largest(plan) > _MOST_ELEMENTS:
            form = replace(form, anchor=_OTHER_ANCHORS[:1])
        first = form.anchors[0]
        if isinstance(plan := runner.plan(form, first), Plan) and not self._varies(form, plan):
            return Refusal("The lengths of the inputs change neither tiling nor outputs.", ())
        for lengths in form.anchors:
            plan = runner.plan(form, lengths)
            if isinstance(plan, Plan) and largest(plan) > _MOST_ELEMENTS:
                plan = Refusal("An output would be too large.", ())
            if isinstance(plan, Plan) and plan.tiling.workspace > _MOST_WORKSPACE_BYTES:
                plan = Refusal("The workspace would be too large.", ())
            if isinstance(plan, Refusal):
                if lengths == first:
                    return plan
                continue  # A tiling that checks shapes may limit an axis.
            trial = self._launch(form, lengths, plan)
            self._launched += lengths == first
            self._is_stuck = any(each.kind in FINAL_KINDS for each in trial.findings)
            is_clean = all(each.kind not in _MISFITS for each in trial.findings)
            form = trial.form
            if not (is_clean and trial.execution.results) or trial.execution.is_idle:
                findings = sorted(trial.findings, key=lambda each: each.kind not in _MISFITS)
                return replace(trial, findings=findings)
        return form

    def _varies(self, form: Form, plan: Plan) -> bool:
        """Return whether every axis affects the tiling or the outputs, as it must to be tested."""
        lengths, seen = form.anchors[0], (plan.tiling, plan.node.outputs)
        doubled = ((*lengths[:at], 2 * x, *lengths[at + 1 :]) for at, x in enumerate(lengths))
        others = (self._runner.plan(form, each) for each in doubled)
        return all((x.tiling, x.node.outputs) != seen for x in others if isinstance(x, Plan))

    def _launch(self, form: Form, lengths: Lengths, plan: Plan | Finding) -> Trial:
        """Launch a form, and record which inputs the kernel updates and which outputs it skips."""
        if isinstance(plan, Finding):
            return Trial(form, lengths, None, [plan])
        tensors = self._runner.inputs(form, lengths, plan, LONG_PERIOD)
        trial = self._runner.run_on(form, lengths, plan, tensors, tensors)
        done, outputs = trial.execution, {each.name for each in self._runner.definition.outputs}
        changed = {
            name
            for name, given in tensors.items()
            for before, after in zip(given, done.results.get(name, ()), strict=False)
            if before.tobytes() != after.tobytes()
        }
        written = changed | outputs - tensors.keys() - set(done.untouched)
        unused = form.unused.union(done.untouched if written else ())
        excused = [gap for name, gap in done.gaps.items() if name in unused]
        form = replace(form, updated=form.updated | changed - outputs, unused=unused)
        return replace(trial, form=form, findings=[x for x in trial.findings if x not in excused])

    def _tightened(self, form: Form, unseen: bool = False) -> Form:
        """Give each input the smallest shape that works.

        With `unseen`, the tiling must not change.

        A tensor that is too large does a kernel no harm, but it is not how the kernel is used.
        """
        lengths = form.anchors[0]

        def size(pattern: Pattern) -> int:
            return math.prod(form.size(each, lengths) for each in pattern)

        def tiling(of: Form) -> object:
            plan = self._runner.plan(of, lengths)
            return isinstance(plan, Plan) and plan.tiling

        for operand in self._runner.definition.inputs[1:]:
            if (now := form.shapes.get(operand.name)) is None or operand.presence == "dynamic":
                continue
            patterns = [
                x for x in self._candidates.patterns(operand.name, form.axes) if x is not None
            ]
            for pattern in sorted((x for x in patterns if size(x) < size(now)), key=size):
                smaller = reshaped(form, [operand.name], pattern)
                if unseen and tiling(smaller) != tiling(form):
                    continue
                if isinstance(tried := self._tried(smaller), Form):
                    form = tried
                    break
        self._is_stuck = False
        return form

    def _add_for_keys(self, others: list[Form]) -> None:
        """Add the forms that reach further tiling keys, and record those that cannot be swept."""
        forms, most = self._guess.forms, len(self._guess.forms) + _MOST_FOR_KEYS
        keys = {key for form in forms for key in self._keys(form)}
        unswept: dict[int, Form] = {}
        self._launched = 0
        for form in {str(each): each for each in others}.values():
            plan = self._runner.plan(form, form.anchors[0])
            if not isinstance(plan, Plan) or plan.tiling.key in keys:
                continue
            has_budget = len(forms) < most and self._launched < _MOST_LAUNCHED
            if has_budget and isinstance(tried := self._tried(form), Form):
                forms.append(tried)
                keys |= self._keys(tried)
            else:
                unswept.setdefault(plan.tiling.key, form)
        self._guess.unswept = list(unswept.values())

    def _doubted_if_partly_read(self, form: Form) -> Form:
        """Mark an input's shape as a guess if the kernel reads only the start of it."""
        lengths, plan = form.anchors[0], self._runner.plan(form, form.anchors[0])
        if not isinstance(plan, Plan):
            return form
        tensors = self._runner.inputs(form, lengths, plan, LONG_PERIOD)

        def fits(name: str, share: float) -> bool:
            cut = [each.reshape(-1)[: int(share * each.size)] for each in tensors[name]]
            trial = self._runner.run_on(form, lengths, plan, {**tensors, name: cut})
            return all(each.kind != "out-of-bounds" for each in trial.findings)

        for name, given in tensors.items():
            is_matrix = len(given) == 1 and given[0].ndim >= 2 and name in form.shapes
            if is_matrix and fits(name, _MOST_OF_AN_INPUT) and not fits(name, 0):
                return replace(form, guessed=(*form.guessed, f"the shape of {name}"))
        return form

    def _keys(self, form: Form) -> set[int]:
        plans = (self._runner.plan(form, each) for each in form.anchors)
        return {each.tiling.key for each in plans if isinstance(each, Plan)}

    def _is_faulty_at_every_rank(self) -> bool:
        """Return whether the kernel fails alike at several ranks, on shapes that must be valid."""
        failed = self._guess.failed
        if len(failed) < 2 or not all(map(self._has_one_shape, failed)):
            return False
        shared = set.intersection(*({symptom(x) for x in each.findings} for each in failed))
        return any(kind != UNFILLED for kind, _, _ in shared)

    def _faulty_matrices(self) -> Form | None:
        """Return a failing form of matrices, if the operator is elementwise on vectors."""
        vectors, first = self._guess.forms[0], next(iter(self._guess.failed), None)
        if (
            len(vectors.axes) == 1
            and first
            and len(first.lengths) == 2
            and self._has_one_shape(first)
        ):
            return (
                first.form
                if isinstance(agreement_of(self._runner, vectors), SameElements)
                else None
            )
        return None

    def _has_one_shape(self, trial: Trial) -> bool:
        """Return whether all inputs have one shape, which shape inference gives the outputs too."""
        if not (trial.plan and self._runner.runtime.has_inference) or trial.form.unsure:
            return False
        operands = (*trial.plan.node.inputs, *trial.plan.node.outputs)
        return {specs[0].shape for specs in operands if specs} == {trial.lengths}
