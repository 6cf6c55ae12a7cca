"""Which files a path means, and opvet's own folders."""

import subprocess
from pathlib import Path

import pytest
from commands import write

from opvet import UsageError, files


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_is_left_out_for_what_it_holds_and_a_link_is_followed_once():
    ours = ["tests/a.py", "tests/build/b.py", "elsewhere/c.py"]
    foreign = [".git/x.py", "env/pyvenv.cfg", "env/x.py", "out/CMakeCache.txt", "out/x.py", "x.txt"]
    for name in [*ours, *(f"tests/{each}" for each in foreign)]:
        write(name, "")
    Path("tests/linked").symlink_to("../elsewhere")
    Path("tests/loop").symlink_to(".")
    found = map(str, files.files_under(Path("tests"), [".py"]))
    assert list(found) == ["tests/a.py", "tests/build/b.py", "tests/linked/c.py"]


def test_git_ignores_what_opvet_keeps_in_a_project():
    subprocess.run(["git", "init", "-q"], check=True)
    write(files.project_folder("cases") / "a.case", "")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_a_cache_that_cannot_be_made_is_named(monkeypatch):
    monkeypatch.setenv("OPVET_CACHE_DIR", write("file", ""))
    with pytest.raises(UsageError, match="Cannot use file as the build cache"):
        files.cache_folder("outputs")
