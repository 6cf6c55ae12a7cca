"""Write a command's report files, without ever replacing a file that is not such a report."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opvet.files import SOURCES, is_stream, replace_file, require_replaceable
from opvet.findings import UsageError
from opvet.report.stored import Report, json_text, read_report
from opvet.suite import Table

_PAGE = re.compile(rb"<!doctype html>.*<title>opvet ", re.DOTALL)
_JUNIT = re.compile(rb'<\?xml [^>]*>\s*<testsuites[^>]*>\s*<testsuite name="[^"]*" errors=')
# Both of those signs lie well within this many bytes of a file's start.
_HEAD_BYTES = 1024


@dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    html: Path | None = None
    junit: Path | None = None

    def require_safe(self, inputs: Collection[Path] = (), *, merging: bool = False) -> None:
        """Refuse a path that must not be written, before any time is spent on tests."""
        is_own = {
            "json": partial(_is_report, merged_only=merging),
            "html": partial(_begins_with, _PAGE),
            "junit": partial(_begins_with, _JUNIT),
        }
        paths = {option: path for option, path in vars(self).items() if path}
        for option, path in paths.items():
            if path.suffix in SOURCES:
                name = "report.xml" if option == "junit" else f"report.{option}"
                raise UsageError(
                    f"--{option} would overwrite {path}. Give the report a name such as {name}."
                )
            command = "merge " if merging and option == "json" else ""
            require_replaceable(path, f"{command}--{option}", is_own[option], inputs)
        if len({path.resolve() for path in paths.values()}) < len(paths):
            raise UsageError("Two reports would be written to one file. Give each its own name.")

    def withdraw(self, unfinished: Report) -> None:
        """Remove an earlier run's reports, so that a run that dies cannot leave their verdict."""
        if self.json and not is_stream(self.json):
            _save(self.json, json_text(unfinished))
        for path in filter(None, (self.html, self.junit)):
            if not is_stream(path):
                path.resolve().unlink(missing_ok=True)

    def write(self, report: Report, tables: Sequence[Table]) -> None:
        if self.json:
            _save(self.json, json_text(report))
        if self.html:
            from opvet.report.html import html_text

            _save(self.html, html_text(report, tables))

    def take_junit(self, written: Path) -> None:
        """Copy the JUnit report that pytest has written. There is none if it refused to start."""
        if self.junit and written.exists():
            replace_file(self.junit, written.read_bytes())


def _save(path: Path, text: str) -> None:
    replace_file(path, text.encode(errors="backslashreplace"))


def _is_report(path: Path, *, merged_only: bool) -> bool:
    """With `merged_only`, the mistyped `merge --json parts/*.json` cannot destroy a part."""
    try:
        report = read_report(path)
    except UsageError:
        return False
    return report.merged or not merged_only


def _begins_with(sign: re.Pattern[bytes], path: Path) -> bool:
    with path.open("rb") as file:
        return sign.match(file.read(_HEAD_BYTES)) is not None
