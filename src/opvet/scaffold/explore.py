"""Run a draft's tests on the real function, to choose its reference and the cases of each test."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from opvet.findings import Mismatch, UsageError
from opvet.scaffold.cases import with_cases
from opvet.scaffold.draft import Draft, Reference
from opvet.scaffold.function import TestedFunction
from opvet.scaffold.references import calling, formulas, same_named, synonyms
from opvet.scaffold.start import Starts
from opvet.scaffold.trials import Attempt, Crashed, Trials, first_line, is_disagreement

_Outcomes = dict[str, dict[str, BaseException | None]]
"""This maps each test and each of its cases to the exception that it raised, if any."""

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
        """Return a finished draft. `given` has the arguments that the user typed, if any."""
        draft, swept = self._swept(self.with_reference(given))
        trials = Trials(draft, self.attempt)
        outcomes: _Outcomes = {
            "values": {
                name: trials.test("values", name) if draft.reference else None
                for name in draft.cases
            },
            "gradient": {name: trials.test("gradient", name) for name in draft.cases},
            "edges": {"plain": swept},
        }
        return _with_outcomes(draft, outcomes)

    def with_reference(self, given: str) -> Draft:
        """Return a draft with its cases, and with the reference that agrees on the most of them."""
        starts = self._starts(given)
        varied = cache(lambda start: with_cases(starts[start], self.attempt))
        best, best_score, remarks = None, (False, 0), []
        for start, reference in self._candidates(starts):
            error = Trials(replace(starts[start], reference=reference), self.attempt).test("values")
            if error and not is_disagreement(error):
                if self.against:
                    raise UsageError(f"--against {self.against.path} failed: {first_line(error)}")
                continue
            if error and not reference.is_trusted:
                remarks.append(f"{reference.text} disagrees: {first_line(error)}")
                continue
            draft, accepted = self._with_option_names(replace(varied(start), reference=reference))
            # A reference for the whole result beats one for a part, whatever their counts.
            score = not _checks_only_a_part(draft), accepted
            if score > best_score:
                best, best_score = draft, score
            if score == (True, len(varied(0).cases)):
                break
        if not best:
            return self._with_formula(replace(varied(0), reference=None).with_remarks(*remarks))
        if _checks_only_a_part(best):
            remark = "No reference gives the whole result, so only a part is checked."
            return best.with_remarks(remark)
        return best

    def _starts(self, given: str) -> list[Draft]:
        starts = Starts(self.function, self.attempt).drafts(given)
        if not self.is_for_op_test:
            return list(map(self._symmetrised, starts))
        if direct := [start for start in starts if not start.wrapper]:
            return direct
        raise UsageError(f"Give the arguments of {self.function.path} with --args.")

    def _candidates(self, starts: list[Draft]) -> Iterator[tuple[int, Reference]]:
        """Yield possible references, each with the index of the start that it is for."""
        first = starts[0]
        if self.against:
            yield 0, replace(calling(self.against, first), is_trusted=True)
            return
        yield from ((at, start.reference) for at, start in enumerate(starts) if start.reference)
        name = first.names[0]
        for reference in same_named(first, self.is_for_op_test):
            if f"{name}.mT" in first.wrapper:
                reference = replace(reference, text=_symmetric(reference.text, name))
            yield 0, reference

    def _with_option_names(self, draft: Draft) -> tuple[Draft, int]:
        """Find the reference's names for the options, and count the cases that it then accepts."""
        assert draft.reference
        accepted = 0
        for name, example in draft.cases.items():
            reference = draft.reference
            new = [option for option in example.options if option not in reference.renamed]
            renamings = [{}, *({option: x} for option in new[-1:] for x in synonyms(option))]
            for renaming in renamings:
                renamed = {**reference.renamed, **renaming}
                tried = replace(draft, reference=replace(reference, renamed=renamed))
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

    def _swept(self, draft: Draft) -> tuple[Draft, BaseException | None]:
        """Run the sweep, and return the draft with the outcome of its `test_edges`.

        Findings are listed as known if the sweep then passes, so that the rest can still fail.
        """
        error = Trials(draft, self.attempt).test("edges")
        if isinstance(error, Mismatch):
            known = {finding.name: first_line(finding.message) for finding in error.findings}
            if not Trials(replace(draft, known=known), self.attempt).test("edges"):
                return replace(draft, known=known), None
        return draft, error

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


def _with_outcomes(draft: Draft, outcomes: _Outcomes) -> Draft:
    """Keep a case that passes, disagrees or crashes, and leave out one that cannot be judged."""
    chosen: dict[str, list[str]] = {test: [] for test in outcomes}
    failing: dict[str, dict[str, str]] = {test: {} for test in outcomes}
    fatal: dict[str, dict[str, str]] = {test: {} for test in outcomes}
    left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
    for test, errors in outcomes.items():
        for name, error in errors.items():
            if isinstance(error, Crashed):
                fatal[test][name] = first_line(error)
            elif is_disagreement(error):
                failing[test][name] = first_line(error)
            elif error:
                left_out[test, first_line(error)].append(name)
                continue
            chosen[test].append(name)
    remarks = [
        f"test_{test} leaves out {', '.join(names)}: {reason}"
        for (test, reason), names in left_out.items()
    ]
    if not (draft.reference or chosen["gradient"] or chosen["edges"]):
        raise UsageError(
            f"{draft.function.path} runs, but has no known reference and no gradient that can "
            f"be checked, so a test of it would prove nothing. Give --against.\n  {remarks[0]}"
        )
    if failing["edges"]:
        remarks.append("While test_edges is expected to fail, it shows no other fault.")
    return replace(draft, chosen=chosen, failing=failing, fatal=fatal).with_remarks(*remarks)


def _symmetric(call: str, name: str) -> str:
    return re.sub(rf"\({name}(?=[,)])", f"(({name} + {name}.mT) / 2", call, count=1)


def _checks_only_a_part(draft: Draft) -> bool:
    """Tell whether the wrapper picks from the call's result, as `sort(x).values` does."""
    if not draft.wrapper:
        return False
    return not isinstance(ast.parse(draft.wrapper, mode="eval").body, ast.Call)
