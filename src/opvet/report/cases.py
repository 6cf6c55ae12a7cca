"""One result per case, built from pytest's reports."""

import re
from collections.abc import Sequence

import pytest

from opvet.findings import REMARKS, Finding, Picture, failure_kind
from opvet.suite import Case

_RUNNER_FRAME = re.compile(
    r'  File "(<frozen .*|.*/(_pytest|pluggy|unittest|importlib)/\w+\.py)".*\n'
    r"(    .*\n)*"
)


def case_from(reports: Sequence[pytest.TestReport | pytest.CollectReport]) -> Case:
    """Merge the reports of one case: set-up, subtests, call and teardown."""
    findings = [finding for report in reports for finding in _findings(report)]
    seconds = sum(getattr(report, "duration", 0.0) for report in reports)
    details = dict(item for each in reports for item in getattr(each, "opvet_details", {}).items())
    return Case(reports[0].nodeid, _status(reports, findings), round(seconds, 6), findings, details)


def _status(
    reports: Sequence[pytest.TestReport | pytest.CollectReport], findings: list[Finding]
) -> str:
    if errors := {getattr(report, "opvet_error", "") for report in reports if report.failed}:
        if errors != {"Inconclusive"}:
            return "failed"
        unsupported = any(finding.kind == "unsupported" for finding in findings)
        return "unsupported" if unsupported else "inconclusive"
    if any(report.skipped and hasattr(report, "wasxfail") for report in reports):
        return "known"
    return "skipped" if any(report.skipped for report in reports) else "passed"


def _findings(report: pytest.TestReport | pytest.CollectReport) -> list[Finding]:
    pictures = {text: Picture(**it) for text, it in getattr(report, "opvet_pictures", {}).items()}
    entries = getattr(report, "opvet_findings", ())
    carried = [Finding(kind, message, pictures.get(message)) for kind, message in entries]
    if report.skipped:
        if isinstance(report.longrepr, tuple | list):
            return [Finding("not-run", report.longrepr[2].removeprefix("Skipped: "))]
        return [Finding("known", getattr(report, "wasxfail", "") or "expected to fail"), *carried]
    if report.failed and all(finding.kind in REMARKS for finding in carried):
        crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
        kind = failure_kind(crash)
        return [Finding(kind, _RUNNER_FRAME.sub("", str(report.longrepr)).strip()), *carried]
    return carried
