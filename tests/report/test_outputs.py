"""No output option destroys a file, and no earlier verdict outlives a run that died."""

from pathlib import Path

import pytest
from commands import OPVET, call, toy, write

from opvet import UsageError
from opvet.report.outputs import Outputs
from opvet.report.stored import Report, json_text


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("option", ["json", "html", "junit"])
@pytest.mark.parametrize(
    "content",
    ["precious", '{"schema": 1}', "[1]", "<!doctype html><title>Mine</title>", "<?xml ?><mine/>"],
)
def test_a_file_of_another_kind_is_refused_even_through_a_link(option, content):
    Path("link").symlink_to(write("golden.npy", content))
    with pytest.raises(UsageError, match="would overwrite"):
        Outputs(**{option: Path("link")}).require_safe()


def test_a_merge_replaces_only_a_merge_and_never_its_own_input():
    write("part.json", json_text(Report([])))
    write("whole.json", json_text(Report([], merged=True)))
    Outputs(Path("whole.json")).require_safe([Path("part.json")], merging=True)
    for target, inputs in (("part.json", []), ("whole.json", ["./whole.json"]), ("new", ["new"])):
        with pytest.raises(UsageError, match="would overwrite"):
            Outputs(Path(target)).require_safe(list(map(Path, inputs)), merging=True)


def test_reports_replace_their_own_kind_and_are_withdrawn_by_a_run_that_dies():
    command = [*toy(), "a::pass", "--json=r.json", "--html=r.html", "--junit=$HOME/r.xml"]
    assert [call(*command).returncode for _ in range(2)] == [0, 0]
    assert Path("$HOME/r.xml").exists()
    write("opvet.toml", "oops = 1")
    assert call(*command).returncode == 2
    assert not Path("r.html").exists()
    assert not Path("$HOME/r.xml").exists()
    assert call(*OPVET, "merge", "r.json").returncode == 1


def test_shards_fit_together_only_if_they_selected_alike():
    ids = ["a::pass", "b::pass", "b::fail"]
    for index, keyword, name in ((1, "pass", "1"), (2, "pass", "2"), (2, "a::pass", "other")):
        options = f"--shard={index}/2", "-k", keyword, f"--json={name}.json"
        assert call(*toy(), *ids, *options).returncode == 0
    assert call(*OPVET, "merge", "1.json", "2.json").returncode == 0
    assert "with the same options" in call(*OPVET, "merge", "1.json", "other.json").stderr
