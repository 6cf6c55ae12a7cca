"""`opvet kernel --sweep` and `Operator`, on operators with faults that a variable plants."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opvet
from opvet.ascend import InOut, Operator, Out
from opvet.ascend.running import KernelOptions
from opvet.ascend.sweep.forms import Form
from opvet.ascend.sweep.suite import OperatorSweeps
from opvet.ascend.sweep.values import SHORT_PERIOD, filled
from opvet.findings import Verdict
from opvet.suite import Notes

ROOT, OPERATORS = Path(__file__).parents[2], Path(__file__).with_name("operators")
SQUARE = ROOT / "examples/ascend/square"
FAULTS = re.findall(r"  k(\w+),", (OPERATORS / "planted/op_kernel/planted_tiling.h").read_text())
X = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32)
ONE_SHAPE = "[[kernel.planted.forms]]\nshapes = { x = [777], y = [777] }\n"
ROWS = '[[kernel.weigh_rows.forms]]\nshapes = { x = ["m", "n"], weight = ["n"] }\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def swept(monkeypatch):
    def sweep(operator, fault=0, toml="", ref=None):
        """The verdict on an operator's one case, or None if it passes, and the notes."""
        monkeypatch.setenv("PLANTED", str(FAULTS.index(fault) if fault in FAULTS else fault))
        Path("opvet.toml").write_text(toml)
        with closing(OperatorSweeps(KernelOptions([str(OPERATORS / operator)]), ref)) as suite:
            suite.prepare()
            (task,), notes = suite.tasks(), Notes()
            try:
                task.run(notes)
            except Verdict as verdict:
                return verdict, notes
        return None, notes

    return sweep


def command(*arguments):
    words = [sys.executable, "-m", "opvet", "kernel", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300)


def test_the_examples_test_passes_and_its_sweep_finds_the_lost_tail():
    assert command(SQUARE).returncode == 0
    done = command(SQUARE, "--sweep", "--json", "report.json")
    assert done.returncode == 1, done.stderr
    cases = json.loads(Path("report.json").read_text())["cases"]
    assert [each["id"].rpartition("::")[2] for each in cases] == ["float32", "float16"]
    for case in cases:
        assert [each["kind"] for each in case["findings"]] == ["unwritten"]
        assert "tilesPerCore=1" in case["findings"][0]["message"]
    assert "What was swept" in done.stdout


def test_a_right_operator_passes_at_each_key_that_it_can_reach(swept):
    verdict, notes = swept("planted")
    details = notes.details["sweep"]
    assert (verdict, notes.findings) == (None, [])
    assert (details["keys"], details["known_keys"]) == (["0", "1"], ["0", "1", "2"])
    assert details["most_elements"] > 1_000_000


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("LostTail", "unwritten", "x: float32 513,"),
        ("Overfull", "capacity", "planted.cpp:19"),
        ("WrongOffset", "value", "for the same inputs at another length"),
        ("WholeTile", "out-of-bounds", "x: float32 1,"),
        ("Division", "crash", "planted_tiling.cpp:"),
        ("UnlistedKey", "structure", "key 3"),
        ("NoOutput", "unwritten", "x: float32 1,"),
        ("FirstAxis", "unwritten", "x: float32 1x2,"),
        ("Hangs", "timeout", "steps"),
    ],
)
def test_a_planted_fault_is_one_finding_at_its_least_shape(swept, fault, kind, words):
    verdict, _ = swept("planted", fault)
    assert isinstance(verdict, opvet.Mismatch)
    assert [each.kind for each in verdict.findings] == [kind]
    assert words in str(verdict)


@pytest.mark.parametrize("variant", ["KeyByString", "KeyByInteger"])
def test_a_key_that_needs_another_value_of_an_attribute_is_swept(swept, variant):
    verdict, notes = swept("planted", variant)
    assert (verdict, notes.details["sweep"]["keys"]) == (None, ["0", "1", "2"])


def test_a_key_that_the_tiling_chooses_and_that_was_not_swept_is_no_pass(swept):
    verdict, _ = swept("planted", "EmptyBranch")
    assert isinstance(verdict, opvet.Inconclusive)
    assert re.search("It chooses key 2 for .*method='fast'", str(verdict))
    stated = ONE_SHAPE + 'attributes = { method = "fast" }'
    assert isinstance(swept("planted", "EmptyBranch", stated)[0], opvet.Mismatch)


