"""The `opvet` command."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from opvet.optest.surroundings import DEVICE_VARIABLE

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


@app.callback()
def main() -> None:
    """Operator tests that cannot pass by accident."""


@app.command()
def run(
    paths: Annotated[list[str], typer.Argument(help="Test files, folders or FILE::CASE.")],
    keyword: Annotated[str, typer.Option("-k", help="Only cases whose names match.")] = "",
    workers: Annotated[int, typer.Option("-n", min=1, help="Files to run at once.")] = 1,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a report here.")] = None,
    device: Annotated[str, typer.Option(help="For OpTest: cpu, gpu:0, npu:0 and so on.")] = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each case.")] = 60,
) -> None:
    """Run Python test files, Paddle's unchanged. A crash or a hang costs one case."""
    # Imported here, so that --help answers at once.
    import pytest
    from rich.console import Console

    from opvet.cli.session import run_session
    from opvet.report.cases import BAD, write_json
    from opvet.report.terminal import print_summary

    started = time.monotonic()
    for path in paths:
        _require_runnable(Path(path.partition("::")[0]))
    if json:
        _require_writable(json)
    if device:
        _select_device(device)
    arguments = [
        *("-p", "opvet.cli.isolation", "-p", "no:cacheprovider", "--continue-on-collection-errors"),
        *("--tb=native", "--color=no", "-qq", "--no-summary", f"--opvet-timeout={timeout}"),
        *(["-k", keyword] if keyword else []),
        *(["-n", str(workers), "--dist=loadfile"] if workers > 1 else ["-n", "0"]),
    ]
    sys.path.append(str(Path.cwd()))  # As under `python -m pytest`.
    cases, code, printed = run_session([*arguments, "--", *paths])
    if json:
        write_json(cases, json)
    if code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        _refuse(printed.strip() or "pytest could not start; see above.")
    if not cases and code != pytest.ExitCode.INTERRUPTED:
        hint = f"Nothing matches -k {keyword!r}." if keyword else "Tests are named test_*."
        _refuse(f"No case found in {', '.join(paths)}. {hint}")
    print_summary(Console(soft_wrap=True), cases, time.monotonic() - started)
    if code == pytest.ExitCode.INTERRUPTED:
        raise typer.Exit(_INTERRUPTED)
    raise typer.Exit(_FAILED if any(case.status in BAD for case in cases) else 0)


def _require_runnable(path: Path) -> None:
    if not path.exists():
        _refuse(f"{path} does not exist. Give a Python test file, or a folder of them.")
    if path.is_file() and path.suffix != ".py":
        _refuse(f"{path} is not a Python file. Give a .py test file, or a folder of them.")


def _require_writable(report: Path) -> None:
    """Found out now, and not after an hour of tests."""
    if report.suffix == ".py":
        _refuse(f"--json would overwrite {report}. Give the report a name such as report.json.")
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.touch()
    except OSError as error:
        _refuse(f"Cannot write the report to {report}: {error.strerror}.")


def _select_device(device: str) -> None:
    import subprocess

    # Tried in another process: this one is about to fork, and must not open a GPU first.
    probe = "import sys; from opvet.optest.places import place_of; place_of(sys.argv[1])"
    if device != "cpu":
        tried = subprocess.run(
            [sys.executable, "-c", probe, device], capture_output=True, text=True
        )
        if tried.returncode:
            _refuse(tried.stderr.strip().splitlines()[-1].partition(": ")[2])
    os.environ[DEVICE_VARIABLE] = device


def _refuse(message: str) -> NoReturn:
    typer.echo(f"opvet: {message}", err=True)
    raise typer.Exit(_MISUSED)
