from opvet.cli.main import app

app(prog_name="opvet")
