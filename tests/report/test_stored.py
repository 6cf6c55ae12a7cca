"""The JSON report, and merging."""

import codecs
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.findings import Element, Finding, Place, UsageError
from opvet.report.merge import merged
from opvet.report.stored import Report, Shard, json_text, read_report
from opvet.suite import STATUSES, Case

SAMPLES = Path(__file__).with_name("samples")
NUMBERS = st.integers() | st.floats() | st.complex_numbers()
WORST = st.builds(Element, st.tuples(st.integers(0, 9)), NUMBERS, NUMBERS, st.floats(0))
FIELDS = {"worst": st.none() | WORST, "places": st.tuples(st.builds(Place)), "cause": st.text()}
FINDINGS = st.lists(st.builds(Finding, st.text(), st.text(), **FIELDS), max_size=2)
CASES = st.builds(Case, st.text(), st.sampled_from(STATUSES), st.floats(0, 9), FINDINGS)


def shard(index, status="passed", of="x", **fields):
    return Report([Case(f"{index}::a", status, 0, [])], "run", shard=Shard(index, 2, of), **fields)


def test_reports_of_schema_1_open_with_or_without_the_later_keys():
    first, latest = (read_report(SAMPLES / f"schema-1{end}.json") for end in ("-first", ""))
    assert [case.status for case in first.cases] == ["passed", "failed"]
    assert not first.is_well
    assert latest.cases[0].findings[0].picture.shape == [2, 2]
    assert (latest.shard.index, latest.ok) == (1, False)


@pytest.mark.parametrize("command", ["audit", "catalog", "diff", "kernel"])
def test_a_report_of_version_0_2_opens_whole_and_gives_the_tables_that_it_gave_then(command):
    path = SAMPLES / "0.2" / f"{command}.json"
    report = merged({command: read_report(path)})
    assert json.loads(json_text(report))["cases"] == json.loads(path.read_text())["cases"]
    then = json.loads(path.with_name("tables.json").read_text())[command]
    assert [[*map(list, it.rows)] for it in report.stored_tables()] == [it[2] for it in then]


@given(st.lists(CASES, max_size=3), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_report_reads_back_as_it_was_written(tmp_path, cases, encoding):
    report = Report(cases, "run", ok=True, shard=Shard(1, 2, "x"))
    (tmp_path / "r.json").write_text(json_text(report), encoding)
    again = read_report(tmp_path / "r.json")
    assert (again, json_text(again)) == (report, json_text(report))
    json.loads(json_text(report), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"schema": 2, "cases": {}}', "has schema 2.*Upgrade"),
        (codecs.BOM_UTF8, "not a report"),
        (b"[]", "no schema"),
        (b'{"schema": 1}', "`cases`"),
        (b'{"schema":1,"cases":[{"id":"a","status":"ok","seconds":0,"findings":[]}]}', "'ok'"),
    ],
)
def test_anything_else_is_refused(tmp_path, content, words):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_report(tmp_path / "r.json")


def test_a_report_cannot_name_code_to_load(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    for suite in ("planted:Suite", "opvet.__main__:app"):
        assert Report([], suite=suite).stored_tables() == []


@given(st.lists(st.sampled_from(STATUSES), min_size=1, max_size=4))
def test_a_case_that_ran_twice_keeps_its_worst_result(statuses):
    report = merged({str(at): Report([Case("a", it, 0, [])]) for at, it in enumerate(statuses)})
    assert [case.status for case in report.cases] == [min(statuses, key=STATUSES.index)]


def test_a_merge_passes_only_if_every_part_did():
    assert merged({"a": shard(1), "b": shard(2, "failed", ok=True)}).is_well
    assert not merged({"a": shard(1), "b": shard(2, ok=False)}).is_well
    assert merged({"a": shard(1), "b": shard(2, "skipped", ok=False)}).is_well
    assert not merged({"a": shard(1, "skipped"), "b": shard(2, "skipped", ok=True)}).is_well
    assert not merged({"a": shard(1), "b": shard(2, of="", complete=False)}).is_well


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (shard(1), "Shard 2/2 is missing"),
        (shard(2, of="y"), "divided other tests"),
        (replace(shard(2), command="diff"), "different commands: diff, run"),
    ],
)
def test_parts_that_do_not_make_a_whole_are_refused(other, words):
    with pytest.raises(UsageError, match=words):
        merged({"a": shard(1), "b": other})
