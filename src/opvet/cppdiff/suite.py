"""The suite behind `opvet diff`."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from opvet.cppdiff import backends as known
from opvet.cppdiff.baseline import Saved, check_destination, read_baseline, save_baseline
from opvet.cppdiff.differences import Side
from opvet.cppdiff.host import close_hosts
from opvet.cppdiff.observation import Observation
from opvet.cppdiff.plan import FilePlan, Written, plan_files
from opvet.cppdiff.runner import Runner
from opvet.cppdiff.sources import find_sources
from opvet.cppdiff.table import compatibility, evidence
from opvet.cppdiff.verdict import Comparison, judge, problem_text
from opvet.files import shown
from opvet.findings import Finding, Inconclusive, UsageError
from opvet.suite import Case, Notes, Share, Suite, Table, Task
from opvet.toolchain.cache import digest


@dataclass
class DiffSuite(Suite):
    paths: list[str]
    names: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    timeout: float = 30
    baseline: str = ""
    save: str = ""
    files: list[FilePlan] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    inbox: str = ""
    """Where the workers leave results that are to be saved."""
    share: Share = field(default_factory=Share)

    def local_option(self) -> str:
        return "--save" if self.save else ""

    def prepare(self) -> None:
        settings = known.load_settings()
        sources = find_sources(
            self.paths, [*self.include, *map(known.in_project, settings.include)]
        )
        sources = self.share.of(sources, lambda source: Path(source.path).name)
        names = self.names or known.default_names(settings)
        if self.baseline:
            read_baseline(Path(self.baseline))
        if (self.baseline or self.save) and not self.names:
            names = [each for each in names if known.is_present(each, settings)] or names
        backends = [known.find_backend(name, settings, self.flags) for name in dict.fromkeys(names)]
        if len(backends) < 2 and not (self.baseline or self.save):
            raise UsageError(
                f"There is nothing to compare {names[0]} with. "
                "Name a second back end, or give --baseline or --save."
            )
        if self.save:
            check_destination(Path(self.save))
            self.inbox = tempfile.mkdtemp(prefix="opvet-")
            atexit.register(shutil.rmtree, self.inbox, ignore_errors=True)
        self.versions = {backend.name: backend.version for backend in backends}
        try:
            self.files = plan_files(sources, backends, self.timeout) if sources else []
        except BaseException:
            close_hosts()
            raise

    def tasks(self) -> Iterator[Task]:
        for plan in self.files:
            runner = Runner(plan, self.timeout, first_run=2 * bool(self.baseline))
            for case in plan.cases:
                yield Task(f"{shown(plan.path)}::{case}", partial(self._check, plan, runner, case))

    def close(self) -> None:
        close_hosts()

    def conclude(self, cases: Sequence[Case]) -> bool:
        close_hosts()
        if self.save:
            paths = Path(self.inbox).iterdir()
            saved = (msgspec.msgpack.decode(path.read_bytes(), type=Saved) for path in paths)
            save_baseline(Path(self.save), self.versions, saved)
        return super().conclude(cases)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        return compatibility(cases)

    def _check(self, plan: FilePlan, runner: Runner, case: str, notes: Notes) -> None:
        written, live = plan.cases[case], runner.run(case)
        best = max(live, key=lambda side: (side.seen.finished, not side.seen.unsupported))
        for side in live if self.save else [best]:
            runner.name_apis(case, side)
        if self.save:
            runner.find_unstable(case, live)
            self._keep(plan, case, live)
        pairs = self._pairs(written, live)
        comparisons = [Comparison(*pair) for pair in pairs]
        if not self.save:
            doubted = [side for x in comparisons if x.found for side in (x.expected, x.actual)]
            runner.find_unstable(case, [x for x in live if any(x is each for each in doubted)])
        self._leave_notes(plan, case, comparisons, notes)
        saved = [side for pair in pairs for side in pair if not any(side is x for x in live)]
        judge(written, [*{id(side): side for side in saved}.values(), *live], comparisons)

    def _pairs(self, written: Written, live: list[Side]) -> list[tuple[Side, Side]]:
        """The first library is the reference; a baseline stands in for those that are not here."""
        if not self.baseline:
            return [(live[0], each) for each in live[1:]]
        order, cases = self._saved
        results = cases.get(written.fingerprint, {})
        names = [name for name in order if name not in self.versions] or order
        if lacking := [name for name in names if name not in results]:
            message = (
                f"{self.baseline} has no result on {lacking[0]} for this case as it is now "
                "written. Save the baseline again."
            )
            raise Inconclusive(Finding("unchecked", message))
        saved = {name: Side(f"saved {name}", results[name]) for name in names}
        if names[0] in self.versions:
            return [(saved.get(each.name, saved[names[0]]), each) for each in live]
        return [(saved[names[0]], each) for each in (*list(saved.values())[1:], *live)]

    @cached_property
    def _saved(self) -> tuple[list[str], dict[str, dict[str, Observation]]]:
        baseline = read_baseline(Path(self.baseline))
        return list(dict(baseline.backends)), {
            each.fingerprint: each.results for each in baseline.cases
        }

    def _keep(self, plan: FilePlan, case: str, live: list[Side]) -> None:
        results = {side.name: side.seen for side in live}
        saved = Saved(shown(plan.path), case, plan.cases[case].fingerprint, results)
        Path(self.inbox, digest(plan.path, case)).write_bytes(msgspec.msgpack.encode(saved))

    @staticmethod
    def _leave_notes(
        plan: FilePlan, case: str, comparisons: list[Comparison], notes: Notes
    ) -> None:
        dropped = {module.backend: module.dropped for module in plan.modules}
        for module in plan.modules:
            if module.dropped and case in module.runnable:
                lines = "\n  ".join(map(problem_text, module.dropped))
                said = f"On {module.backend} the file was built without these lines:\n  {lines}"
                notes.findings.append(Finding("note", said))
        for each in comparisons:
            seen = each.actual.seen
            checked = plan.cases[case].can_fail or seen.has_records or seen.asserted
            lost = [problem.missing for problem in dropped.get(each.actual.name, ())]
            found = evidence(each, checked, [name for name in lost if name])
            notes.details.setdefault("apis", {})[
                f"{each.actual.name} with {each.expected.name}"
            ] = found
