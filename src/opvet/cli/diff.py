"""`opvet diff`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.findings import UsageError
from opvet.suite import Suite


def diff(
    paths: Annotated[list[str], typer.Argument(help="GoogleTest sources, or folders of them.")],
    backends: Annotated[
        str, typer.Option(help="Libraries, the reference first. The default is torch,paddle.")
    ] = "",
    include: Annotated[
        list[Path] | None, typer.Option("-I", help="A folder of the tests' own headers.")
    ] = None,
    define: Annotated[list[str] | None, typer.Option("-D", help="NAME or NAME=VALUE.")] = None,
    save: Annotated[str, typer.Option(help="Save the results here, as a baseline.")] = "",
    baseline: Annotated[str, typer.Option(help="Compare with results saved earlier.")] = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each case.")] = 30,
) -> Suite:
    """Build C++ tests against libtorch and Paddle, and compare what each case records."""
    from opvet.cppdiff.suite import DiffSuite

    if lacking := [folder for folder in include or () if not folder.is_dir()]:
        raise UsageError(f"-I {lacking[0]} is not a folder.")
    names = [name.strip() for name in backends.split(",") if name.strip()]
    folders, flags = list(map(str, include or ())), [f"-D{each}" for each in define or ()]
    return DiffSuite(paths, names, folders, flags, timeout, baseline, save)
