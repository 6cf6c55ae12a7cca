"""`opvet diff` runs the same C++ tests on several libraries, or generates such tests."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from opvet.findings import UsageError
from opvet.suite import Suite


def diff(
    paths: Annotated[
        list[str] | None, typer.Argument(help="GoogleTest sources, or folders of them.")
    ] = None,
    generate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write tests of all that the libraries share."),
    ] = None,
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
    if generate:
        _generate(generate, names, flags)
    if generate and not paths:
        typer.echo(f"Run them: opvet diff {shlex.quote(str(generate))}")
        raise typer.Exit
    if not paths:
        raise UsageError(
            "Give GoogleTest sources or a folder of them, or write some: --generate DIR."
        )
    return DiffSuite(paths, names, folders, flags, timeout, baseline, save)


def _generate(folder: Path, names: list[str], flags: list[str]) -> None:
    from opvet.cppdiff.backends import find_backends
    from opvet.cppdiff.generate.writing import LISTING, generate

    made = generate(folder, find_backends(names, flags))
    surface = made.surface
    typer.echo(
        f"Wrote {made.cases:,} cases of {made.overloads:,} overloads to {made.files} files in "
        f"{folder}. {folder / LISTING} lists what they leave out:"
    )
    for library, lone in surface.names_of_one.items():
        overloads = len(surface.overloads_of_one[library])
        typer.echo(
            f"  only on {library}: {len(lone):,} names, and {overloads:,} overloads of others"
        )
    typer.echo(f"  shared, but untested: {len(made.left_out):,}")
