"""Drive one pytest session, and record what came of it."""

import io
import warnings
from collections.abc import Generator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import pytest

from opvet.files import shown
from opvet.findings import Finding, UsageError
from opvet.report.progress import ProgressBar
from opvet.runner.reports import AnyReport, Note, case_from
from opvet.runner.shard import GROUPS
from opvet.suite import BAD, Case

_REFUSED = (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)
_UNREMARKABLE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
# If a plugin fails the session, this many of the last lines that were printed are shown.
_SHOWN_LINES = 20


class Recorder:
    """This pytest plugin records the cases, and keeps them even if the session is cut short."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        """These findings belong to no case."""
        self.groups: list[str] = []
        self.collected: dict[str, list[str]] = {}
        """This has the cases of each Python file, whether they were selected or not."""
        self.python_files: list[str] = []
        """pytest recognises a test file by these patterns."""
        self.interrupted = False
        self._cases: list[tuple[str, Case]] = []
        self._by_id: dict[str, Case] = {}
        self._open: dict[str, list[AnyReport]] = {}
        self._places: dict[str, int] = {}
        self._expected = self._ran = self._bad = 0
        self._looped = False
        self._bar, self._printed = ProgressBar(), io.StringIO()

    @property
    def cases(self) -> list[Case]:
        """List the cases in the order of collection, whichever worker ran them."""
        places = self._places
        ordered = sorted(
            self._cases, key=lambda it: places.get(it[0], places.get(it[0].partition("::")[0], -1))
        )
        return [case for _, case in ordered]

    @property
    def complete(self) -> bool:
        return self._looped and self._ran >= self._expected

    def run(self, arguments: list[str], plugins: Sequence[object]) -> None:
        printed = self._printed
        with self._bar.drawn(), redirect_stdout(printed), redirect_stderr(printed):
            try:
                code = pytest.main(arguments, plugins=[self, *plugins])
            except SystemExit as error:
                raise UsageError(
                    f"A conftest.py or a plugin ended pytest with {error!r}. {printed.getvalue()}"
                ) from None
        said = printed.getvalue().replace("bringing up nodes...", "").strip()
        if code in _REFUSED and not self.interrupted:
            raise UsageError(said.removeprefix("ERROR: ") or "pytest could not start.")
        if code not in _UNREMARKABLE and self.complete and not self._bad:
            ending = "\n".join(said.splitlines()[-_SHOWN_LINES:])
            text = f"No case failed, but a plugin or a conftest.py set pytest's status to {code:d}."
            self.findings.append(Finding("error", f"{text}\n{ending}"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._add([report])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self.python_files = session.config.getini("python_files")
        if GROUPS in session.config.stash:
            self.groups = session.config.stash[GROUPS]
            self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])
        result = yield
        self._looped = True
        # Nobody sees pytest's own list of failures, and each entry of it searches all reports.
        session.config.option.tbstyle = "no"
        return result

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        """An id is a case of a suite, or a Python file whose cases are counted when it is run."""
        if not self._places:
            self._places = {name: place for place, name in enumerate(ids)}
            self._expected = sum("::" in name for name in ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.groups = getattr(node, "workeroutput", {}).get("opvet_groups", self.groups)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        bad = f"{self._bad} not passed, " if self._bad else ""
        self._bar.show(self._ran, self._expected, bad + nodeid.partition("::")[0])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        listing, file = getattr(report, "opvet_listing", None), getattr(report, "opvet_file", "")
        if listing and file not in self.collected:
            self.collected[file] = listing["collected"]
            self._expected += listing["selected"]
        if report.when == "setup":
            self._open.pop(report.nodeid, None)
        self._open.setdefault(report.nodeid, []).append(report)
        reports = self._open.pop(report.nodeid) if report.when == "teardown" else []
        # A plugin that runs a case again gives the earlier tries an outcome of its own.
        if reports and all(each.passed or each.failed or each.skipped for each in reports):
            self._ran += 1
            self._add(reports)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(self) -> Generator[None, object, object]:
        """Keep what plugins print at the end, such as a table of coverage."""
        start = self._printed.tell()
        result = yield
        lines = self._printed.getvalue()[start:].splitlines()
        if text := "\n".join(line for line in lines if "generated xml file" not in line).strip():
            self.findings.append(Finding("note", f"pytest's plugins say:\n{text}"))
        return result

    pytest_sessionfinish = pytest_terminal_summary

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        category, text = warning_message.category, str(warning_message.message)
        if category is Note:
            finding = Finding("note", text)
        else:  # One from a file's process has its class's name in its text.
            named = text if category is Warning else f"{category.__name__}: {text}"
            place = f"{shown(warning_message.filename)}:{warning_message.lineno}"
            finding = Finding("warning", f"{place}: {' '.join(named.split())}")
        findings = self._by_id[nodeid].findings if nodeid in self._by_id else self.findings
        if finding not in findings:
            findings.append(finding)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type is KeyboardInterrupt:
            self.interrupted = True
        else:
            self.findings.append(Finding("error", f"The run was stopped: {excinfo.value}"))

    def _add(self, reports: list[AnyReport]) -> None:
        case = self._by_id[reports[0].nodeid] = case_from(reports)
        self._cases.append((getattr(reports[0], "opvet_file", case.id), case))
        self._bad += case.status in BAD
