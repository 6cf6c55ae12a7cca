"""A `Job` is one run of a test command, from its options to its reports and exit status."""

import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from opvet.files import files_under
from opvet.findings import Finding, UsageError
from opvet.process.child import on_stop_signals
from opvet.process.cleanup import scratch_folder
from opvet.report.outputs import Outputs
from opvet.report.stored import Report, Shard
from opvet.report.terminal import print_summary
from opvet.runner.known import KnownFailures
from opvet.runner.plan import RunPlan, encoded
from opvet.runner.session import Recorder
from opvet.runner.shard import digest
from opvet.settings import Known, section, settings_file
from opvet.suite import PythonTests, Share, Suite

if TYPE_CHECKING:
    from opvet.runner.workers import Workers

# Shells give 128 plus the number of the signal, here SIGINT.
_FAILED, _INTERRUPTED = 1, 130


@dataclass(frozen=True)
class Job:
    command: str
    work: Suite | PythonTests
    keyword: str
    workers: int
    hosts: list[str]
    shard: tuple[int, int] | None
    outputs: Outputs
    selection: object
    """These options decide what is checked, so the shards of one run must share them."""

    @property
    def suite(self) -> Suite | None:
        return self.work if isinstance(self.work, Suite) else None

    def run(self) -> int:
        started, recorder, refusal = time.monotonic(), Recorder(), None
        known = KnownFailures(section("known", list[Known]))
        try:
            with on_stop_signals(signal.default_int_handler):
                self._session(recorder, known)
            self._require_cases(recorder)
        except KeyboardInterrupt:
            recorder.interrupted = True
        except UsageError as error:
            refusal = error
        with on_stop_signals(lambda *_: None):  # Stopping now would only cost the report.
            report = Report(
                recorder.cases,
                self.command,
                self.command if self.suite else "",
                round(time.monotonic() - started, 3),
                complete=recorder.complete and not (recorder.interrupted or refusal),
                findings=[*recorder.findings, *_unused(known, recorder)],
            )
            if self.shard:
                shard = Shard(*self.shard, digest(self._groups(recorder), self.selection))
                report = replace(report, shard=shard)
            ok = self._conclude(report, quietly=bool(refusal) and not report.cases)
        if refusal:
            raise refusal
        if recorder.interrupted:
            return _INTERRUPTED
        return 0 if ok else _FAILED

    def _conclude(self, report: Report, *, quietly: bool) -> bool:
        suite, ok = self.suite if report.cases else None, False
        tables = suite.tables(report.cases) if suite else []
        try:
            if not quietly:
                print_summary(report, tables, saved=bool(self.outputs.json or self.outputs.html))
            if suite and report.is_sound and not report.only_skipped:
                ok = suite.conclude(report.cases)
            else:
                ok = report.is_well
        finally:
            self.outputs.write(replace(report, ok=ok), tables)
        return ok

    def _session(self, recorder: Recorder, known: KnownFailures) -> None:
        work, plugins = self.work, list[object]([known])
        plan = RunPlan(shard=self.shard or (1, 1))
        arguments = ["-k", self.keyword] if self.keyword else []
        if isinstance(share := getattr(work, "share", None), Share):
            (share.index, share.count), plan = plan.shard, RunPlan()
        with ExitStack() as stack:
            if self.outputs.junit:
                # pytest would expand `$NAME` in the user's path, and write over it piecemeal.
                xml = stack.enter_context(scratch_folder()) / "junit.xml"
                stack.callback(self.outputs.take_junit, xml)
                arguments.append(f"--junitxml={xml}")
            if workers := self._workers():
                workers.splits_groups = bool(self.suite and self.suite.cases_stand_alone)
                stack.enter_context(workers.running())
                plan = replace(plan, workers=self.workers)
                arguments += workers.arguments()
                plugins.append(workers)
            if isinstance(work, Suite):
                work.prepare()
                plan = replace(plan, suite=encoded(work))
            else:
                sys.path.append(str(Path.cwd()))  # `python -m pytest` does the same.
                plan = replace(plan, timeout=work.timeout)
                arguments = [*work.paths, *work.options, *arguments]
            recorder.run([*arguments, *plan.arguments()], plugins)

    def _workers(self) -> "Workers | None":
        """pytest-xdist is imported only if it is needed."""
        if self.hosts:
            from opvet.runner.ssh import Machines

            machines = Machines(self.hosts, self.workers)
            machines.get_ready(self.work)
            return machines
        if self.workers > 1:
            from opvet.runner.workers import Workers

            return Workers(self.workers)
        return None

    def _groups(self, recorder: Recorder) -> list[str]:
        share = getattr(self.work, "share", None)
        return share.names if isinstance(share, Share) else recorder.groups

    def _require_cases(self, recorder: Recorder) -> None:
        # One shard may have nothing to do. A merge refuses shards that are all empty.
        is_spare = self.shard and self.shard[1] > 1 and self._groups(recorder)
        if recorder.cases or not recorder.complete or is_spare:
            return
        where = hint = ""
        if isinstance(self.work, PythonTests):
            where = f" in {', '.join(self.work.paths) or Path.cwd()}"
            hint = " Tests are named test_*."
        if self.keyword:
            hint = f" Nothing matches -k {self.keyword!r}."
        raise UsageError(f"No case found{where}.{hint}")


def _unused(known: KnownFailures, recorder: Recorder) -> list[Finding]:
    """An entry that leaves out its file can be judged only by a run of all the project's files."""
    settings, collected = settings_file(), recorder.collected
    if not (settings and collected and known.unused(collected, everything=True)):
        return []
    files = files_under(settings.parent, [".py"])
    tests = [file for file in files if any(map(file.match, recorder.python_files))]
    return known.unused(collected, everything=len(tests) <= len(collected))
