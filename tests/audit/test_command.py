"""`opvet audit` on Python tests, driven as a user would drive it."""

import re
import runpy
from contextlib import suppress
from pathlib import Path

import pytest

from opvet.audit.python.target import PythonFiles
from opvet.audit.target import Options

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BLEND = "operators.blend"
# These need inputs of other kinds, which `test_flattery.py` is about.
ORDINARY = "-k", "not (strides or long-rows or large-values or overwritten)"


def alone(*tests):
    """A file for each test of the plain sample, so that one run gives each its own advice."""
    for test in tests:
        Path(f"test_{test}.py").write_text(f"from plain import test_{test}\n")
    return [f"test_{test}.py" for test in tests]


def advice_in(result, test):
    cases = (case for case in result.cases if case["id"].startswith(f"test_{test}.py"))
    return {c["details"]["fault"]: c["findings"][0]["message"] for c in cases if c["findings"]}


def test_a_strong_test_kills_every_kind_of_mutant_in_values(audit):
    result = audit("plain.py::test_strong", "plain.py::test_fixture", "--op", BLEND, "--each")
    kinds = {name.partition("[")[0] for name in result.mutants(BLEND)}
    assert kinds >= {"zeros", "copied-input", "dropped-tail", "one-element", "scaled", "nan"}
    assert kinds >= {"lower-precision", "swapped-operands", "transposed", "shifted"}
    assert "ignored-attribute[weight]" in result.mutants(BLEND)
    assert result.code == 0 and "18 of 18" in result.printed
    assert not result.missed_by("test_strong") and not result.missed_by("test_fixture")


def test_each_survivor_says_what_to_add(audit):
    tests = "shape", "first", "first_row", "loose", "by_hand", "ones"
    result = audit(*alone(*tests), "--op", BLEND)
    shape, first, row, loose, by_hand, ones = (advice_in(result, test) for test in tests)
    assert result.code == 1
    assert {f["kind"] for case in result.cases for f in case["findings"]} == {"survived"}
    assert len(shape) == 18 and all("No assertion depends" in each for each in shape.values())
    assert 3 < len(first) < 10 and all("only element 0 is read" in each for each in first.values())
    assert "nothing after element 10 is read" in row["last-element"]
    assert "atol 1e-2 accepts zeros" in loose["zeros"]
    assert by_hand.keys() == {"scaled", "lower-precision", "nan"}
    assert "lets a NaN pass" in by_hand["nan"]
    assert "x is all ones" in ones["swapped-operands"]
    assert "64 divides evenly" in ones["dropped-tail"]
    assert "weight is always 0.5" in ones["ignored-attribute[weight]"]


def test_mutants_follow_what_each_operator_really_does(audit):
    names = [f"operators.{name}" for name in ("add", "subtract_into", "moments")]
    result = audit("plain.py", *(f"--op={name}" for name in names), "--min-score", "0")
    add, into, moments = names
    assert "swapped-operands" not in result.mutants(add) and not result.survivors(add)
    assert "swapped-operands" in result.mutants(into) and not result.survivors(into)
    assert result.survivors(moments).keys() == {"zeros[out[1]]", "one-element[out[1]]"}
    assert result.unscored() == {"test_wrong": "failed", "test_dies": "failed"}
    assert result.code == 1


def test_a_failing_test_is_reported_and_not_scored(audit):
    result = audit("plain.py::test_wrong", "--op", BLEND)
    assert [case["status"] for case in result.cases] == ["failed"]
    assert result.code == 1 and "np.allclose(blend(X, Y), RIGHT)" in result.printed


def test_state_left_by_an_earlier_run_neither_earns_nor_costs_a_kill(audit):
    result = audit(*alone("once", "cached"), "--op", BLEND, "-k", "zeros")
    assert [case["status"] for case in result.cases] == ["failed", "passed"]


def test_the_least_score_decides_the_exit_status(audit):
    arguments = "plain.py::test_first", "--op", BLEND
    assert audit(*arguments, "--min-score", "60%", "-n", "2").code == 0
    Path("opvet.toml").write_text(f'[audit]\nop = ["{BLEND}"]\nmin-score = 0.9')
    result = audit(arguments[0])
    assert result.code == 1 and "scores below 90%" in result.printed


def test_checks_and_kernels_need_no_op_and_guards_earn_nothing(audit):
    result = audit("checked.py", "--each", "-k", "not swish_grad")
    for subject in ("add", "blend", "negative", "result in test_result", "swish.c:swish", "swish"):
        assert result.mutants(subject) and not result.survivors(subject)
    assert "cotangent-ignored" in result.mutants("swish")
    assert result.missed_by("test_kernel_runs") == result.mutants("swish.c:swish").keys()


