"""One run of a test command, from its options to its reports and exit status."""

import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from opvet.cli.items import arguments_for, suite_name
from opvet.cli.known import KnownFailures
from opvet.cli.outputs import Outputs
from opvet.cli.session import Ending, on_stop_signals, run_session
from opvet.cli.shard import Census
from opvet.findings import UsageError
from opvet.report.stored import Report, Shard
from opvet.report.terminal import print_summary
from opvet.settings import Known, section
from opvet.suite import PythonTests, Share, Suite

if TYPE_CHECKING:
    from opvet.cli.workers import Workers

# Shells give 128 plus the number of the signal, here SIGINT.
_FAILED, _INTERRUPTED = 1, 130
_REFUSED = (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)


@dataclass(frozen=True)
class Job:
    command: str
    work: Suite | PythonTests
    keyword: str
    workers: int
    hosts: list[str]
    shard: tuple[int, int] | None
    outputs: Outputs

    @property
    def suite(self) -> Suite | None:
        return self.work if isinstance(self.work, Suite) else None

    def run(self) -> int:
        started, census = time.monotonic(), Census()
        known = KnownFailures(section("known", list[Known]))
        try:
            with on_stop_signals(signal.default_int_handler):
                ending = self._session(census, [known, census])
        except KeyboardInterrupt:
            ending = Ending([], True, pytest.ExitCode.INTERRUPTED, "")
        stopped = ending.code == pytest.ExitCode.INTERRUPTED
        refusal = None if stopped else self._refusal(ending, census)
        report = Report(
            ending.cases,
            self.command,
            suite_name(self.suite) if self.suite else "",
            round(time.monotonic() - started, 3),
            complete=not (stopped or refusal or ending.missing),
            shard=Shard(*self.shard, census.digest) if self.shard else None,
        )
        with on_stop_signals(lambda *_: None):  # Stopping now would only cost the report.
            ok = self._conclude(report, quietly=bool(refusal) and not report.cases)
        if refusal:
            raise refusal
        return _INTERRUPTED if stopped else 0 if ok else _FAILED

    def _conclude(self, report: Report, *, quietly: bool) -> bool:
        suite, ok = self.suite if report.cases else None, False
        tables = suite.tables(report.cases) if suite else []
        try:
            if not quietly:
                print_summary(report, tables, saved=bool(self.outputs.json or self.outputs.html))
            ok = report.complete and (suite.conclude(report.cases) if suite else report.is_well)
        finally:
            self.outputs.write(replace(report, ok=ok), tables)
        return ok

    def _session(self, census: Census, plugins: list[object]) -> Ending:
        work, suite, junit = self.work, self.suite, self.outputs.junit
        arguments = [
            *("-pno:cacheprovider", "--tb=native", "--color=no", "-qq", "--no-summary"),
            *(["-k", self.keyword] if self.keyword else []),
            *([f"--junitxml={junit.resolve()}"] if junit else []),
        ]
        share = getattr(suite, "share", None)
        if self.shard and isinstance(share, Share):
            share.index, share.count = self.shard
        elif self.shard:
            arguments += ["-p", "opvet.cli.shard", "--opvet-shard={}/{}".format(*self.shard)]
        if isinstance(work, PythonTests):
            sys.path.append(str(Path.cwd()))  # As under `python -m pytest`.
        with ExitStack() as stack:
            if workers := self._workers():
                workers.splits_groups = bool(suite and suite.cases_stand_alone)
                stack.enter_context(workers.running())
                arguments += [*(["-p", "xdist.plugin"] if suite else []), *workers.arguments()]
                plugins = [*plugins, workers]
            if isinstance(work, Suite):
                work.prepare()
                census.groups = share.names if isinstance(share, Share) else []
                return run_session([*arguments, *arguments_for(work)], plugins)
            # The first -n overrules any in the user's own pytest settings.
            return run_session(["-n0", *arguments, *work.arguments, "--", *work.paths], plugins)

    def _workers(self) -> "Workers | None":
        """pytest-xdist is imported only if it is needed."""
        if self.hosts:
            from opvet.cli.ssh import Machines

            machines = Machines(self.hosts, self.workers)
            machines.get_ready(self.work)
            return machines
        if self.workers > 1:
            from opvet.cli.workers import Workers

            return Workers(self.workers)
        return None

    def _refusal(self, ending: Ending, census: Census) -> UsageError | None:
        if ending.code in _REFUSED:
            said = ending.printed.replace("bringing up nodes...", "").strip()
            return UsageError(said.removeprefix("ERROR: ") or "pytest could not start.")
        # With more shards than files, some have nothing to do.
        if ending.cases or (self.shard and 0 < len(census.groups) < self.shard[0]):
            return None
        where = f" in {', '.join(self.work.paths)}" if isinstance(self.work, PythonTests) else ""
        naming = " Tests are named test_*." if where else ""
        hint = f" Nothing matches -k {self.keyword!r}." if self.keyword else naming
        return UsageError(f"No case found{where}.{hint}")
