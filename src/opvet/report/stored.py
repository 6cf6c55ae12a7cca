"""A whole run as data, and its JSON form. docs/formats.md gives the format."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from opvet.findings import Finding, UsageError
from opvet.suite import BAD, STATUSES, Case, Suite, Table

SCHEMA = 1


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    of: str = ""
    """A digest of what was divided, equal among the shards of one run."""


@dataclass(frozen=True)
class Report:
    cases: list[Case]
    command: str = ""
    suite: str = ""
    """The `module:Class` that makes the tables."""
    seconds: float = 0.0
    ok: bool | None = None
    """Whether the command found all well. None if a stored report does not say."""
    complete: bool = True
    shard: Shard | None = None

    @property
    def is_well(self) -> bool:
        return not any(case.status in BAD for case in self.cases) if self.ok is None else self.ok

    def stored_tables(self) -> list[Table]:
        """For a report that was read from a file, which may name nothing but opvet's own code."""
        if not (named := re.fullmatch(r"(opvet(?:\.[a-z]\w*)+):(\w+)", self.suite)):
            return []
        try:
            kind = getattr(import_module(named[1]), named[2])
            return kind.tables(self.cases) if issubclass(kind, Suite) else []
        except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"The tables of `opvet {self.command}` cannot be made from these reports "
                f"({error!r}). Were they edited, or written by another version?"
            ) from None


def plain_cases(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [
        {"id": case.id, "status": case.status, "seconds": case.seconds}
        | {"findings": list(map(_plain_finding, case.findings)), "details": case.details}
        for case in cases
    ]


def _plain_finding(finding: Finding) -> dict[str, Any]:
    picture = {"picture": asdict(finding.picture)} if finding.picture else {}
    return {"kind": finding.kind, "message": finding.message, **picture}


def json_text(report: Report) -> str:
    """One case to a line, which suits grep and diff."""
    head = {"schema": SCHEMA, **asdict(replace(report, cases=[]))}
    del head["cases"]
    cases = ",\n".join(map(json.dumps, plain_cases(report.cases)))
    return f'{json.dumps(head)[:-1]}, "cases": [\n{cases}\n]}}\n'


def read_report(path: Path) -> Report:
    try:
        data = json.loads(path.read_bytes())
        schema = data.get("schema") if isinstance(data, dict) else None
        if not isinstance(schema, int):
            raise ValueError("it has no schema number")
        if schema > SCHEMA:
            raise UsageError(
                f"{path} has schema {schema}, and this opvet reads up to {SCHEMA}. Upgrade opvet."
            )
        report = msgspec.convert(data, Report)
        if odd := [case for case in report.cases if case.status not in STATUSES]:
            raise ValueError(f"{odd[0].id} has the status {odd[0].status!r}")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a report written by --json: {error}") from None
    return report
