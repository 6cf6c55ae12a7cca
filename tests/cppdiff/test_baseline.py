"""No way of saving loses a result, or makes a wrong one the expected one."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opvet.cppdiff.baseline import CaseResults, read_baseline, save_baseline
from opvet.cppdiff.observation import Observation
from opvet.cppdiff.suite import DiffSuite
from opvet.suite import Case

SAMPLE = Path(__file__).with_name("baseline-1.json")
FILE = Path("saved.json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(file, case, **texts):
    results = {name: Observation(text=text) for name, text in texts.items()}
    save_baseline(FILE, dict.fromkeys(texts, ""), [CaseResults(file, case, case, results)])


def texts(file, case):
    return {name: seen.text for name, seen in read_baseline(FILE).results_of(file, case).items()}


def test_a_run_does_not_replace_the_baseline_that_it_failed_against(opvet, project):
    baseline = Path(shutil.copy(SAMPLE, project))
    options = ("--backends", "right", "--baseline", baseline, "--save", f"./{baseline.name}")
    result = opvet("diff", "small.cpp", *options, "-k", "Differs", cwd=project)
    assert (result.code, baseline.read_bytes()) == (1, SAMPLE.read_bytes())
    assert "stays as it was" in result.printed


@pytest.mark.parametrize("spelling", ["symlink_to", "hardlink_to", "another file"])
@pytest.mark.parametrize("status", ["passed", "skipped", "failed", "known", "inconclusive"])
def test_only_a_run_that_passed_saves_over_its_own_baseline(spelling, status):
    shutil.copy(SAMPLE, FILE)
    if spelling != "another file":
        getattr(Path("other.json"), spelling)(FILE)
    Path("inbox").mkdir()
    suite = DiffSuite(
        [], baseline=str(FILE), save="other.json", versions={"new": ""}, inbox="inbox"
    )
    suite.conclude([Case("a", "passed", 0, []), Case("b", status, 0, [])])
    saved = "new" in dict(read_baseline(Path("other.json")).backends)
    assert saved == (status in ("passed", "skipped") or spelling == "another file")


def test_shards_that_save_at_once_lose_nothing():
    FILE.touch()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda at: save("a.cpp", f"case {at}", left="1"), range(32)))
    assert len(read_baseline(FILE).cases) == 32
    assert list(Path().iterdir()) == [FILE]


def test_files_with_the_same_code_keep_their_own_results():
    for name in ("a.cpp", "b.cpp"):
        Path(name).touch()
        save(name, "same", left=name)
    assert [texts(name, "same")["left"] for name in ("a.cpp", "b.cpp")] == ["a.cpp", "b.cpp"]


def test_a_moved_file_takes_its_results_along_and_leaves_no_stale_ones():
    save("z.cpp", "case", left="old", right="kept")
    save("moved.cpp", "case", left="new")
    assert texts("moved again.cpp", "case") == {"left": "new", "right": "kept"}


def test_a_released_baseline_is_saved_again_whole():
    shutil.copy(SAMPLE, FILE)
    save_baseline(FILE, {}, [])
    before, after = (json.loads(path.read_text()) for path in (SAMPLE, FILE))
    assert after == before
