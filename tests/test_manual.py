"""What the pages on moving over, formats and CI show is true."""

import json
import os
import re
import sys
from pathlib import Path

from commands import call, write

from opvet.report.stored import json_text, read_report

ROOT = Path(__file__).parents[1]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_both_gradient_checks_on_the_page_pass():
    exec(block("moving.md", "python"), {})


def test_the_documented_report_has_exactly_the_keys_that_are_written(tmp_path):
    shown = write(tmp_path / "r.json", block("formats.md", "json"))
    assert json.loads(json_text(read_report(shown))) == json.loads(shown.read_text())


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return call("bash", "-ec", script, cwd=folder, env=os.environ | {"PATH": path} | variables)


def test_the_ci_recipes_commands_give_one_page(tmp_path):
    recipe = (ROOT / "examples" / "ci" / "github-actions.yml").read_text()
    run, merge = re.findall(r"run: (opvet .*)", recipe.replace("-n auto", ""))
    for name in "ab":
        write(tmp_path / "tests" / f"test_{name}.py", "def test_it(): pass")
    shards = [run.replace("${{ matrix.index }}", index) for index in "12"]
    assert "2 passed" in shell("\n".join([*shards, merge]), tmp_path).stdout
    assert "test_b.py::test_it" in (tmp_path / "report.html").read_text()


def test_bash_completes_commands_and_options(tmp_path):
    asking = {"_OPVET_COMPLETE": "complete_bash"}
    for words, answer in (("opvet mer", "merge"), ("opvet run --sha", "--shard")):
        place = str(words.count(" "))
        done = shell("opvet", tmp_path, COMP_WORDS=words, COMP_CWORD=place, **asking)
        assert done.stdout.split() == [answer]
