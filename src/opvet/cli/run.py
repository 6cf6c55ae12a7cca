"""`opvet run`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from opvet.findings import UsageError
from opvet.optest.paddle_env import DEVICE_VARIABLE
from opvet.suite import PythonTests


def run(
    paths: Annotated[list[str], typer.Argument(help="Test files, folders or FILE::CASE.")],
    device: Annotated[str, typer.Option(help="For OpTest: cpu, gpu:0, npu:0 and so on.")] = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each case.")] = 60,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Also try each OpTest on edge inputs derived from its own."),
    ] = False,
) -> PythonTests:
    """Run Python test files, Paddle's unchanged. A crash or a hang costs one case."""
    for path in paths:
        _require_runnable(Path(path.partition("::")[0]))
    if device:
        _select_device(device)
    isolation = ["-p", "opvet.cli.isolation", f"--opvet-timeout={timeout}"]
    isolation += ["--opvet-sweep"] * sweep
    return PythonTests(paths, [*isolation, "--continue-on-collection-errors"])


def _require_runnable(path: Path) -> None:
    advice = "Give a Python test file, or a folder of them."
    if not path.exists():
        raise UsageError(f"{path} does not exist. {advice}")
    if path.is_file() and path.suffix != ".py":
        raise UsageError(f"{path} is not a Python file. {advice}")


def _select_device(device: str) -> None:
    import subprocess

    # Tried in another process: this one is about to fork, and must not open a GPU first.
    probe = "import sys; from opvet.optest.places import place_of; place_of(sys.argv[1])"
    if device != "cpu":
        tried = subprocess.run(
            [sys.executable, "-c", probe, device], capture_output=True, text=True
        )
        if tried.returncode:
            raise UsageError(tried.stderr.strip().splitlines()[-1].partition(": ")[2])
    os.environ[DEVICE_VARIABLE] = device