def test_survivors_also_survive_real_edits_of_the_kernel(audit):
    result = audit("weak_kernel.py")
    edits = {
        "dropped-tail": "if (i >= n / 16 * 16) y[i] = 0;",
        "last-element": "if (i == n - 1) y[i] += 1;",
        "scaled": "y[i] *= 1.001f;",
        "first-element": "if (i == 0) y[i] += 1;",
        "zeros": "y[i] = 0;",
    }
    source, passes = Path("swish.c").read_text(), set()
    for fault, edit in edits.items():
        loop = r"(y\[i\] = x\[i\] \* .*;)"
        Path("swish.c").write_text(re.sub(loop, rf"{{ \1 {edit} }}", source))
        with suppress(AssertionError):
            runpy.run_path("weak_kernel.py")["test_swish"]()
            passes.add(fault)
    assert passes == edits.keys() & result.survivors("swish.c:swish").keys()
    assert passes == {"dropped-tail", "last-element", "scaled"}


def test_a_torch_test_is_told_which_gradients_and_tolerances_it_leaves_open(audit):
    Path("test_alone.py").write_text("from on_torch import Gate, test_forward")
    both = audit("on_torch.py", "test_alone.py", "--op", "on_torch.Gate.apply", "--each", *ORDINARY)
    result, advice = both.of("on_torch.py"), advice_in(both, "alone")
    for_y = {f"gradient-{kind}[y]" for kind in ("zero", "scaled", "element")}
    assert result.missed_by("test_checks_x") == for_y
    assert result.missed_by("test_gradcheck") == {"scaled"}
    assert result.missed_by("test_sum") >= {"cotangent-ignored", "zeros", *for_y}
    assert "gradient-zero[x]" in result.missed_by("test_forward") - result.missed_by("test_sum")
    # `allclose` is compiled, so its tolerance can only be read from the source.
    assert "atol 1e-2 accepts a small scale error" in advice["scaled"]
    assert "no gradient check for y" in advice["gradient-zero[y]"]


def test_a_module_is_audited_with_its_parameters_keywords_and_reference(audit):
    result = audit("against.py", *ORDINARY)
    for_weight = {f"gradient-{kind}[weight]" for kind in ("zero", "scaled", "element")}
    assert result.code == 0 and "ignored-input[weight]" in result.mutants("Scale")
    assert not result.missed_by("test_whole")
    assert result.missed_by("test_x_alone") == {*for_weight, "ignored-attribute[shift]"}
    assert result.missed_by("test_itself") >= {"scaled", "shifted", "ignored-attribute[shift]"}


def test_mutants_reach_jax_under_its_transformations(audit):
    result = audit("on_jax.py", "--op", "wave", *ORDINARY)
    assert {"one-element", "gradient-scaled[x]"} <= result.mutants("wave").keys()
    assert {"ignored-input[x]", "ignored-attribute[pace]"} <= result.mutants("wave").keys()
    assert result.code == 0 and not result.unscored()


def test_op_tests_are_told_of_their_tolerances_and_their_missing_gradients(audit):
    result = audit("on_paddle.py", "paddle_style.py")
    subtract, scale = result.survivors("elementwise_sub"), result.survivors("scale")
    assert len(subtract) == 3 and all("no gradient check for Y" in it for it in subtract.values())
    assert "atol 1e-2 accepts zeros" in scale["zeros"]
    assert "bias is always 0.0" in scale["ignored-attribute[bias]"]
    assert scale.keys() >= {"gradient-zero[X]", "gradient-element[X]", "cotangent-ignored"}
    assert {"ignored-attribute[reverse]", "gradient-zero[X]"} <= result.mutants("cumsum").keys()
    unset = {"ignored-attribute[flatten]", "ignored-attribute[exclusive]"}
    assert result.survivors("cumsum").keys() == unset


def test_the_manuals_example_gives_the_manuals_advice(audit):
    page = (ROOT / "docs/reference/audit.md").read_text()
    Path("test_softmax.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    printed = audit("test_softmax.py", "--op", "test_softmax.softmax").printed
    shown = re.search(r"\$ opvet audit test_softmax.*?\n(.*?)```", page, re.S)[1]
    assert [line for line in shown.splitlines() if line.strip(" .") not in printed] == []


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["missing.py"], 2, "missing.py does not exist"),
        (["swish.c"], 2, "through the test that calls it"),
        (["plain.py", "--op", "operators.blen"], 2, "no function 'blen'"),
        (["plain.py", "--op", "nowhere.f"], 2, "cannot be imported"),
        (["plain.py", "--min-score", "high"], 2, "90% or 0.9"),
        (["plain.py::test_shape"], 1, "--op module.function"),
        (["plain.py::test_shape", "--op", "operators.add"], 1, "No passing test calls"),
        (["plain.py::test_missing", "--op", BLEND], 1, "not found"),
    ],
)
def test_an_audit_that_cannot_work_says_why(audit, arguments, code, words):
    result = audit(*arguments)
    assert result.code == code and words in result.printed


def test_a_folder_means_the_files_that_the_users_pytest_settings_name(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\npython_files = check_*.py")
    for name in ("check_a.py", "test_b.py"):
        (tmp_path / name).touch()
    claimed = PythonFiles.claim([str(tmp_path)], Options())[0]
    assert [file.path for file in claimed.files] == [str(tmp_path / "check_a.py")]
