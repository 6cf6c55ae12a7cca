"""Progress while cases run, and a short summary afterwards."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table as Grid
from rich.text import Text

from opvet.findings import REMARKS
from opvet.suite import BAD, Case, Table

_STYLES = {
    "passed": "green",
    "failed": "bold red",
    "inconclusive": "yellow",
    "unsupported": "yellow",
    "skipped": "dim",
    "known": "cyan",
}
_SHOWN_NOTES = 5


def progress_bar(console: Console) -> Progress:
    """Redrawn by hand: a refresh thread would be unsafe in a process that forks."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def print_summary(
    console: Console, cases: Sequence[Case], tables: Sequence[Table], seconds: float
) -> None:
    for case in cases:
        if case.status in BAD:
            console.print(Text.assemble((case.status.upper(), _STYLES[case.status]), " ", case.id))
            for finding in case.findings:
                if finding.kind not in REMARKS:
                    console.print(Text(finding.message), end="\n\n")
    for table in tables:
        grid = Grid(title=Text(table.title), title_justify="left", box=None)
        for column in table.columns:
            grid.add_column(Text(column))
        for row in table.rows:
            grid.add_row(*map(Text, row))
        console.print(grid, "", soft_wrap=False)
    notes = Counter(each for case in cases for each in case.findings if each.kind in REMARKS)
    for note, count in notes.most_common(_SHOWN_NOTES):
        console.print(Text(f"{note.kind.replace('-', ' ')} ({count}): {note.message}", "dim"))
    if len(notes) > _SHOWN_NOTES:
        console.print(Text(f"and {len(notes) - _SHOWN_NOTES} more reasons; see --json", "dim"))
    counts = Counter(case.status for case in cases)
    parts = [
        Text(f"{counts[name]} {name}", style) for name, style in _STYLES.items() if counts[name]
    ]
    console.print(Text(", ").join(parts or [Text("no cases")]) + f" in {seconds:.1f} s")
