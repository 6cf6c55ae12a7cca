"""`opvet merge` joins JSON reports."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.driver import Html, Json
from opvet.findings import UsageError


def merge(
    reports: Annotated[list[Path], typer.Argument(help="Reports written by --json.")],
    json: Json = None,
    html: Html = None,
) -> None:
    """Join the reports of several shards or runs into one verdict, or turn one into a page."""
    from opvet.report.merge import merged
    from opvet.report.outputs import Outputs
    from opvet.report.stored import Report, read_report
    from opvet.report.terminal import print_summary

    outputs = Outputs(json, html)
    outputs.require_safe(reports, merging=True)
    outputs.withdraw(Report([], ok=False, complete=False, merged=True))
    report = merged({str(path): read_report(path) for path in reports})
    if not report.cases and report.complete:
        raise UsageError("No case found in these reports.")
    tables = report.stored_tables()
    outputs.write(report, tables)
    print_summary(report, tables, saved=bool(json or html))
    raise typer.Exit(0 if report.is_well else 1)
