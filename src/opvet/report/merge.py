"""Join reports. A gap among them must not look like a clean run."""

from collections.abc import Mapping
from dataclasses import replace

from opvet.findings import UsageError
from opvet.report.stored import Report
from opvet.suite import STATUSES, Case


def merged(reports: Mapping[str, Report]) -> Report:
    """Join reports, which are given by the names of their files."""
    parts = list(reports.values())
    commands = sorted({report.command or "run" for report in parts})
    if len(commands) > 1:
        raise UsageError(
            f"These are reports of different commands: {', '.join(commands)}. Merge each apart."
        )
    _require_every_shard(reports)
    cases: dict[str, Case] = {}
    for case in (case for report in parts for case in report.cases):
        # A case that ran twice keeps its worse result.
        earlier = cases.setdefault(case.id, case)
        cases[case.id] = min(earlier, case, key=lambda each: STATUSES.index(each.status))
    whole = Report(
        sorted(cases.values(), key=lambda case: case.id.partition("::")[0]),
        commands[0],
        max(part.suite for part in parts),
        round(sum(report.seconds for report in parts), 3),
        # One part may have skipped all its cases, as long as another checked something.
        ok=all(part.is_well or (part.only_skipped and part.is_sound) for part in parts),
        complete=all(part.complete for part in parts),
        findings=list(dict.fromkeys(finding for part in parts for finding in part.findings)),
        merged=True,
    )
    return replace(whole, ok=whole.is_well)


def _require_every_shard(reports: Mapping[str, Report]) -> None:
    # A shard that was stopped may not have seen what there was to divide.
    whole = next((each.shard.of for each in reports.values() if each.shard and each.complete), "")
    runs: dict[tuple[int, str], dict[int, str]] = {}
    for name, report in reports.items():
        if shard := report.shard:
            run = shard.count, shard.of if report.complete else whole
            runs.setdefault(run, {})[shard.index] = name
    for (count, _), found in runs.items():
        if missing := next((at for at in range(1, count + 1) if at not in found), None):
            others = " The other shards given divided other tests." if len(runs) > 1 else ""
            raise UsageError(
                f"Shard {missing}/{count} is missing from the run of "
                f"{', '.join(found.values())}.{others} Give the report of every shard, "
                "each run on the same files with the same options."
            )
