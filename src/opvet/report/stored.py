"""A `Report` holds a whole run as data. docs/reference/cli.md gives its JSON format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from opvet.findings import REMARKS, Finding, UsageError
from opvet.report.findings import finding_from_json, finding_to_json
from opvet.suite import BAD, STATUSES, Case, Table

SCHEMA = 1

# A report names a key of this table, and never the code itself.
_SUITES = {
    "audit": "opvet.audit.suite:Audit",
    "catalog": "opvet.catalog.suite:Catalog",
    "diff": "opvet.cppdiff.suite:DiffSuite",
}


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    of: str = ""
    """This digest of what was divided is equal among the shards of one run."""


@dataclass(frozen=True)
class Report:
    cases: list[Case]
    command: str = ""
    suite: str = ""
    """This names the command that makes the tables, if there are any."""
    seconds: float = 0.0
    ok: bool | None = None
    """This says whether the command passed. It is None if a stored report does not say."""
    complete: bool = True
    shard: Shard | None = None
    findings: list[Finding] = field(default_factory=list)
    """These findings are about the whole run, and not about one case."""
    merged: bool = False

    @property
    def only_skipped(self) -> bool:
        return bool(self.cases) and all(case.status == "skipped" for case in self.cases)

    @property
    def is_sound(self) -> bool:
        """Tell whether the run finished without an error of its own, whatever its cases did."""
        return self.complete and all(finding.kind in REMARKS for finding in self.findings)

    @property
    def is_well(self) -> bool:
        if self.only_skipped or not self.is_sound:
            return False
        return not any(case.status in BAD for case in self.cases) if self.ok is None else self.ok

    def stored_tables(self) -> list[Table]:
        try:
            suite = _SUITES.get(self.suite)
            return list(resolve_name(suite).tables(self.cases)) if suite else []
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"The tables of `opvet {self.command}` cannot be made from these reports "
                f"({error!r}). Were they edited?"
            ) from None


def plain_cases(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [
        {"id": case.id, "status": case.status, "seconds": case.seconds}
        | {"findings": list(map(finding_to_json, case.findings)), "details": case.details}
        | ({"output": case.output} if case.output else {})
        for case in cases
    ]


def json_text(report: Report) -> str:
    """Write each case on one line, which suits grep and diff."""
    head = {"schema": SCHEMA, **asdict(replace(report, cases=[], findings=[]))}
    head["findings"] = list(map(finding_to_json, report.findings))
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
        for owner in (data, *data.get("cases", ())):
            owner["findings"] = list(map(finding_from_json, owner.get("findings", ())))
        report = _migrated(msgspec.convert(data, Report))
        if odd := [case for case in report.cases if case.status not in STATUSES]:
            raise ValueError(f"{odd[0].id} has the status {odd[0].status!r}")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a report written by --json: {error}") from None
    return report


def _migrated(report: Report) -> Report:
    """Read the suite of a report from version 0.2, which named it as `module:Class`."""
    return replace(report, suite=report.command) if ":" in report.suite else report
