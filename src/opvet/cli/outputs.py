"""The files that a command writes its report to."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opvet.findings import UsageError
from opvet.suite import SOURCE_SUFFIXES, Table

if TYPE_CHECKING:
    from opvet.report.stored import Report

Json = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a JSON report here.")]
Html = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a web page here.")]
Junit = Annotated[
    Path | None,
    typer.Option("--junit", "--junitxml", dir_okay=False, help="Write JUnit XML here."),
]


@dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    html: Path | None = None
    junit: Path | None = None
    """Written by pytest."""

    def __post_init__(self) -> None:
        """Found out now, and not after an hour of tests."""
        paths = {option: path for option, path in vars(self).items() if path}
        for option, path in paths.items():
            _require_writable(option, path)
        if len({path.resolve() for path in paths.values()}) < len(paths):
            raise UsageError("Two reports would be written to one file. Give each its own name.")

    def write(self, report: "Report", tables: Sequence[Table]) -> None:
        if self.json:
            from opvet.report.stored import json_text

            _save(self.json, json_text(report))
        if self.html:
            from opvet.report.html import html_text

            _save(self.html, html_text(report, tables))


def _save(path: Path, text: str) -> None:
    try:
        path.write_text(text, "utf-8", "backslashreplace")
    except OSError as error:
        raise UsageError(f"Cannot write the report to {path}: {error.strerror}.") from None


def _require_writable(option: str, path: Path) -> None:
    if path.suffix in SOURCE_SUFFIXES:
        name = "report.xml" if option == "junit" else f"report.{option}"
        raise UsageError(
            f"--{option} would overwrite {path}. Give the report a name such as {name}."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write the report to {path}: {error.strerror}.") from None
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"Cannot write the report to {path}: permission denied.")
