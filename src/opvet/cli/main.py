"""The `opvet` command. Each subcommand has a file, which imports nothing heavy until it runs."""

import typer

from opvet.cli import audit, catalog, diff, doctor, kernel, merge, new, replay, run
from opvet.cli.driver import refusing, test_command

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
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
