"""Choose the forms in which an operator is swept, and give the verdict on each combination."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opvet.ascend.host import Definition
from opvet.ascend.runtime import Runtime, numpy_dtype
from opvet.ascend.sweep.advice import unguessable, unstated, unswept, values_unchecked
from opvet.ascend.sweep.candidates import Candidates
from opvet.ascend.sweep.combination import CombinationSweep
from opvet.ascend.sweep.faults import CERTAIN_KINDS
from opvet.ascend.sweep.forms import Form, OperatorSettings, stated_forms
from opvet.ascend.sweep.guessing import Guess, Guesser
from opvet.ascend.sweep.lengths import BRIEF, THOROUGH
from opvet.ascend.sweep.reference import OperatorReference, Rejected, golden_of, named_reference
from opvet.ascend.sweep.trials import TrialRunner
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.suite import Notes

# If no form works in one combination, the kernel may be at fault there, so a second is tried.
_MOST_GUESSES = 2


def combinations_of(definition: Definition) -> dict[str, int]:
    """Name each distinct combination of dtypes, and map it to its position in the definition."""
    operands = definition.inputs + definition.outputs
    distinct: dict[tuple[str, ...], int] = {}
    formats = [{x.formats[at] for x in operands} for at in range(definition.combinations)]
    # Where only formats differ, the plainest is taken.
    for at in sorted(range(definition.combinations), key=lambda at: formats[at] != {"ND"}):
        distinct.setdefault(tuple(each.dtypes[at] for each in operands), at)
    brief = ["-".join(dict.fromkeys(dtypes)) for dtypes in distinct]
    names = [
        x if brief.count(x) == 1 else "-".join(y) for x, y in zip(brief, distinct, strict=True)
    ]
    return dict(sorted(zip(names, distinct.values(), strict=True), key=lambda item: item[1]))


class OperatorSweep:
    """The sweep of one operator. The path of the reference in `settings` is relative to `home`."""

    def __init__(
        self, folder: Path, runtime: Runtime, settings: OperatorSettings, home: Path
    ) -> None:
        self._folder, self._runtime, self._settings = folder, runtime, settings
        self._definition = definition = runtime.definition
        self._stated = stated_forms(definition, settings)
        self._candidates = Candidates(definition, settings, runtime.host.compared_words)
        self._named = named_reference(settings.reference, home) if settings.reference else None
        declared = combinations_of(definition).values()
        self._usable = [at for at in declared if not _lacking(definition, at)]

    def run(self, combination: int, notes: Notes) -> None:
        """Sweep one combination, and raise its verdict unless it passes."""
        if not self._definition.combinations:
            raise Inconclusive(Finding("unsupported", "The operator has no tensor to sweep."))
        if lacking := _lacking(self._definition, combination):
            raise Inconclusive(Finding("unsupported", f"A sweep cannot make tensors of {lacking}."))
        # Tilings depend on the size of an element, so dtypes of equal sizes tile much alike.
        first = next(at for at in self._usable if self._sizes(at) == self._sizes(combination))
        sweep = CombinationSweep(TrialRunner(self._runtime, combination), notes)
        if not self._stated:
            sweep.note_keys(self._in_combination(self._guess.unswept, combination))
        if forms := self._stated or self._in_combination(self._guess.forms, combination):
            reference, trouble = self._reference
            sweep.run(forms, reference, THOROUGH if combination == first else BRIEF)
            sweep.faults.doubts += [
                *trouble,
                *unstated(self._definition, self._folder.name, self._settings, forms),
            ]
        else:
            self._explain(sweep)
        sweep.report(self._runtime.host.template_keys)
        if sweep.faults.faults:
            notes.findings.extend(replace(each, kind="note") for each in sweep.faults.doubts)
            raise Mismatch(*sweep.faults.faults)
        if doubts := sweep.faults.doubts or self._omissions(sweep):
            raise Inconclusive(*doubts)

    def _omissions(self, sweep: CombinationSweep) -> list[Finding]:
        """Return a finding for each part of the kernel that a sweep without faults left out."""
        name, found = self._folder.name, []
        if sweep.unswept_keys:
            found.append(unswept(name, sweep.unswept_keys))
        # With an empty reference, the user has asked for no more than the rules.
        if sweep.unchecked_keys and self._settings.reference != "":
            found.append(values_unchecked(sweep.unchecked_keys))
        return found

    def _sizes(self, combination: int) -> list[int]:
        operands = self._definition.inputs[:1] + self._definition.outputs[:1]
        dtypes = (numpy_dtype(each.dtypes[combination]) for each in operands)
        return [each.itemsize for each in dtypes if each]

    @cached_property
    def _reference(self) -> tuple[OperatorReference | None, list[Finding]]:
        if self._settings.reference is not None:
            return self._named, []
        try:
            return golden_of(self._folder), []
        except Rejected as why:
            message = (
                f"The operator's golden.py cannot be used: {why}\n  Mend that, name another "
                f'reference with --ref, or do without one by --ref "".'
            )
            return None, [Finding("unchecked", message)]

    @cached_property
    def _guess(self) -> Guess:
        """The guessed forms.

        They are sought in float32 if possible, where kernels are best tested.
        """
        first = (*self._definition.inputs, *self._definition.outputs)[0].dtypes
        by_dtype = {first[at]: at for at in reversed(self._usable)}
        liked = sorted(
            by_dtype.values(), key=lambda x: (first[x] != "float32", first[x] != "float16", x)
        )
        for at in liked[:_MOST_GUESSES]:
            guess = Guesser(TrialRunner(self._runtime, at), self._candidates).guess()
            if guess.forms:
                break
        return guess

    def _in_combination(self, forms: list[Form], combination: int) -> list[Form]:
        return [self._candidates.in_combination(form, combination) for form in forms]

    def _explain(self, sweep: CombinationSweep) -> None:
        """Report that no form was found, and any fault that no choice of shapes could explain."""
        guess, faults = self._guess, sweep.faults
        if guess.failed:
            first = guess.failed[0]
            form = self._candidates.in_combination(first.form, sweep.runner.combination)
            if trial := sweep.runner.run(form, first.lengths):
                # At shapes that it is not meant for, a kernel may not set its queues up.
                kinds = set(CERTAIN_KINDS) - {"queue"}
                certain = [each for each in trial.findings if each.kind in kinds]
                faults.add(replace(trial, findings=certain))
                if certain and not trial.execution.steps:
                    return  # The kernel does not build, or cannot end, whatever the shapes.
        faults.doubts.append(unguessable(self._runtime, self._folder.name, guess))


def _lacking(definition: Definition, combination: int) -> str:
    """Return a dtype of the combination that NumPy cannot hold, if there is one."""
    dtypes = (each.dtypes[combination] for each in definition.inputs + definition.outputs)
    return next((each for each in dtypes if not numpy_dtype(each)), "")