def test_a_write_within_the_last_block_is_only_a_note(swept):
    verdict, notes = swept("planted", "RoundedTail", ONE_SHAPE, "numpy:add")
    assert (verdict, [each.kind for each in notes.findings]) == (None, ["note"])


def test_refusals_are_counted_and_a_sweep_of_nothing_does_not_pass(swept):
    verdict, notes = swept("planted", "RefusesOdd")
    assert verdict is None
    assert 0 < notes.details["sweep"]["refused"] < notes.details["sweep"]["asked"]
    verdict, _ = swept("planted", "RefusesAll")
    assert isinstance(verdict, opvet.Inconclusive)
    assert "this length is not taken" in str(verdict)
    assert "[[kernel.planted.forms]]" in str(verdict)
    stated = '[[kernel.planted.forms]]\nshapes = { x = ["2 * n + 1"], y = ["2 * n + 1"] }'
    assert "Nothing ran" in str(swept("planted", "RefusesOdd", stated)[0])


def test_a_wrong_formula_needs_a_reference(swept):
    verdict, _ = swept("planted", "WrongFormula", ONE_SHAPE)
    assert isinstance(verdict, opvet.Inconclusive)
    assert "values were not checked" in str(verdict)
    assert swept("planted", "WrongFormula", ONE_SHAPE, "")[0] is None
    assert swept("planted", 0, ONE_SHAPE, "numpy:add")[0] is None
    verdict, _ = swept("planted", "WrongFormula", ONE_SHAPE, "numpy:add")
    assert [each.kind for each in verdict.findings] == ["value"]


def test_a_write_to_an_input_passes_only_once_it_is_stated(swept):
    verdict, _ = swept("planted", "WritesInput")
    assert isinstance(verdict, opvet.Inconclusive)
    stated = f"{str(verdict).partition('toml:')[2]}\n{ONE_SHAPE}"
    assert swept("planted", "WritesInput", stated, "")[0] is None
    assert swept("planted", "WritesInput", ONE_SHAPE)[0].findings[0].kind == "input-modified"


def test_shapes_that_the_tiling_takes_unchecked_are_not_held_against_the_kernel(swept):
    verdict, notes = swept("weigh_rows")
    assert verdict is None
    assert "x: [m, n], weight: [n]" in notes.details["sweep"]["forms"]


@pytest.mark.parametrize("toml", ["", ROWS], ids=["guessed", "stated"])
def test_a_kernel_that_leaves_its_output_at_its_initial_value_does_not_pass(swept, toml):
    verdict, _ = swept("weigh_rows", 4, toml)
    assert isinstance(verdict, opvet.Inconclusive)
    assert re.search("The kernel change[sd] nothing", str(verdict))


def test_an_input_with_a_fixed_size_that_is_not_guessed_is_no_fault(swept):
    verdict, _ = swept("weigh_rows", 3)
    assert isinstance(verdict, opvet.Inconclusive)
    assert swept("weigh_rows", 3, ROWS.replace('["n"]', '[3, "n"]'))[0] is None


@pytest.mark.parametrize(("fault", "kind"), [(1, "unwritten"), (2, "value")])
def test_a_fault_in_rows_is_found_with_no_settings(swept, fault, kind):
    verdict, _ = swept("weigh_rows", fault)
    assert isinstance(verdict, opvet.Mismatch)
    assert [each.kind for each in verdict.findings] == [kind]


def test_stated_indices_and_attributes_reach_the_kernel_and_the_reference(swept):
    Path("refs.py").write_text("def rows(x, w, order, factor):\n    return factor * x[order] * w")
    toml = """[kernel.weigh_rows]
        reference = "refs.py:rows"
        [[kernel.weigh_rows.forms]]
        shapes = { x = ["m", 24], weight = [24], order = ["m"] }
        ranges = { order = [0, "m - 1"] }
        attributes = { factor = 0.75 }"""
    assert swept("weigh_rows", 0, toml)[0] is None
    assert isinstance(swept("weigh_rows", 2, toml)[0], opvet.Mismatch)


