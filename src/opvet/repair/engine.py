"""Repair one test file: try each case's repairs until one holds, strengthen it, and score it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from opvet.findings import Mismatch
from opvet.repair.bench import LEAST_SCORE, Audit, Bench, Result, audit, kills
from opvet.repair.by_data_files import strict_comparison
from opvet.repair.cpp_edits import Sources
from opvet.repair.data_edits import VARIATIONS, WIDENINGS
from opvet.repair.evidence import Evidence, Repair, Unrepairable
from opvet.repair.patch import Edit
from opvet.repair.proposals import changed_data, repairs
from opvet.repair.reference import OperatorParts

_CONSTANT = (
    "Its data script makes constant inputs, and the test fails with random ones, so they are left "
    "as they were. Does the script compute its expected values from them?"
)
_SHARED = (
    "It shares its launch or its script with cases that need another repair. Give each its own, "
    "or name this case alone, as FILE::CASE."
)


@dataclass
class Outcome:
    before: Result
    form: str = ""
    """The way in which the case is unchecked. It is empty if the case needs no repair."""
    repair: Repair | None = None
    after: Result | None = None
    audit: Audit | None = None
    killed_before: int = 0
    why_not: str = ""


class FileRepair:
    def __init__(self, bench: Bench, operator: OperatorParts) -> None:
        self._bench, self._operator = bench, operator
        results = {case: bench.as_it_is(case) for case in bench.original.all_cases}
        self._outcomes = {case: Outcome(result) for case, result in results.items()}
        sources = Sources()
        self._evidence = {
            case: Evidence(case, results[case], sources, results)
            for case in bench.original.cases
            if _wants_repair(results[case])
        }
        self._last_run: tuple[frozenset[Edit], dict[str, Result]] = frozenset(), {}

    def outcomes(self) -> dict[str, Outcome]:
        for case, evidence in self._evidence.items():
            self._outcomes[case].form = evidence.diagnosis.form
        self._choose_repairs()
        if self._repairs:
            self._vary_data()
            self._score()
        return self._outcomes

    @property
    def _repairs(self) -> dict[str, Repair]:
        return {case: each.repair for case, each in self._outcomes.items() if each.repair}

    def _choose_repairs(self) -> None:
        """Try the next repair of all cases together, since each round costs a build."""
        waiting = {case: repairs(x, self._operator) for case, x in self._evidence.items()}
        while batch := self._next_batch(waiting):
            clashing = _clashing({**self._repairs, **batch})
            results = self._try({case: x for case, x in batch.items() if case not in clashing})
            for case, repair in batch.items():
                outcome = self._outcomes[case]
                if case in results and _holds(repair, results[case]):
                    outcome.repair, outcome.after = repair, results[case]
                    del waiting[case]
                else:
                    outcome.why_not = (
                        _refusal(repair, results[case]) if case in results else _SHARED
                    )

    def _next_batch(self, waiting: dict[str, Iterator[Repair]]) -> dict[str, Repair]:
        batch = {}
        for case in list(waiting):
            try:
                batch[case] = next(waiting[case])
            except Unrepairable as why:
                outcome = self._outcomes[case]
                outcome.why_not = "\n  ".join(filter(None, [outcome.why_not, str(why)]))
                del waiting[case]
        return batch

    def _try(self, batch: Mapping[str, Repair]) -> dict[str, Result]:
        """Run a batch of repairs, one by one if together they do not compile."""
        results = self._run({**self._repairs, **batch}, batch)
        if len(batch) > 1 and any(each.tracer.program.problem for each in results.values()):
            return {case: self._try({case: repair})[case] for case, repair in batch.items()}
        return results

    def _vary_data(self) -> None:
        for change in VARIATIONS:
            more = {case: changed_data(self._evidence[case], change) for case in self._passing()}
            if not any(more.values()) or self._add(more, "varies its data"):
                return
        for case in filter(more.get, more):
            repair = self._repairs[case]
            self._outcomes[case].repair = replace(repair, remarks=(*repair.remarks, _CONSTANT))

    def _score(self) -> None:
        if upset := self._upset(self._repairs):
            for case in self._repairs:
                why = f"With all the repairs of its file, {upset[0]} would get another verdict."
                self._outcomes[case] = replace(self._outcomes[case], repair=None, why_not=why)
            return
        self._audit(self._passing())
        self._compare_strictly(self._passing())
        self._widen_data()
        for case in self._passing():
            outcome = self._outcomes[case]
            assert outcome.audit
            outcome.killed_before = kills(outcome.before, outcome.audit.killed)

    def _compare_strictly(self, cases: Collection[str]) -> None:
        """Add a direct comparison of a script's files wherever that kills more mutants."""
        more = {case: self._stricter(case) for case in cases}
        clashing = _clashing({case: Repair(tuple(x), "") for case, x in more.items()})
        more = {case: edits for case, edits in more.items() if edits and case not in clashing}
        unsharpened = {case: replace(self._outcomes[case]) for case in more}
        if more and self._add(more, "compares its files more strictly"):
            self._audit(more)
            for case, earlier in unsharpened.items():  # An assertion that kills nothing is noise.
                if earlier.audit == self._outcomes[case].audit:
                    self._outcomes[case] = earlier

    def _widen_data(self) -> None:
        """Widen the inputs if a weak case gains by that, and no case becomes weak or weaker."""
        for change in WIDENINGS:
            before = self._shares()
            weak = [case for case, share in before.items() if share < LEAST_SCORE]
            more = {case: changed_data(self._evidence[case], change) for case in weak}
            earlier = {case: replace(each) for case, each in self._outcomes.items()}
            if not (any(more.values()) and self._add(more, "widens its data")):
                continue
            scripts = {edit.path for edits in more.values() for edit in edits}
            changed = [case for case in before if scripts & self._evidence[case].scripts]
            for case in changed:  # A mutant that the earlier data killed may survive the new data.
                self._outcomes[case].audit = None
            self._audit(changed)
            now = self._shares()
            is_harmed = any(now[case] < min(share, LEAST_SCORE) for case, share in before.items())
            if is_harmed or not any(now[case] > before[case] for case in weak):
                self._outcomes = earlier
            else:
                self._compare_strictly(changed)

    def _shares(self) -> dict[str, float]:
        return {case: each.audit.share for case, each in self._outcomes.items() if each.audit}

    def _audit(self, cases: Collection[str]) -> None:
        for case, result in self._run(self._repairs, cases).items():
            outcome = self._outcomes[case]
            outcome.after, outcome.audit = result, audit(result, outcome.audit)

    def _stricter(self, case: str) -> list[Edit]:
        """Return the edits of a direct comparison, if mutants survive the case's compare script."""
        outcome, evidence = self._outcomes[case], self._evidence[case]
        assert outcome.audit and outcome.after and outcome.repair
        if outcome.audit.survivors and evidence.diagnosis.comparisons:
            with suppress(Unrepairable):
                patched = replace(evidence, result=outcome.after).diagnosis.comparisons
                edits = strict_comparison(evidence, outcome.after.trace, patched)
                return [] if set(edits) <= set(outcome.repair.edits) else edits
        return []

    def _add(self, more: Mapping[str, list[Edit]], summary: str) -> bool:
        """Add these edits unless they change the verdict on any case, and return whether they did
        not.
        """
        wider = {
            case: replace(x, edits=(*x.edits, *more[case]), summary=f"{x.summary}; {summary}")
            for case, x in self._repairs.items()
            if more.get(case)
        }
        if self._upset({**self._repairs, **wider}):
            return False
        for case, repair in wider.items():
            self._outcomes[case].repair = repair
        return True

    def _upset(self, chosen: Mapping[str, Repair]) -> list[str]:
        """Return the passing or repaired cases whose verdict these repairs would change."""
        settled = {case: each.after or each.before for case, each in self._outcomes.items()}
        watched = [case for case, each in settled.items() if case in chosen or not each.verdict]
        results = self._run(chosen, watched)
        return [x for x in watched if type(results[x].verdict) is not type(settled[x].verdict)]

    def _passing(self) -> list[str]:
        outcomes = self._outcomes.items()
        return [case for case, x in outcomes if x.repair and x.after and not x.after.verdict]

    def _run(self, chosen: Mapping[str, Repair], cases: Collection[str]) -> dict[str, Result]:
        """Run the cases with these repairs, reusing the results of the last run with the same
        edits.
        """
        edits = frozenset(edit for each in chosen.values() for edit in each.edits)
        known = self._last_run[1] if edits == self._last_run[0] else {}
        if missing := [case for case in cases if case not in known]:
            known |= self._bench.with_edits(edits, missing)
            self._last_run = edits, known
        return {case: known[case] for case in cases}


