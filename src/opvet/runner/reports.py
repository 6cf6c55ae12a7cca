"""Carry findings on pytest's reports, as plain data, and make a `Case` of a test's reports."""

import re
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from opvet.findings import REMARKS, Finding, UsageError, Verdict
from opvet.report.findings import finding_from_json, finding_to_json
from opvet.suite import Case

_RUNNER_FRAME = re.compile(
    r'  File "(<frozen .*|.*/(_pytest|pluggy|unittest|importlib|opvet/runner)/\w+\.py)".*\n'
    r"(    .*\n)*"
)
# A report of thousands of failures should still open quickly.
_KEPT_OUTPUT_CHARACTERS = 10_000

AnyReport = pytest.TestReport | pytest.CollectReport


class Note(Warning):
    """A note says something about a whole run. It travels as pytest's warnings do."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and report.failed:
        error = call.excinfo.value
        asserted = isinstance(error, AssertionError | pytest.fail.Exception)
        vars(report).update(opvet_error=type(error).__name__, opvet_asserted=asserted)
        if isinstance(error, Verdict):
            carry(report, *error.findings)
        elif isinstance(error, UsageError):
            carry(report, Finding("usage", str(error)))
    if call.when == "call" and (notes := getattr(item, "opvet_notes", None)):
        carry(report, *notes.findings)
        vars(report)["opvet_details"] = notes.details
    return report


def carry(report: AnyReport, *findings: Finding) -> None:
    vars(report).setdefault("opvet_findings", []).extend(map(finding_to_json, findings))


def failed_report(nodeid: str, finding: Finding, when: str, **fields: Any) -> pytest.TestReport:
    """Make a report for a case whose process is no longer there to make one."""
    location = nodeid.partition("::")[0], None, nodeid
    report = pytest.TestReport(nodeid, location, {}, "failed", finding.message, when, **fields)  # type: ignore[arg-type]
    carry(report, finding)
    return report


def sendable(data: Any) -> Any:
    """Reduce to plain data, since sending a plugin's object or a stray byte would end a process."""
    if isinstance(data, dict):
        return {sendable(key): sendable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return (list if isinstance(data, list) else tuple)(map(sendable, data))
    if type(data) in (type(None), bool, int, float):
        return data
    return str(data).encode(errors="backslashreplace").decode()


def case_from(reports: Sequence[AnyReport]) -> Case:
    """Merge the reports of one case: set-up, subtests, call and teardown."""
    findings = [finding for report in reports for finding in findings_of(report)]
    seconds = sum(getattr(report, "duration", 0.0) for report in reports)
    details = dict(item for each in reports for item in getattr(each, "opvet_details", {}).items())
    output = _output(reports) if any(report.failed for report in reports) else ""
    status = _status(reports, findings)
    return Case(reports[0].nodeid, status, round(seconds, 6), findings, details, output)


def findings_of(report: AnyReport) -> list[Finding]:
    carried = list(map(finding_from_json, getattr(report, "opvet_findings", ())))
    carried += [Finding("not-run", note) for note in getattr(report, "opvet_not_run", ())]
    carried += [Finding("note", note) for note in getattr(report, "opvet_notes", ())]
    if report.skipped and isinstance(report.longrepr, tuple | list):
        return [Finding("not-run", report.longrepr[2].removeprefix("Skipped: "))]
    if report.skipped:
        return [Finding("known", getattr(report, "wasxfail", "") or "expected to fail"), *carried]
    if report.failed and all(finding.kind in REMARKS for finding in carried):
        kind = "assertion" if getattr(report, "opvet_asserted", False) else "error"
        message = _RUNNER_FRAME.sub("", str(report.longrepr)).strip()
        return [Finding(kind, message, cause=getattr(report, "opvet_error", "")), *carried]
    return carried


def _status(reports: Sequence[AnyReport], findings: list[Finding]) -> str:
    if errors := {getattr(report, "opvet_error", "") for report in reports if report.failed}:
        if errors != {"Inconclusive"}:
            return "failed"
        unsupported = any(finding.kind == "unsupported" for finding in findings)
        return "unsupported" if unsupported else "inconclusive"
    if any(report.skipped and hasattr(report, "wasxfail") for report in reports):
        return "known"
    return "skipped" if any(report.skipped for report in reports) else "passed"


def _output(reports: Sequence[AnyReport]) -> str:
    # Each report repeats the sections of those before it.
    sections = dict.fromkeys(tuple(section) for report in reports for section in report.sections)
    return "\n".join(text.rstrip() for _, text in sections).strip()[-_KEPT_OUTPUT_CHARACTERS:]
