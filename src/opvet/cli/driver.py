"""Give every test command the shared options, and the same way of refusing bad input."""

import inspect
import io
import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from opvet.findings import UsageError
from opvet.process.cores import usable_cores
from opvet.suite import PythonTests, Suite

Json = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a JSON report here.")]
Html = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a web page here.")]
Junit = Annotated[
    Path | None,
    typer.Option("--junit", "--junitxml", dir_okay=False, help="Write JUnit XML here."),
]

_MISUSED = 2
# The shards of one run may differ in these options, which name places and limits.
_OF_THE_MACHINE = {
    *("paths", "files", "include", "includes", "save", "baseline", "generate", "fix"),
    *("device", "timeout", "seconds"),
}


def refusing(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a `UsageError` into a message and exit status 2."""

    @wraps(command)
    def guarded(**options: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a message's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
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
        _drive(plan, {name: options.pop(name) for name in own}, **options)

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
    plan: Callable[..., Suite | PythonTests],
    own: dict[str, Any],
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
    # These are imported here, so that --help answers at once.
    from opvet.process.guard import guarded
    from opvet.report.outputs import Outputs
    from opvet.report.stored import Report, Shard

    name, outputs = plan.__name__, Outputs(json, html, junit)
    part, count = _shard_of(shard) if shard else None, _worker_count(workers)
    paths = own.get("paths") or []
    others = filter(None, [*paths, own.get("baseline"), own.get("save"), own.get("fix")])
    outputs.require_safe([Path(path.partition("::")[0]) for path in others])
    outputs.withdraw(Report([], name, ok=False, complete=False, shard=part and Shard(*part)))
    work = plan(**own)
    selection = [keyword, {option: own[option] for option in own if option not in _OF_THE_MACHINE}]
    selection += [path.partition("::")[2] for path in paths if "::" in path]

    def run() -> int:
        from opvet.runner.job import Job

        return Job(name, work, keyword, count, ssh or [], part, outputs, selection).run()

    if isinstance(work, PythonTests):
        selection += work.options
        raise typer.Exit(guarded(run))
    raise typer.Exit(run())