def _wants_repair(result: Result) -> bool:
    """Return whether a case passes on any output, or ignores a script that rejects the output."""
    trace = result.tracer.traces.get("")
    if not trace or trace.run.findings or not trace.launches:
        return False
    if result.kinds == {"assertion"}:
        return True
    corrupted = result.tracer.traces.get("corrupt")
    return "unchecked" in result.kinds and corrupted is not None and not corrupted.run.findings


def _holds(repair: Repair, result: Result) -> bool:
    """Return whether a repaired case passes, or fails for a fault that the repair can vouch for.

    It must then fail on a corrupted output too, or the repair may have inverted a script's verdict.
    """
    if result.verdict is None:
        return repair.checks_values
    if not (repair.fault and isinstance(result.verdict, Mismatch) and result.tracer.traces):
        return False
    if result.tracer.program.built.inferred:  # Types that opvet chose may be to blame.
        return False
    if not result.trace.run.findings:
        return False
    return not repair.checks_values or bool(result.tracer.run("corrupt").run.findings)


def _refusal(repair: Repair, result: Result) -> str:
    if "unchecked" in result.kinds:
        return f"It would still be unchecked after a repair that {repair.summary}."
    said = "".join(f"\n  | {line[:200]}" for line in str(result.verdict).splitlines()[:4])
    return f"A repair that {repair.summary} makes it fail, which need not be a fault:{said}"


def _clashing(chosen: Mapping[str, Repair]) -> set[str]:
    """Return the cases that would put different text in the same place."""
    texts = defaultdict[tuple[str, int, int], dict[str, frozenset[str]]](dict)
    for case, repair in chosen.items():
        for edit in repair.edits:
            place = texts[edit.path, edit.start, edit.end]
            place[case] = place.get(case, frozenset()) | {edit.text}
    return {case for place in texts.values() if len(set(place.values())) > 1 for case in place}
