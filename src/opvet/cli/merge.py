"""`opvet merge`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.outputs import Html, Json, Outputs
from opvet.findings import UsageError


def merge(
    reports: Annotated[list[Path], typer.Argument(help="Reports written by --json.")],
    json: Json = None,
    html: Html = None,
) -> None:
    """Join the reports of several shards or runs into one verdict, or turn one into a page."""
    from opvet.report.merge import merged
    from opvet.report.stored import read_report
    from opvet.report.terminal import print_summary

    for path in filter(None, (json, html)):
        if path.resolve() in {each.resolve() for each in reports}:
            raise UsageError(
                f"{path} is one of the reports to merge. Give the result another name."
            )
    outputs = Outputs(json, html)
    report = merged({str(path): read_report(path) for path in reports})
    if not report.cases and report.complete:
        raise UsageError("No case found in these reports.")
    tables = report.stored_tables()
    outputs.write(report, tables)
    print_summary(report, tables, saved=bool(json or html))
    raise typer.Exit(0 if report.is_well else 1)
