"""`opvet kernel --fix`, from the command line to a patched tree."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TWICE = Path(__file__).with_name("operator") / "twice"
WEIGH_ROWS = ROOT / "tests/ascend/operators/weigh_rows"
ROWS = "def rows(x, weight, factor):\n    return factor * x * weight"


def opvet(*arguments, cwd):
    command = [sys.executable, "-m", "opvet", "kernel", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=cwd)


def cases(*arguments, cwd):
    done = opvet(*arguments, "--json", "report.json", cwd=cwd)
    assert done.returncode < 2, done.stderr
    found = json.loads((cwd / "report.json").read_text())["cases"]
    for case in found:
        case["said"] = "\n".join(each["message"] for each in case["findings"])
    return done, {case["id"].rpartition(".")[2]: case for case in found}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def score(case):
    return case["status"], case["details"]["after"] / case["details"]["mutants"]


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """The verdicts, and the folder of the test once it is patched."""
    folder = tmp_path_factory.mktemp("twice")
    copy = shutil.copytree(TWICE, folder / "twice")
    before = contents(copy)
    done, found = cases("twice", "--fix", "fix.patch", cwd=folder)
    assert contents(copy) == before
    assert done.returncode == 1
    subprocess.run(["git", "apply", "fix.patch"], cwd=folder, check=True)
    return found, copy / "tests/ut/op_kernel"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "form", "repair"),
    [
        ("IgnoresTheStatus", "status-ignored", "asserts on its script"),
        ("OnlyPrints", "script-only-prints", "exit status, and asserts on that; varies its data"),
        ("CutsItsDataToZeros", "script-only-prints", "widens its data"),
        ("ComparesAFileWithItself", "script-only-prints", "compares the files"),
        ("NeverCallsItsScript", "script-never-called", "calls exits.py"),
        ("NeverLoadsItsData", "script-never-called", "what its data script expects"),
        ("HasNothing", "script-never-called", "fills its inputs, and compares"),
    ],
)
def test_each_form_is_repaired_from_nothing_to_a_full_score(twice, case, form, repair):
    details = twice[0][case]["details"]
    assert (details["form"], details["before"]) == (form, 0)
    assert repair in details["repair"]
    assert score(twice[0][case]) == ("passed", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("HidesAFault", "own script rejects"),
        ("HasABrokenScript", "KeyError"),
        ("HasNothingAndAFault", "differs from the reference"),
    ],
)
def test_a_repaired_test_that_fails_shows_a_hidden_fault(twice, case, words):
    found = twice[0][case]
    assert found["status"] == "failed"
    assert "a fault which the old test hid" in found["said"]
    assert words in found["said"]


@pytest.mark.slow
def test_only_what_the_output_reaches_is_asserted_on(twice):
    found, folder = twice
    test = (folder / "test_twice.cpp").read_text()
    assert (
        '  EXPECT_EQ(system("cd data && cmp y.bin wanted.bin"), 0);\n  system("cd data && echo'
        in test
    )
    assert '  system("cd data && python3 check_inputs.py");\n' in test
    assert "EXPECT_EQ(status, 0);" in test
    assert (found["Checks"]["status"], found["Checks"]["details"]) == ("passed", {})
    assert not any(b"opvet" in each for each in contents(folder).values())


@pytest.mark.slow
def test_a_script_that_lacks_a_package_is_no_fault_of_the_test(twice):
    case = twice[0]["LacksAPackage"]
    assert (case["status"], "edits" in case["details"]) == ("inconclusive", False)
    assert "ModuleNotFoundError" in case["said"]


def test_the_reviews_test_is_repaired_from_a_reference_however_it_was_saved(tmp_path):
    folder = shutil.copytree(ROOT / "examples/ascend", tmp_path / "算子 x")
    test = folder / "test_add.cpp"
    text = test.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b"\t")
    test.write_bytes(b"\xef\xbb\xbf" + "// 加法\r\n".encode("gbk") + text)
    saved = test.read_bytes()
    done, found = cases(test, "--fix", "fix.patch", "--ref", "numpy:add", cwd=tmp_path)
    assert (done.returncode, score(found["BeforeReview"])) == (0, ("passed", 1))
    assert "git apply fix.patch" in done.stdout
    subprocess.run(["git", "apply", "fix.patch"], cwd=tmp_path, check=True, capture_output=True)
    patched = test.read_bytes()
    assert patched.startswith(saved[:40])
    assert patched.count(b"\n") == patched.count(b"\r\n")
    assert b"\r\n\tLaunch();\r\n\tEXPECT_TRUE(reference.Matches());\r\n}" in patched


def test_with_no_reference_nothing_is_recorded_and_an_earlier_patch_goes(tmp_path):
    (patch := tmp_path / "fix.patch").write_text("Written by opvet kernel --fix.\n")
    done, found = cases(ROOT / "examples/ascend/test_add.cpp", "--fix", patch, cwd=tmp_path)
    assert (done.returncode, found["BeforeReview"]["status"]) == (1, "inconclusive")
    assert found["BeforeReview"]["details"] == {"form": "no-data"}
    assert "--ref numpy:add" in found["BeforeReview"]["said"]
    assert not patch.exists()


@pytest.mark.slow
def test_shapes_and_attributes_are_read_off_the_test_and_no_guess_is_blamed(tmp_path):
    (tmp_path / "refs.py").write_text(ROWS)
    _, found = cases(WEIGH_ROWS, "--fix", "fix.patch", "--ref", "refs.py:rows", cwd=tmp_path)
    assert score(found["HasARightTiling"]) == ("passed", 1)
    assert found["HasAWrongTiling"]["status"] == "failed"
    assert "columns is 8, not 16" in found["HasAWrongTiling"]["said"]
    assert found["ForgetsItsRows"]["status"] == "failed"
    assert "writes nothing" in found["ForgetsItsRows"]["said"]
    assert found["HasAnInvalidKey"]["status"] == "inconclusive"
    assert found["HidesItsAttribute"]["status"] == "inconclusive"
    assert "factor had to be guessed" in found["HidesItsAttribute"]["said"]
    patch = (tmp_path / "fix.patch").read_text()
    assert '"refs.py:rows", R"json({"factor": 0.75})json"' in patch
    assert 'RandomInput(x, "float32", {3, 20}, -2, 2)' in patch
    assert "+def rows(" in patch


@pytest.mark.slow
def test_a_stated_form_settles_a_call_and_an_idle_kernel_needs_none(tmp_path):
    (tmp_path / "refs.py").write_text(ROWS)
    (tmp_path / "opvet.toml").write_text(
        '[kernel.weigh_rows]\nreference = "refs.py:rows"\n[[kernel.weigh_rows.forms]]\n'
        'shapes = { x = ["n", 16], weight = [16] }\n'
        "attributes = { factor = 5.0 }\nranges = { x = [-7, 7] }"
    )
    (test,) = WEIGH_ROWS.glob("tests/ut/op_kernel/*.cpp")
    names = "HidesItsAttribute", "ComputesNothing", "SharesItsLaunch"
    ids = (f"{test}::WeighRows.{name}" for name in names)
    _, found = cases(*ids, "--fix", "fix.patch", cwd=tmp_path)
    stated, idle, meant = map(found.get, names)
    assert stated["status"] == "passed"
    assert (idle["status"], "no output was written" in idle["said"]) == ("failed", True)
    assert (meant["status"], "Key may mean that" in meant["said"]) == ("inconclusive", True)
    patch = (tmp_path / "fix.patch").read_text()
    assert 'R"json({"factor": 5.0})json"' in patch
    assert 'RandomInput(x, "float32", {4, 16}, -7, 7)' in patch
    assert "expected::Marks marks({y});" in patch


@pytest.mark.slow
def test_a_repair_that_leaves_one_of_many_outputs_unchecked_does_not_pass(tmp_path):
    test = Path(__file__).with_name("many_outputs.cpp")
    _, found = cases(shutil.copy(test, tmp_path), "--fix", "fix.patch", cwd=tmp_path)
    assert score(found["ComparesAll"]) == ("passed", 1)
    status, share = score(found["ForgetsTheLast"])
    assert (status, share > 0.85) == ("inconclusive", True)
    assert "Nothing compares d" in found["ForgetsTheLast"]["said"]


def test_a_program_that_launches_its_own_kernel_is_not_passed_over(tmp_path):
    done, found = cases(ROOT / "examples/ascend/scale", "--fix", "fix.patch", cwd=tmp_path)
    assert (done.returncode, [each["status"] for each in found.values()]) == (1, ["unsupported"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--fix", "notes.txt"], "which --fix did not write"),
        (["--fix", "same", "--json", "same"], "which this run also uses"),
        (["--fix", "fix.patch", "--sweep"], "Give one"),
        (["--fix", "fix.patch", "--ref", "numpy:gone"], "cannot be loaded"),
    ],
)
def test_misuse_is_explained_and_loses_nothing(tmp_path, arguments, words):
    (tmp_path / "notes.txt").write_text("mine")
    done = opvet(ROOT / "examples/ascend/test_add.cpp", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
