"""What every test command shares: its options, the pytest session, reports and exit status."""

import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from opvet.findings import UsageError
from opvet.suite import BAD, Suite

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


@dataclass(frozen=True)
class PythonTests:
    """Test files that pytest collects by itself."""

    paths: list[str]
    arguments: list[str]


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
    _, *shared = inspect.signature(_drive).parameters.values()

    def command(**options: Any) -> None:
        _drive(plan(**{name: options.pop(name) for name in own}), **options)

    command.__name__, command.__doc__ = plan.__name__, plan.__doc__
    parameters = [*own.values(), *shared]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return refusing(command)


def _drive(
    work: Suite | PythonTests,
    *,
    keyword: Annotated[str, typer.Option("-k", help="Only cases whose names match.")] = "",
    workers: Annotated[int, typer.Option("-n", min=1, help="Files to run at once.")] = 1,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a report here.")] = None,
) -> None:
    # Imported here, so that --help answers at once.
    import pytest
    from rich.console import Console

    from opvet.cli.items import arguments_for
    from opvet.cli.known import KnownFailures
    from opvet.cli.session import run_session
    from opvet.report.cases import write_json
    from opvet.report.terminal import print_summary
    from opvet.settings import Known, section

    started = time.monotonic()
    known = KnownFailures(section("known", list[Known]))
    if json:
        _require_writable(json)
    arguments = [
        *("-p", "no:cacheprovider", "--tb=native", "--color=no", "-qq", "--no-summary"),
        *(["-k", keyword] if keyword else []),
        *(["-n", str(workers), "--dist=loadfile"] if workers > 1 else []),
    ]
    if isinstance(work, Suite):
        work.prepare()
        arguments += [*arguments_for(work), *(["-p", "xdist.plugin"] if workers > 1 else [])]
    else:
        sys.path.append(str(Path.cwd()))  # As under `python -m pytest`.
        arguments = ["-n", "0", *arguments, *work.arguments, "--", *work.paths]
    cases, code, printed = run_session(arguments, [known])
    if json:
        write_json(cases, json)
    if code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise UsageError(printed.strip() or "pytest could not start; see above.")
    if not cases and code != pytest.ExitCode.INTERRUPTED:
        where = f" in {', '.join(work.paths)}" if isinstance(work, PythonTests) else ""
        naming = " Tests are named test_*." if where else ""
        hint = f" Nothing matches -k {keyword!r}." if keyword else naming
        raise UsageError(f"No case found{where}.{hint}")
    tables = work.tables(cases) if isinstance(work, Suite) else []
    print_summary(Console(soft_wrap=True), cases, tables, time.monotonic() - started)
    if code == pytest.ExitCode.INTERRUPTED:
        raise typer.Exit(_INTERRUPTED)
    bad = any(case.status in BAD for case in cases)
    raise typer.Exit(
        0 if (work.conclude(cases) if isinstance(work, Suite) else not bad) else _FAILED
    )


def _require_writable(report: Path) -> None:
    """Found out now, and not after an hour of tests."""
    if report.suffix in (".py", ".c", ".cc", ".cpp", ".h", ".toml"):
        raise UsageError(
            f"--json would overwrite {report}. Give the report a name such as report.json."
        )
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.touch()
    except OSError as error:
        raise UsageError(f"Cannot write the report to {report}: {error.strerror}.") from None
