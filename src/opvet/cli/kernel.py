"""`opvet kernel` runs, sweeps or repairs the tests of Ascend C kernels."""

import shlex
from typing import Annotated

import typer

from opvet.findings import UsageError
from opvet.suite import Suite

Includes = Annotated[list[str] | None, typer.Option("-I", metavar="DIR", help="A header folder.")]
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="A macro.")]
Soc = Annotated[str, typer.Option(metavar="CHIP", help="910B (the default), 310P, 950 and so on.")]


def kernel(
    paths: Annotated[
        list[str] | None, typer.Argument(help="gtest files, .asc programs, or their folders.")
    ] = None,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Run operators' own tiling at many shapes, with no test."),
    ] = False,
    fix: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write a patch that makes unchecked tests check."),
    ] = None,
    ref: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME", help="A NumPy reference for --sweep or --fix; FILE.py:NAME too."
        ),
    ] = None,
    includes: Includes = None,
    defines: Defines = None,
    soc: Soc = "",
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds allowed for each case.")] = 60,
    cflags: Annotated[bool, typer.Option("--cflags", help="Print flags for your build.")] = False,
    api: Annotated[bool, typer.Option("--api", help="List the API that is modelled.")] = False,
) -> Suite:
    """Run Ascend C gtest files and .asc programs, unchanged, under the hardware's rules."""
    from opvet.ascend.api import api_table
    from opvet.ascend.building import own_build_flags
    from opvet.ascend.chips import DEFAULT_SOC, chip_named
    from opvet.ascend.running import KernelOptions
    from opvet.ascend.suite import KernelTests

    chip = chip_named(soc or DEFAULT_SOC)
    if cflags or api:
        typer.echo(shlex.join(own_build_flags(chip)) if cflags else api_table())
        raise typer.Exit
    if not paths:
        raise UsageError("Give a kernel's gtest file, an .asc program, or a folder of them.")
    request = KernelOptions(paths, includes or [], defines or [], soc, timeout)
    if fix is not None:
        from opvet.repair.suite import Repairs

        if sweep:
            raise UsageError("--fix repairs tests, and --sweep runs without them. Give one.")
        return Repairs(request, fix, ref)
    if sweep:
        from opvet.ascend.sweep.suite import OperatorSweeps

        return OperatorSweeps(request, ref)
    if ref is not None:
        raise UsageError(
            "--ref is for --sweep and --fix. A gtest file has its own expected values."
        )
    return KernelTests(request)
