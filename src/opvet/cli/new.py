"""`opvet new` writes a test file for a function or a module."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from opvet.findings import UsageError


def new(
    function: Annotated[
        str,
        typer.Argument(help='A function, as paddle.trace, or a module: "torch.nn.Linear(7, 5)".'),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The default is test_NAME.py.")
    ] = None,
    args: Annotated[
        str, typer.Option(help='Its arguments, if guesses fail: "normal(6, 7), -1".')
    ] = "",
    framework: Annotated[
        str, typer.Option(help="For a function of your own: torch, paddle or jax.")
    ] = "",
    against: Annotated[
        str, typer.Option(help="A function or module of tensors that computes the same.")
    ] = "",
    optest: Annotated[
        bool, typer.Option("--optest", help="Write an OpTest file for Paddle's repository.")
    ] = False,
) -> None:
    """Write a test of a function or module: values, gradients and boundary cases."""
    from opvet.scaffold.supervise import Request, write_test

    if optest and against:
        raise UsageError("An OpTest's expected values come from NumPy, so it takes no --against.")
    stem = function.partition("(")[0].replace(":", ".").removesuffix(".apply").rpartition(".")[2]
    name = f"test_{stem}{'_op' if optest else ''}.py"
    path = output / name if output and output.is_dir() else output or Path(name)
    if path.exists():
        raise UsageError(f"{path} exists already. Remove it, or name another file with -o.")
    text, cases, remarks = write_test(Request(function, framework, args, against, optest))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    typer.echo(f"Wrote {path}, with {cases} cases. Run it: opvet run {shlex.quote(str(path))}")
    for remark in remarks:
        typer.echo(f"  {remark}")
