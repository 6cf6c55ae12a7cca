"""`opvet run` runs Python test files, each in a process of its own."""

import math
import os
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from opvet.findings import UsageError
from opvet.optest.paddle_env import DEVICE_VARIABLE, SWEEP_VARIABLE
from opvet.suite import PythonTests


def run(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Test files, folders or FILE::CASE. Options after -- go to pytest."),
    ] = None,
    device: Annotated[str, typer.Option(help="For OpTest: cpu, gpu:0, npu:0 and so on.")] = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each case.")] = 60,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Also try each OpTest on edge inputs derived from its own."),
    ] = False,
    last_failed: Annotated[
        bool, typer.Option("--lf", "--last-failed", help="Only the cases that failed last time.")
    ] = False,
) -> PythonTests:
    """Run Python test files, Paddle's unchanged. A crash or a hang costs one case."""
    words = paths or []
    tests = list(takewhile(lambda word: not word.startswith("-"), words))
    options = words[len(tests) :]
    for path in tests:
        _require_runnable(Path(path.partition("::")[0]))
    if device:
        _select_device(device)
    if sweep:
        os.environ[SWEEP_VARIABLE] = "1"
    return PythonTests(tests, [*options, "--lf"] if last_failed else options, timeout)


def _require_runnable(path: Path) -> None:
    advice = "Give a Python test file, or a folder of them."
    if not path.exists():
        raise UsageError(f"{path} does not exist. {advice}")
    if path.is_file() and path.suffix != ".py":
        raise UsageError(f"{path} is not a Python file. {advice}")


def _select_device(device: str) -> None:
    from opvet.process.supervisor import Supervisor

    def probe(*_: object) -> None:
        from opvet.optest.places import place_of

        place_of(device)

    # Another process tries the device, since this one will fork and must not open a GPU first.
    if device != "cpu":
        with closing(Supervisor(probe, math.inf)) as supervisor:
            supervisor.once(None)
    os.environ[DEVICE_VARIABLE] = device
