"""`opvet audit` measures how many planted faults the tests catch."""

from typing import Annotated

import typer

from opvet.cli.kernel import Defines, Includes, Soc
from opvet.findings import UsageError
from opvet.suite import Suite


def audit(
    paths: Annotated[list[str], typer.Argument(help="Test files, folders or FILE::TEST.")],
    op: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE.FUNCTION", help="The function under test; repeatable."),
    ] = None,
    min_score: Annotated[
        str, typer.Option(metavar="SCORE", help="Pass if every score reaches this: 90% or 0.9.")
    ] = "",
    each: Annotated[bool, typer.Option("--each", help="Score each test, however many.")] = False,
    includes: Includes = None,
    defines: Defines = None,
    soc: Soc = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each test.")] = 60,
) -> Suite:
    """Break an operator in one way at a time, and report which mutants the tests kill."""
    from opvet.audit.suite import Audit
    from opvet.audit.target import Options
    from opvet.settings import Strict, section

    class AuditSettings(Strict, frozen=True):
        op: tuple[str, ...] = ()
        min_score: float | str = ""

    settings = section("audit", AuditSettings)
    options = Options(timeout, op or list(settings.op), each, includes or [], defines or [], soc)
    return Audit(paths, options, _share(min_score or str(settings.min_score)))


def _share(text: str) -> float | None:
    """Read a score. A bare number is a fraction if it is at most 1, and otherwise a percentage."""
    if not text:
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise UsageError(f"--min-score takes a score such as 90% or 0.9, not {text!r}.")
    return number / 100 if number > 1 or text.endswith("%") else number
