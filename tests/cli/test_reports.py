"""Shards, merging, JUnit XML and the terminal, on Python files and on a suite."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from commands import OPVET, call, results, toy, write

from opvet.suite import Share


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_shards_import_their_own_files_and_merge_into_the_whole_run():
    for name, body in zip("abc", ("pass", "assert 0", "pass"), strict=True):
        marker = "open('imported', 'a').write(__name__[-1])"
        write(f"test_{name}.py", f"{marker}\ndef test_z(): {body}\ndef test_y(): pass")
    run = [*OPVET, "run", "."]
    assert call(*run, "--shard", "1/2", "--json", "1.json").returncode == 0
    assert set(Path("imported").read_text()) == {"a", "c"}
    assert call(*run, "--shard", "2/2", "--json", "2.json", "-n", "2").returncode == 1
    call(*run, "--json", "whole.json")
    done = call(*OPVET, "merge", "2.json", "1.json", "--json", "merged.json")
    assert (done.returncode, results("merged.json")) == (1, results("whole.json"))
    assert "5 passed, 1 failed" in done.stdout


def test_a_shard_keeps_groups_whole_and_a_spare_one_passes():
    ids = ["a::pass", "b::fail", "a::skip"]
    codes = [call(*toy(), *ids, f"--shard={at}/3", f"--json={at}.json").returncode for at in "123"]
    assert codes == [0, 1, 0]
    assert [case["id"] for case in results("1.json")] == ["a::pass", "a::skip"]
    done = call(*OPVET, "merge", "1.json", "3.json")
    assert done.returncode == 2
    assert "Shard 2/3 is missing" in done.stderr


def test_a_suite_that_builds_deals_out_its_files_first():
    share = Share(2, 3)
    assert share.of("abcde", str.upper) == ["b", "e"]
    assert share.names == list("ABCDE")


def test_junit_xml_has_every_case_with_its_message():
    write("opvet.toml", "[[known]]\ncase = 'fail2'\nreason = 'listed'")
    call(*toy(), "a::pass", "a::fail", "a::fail2", "b::doubt", "b::skip", "--junit", "out/r.xml")
    cases = ElementTree.parse("out/r.xml").iter("testcase")
    found = {case.get("name"): [(it.tag, it.get("message")[:5]) for it in case] for case in cases}
    assert found == {
        "pass": [],
        "fail": [("failure", "wrong")],
        "fail2": [("skipped", "liste")],
        "doubt": [("failure", "vacuo")],
        "skip": [("skipped", "later")],
    }


def test_a_picture_travels_from_a_workers_fork_to_the_report():
    source = (
        "import opvet, numpy\ndef test_it(): opvet.assert_close(numpy.eye(2), [[1, 0], [1, 1]])"
    )
    call(*OPVET, "run", write("test_it.py", source), "-n", "2", "--json", "r.json")
    assert results("r.json")[0]["findings"][0]["picture"]["rows"] == ["00", "50"]


def test_no_color_is_respected_and_a_message_cannot_set_one():
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": ""}
    colour = re.compile(r"\x1b\[(\d+;)*3\d")
    assert colour.search(call(*toy(), "a::fail", env=environment).stdout)
    plain = call(*toy(), "a::fail", env=environment | {"NO_COLOR": "1"}).stdout
    assert not colour.search(plain)
    assert r"wrong \x1b[31mred" in plain


def test_a_flood_of_failures_is_shortened_but_each_is_named():
    shown = call(*toy(), *(f"a::fail{at}" for at in range(60))).stdout
    assert (shown.count("FAILED a::fail"), shown.count("wrong")) == (60, 50)


def test_a_run_that_a_test_ends_early_does_not_pass():
    source = "import pytest\ndef pytest_runtest_logfinish(): pytest.exit('enough', returncode=0)"
    write("conftest.py", source)
    write("test_a.py", "def test_a(): pass\ndef test_b(): assert 0")
    assert call(*OPVET, "run", ".", "--json", "r.json").returncode == 1
    assert json.loads(Path("r.json").read_text())["complete"] is False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--shard 0/2", "I from 1 to N"),
        ("-n 0", "from 1 up"),
        ("--html kernel.cu", "would overwrite"),
        ("--html r --junit r", "one file"),
    ],
)
def test_bad_options_exit_with_2(options, words):
    done = call(*toy(), "a::pass", *options.split())
    assert done.returncode == 2
    assert words in done.stderr