def test_a_golden_file_is_used_and_one_that_is_broken_is_no_pass(swept):
    copy = shutil.copytree(OPERATORS / "add_lists", Path("add_lists")).resolve()
    (golden := copy / "tests/assets/golden.py").parent.mkdir(parents=True)
    head = '__golden__ = {"kernel": {"add_lists": "f"}}\ndef f(x, steps, **kwargs):\n    return '
    for body, expected in [
        ("[a + b for a, b in zip(x, steps)]", type(None)),
        ("[a - b for a, b in zip(x, steps)]", opvet.Mismatch),
        ("1 / 0", opvet.Inconclusive),
        (")", opvet.Inconclusive),
    ]:
        golden.write_text(head + body)
        toml = "[[kernel.add_lists.forms]]\nshapes = { x = [9], steps = [2] }"
        assert type(swept(copy, toml=toml)[0]) is expected


def test_lists_are_guessed_and_a_slow_kernel_gets_shorter_ones(swept):
    verdict, notes = swept("add_lists")
    assert verdict is None
    assert 30_000 < notes.details["sweep"]["most_elements"] < 1_000_000


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (ROWS.replace("weight", "w"), "'w', which is no tensor"),
        (ROWS.replace(', weight = ["n"]', ""), "no shape for weight"),
        (ROWS.replace('"m"', '"m +"'), "is no size"),
        (ROWS.replace('"m"', '"m ** 2"'), "has no value"),
        (ROWS + "attributes = { scale = 1 }", "no attribute"),
        (ROWS + "range = {}", "Did you mean `ranges`"),
        ('[kernel.weigh_rows]\nreference = "numpy:gone"', "cannot be loaded"),
    ],
)
def test_wrong_settings_are_explained(swept, toml, words):
    with pytest.raises(opvet.UsageError, match=words):
        swept("weigh_rows", 0, toml)


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(st.integers(1, 300), st.sampled_from(["float16", "int8", "uint8", "bool", "complex64"]))
def test_an_element_has_the_same_value_at_every_length(length, dtype):
    form = Form(("n",), {"x": ("n",)})
    short, long = (
        filled(form, (n,), "x", (n,), np.dtype(dtype), SHORT_PERIOD) for n in (length, 400)
    )
    np.testing.assert_array_equal(short, long[:length])
    np.testing.assert_array_equal(long[SHORT_PERIOD:], long[:-SHORT_PERIOD])


def test_the_manuals_example_passes(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(
        Path("docs/reference/ascend-operators.md")
        .read_text()
        .split("```python\n")[1]
        .split("```")[0],
        {},
    )


def test_an_operator_takes_optional_inputs_attributes_and_lists():
    rows, order = Operator(OPERATORS / "weigh_rows"), np.array([4, 0, 0, 2, 1], np.int32)
    opvet.assert_close(rows(X, X[0]), 2 * X * X[0])
    opvet.assert_close(rows(X, X[0], order=order, factor=-1.0), -X[order] * X[0])
    sums = Operator(OPERATORS / "add_lists")([X, X[:2]], np.array([1, 2], np.float32))
    opvet.assert_close(sums, [X + 1, X[:2] + 2])


def test_an_operators_fault_names_its_tiling(monkeypatch, fails):
    monkeypatch.setenv("PLANTED", str(FAULTS.index("LostTail")))
    planted, ones = Operator(OPERATORS / "planted"), np.ones(600, np.float32)
    assert "share=512" in fails(planted, ones, ones, kind="unwritten")
    assert planted(ones, ones, z=InOut(0 * ones)).sum() == 2 * 512
    fails(lambda: planted(ones, ones, z=Out(64, np.float32)), kind="out-of-bounds")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((X[0], X[0]), ValueError, "must be a matrix"),
        ((X.astype(np.float64), X[0]), ValueError, "x: float64"),
        ((X[:0], X[0]), ValueError, "empty"),
        ((X,), opvet.UsageError, "not given weight"),
        ((X, X[0], None, 2.0), opvet.UsageError, "Attributes go by name"),
        (([X], X[0]), opvet.UsageError, "takes one array"),
    ],
)
def test_a_call_that_cannot_run_is_explained(arguments, error, words):
    with pytest.raises(error, match=words):
        Operator(OPERATORS / "weigh_rows")(*arguments)
