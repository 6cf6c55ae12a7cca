"""List the cases of `opvet kernel --fix`. The verdict on each is the verdict on its repair."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path

from opvet.ascend.direct.layout import find_samples
from opvet.ascend.running import BuiltTest, KernelOptions, KernelProgram, build_tests
from opvet.audit.score import Score
from opvet.files import is_stream, replace_file, require_replaceable, shown
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError, Verdict
from opvet.process.cleanup import scratch_folder
from opvet.repair.bench import LEAST_SCORE, Bench
from opvet.repair.engine import FileRepair, Outcome
from opvet.repair.evidence import operator_folder
from opvet.repair.patch import Edit, base_folder, is_patch, patch_of
from opvet.repair.reference import OperatorParts
from opvet.suite import Case, Notes, Share, Suite, Table, Task

_SHOWN_SURVIVORS, _SHOWN_LINES = 3, 4
_NO_GTEST = (
    "--fix repairs gtest files, and not programs with kernel<<<...>>>. Run it without --fix, and "
    "follow the advice if it is unchecked."
)
_COMPLAINT = re.compile(r"(?im)^.*(?:fail|error|mismatch|index|expected).*$")


@dataclass
class Repairs(Suite):
    request: KernelOptions
    patch: str
    reference: str | None = None
    built: list[BuiltTest] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)
    """The programs that launch their own kernels, which cannot be repaired."""
    share: Share = field(default_factory=Share)

    def __post_init__(self) -> None:
        self._running, self._open = ExitStack(), ExitStack()
        self._current: tuple[KernelProgram, Bench, dict[str, Outcome]] | None = None

    def local_option(self) -> str:
        return "--fix"

    def prepare(self) -> None:
        require_replaceable(Path(self.patch), "--fix", is_patch)
        samples, paths = find_samples(self.request)
        self.programs = [shown(each.files[0]) for each in samples]
        self.request = replace(self.request, paths=paths)
        self.built = build_tests(self.request, self.share) if paths else []
        tests = [Path(each.file) for each in self.built if not each.skipped]
        if self.reference and len(set(map(operator_folder, tests))) > 1:
            raise UsageError("--ref is for one operator. Name the others' in opvet.toml.")
        for test in tests:
            OperatorParts(test, self.request, self.reference, self._open).require_named_reference()

    def tasks(self) -> Iterator[Task]:
        for name in self.programs:
            yield Task.failing(name, Inconclusive(Finding("unsupported", _NO_GTEST)))
        for built in self.built:
            program = KernelProgram(self.request, built, self._running)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            for case in program.cases:
                yield Task(f"{program.name}::{case}", partial(self._report, program, case))

    def close(self) -> None:
        with self._running:
            self._open.close()

    def conclude(self, cases: Sequence[Case]) -> bool:
        """Write the patch. If there is none, remove an earlier one so that it cannot mislead."""
        edits = [Edit(*edit) for case in cases for edit in case.details.get("edits", ())]
        path = Path(self.patch)
        if edits:
            replace_file(path, patch_of(edits, base := base_folder(edits)))
            place = [] if base == Path.cwd() else ["-C", shown(base)]
            named = str(path.absolute() if place else path)
            print(f"To apply the patch, run: {shlex.join(['git', *place, 'apply', named])}")
        else:
            if path.is_file() and not is_stream(path):
                path.unlink()
            print("Nothing was repaired, so there is no patch.")
        return super().conclude(cases)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        rows = [_row(case) for case in cases if "form" in case.details]
        columns = ["Case", "Before", "After", "The patched test"]
        return [Table("Repairs", columns, rows)] if rows else []

    def _report(self, program: KernelProgram, case: str, notes: Notes) -> None:
        """Give a case's verdict. All cases of a file are repaired when the first is asked for."""
        if not (self._current and self._current[0] is program):
            self._open.close()
            folder = self._open.enter_context(scratch_folder())
            bench = Bench(self.request, program, self._running, folder)
            operator = OperatorParts(
                Path(program.built.file), self.request, self.reference, self._open
            )
            self._current = program, bench, FileRepair(bench, operator).outcomes()
        _, bench, outcomes = self._current
        try:
            _judge(case, outcomes[case], notes)
        except Verdict as verdict:
            raise type(verdict)(*map(bench.mirror.as_the_users, verdict.findings)) from None


def _judge(case: str, outcome: Outcome, notes: Notes) -> None:
    repair, after, audit = outcome.repair, outcome.after, outcome.audit
    if not outcome.form:
        if outcome.before.verdict:
            raise outcome.before.verdict
        return
    notes.details["form"] = outcome.form
    if not (repair and after):
        earlier = outcome.before.verdict
        kept = earlier.findings if isinstance(earlier, Mismatch) else []
        why = Finding("unchecked", f"The test cannot be repaired.\n  {outcome.why_not}")
        raise Mismatch(*kept, why) if kept else Inconclusive(why)
    notes.details.update(repair=repair.summary, edits=sorted(map(astuple, set(repair.edits))))
    notes.findings.extend(Finding("note", f"{case}: {each}") for each in repair.remarks)
    if isinstance(after.verdict, Verdict):
        hidden = (
            f"The repaired test fails. That is a fault which the old test hid.\n  {repair.fault}"
        )
        if any(each.status for each in after.trace.commands):
            said = _COMPLAINT.findall(after.trace.run.output)[:_SHOWN_LINES]
            hidden += "".join(f"\n  | {line[:200]}" for line in said)
        raise Mismatch(Finding("assertion", hidden), *after.verdict.findings)
    assert audit
    score = Score(len(audit.killed), len(audit.killed) + len(audit.survivors))
    notes.details.update(before=outcome.killed_before, after=score.killed, mutants=score.mutants)
    notes.details["survivors"] = list(audit.survivors)
    listed = [f"\n  {name}: {advice}" for name, advice in audit.survivors.items()]
    survivors = "".join(listed[:_SHOWN_SURVIVORS])
    if len(listed) > _SHOWN_SURVIVORS:
        survivors += "\n  ..."
    ignored = ", ".join(audit.ignored_outputs)
    if gap := repair.gap or (ignored and f"Nothing compares {ignored}. Add its expected values."):
        raise Inconclusive(Finding("unchecked", f"The test is repaired in part.\n  {gap}"))
    if not score.mutants:
        why_not = "The repaired test passes, but its kernel writes nothing, so it has no score."
        raise Inconclusive(Finding("unchecked", why_not))
    if score.share < LEAST_SCORE:
        message = f"The repaired test scores below {LEAST_SCORE:.0%}. These survive:{survivors}"
        raise Inconclusive(Finding("survived", message))
    if survivors:
        notes.findings.append(Finding("note", f"These mutants survive a repaired test:{survivors}"))


def _row(case: Case) -> list[str]:
    details = case.details
    if details.get("mutants"):
        cells = (Score(details[each], details["mutants"]).cells() for each in ("before", "after"))
        scores = [f"{share} ({count})" for count, share in cells]
    else:
        scores = ["-", "fails" if "repair" in details else "-"]
    return [case.id.rpartition("/")[2], *scores, details.get("repair", "is not patched")]
