"""The manual's Python examples run, and its examples of files and formats are valid."""

import json
import re
from pathlib import Path

import commands
import pytest
from docs.walk import PAGES, ROOT, blocks, shell

import opvet
from opvet.catalog.entry import as_tensor, example_arrays, read_entries
from opvet.report.stored import json_text, read_report

REFERENCE = ROOT / "docs" / "reference"
# The tests of these features run their pages, whose examples need compiled kernels or other files.
RUN_ELSEWHERE = [
    REFERENCE / f"{name}.md" for name in ("ascend", "ascend-operators", "audit", "native")
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(page, language):
    """Return a page's blocks in one language, apart from the files that a guide has you write."""
    return [it.text for it in blocks(page) if it.language == language and not it.is_file]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page, "python") and page not in RUN_ELSEWHERE],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_python_blocks_of_a_page_run_as_one_program(page):
    source = "\n".join(examples(page, "python"))
    assert "opvet" in source
    exec(compile(source, page.name, "exec"), {})


def test_the_example_of_a_catalogue_entry_is_right():
    Path("own.toml").write_text(examples(REFERENCE / "sweep.md", "toml")[0])
    ((name, entry),) = read_entries(Path("own.toml")).items()
    example = [as_tensor(each, "torch") for each in example_arrays(entry)]
    fn, ref = entry.function(name, "torch"), entry.function(name, "ref")
    assert opvet.check(fn, *example, ref=ref, domain=entry.domain).tried > 50


def test_the_documented_report_has_exactly_the_keys_that_are_written(tmp_path):
    shown = commands.write(tmp_path / "r.json", examples(REFERENCE / "cli.md", "json")[0])
    assert json.loads(json_text(read_report(shown))) == json.loads(shown.read_text())


def test_the_ci_recipes_commands_give_one_page(tmp_path):
    recipe = (ROOT / "examples" / "ci" / "github-actions.yml").read_text()
    run, merge = re.findall(r"run: (opvet .*)", recipe.replace("-n auto", ""))
    for name in "ab":
        commands.write(tmp_path / "tests" / f"test_{name}.py", "def test_it(): pass")
    shards = [run.replace("${{ matrix.index }}", index) for index in "12"]
    assert "2 passed" in shell("\n".join([*shards, merge]), tmp_path).stdout
    assert "test_b.py::test_it" in (tmp_path / "report.html").read_text()


def test_bash_completes_commands_and_options(tmp_path):
    asking = {"_OPVET_COMPLETE": "complete_bash"}
    for words, answer in (("opvet mer", "merge"), ("opvet run --sha", "--shard")):
        place = str(words.count(" "))
        done = shell("opvet", tmp_path, COMP_WORDS=words, COMP_CWORD=place, **asking)
        assert done.stdout.split() == [answer]
