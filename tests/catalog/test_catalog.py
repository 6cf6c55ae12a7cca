"""The catalogue's data, and `opvet catalog` as a user runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opvet
from opvet.catalog.entry import BUILT_IN, as_tensor, example_arrays, read_entries
from opvet.frameworks.spelling import PACKAGES

FILES = sorted(BUILT_IN.glob("*.toml"))
ENTRIES = {name: entry for file in FILES for name, entry in read_entries(file).items()}

OWN_OPERATORS = """
import os, signal

def fragile(x):
    if 0 in x.shape:
        os.kill(os.getpid(), signal.SIGKILL)
    return 2 * x + (x == 0)
"""
OWN_ENTRIES = """
[fragile]  # 中文注释
imports = ["own_operators"]
ref = "2 * x"
torch = "own_operators.fragile(x)"

[twice]
example = { x = "uniform(1, 2, 5)", n = "2" }
ref = "x * n"
torch = "x * n"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def catalog(*arguments):
    command = [sys.executable, "-m", "opvet", "catalog", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_each_framework_has_over_150_entries_and_no_name_comes_twice():
    assert len(ENTRIES) == sum(len(read_entries(file)) for file in FILES)
    for framework in PACKAGES:
        assert sum(bool(each.spelling(framework)) for each in ENTRIES.values()) > 150


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_every_spelling_agrees_with_its_reference_on_the_example(framework):
    for name, entry in ENTRIES.items():
        if entry.spelling(framework) and entry.ref:
            example = [as_tensor(each, framework) for each in example_arrays(entry)]
            opvet.check_output(
                entry.function(name, framework), *example, ref=entry.function(name, "ref")
            )


def test_own_entries_join_the_built_in_ones_and_a_crash_costs_one_input():
    Path("my ops").mkdir()
    Path("my ops/own_operators.py").write_text(OWN_OPERATORS)
    Path("my ops/own.toml").write_bytes(OWN_ENTRIES.replace("\n", "\r\n").encode("gbk"))
    Path("opvet.toml").write_text('[catalog]\nentries = ["my ops/own.toml"]')
    done = catalog(
        "--frameworks", "torch", "--order=0", "-k", "own or acosh", "--json", "report.json"
    )
    cases = {case["id"]: case for case in json.loads(Path("report.json").read_text())["cases"]}
    assert done.returncode == 1
    assert {name: case["status"] for name, case in cases.items()} == {
        "torch/elementary::acosh": "passed",
        "torch/own::fragile": "failed",
        "torch/own::twice": "passed",
    }
    assert [each["kind"] for each in cases["torch/own::fragile"]["findings"]] == ["value", "crash"]
    assert ["fragile", "value-zeros", "value-empty"] in map(str.split, done.stdout.splitlines())


def test_a_misspelt_name_in_an_entry_is_explained_without_a_traceback():
    Path("own.toml").write_text(
        '[a]\ntorch = "torch.tanhh(x)"\n[b]\ntorch = "x"\nref = "np.sinn(x)"\n'
        '[c]\ntorch = "coss(x)"\n[d]\ntorch = "x.expp()"\n[e]\ntorch = "2 * x"'
    )
    done = catalog("own.toml", "--order=0")
    assert done.returncode and "1 passed" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    for name, typo in zip("abcd", ("tanhh", "sinn", "coss", "expp"), strict=True):
        assert re.search(rf"\[{name}\] cannot be used: .*'{typo}'", done.stdout)


def test_an_unknown_framework_is_refused():
    done = catalog("--frameworks", "torch,tensorflow")
    assert (done.returncode, "'tensorflow' is not a framework" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[a]\nref = "x"', "needs a call"),
        ('[a]\ntorch = "x +"', r"\[a\] in own.toml"),
        ('[a]\ntorch = "x"\npadle = "x"', "no key `padle`. Did you mean `paddle`"),
        ('[a]\ntorch = "x"\nwrt = ["y"]', "'y' is not among"),
        ("[a", "cannot be used"),
    ],
)
def test_a_bad_entry_is_explained(text, complaint):
    Path("own.toml").write_text(text)
    with pytest.raises(opvet.UsageError, match=complaint):
        read_entries(Path("own.toml"))
