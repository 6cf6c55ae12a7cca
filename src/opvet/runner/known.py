"""This pytest plugin applies the `[[known]]` entries of `opvet.toml` to reports."""

from collections.abc import Generator, Mapping, Sequence

import pytest

from opvet.findings import REMARKS, Finding
from opvet.runner.reports import carry, findings_of
from opvet.settings import FILE_NAME, Known


class KnownFailures:
    def __init__(self, entries: Sequence[Known]) -> None:
        self._entries = entries
        self._failed: set[str] = set()
        """A case whose subtest has failed ends with a report that says it passed."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        entries = [entry for entry in self._entries if entry.names(report.nodeid)]
        if entries and report.when == "call":
            if report.failed:
                self._failed.add(report.nodeid)
                _excuse(report, entries)
            elif report.passed and report.nodeid not in self._failed:
                _refute(report, entries[0])
        yield

    def unused(self, collected: Mapping[str, Sequence[str]], *, everything: bool) -> list[Finding]:
        """Report the entries that name a Python test which no longer exists.

        `collected` has each file's cases. `everything` says that these are all the project's files.
        """
        cases = [case for ids in collected.values() for case in ids]
        findings = []
        for entry in self._entries:
            file, _, rest = entry.case.partition("::")
            # Entries for audits and sweeps end with the name of a mutant or a finding.
            is_test = (rest or file).partition("[")[0].rpartition("::")[2].startswith("test")
            seen = everything or any(Known(file, entry.reason).names(name) for name in collected)
            if is_test and seen and not any(map(entry.names, [*cases, *collected])):
                message = (
                    f"{FILE_NAME} lists {entry.case!r} as known to fail, but there is no such "
                    "case. Correct or remove the entry."
                )
                findings.append(Finding("stale", message))
        return findings


def _excuse(report: pytest.TestReport, entries: Sequence[Known]) -> None:
    findings = [finding for finding in findings_of(report) if finding.kind not in REMARKS]
    kinds = {finding.kind for finding in findings}
    if unexpected := sorted(it for it in kinds if not any(entry.excuses(it) for entry in entries)):
        text = f"{FILE_NAME} does not expect kind {' or '.join(unexpected)} of {report.nodeid}."
        carry(report, Finding("note", text))
    else:
        report.outcome = "skipped"
        report.wasxfail = "; ".join(entry.reason for entry in entries)


def _refute(report: pytest.TestReport, entry: Known) -> None:
    report.outcome = "failed"
    report.longrepr = (
        f"This case passes, but {FILE_NAME} lists it as known to fail ({entry.reason}). "
        f"Remove or narrow the entry {entry.case!r}."
    )
    carry(report, Finding("stale", report.longrepr))
