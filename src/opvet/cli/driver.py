"""What every test command shares: its options, and how it refuses."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from opvet.cli.outputs import Html, Json, Junit, Outputs
from opvet.findings import UsageError
from opvet.suite import PythonTests, Suite, usable_cores

_MISUSED = 2


def refusing(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a `UsageError` into a message and exit status 2."""

    @wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
        except UsageError as error:
            typer.echo(f"opvet: {error}", err=True)
            raise typer.Exit(_MISUSED) from None

    return guarded


def test_command(plan: Callable[..., Suite | PythonTests]) -> Callable[..., None]:
    """Make a command of a function that says what to run, adding the shared options to its own."""
    own = inspect.signature(plan).parameters
    _, _, *shared = inspect.signature(_drive).parameters.values()

    def command(**options: Any) -> None:
        _drive(plan.__name__, plan(**{name: options.pop(name) for name in own}), **options)

    command.__name__, command.__doc__ = plan.__name__, plan.__doc__
    parameters = [*own.values(), *shared]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return refusing(command)


def _worker_count(text: str) -> int:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise UsageError(f"-n takes a number from 1 up, or auto, not {text!r}.")
    return usable_cores() if text == "auto" else int(text)


def _shard_of(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}.")
    return int(found[1]), int(found[2])


def _drive(
    name: str,
    work: Suite | PythonTests,
    *,
    keyword: Annotated[str, typer.Option("-k", help="Only cases whose names match.")] = "",
    workers: Annotated[
        str, typer.Option("-n", metavar="N|auto", help="Workers on each machine.")
    ] = "1",
    ssh: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Run on this machine; repeatable.")
    ] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run one of N parts.")] = "",
    json: Json = None,
    html: Html = None,
    junit: Junit = None,
) -> None:
    from opvet.cli.job import Job  # Imported here, so that --help answers at once.

    part, count = _shard_of(shard) if shard else None, _worker_count(workers)
    job = Job(name, work, keyword, count, ssh or [], part, Outputs(json, html, junit))
    raise typer.Exit(job.run())
