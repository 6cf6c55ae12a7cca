"""`opvet catalog` sweeps a list of operators in each framework."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.suite import Suite


def catalog(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Entries to sweep in place of the built-in ones.")
    ] = None,
    frameworks: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Of torch,paddle,jax. The default is all installed."),
    ] = None,
    order: Annotated[int, typer.Option(min=0, max=2, help="Derivatives up to this order.")] = 1,
    compiled: Annotated[bool, typer.Option("--compiled", help="Also under the compiler.")] = False,
    dtypes: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Further dtypes: float64,bfloat16.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0.1, help="A time limit for one operator.")
    ] = None,
) -> Suite:
    """Sweep the frameworks' own operators, or yours, and show a matrix of the faults."""
    from opvet.catalog.suite import planned

    def names(given: list[str] | None) -> list[str]:
        return [name for text in given or () for name in text.replace(",", " ").split()]

    # `--frameworks torch paddle` leaves the second name among the files.
    loose = [
        str(each) for each in files or () if frameworks and not each.suffix and not each.exists()
    ]
    paths = [each for each in files or () if str(each) not in loose]
    return planned(paths, names(frameworks) + loose, order, compiled, names(dtypes), seconds)
