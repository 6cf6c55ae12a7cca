"""`python -m opvet` is the same as the command `opvet`."""

from opvet.cli.main import app

app(prog_name="opvet")
