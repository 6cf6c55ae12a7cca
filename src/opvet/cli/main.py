"""Assemble the `opvet` command from its subcommands."""

from typing import Annotated

import typer

from opvet.cli import audit, catalog, diff, doctor, kernel, merge, new, replay, run
from opvet.cli.driver import refusing, test_command

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"opvet {version('opvet')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Operator tests that cannot pass by accident."""


app.command()(test_command(run.run))
app.command()(test_command(kernel.kernel))
app.command()(test_command(diff.diff))
app.command()(test_command(audit.audit))
app.command()(test_command(catalog.catalog))
app.command()(refusing(replay.replay))
app.command()(refusing(merge.merge))
app.command()(refusing(new.new))
app.command()(refusing(doctor.doctor))
