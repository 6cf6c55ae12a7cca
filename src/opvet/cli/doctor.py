"""`opvet doctor` shows which frameworks and tools are installed."""

from typing import Annotated

import typer

from opvet.findings import UsageError

_FRAMEWORKS = {
    "PyTorch": ("torch",),
    "Paddle": ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu"),
    "JAX": ("jax",),
}
_TOOLS = {
    "g++": ("g++", "compiles native kernels"),
    "clang": ("clang", "optional: makes rebuilds several times faster"),
    "lld": ("lld", "optional: makes links faster"),
    "gtest": ("GoogleTest", "needed by opvet kernel and opvet diff"),
}


def doctor(
    command: Annotated[
        bool, typer.Option("--command", help="Print only the install command, if one is needed.")
    ] = False,
) -> None:
    """Show what is installed and what is missing, with the command that installs it."""
    import platform
    from importlib import metadata

    from opvet.files import cache_folder
    from opvet.toolchain.compiler import find_compiler, install_command, missing_tools

    missing = missing_tools()
    if command:
        typer.echo(install_command(missing) if missing else "")
        return
    rows = {"opvet": metadata.version("opvet"), "Python": platform.python_version()}
    for name, packages in _FRAMEWORKS.items():
        found = [each for package in packages for each in metadata.distributions(name=package)]
        rows[name] = found[0].version if found else f"missing (optional: pip install {packages[0]})"
    for tool, (name, purpose) in _TOOLS.items():
        rows[name] = f"missing ({purpose})" if tool in missing else "found"
    try:
        rows["compiler"] = find_compiler().version
    except UsageError as error:
        rows["compiler"] = str(error)
    try:
        rows["build cache"] = str(cache_folder("").parent)
    except UsageError as error:
        rows["build cache"] = str(error)
    for name, state in rows.items():
        typer.echo(f"{name:12} {state}")
    if missing:
        typer.echo(f"\nTo install what is missing, run:\n  {install_command(missing)}")
