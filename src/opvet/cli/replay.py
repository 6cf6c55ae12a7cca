"""`opvet replay` runs a saved failure again."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer


def replay(
    case: Annotated[Path, typer.Argument(help="A file that a failed sweep or `locate` has saved.")],
    script: Annotated[
        bool, typer.Option("--script", help="Print the script; run nothing.")
    ] = False,
    trust: Annotated[bool, typer.Option("--trust", help="Run a case saved elsewhere.")] = False,
    operator: Annotated[
        str, typer.Option(metavar="MODULE:NAME", help="Run this in place of the saved operator.")
    ] = "",
    reference: Annotated[
        str, typer.Option(metavar="MODULE:NAME", help="Use this in place of the saved reference.")
    ] = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for the run.")] = 300,
) -> None:
    """Rerun a saved failure, and print a stand-alone script for a bug report."""
    from opvet.findings import Finding, Verdict
    from opvet.process.supervisor import Supervisor
    from opvet.repro.call import require_trust
    from opvet.repro.case import load
    from opvet.repro.script import printable, script_for

    saved = load(case)
    if saved.record.module is None:
        from opvet.sweep.saving import replayed
    else:
        from opvet.locating.saving import replayed
    text = script_for(saved)
    if script:
        typer.echo(text, nl=False)
        return
    if not trust:
        require_trust(saved)
    finding: Finding | None
    try:
        with closing(Supervisor(lambda *_: replayed(saved, operator, reference), timeout)) as child:
            finding = child.once(None)
    except Verdict as verdict:
        finding = verdict.findings[0]
    # The verdict is printed as comments, so that all of the output is a script that runs.
    verdict_text = f"Still fails: {finding.message}" if finding else "Passes now. It was saved as:"
    if finding and finding.message == saved.record.fault.finding.message:
        verdict_text = "Still fails:"
    lines = printable(verdict_text).splitlines()
    if len(lines) > 1:
        lines.append("")
    typer.echo("".join(f"# {line}".rstrip() + "\n" for line in lines) + text, nl=False)
    raise typer.Exit(1 if finding else 0)
