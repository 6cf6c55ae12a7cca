"""A pytest plugin that applies the `[[known]]` entries of `opvet.toml` to reports."""

from collections.abc import Sequence

import pytest

from opvet.findings import REMARKS
from opvet.settings import FILE_NAME, Known


class KnownFailures:
    def __init__(self, entries: Sequence[Known]) -> None:
        self._entries = entries

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        entries = [entry for entry in self._entries if entry.names(report.nodeid)]
        if not entries or report.when != "call":
            return
        findings = vars(report).setdefault("opvet_findings", [])
        kinds = {kind for kind, _ in findings if kind not in REMARKS} or {"assertion"}
        allowed = {entry.kind for entry in entries}
        if report.failed and (None in allowed or kinds <= allowed):
            report.outcome = "skipped"
            report.wasxfail = "; ".join(entry.reason for entry in entries)
        elif report.failed:
            listed = " or ".join(map(repr, allowed))
            findings.append(
                [
                    "note",
                    f"{FILE_NAME} expects kind {listed} of {report.nodeid}, not {sorted(kinds)}.",
                ]
            )
        elif report.passed:
            report.outcome = "failed"
            report.longrepr = (
                f"This case passes, but {FILE_NAME} lists it as known to fail "
                f"({entries[0].reason}). Remove or narrow the entry {entries[0].case!r}."
            )
            findings.insert(0, ["stale", report.longrepr])
