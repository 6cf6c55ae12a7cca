"""The suite behind `opvet diff`."""

import atexit
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from opvet.cppdiff import backends as known
from opvet.cppdiff.baseline import CaseResults, SavedResults, read_baseline, save_baseline
from opvet.cppdiff.causes import causes, symptoms
from opvet.cppdiff.differences import Side
from opvet.cppdiff.host import close_hosts
from opvet.cppdiff.plan import FilePlan, WrittenCase, plan_files
from opvet.cppdiff.running import MOST_RERUNS, CaseRunner, reruns_for
from opvet.cppdiff.sources import find_sources
from opvet.cppdiff.table import compatibility, evidence
from opvet.cppdiff.verdict import Comparison, judge, problem_text, why_unchecked
from opvet.files import require_replaceable, shown
from opvet.findings import Finding, Inconclusive, UsageError
from opvet.process.cleanup import scratch_folder
from opvet.suite import Case, Notes, Share, Suite, Table, Task
from opvet.toolchain.cache import digest

# A saved run used the run numbers 0 and 1, so a later run must fill fresh memory differently.
_FIRST_RUN_AFTER_SAVING = 2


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
    """The folder in which workers leave the results that are to be saved."""
    share: Share = field(default_factory=Share)

    def local_option(self) -> str:
        return "--save" if self.save else ""

    def prepare(self) -> None:
        settings = known.load_settings()
        sources = find_sources(self.paths, known.header_folders(self.include))
        sources = self.share.of(sources, lambda source: Path(source.path).name)
        names = self.names or known.default_names(settings)
        if self.baseline and not self._saved.backends:
            raise UsageError(f"{self.baseline} holds no library's results. Save it again.")
        if (self.baseline or self.save) and not self.names:
            names = [each for each in names if known.is_present(each, settings)] or names
        backends = known.find_backends(names, self.flags)
        if len(backends) < 2 and not (self.baseline or self.save):
            raise UsageError(
                f"There is nothing to compare {names[0]} with. "
                "Name a second back end, or give --baseline or --save."
            )
        if self.save:
            require_replaceable(Path(self.save), "--save", lambda path: bool(read_baseline(path)))
            until_exit = ExitStack()
            self.inbox = str(until_exit.enter_context(scratch_folder()))
            atexit.register(until_exit.close)
        self.versions = {backend.name: backend.version for backend in backends}
        try:
            self.files = plan_files(sources, backends, self.timeout) if sources else []
        except BaseException:
            close_hosts()
            raise

    def tasks(self) -> Iterator[Task]:
        for plan in self.files:
            runner = CaseRunner(plan, self.timeout, _FIRST_RUN_AFTER_SAVING if self.baseline else 0)
            file = shown(plan.path)
            for case in plan.cases:
                check = partial(self._check, plan, runner, case)
                announce = partial(self._upcoming.append, partial(runner.begin, case))
                yield Task(f"{file}::{case}", check, announce)

    def close(self) -> None:
        close_hosts()

    def conclude(self, cases: Sequence[Case]) -> bool:
        close_hosts()
        if self._would_accept_a_failure(cases):
            kept = f"Not every case passed, so {self.save} stays as it was."
            print(kept, "To accept these results, save without --baseline.", file=sys.stderr)
        elif self.save:
            paths = Path(self.inbox).iterdir()
            saved = (msgspec.msgpack.decode(path.read_bytes(), type=CaseResults) for path in paths)
            save_baseline(Path(self.save), self.versions, saved)
        return super().conclude(cases)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        return [*causes(cases), *compatibility(cases)]

    def _would_accept_a_failure(self, cases: Sequence[Case]) -> bool:
        """Tell whether saving would make a failing result, even a known one, the expected one."""
        if not (self.baseline and Path(self.save).is_file()):
            return False
        failed = any(case.status not in ("passed", "skipped") for case in cases)
        return failed and Path(self.save).samefile(self.baseline)

    def _check(self, plan: FilePlan, runner: CaseRunner, case: str, notes: Notes) -> None:
        begin_next = self._upcoming.pop() if self._upcoming else None
        written, live = plan.cases[case], runner.run(case)
        best = max(live, key=lambda side: (side.seen.finished, not side.seen.unsupported))
        if self.save:
            for side in live:
                runner.name_apis(case, side)
            runner.find_unstable(case, live, MOST_RERUNS)
            self._keep(plan, case, live)
        pairs = self._pairs(shown(plan.path), written, live)
        comparisons = [Comparison(*pair) for pair in pairs]
        if not self.save:
            doubted = [side for x in comparisons if x.found for side in (x.expected, x.actual)]
            times = reruns_for([each for x in comparisons for each in x.found])
            runner.find_unstable(case, [side for side in live if side in doubted], times)
        if begin_next:  # This case's processes have ended, so two cases never run at once.
            begin_next()
        if not self.save:
            runner.name_apis(case, best)
        self._leave_notes(plan, case, comparisons, notes)
        saved = dict.fromkeys(side for pair in pairs for side in pair if side not in live)
        if cause := symptoms(case, written, [*saved, *live], comparisons):
            notes.details["cause"] = cause
        judge(written, [*saved, *live], comparisons)

    def _pairs(self, file: str, written: WrittenCase, live: list[Side]) -> list[tuple[Side, Side]]:
        """Pair each library with its reference, which is the first library or a saved result."""
        if not self.baseline:
            return [(live[0], each) for each in live[1:]]
        order = [name for name, _ in self._saved.backends]
        results = self._saved.results_of(file, written.fingerprint)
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
    def _upcoming(self) -> list[Callable[[], None]]:
        """This holds what begins the next case, which runs while the present one is judged."""
        return []

    @cached_property
    def _saved(self) -> SavedResults:
        return read_baseline(Path(self.baseline))

    def _keep(self, plan: FilePlan, case: str, live: list[Side]) -> None:
        results = {side.name: side.seen for side in live}
        saved = CaseResults(shown(plan.path), case, plan.cases[case].fingerprint, results)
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
        for comparison in comparisons:
            actual, expected = comparison.actual, comparison.expected
            checked = not why_unchecked(plan.cases[case], actual.seen)
            lost = [problem.missing for problem in dropped.get(actual.name, ()) if problem.missing]
            apis = notes.details.setdefault("apis", {})
            apis[f"{actual.name} with {expected.name}"] = evidence(comparison, checked, lost)
