"""Run a draft's tests on the real function, to choose its reference and the cases of each test."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opvet.findings import Mismatch, UsageError
from opvet.scaffold.cases import with_cases
from opvet.scaffold.draft import Draft, Reference
from opvet.scaffold.function import TestedFunction
from opvet.scaffold.references import calling, formulas, same_named, synonyms
from opvet.scaffold.start import Starts
from opvet.scaffold.trials import Attempt, Crashed, Trials, first_line, is_disagreement

_TESTS = ("values", "gradient", "edges")
# A docstring says what its function takes within about this many characters.
_SUMMARY_CHARACTERS = 400


@dataclass(frozen=True)
class Explorer:
    function: TestedFunction
    attempt: Attempt
    against: TestedFunction | None = None
    is_for_op_test: bool = False
    """An `OpTest` must call the function directly, and take its expected values from NumPy."""

    def draft(self, given: str) -> Draft:
        draft = self._with_known(self.with_reference(given))
        trials = Trials(draft, self.attempt)
        chosen: dict[str, list[str]] = {test: [] for test in _TESTS}
        failing: dict[str, dict[str, str]] = {test: {} for test in _TESTS}
        left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        has_crashed = False
        for test in _TESTS:
            for name in ["plain"] if test == "edges" else draft.cases:
                is_skipped = test == "values" and not draft.reference
                error = None if is_skipped else trials.test(test, name)
                has_crashed |= isinstance(error, Crashed)
                if is_disagreement(error):
                    failing[test][name] = first_line(error)
                elif error:
                    left_out[test, first_line(error)].append(name)
                    continue
                chosen[test].append(name)
        remarks = [
            f"test_{test} leaves out {', '.join(names)}: {reason}"
            for (test, reason), names in left_out.items()
        ]
        if not (draft.reference or chosen["gradient"] or chosen["edges"] or has_crashed):
            raise UsageError(
                f"{self.function.path} runs, but has no known reference and no gradient that can "
                f"be checked, so a test of it would prove nothing. Give --against.\n  {remarks[0]}"
            )
        if failing["edges"]:
            remarks.append("While test_edges is expected to fail, it shows no other fault.")
        return replace(draft, chosen=chosen, failing=failing).with_remarks(*remarks)

    def with_reference(self, given: str) -> Draft:
        """Return a draft with its cases, and with the reference that agrees on the most of them."""
        starts = Starts(self.function, self.attempt).drafts(given)
        if self.is_for_op_test:
            starts = [each for each in starts if not each.wrapper]
        else:
            starts = list(map(self._symmetrised, starts))
        if not starts:
            raise UsageError(f"Give the arguments of {self.function.path} with --args.")
        drafts = {id(starts[0]): with_cases(starts[0], self.attempt)}
        bare, best, most = replace(drafts[id(starts[0])], reference=None), None, (False, 0)
        disagreements = []
        for start, reference in self._candidates(starts):
            if error := Trials(replace(start, reference=reference), self.attempt).test("values"):
                if is_disagreement(error) and not reference.is_trusted:
                    disagreements.append(f"{reference.text} disagrees: {first_line(error)}")
                if self.against and not is_disagreement(error):
                    raise UsageError(f"--against {self.against.path} failed: {first_line(error)}")
                if not (reference.is_trusted and is_disagreement(error)):
                    continue
            if id(start) not in drafts:
                drafts[id(start)] = with_cases(start, self.attempt)
            draft, accepted = self._with_option_names(
                replace(drafts[id(start)], reference=reference)
            )
            # A reference for the whole result beats one for a part, whatever their counts.
            if (score := (not _checks_only_a_part(draft), accepted)) > most:
                best, most = draft, score
            if score == (True, len(bare.cases)):
                break
        if best and _checks_only_a_part(best):
            return best.with_remarks(
                "No reference gives the whole result, so only a part is checked."
            )
        return best or self._with_formula(bare.with_remarks(*disagreements))

    def _candidates(self, starts: list[Draft]) -> Iterator[tuple[Draft, Reference]]:
        """Yield possible references. NumPy's come first, since others need another framework."""
        first = starts[0]
        if self.against:
            yield first, replace(calling(self.against, first), is_trusted=True)
            return
        yield from ((each, each.reference) for each in starts if each.reference)
        for reference in same_named(first, self.is_for_op_test):
            yield first, replace(reference, text=self._symmetric_text(first, reference.text))

    def _with_option_names(self, draft: Draft) -> tuple[Draft, int]:
        """Find the reference's names for the options, and count the cases that it then accepts."""
        assert draft.reference
        accepted = 0
        for name, example in draft.cases.items():
            reference = draft.reference
            new = [each for each in example.options if each not in reference.renamed]
            renamings = [{}, *({option: x} for option in new[-1:] for x in synonyms(option))]
            for renaming in renamings:
                taught = replace(reference, renamed={**reference.renamed, **renaming})
                tried = replace(draft, reference=taught)
                error = Trials(tried, self.attempt).test("values", name)
                if not error or is_disagreement(error):
                    draft = tried
                    if not error or reference.is_trusted:
                        accepted += 1
                    break
        return draft, accepted

    def _with_formula(self, draft: Draft) -> Draft:
        """Try the catalogue's references of any name. Such a guess must pass the sweep too."""
        if self.function.is_module:
            return draft
        for formula in formulas(draft.names):
            trials = Trials(replace(draft, reference=Reference(formula)), self.attempt)
            if not (trials.test("values") or trials.test("edges")):
                remark = (
                    "The reference was chosen because it agrees. Check that it is the right one."
                )
                return trials.draft.with_remarks(remark)
        return draft

    def _with_known(self, draft: Draft) -> Draft:
        """List the sweep's findings as known, so that the rest of the sweep can still fail."""
        if not isinstance(error := Trials(draft, self.attempt).test("edges"), Mismatch):
            return draft
        knowing = replace(draft, known={x.name: first_line(x.message) for x in error.findings})
        return draft if Trials(knowing, self.attempt).test("edges") else knowing

    def _symmetrised(self, draft: Draft) -> Draft:
        """Symmetrise the input of a function whose gradient holds only for symmetric steps."""
        documented = (self.function.value.__doc__ or "")[:_SUMMARY_CHARACTERS]
        if self.function.is_module or not re.search("symmetric|hermitian", documented, re.I):
            return draft
        call = f"{self.function.path}({', '.join(draft.names)}, **options)"
        changed = replace(draft, wrapper=_symmetric(draft.wrapper or call, draft.names[0]))
        if reference := draft.reference:
            text = _symmetric(reference.text, draft.names[0])
            changed = replace(changed, reference=replace(reference, text=text))
        before, after = (Trials(each, self.attempt).test("gradient") for each in (draft, changed))
        return changed if before and not after else draft

    @staticmethod
    def _symmetric_text(draft: Draft, text: str) -> str:
        first = draft.names[0]
        return _symmetric(text, first) if f"{first}.mT" in draft.wrapper else text


def _symmetric(call: str, name: str) -> str:
    return re.sub(rf"\({name}(?=[,)])", f"(({name} + {name}.mT) / 2", call, count=1)


def _checks_only_a_part(draft: Draft) -> bool:
    return bool(draft.wrapper) and not isinstance(
        ast.parse(draft.wrapper, mode="eval").body, ast.Call
    )
