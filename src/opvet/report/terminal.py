"""Print the summary that follows a run."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from opvet.findings import REMARKS, Finding
from opvet.report.stored import Report
from opvet.suite import BAD, Case, Table

_STYLES = {
    "passed": "green",
    "failed": "bold red",
    "inconclusive": "yellow",
    "unsupported": "yellow",
    "skipped": "dim",
    "known": "cyan",
}
# These keep a summary within a terminal's scrollback. The report files have everything.
_SHOWN_REMARKS, _SHOWN_FAILURES, _SHOWN_ROWS = 10, 50, 400
# This much is shown of the end of what a failing case printed.
_SHOWN_LINES, _SHOWN_COLUMNS = 30, 500
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str, style: str = "") -> Text:
    """Escape control characters, so that a test's text cannot move the cursor or set a colour."""
    spelt = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return Text(spelt, style)


def print_summary(report: Report, tables: Sequence[Table], *, saved: bool) -> None:
    """Print failures, tables and counts. `saved` says that a file holds what is left out here."""
    console, cases = Console(soft_wrap=True), report.cases
    # The worst come first, so that hundreds of unsupported cases cannot hide a failure.
    failures = [case for status in BAD for case in cases if case.status == status]
    repeats = {case for table in tables for group in table.groups for case in group[1:]}
    _print_failures(console, [case for case in failures if case.id not in repeats], saved)
    if repeats:
        said = (
            f"{len(repeats):,} more cases have the same causes. See --html, or pick some with -k."
        )
        console.print(Text(said, "dim"), end="\n\n")
    for table in tables:
        _print_table(console, table)
    findings = [*report.findings, *(finding for case in cases for finding in case.findings)]
    _print_remarks(console, [each for each in findings if each.kind == "warning"], "yellow")
    _print_remarks(console, [each for each in findings if each.kind in ("note", "not-run")], "dim")
    for finding in report.findings:
        if finding.kind not in REMARKS:
            console.print(inert(finding.message, "red"))
    if report.only_skipped:
        console.print(Text("Every case was skipped, so nothing was checked.", "yellow"))
    if not report.complete:
        console.print(Text("The run was cut short, so some cases are missing.", "yellow"))
    counts = Counter(case.status for case in cases)
    parts = [
        Text(f"{counts[name]} {name}", style) for name, style in _STYLES.items() if counts[name]
    ]
    console.print(Text(", ").join(parts or [Text("no cases")]) + f" in {report.seconds:.1f} s")


def _print_remarks(console: Console, findings: Sequence[Finding], style: str) -> None:
    remarks = Counter(findings)
    for remark, count in remarks.most_common(_SHOWN_REMARKS):
        console.print(inert(f"{remark.kind.replace('-', ' ')} ({count}): {remark.message}", style))
    if len(remarks) > _SHOWN_REMARKS:
        console.print(Text(f"and {len(remarks) - _SHOWN_REMARKS} more; see --html", style))


def _print_failures(console: Console, failures: Sequence[Case], saved: bool) -> None:
    for case in failures[:_SHOWN_FAILURES]:
        console.print(
            Text.assemble((case.status.upper(), _STYLES[case.status]), " ", inert(case.id))
        )
        for finding in case.findings:
            if finding.kind not in REMARKS:
                console.print(inert(finding.message), end="\n\n")
        if case.output:
            lines = (
                f"  | {line[-_SHOWN_COLUMNS:]}" for line in case.output.splitlines()[-_SHOWN_LINES:]
            )
            console.print(inert("\n".join(["It printed:", *lines]), "dim"), end="\n\n")
    rest = failures[_SHOWN_FAILURES:]
    if rest and not saved:
        lines = (f"{case.status.upper()} {case.id}" for case in rest)
        console.out(inert("\n".join(lines)).plain, highlight=False)
    if rest:
        where = "the report" if saved else "--html, or pick some with -k"
        console.print(Text(f"For the messages of {len(rest):,} more cases, see {where}.", "dim"))


def _print_table(console: Console, table: Table) -> None:
    from rich.table import Table as Grid

    grid = Grid(box=None)
    for column in table.columns:
        grid.add_column(inert(column), overflow="fold")
    for row in table.rows[:_SHOWN_ROWS]:
        grid.add_row(*map(inert, row))
    console.print(inert(table.title, "bold"))
    # A log has no width to fit, and a name that is folded cannot be searched for.
    (console if console.is_terminal else Console(width=200)).print(grid, soft_wrap=False)
    if len(table.rows) > _SHOWN_ROWS:
        console.print(Text(f"and {len(table.rows) - _SHOWN_ROWS:,} more rows; see --html", "dim"))
    console.print()
