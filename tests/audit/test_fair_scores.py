"""A score says no more than was shown: nothing untried passes, and no kill is unearned."""

import shutil
from pathlib import Path

import pytest

from opvet.audit.suite import Audit
from opvet.audit.target import Options, planted
from opvet.findings import Finding, Inconclusive
from opvet.suite import Case, Notes

HEAD = """
import os, numpy as np, opvet, pytest
from operators import draw
X = draw(5, 7).astype(float)
RIGHT = np.exp(X) + 7
def op(x): return np.exp(x) + 7
"""
STRONG = "def test_it(): np.testing.assert_allclose(op(X), RIGHT, rtol=1e-12)"
CHECKED = "def test_it(): opvet.check_output(op, X, ref=lambda x: 7 + np.exp(x))"


def write(**bodies):
    for name, body in bodies.items():
        Path("suite/build").mkdir(parents=True, exist_ok=True)
        Path(f"suite/build/test_{name}.py").write_text(HEAD + body)


def statuses(result, name):
    return result.of(f"suite/build/test_{name}.py").statuses()


def mutant(file, name, status):
    details = {"file": file, "subject": "", "caught": status == "passed", "tests": {}}
    return Case(f"{file}::{name}", status, 0, [], {} if status == "skipped" else details)


@pytest.mark.parametrize(
    ("statuses", "least", "passes"),
    [
        ({"a": "passed skipped"}, 1, True),
        ({"a": "passed", "b": "skipped"}, 0, False),
        ({"a": "passed inconclusive"}, 1, False),
        ({"a": "passed inconclusive"}, None, False),
        ({"a": "passed inconclusive"}, 0.5, True),
        ({"a": "inconclusive"}, 0, False),
        ({"a": "known"}, None, False),
        ({"a": "passed known", "b": "known"}, None, True),
    ],
)
def test_every_file_of_any_kind_needs_a_score(statuses, least, passes):
    cases = [
        mutant(file, at, status)
        for file, listed in statuses.items()
        for at, status in enumerate(listed.split())
    ]
    assert Audit([], Options(), least).conclude(cases) is passes


def test_a_mutant_that_cannot_be_tried_counts_as_not_killed():
    def trial():
        raise Inconclusive(Finding("unchecked", "It hangs."))

    notes = Notes()
    with pytest.raises(Inconclusive):
        planted("a.cpp", "", "zeros", "zeros", trial).run(notes)
    assert notes.details["caught"] is False


def test_a_folder_fails_for_each_file_that_cannot_be_audited(audit):
    write(
        good=CHECKED,
        plain=STRONG,
        skipped="@pytest.mark.skip\n" + CHECKED,
        absent="pytest.importorskip('nowhere')\n" + CHECKED,
        fatal="def f(x): return os.abort() if not x.any() else -x\n"
        "def test_it(): opvet.check_output(f, X, ref=np.negative)",
    )
    result = audit("suite", "--min-score", "100%")
    assert result.code == 1 and set(statuses(result, "good").values()) == {"passed"}
    for name in ("plain", "skipped", "absent", "fatal"):
        assert list(statuses(result, name).values()) == ["inconclusive"]


def test_an_operator_that_is_compared_with_itself_kills_nothing(audit):
    write(
        twice="def test_it(): opvet.assert_close(op(X), op( X ))",
        itself="def test_it(): opvet.check_output(op, X, ref=op)",
        inside="def test_it(): opvet.check_output(op, X, ref=lambda x: op(x))",
        other="def test_it(): opvet.assert_close(op(X), np.exp(X) + 7)",
        namesakes=CHECKED + "\nclass Other:\n def op(self, x): return -x\n"
        "def test_weak(): opvet.check_output(Other().op, X, ref=Other().op)",
    )
    result = audit("suite", "-k", "zeros or scaled or element")
    for name in ("twice", "itself", "inside"):
        assert set(statuses(result, name).values()) == {"failed"}
    assert set(statuses(result, "other").values()) == {"passed"}
    assert result.survivors("test_namesakes.Other.op") and result.mutants("test_namesakes.op")
    assert not result.survivors("test_namesakes.op")


def test_only_a_tests_own_verdict_on_the_values_kills(audit):
    write(
        sets="@pytest.mark.parametrize('shift', [0, 1])\n"
        "def test_it(shift): assert np.allclose(op(X), RIGHT + shift)",
        raises="def test_it():\n if not np.allclose(op(X), RIGHT): raise ValueError",
        layout="def test_it(): assert op(X.T).flags.f_contiguous",
        view="def op(x): return x[::-1]\ndef test_it(): assert op(X).base is X",
        hangs_up="def test_it(): op(X).any() or os.abort()",
        breaks="def test_it(): op(X).any() or opvet.check_output(op)",
    )
    Path("suite/test_unrelated.py").write_text("def test_it(): assert True")
    result = audit("suite", "--op", "op", "-k", "zeros or test_it or unrelated")
    assert statuses(result, "sets") == {"zeros": "passed", "test_it[1]": "failed"}
    assert statuses(result, "raises") == {"zeros": "passed"}
    assert statuses(result, "layout") == {"zeros": "failed"}
    for name in ("view", "hangs_up", "breaks"):
        assert statuses(result, name) == {"zeros": "inconclusive"}
    assert "unrelated" not in result.printed


def test_an_operator_that_runs_at_import_gets_no_score(audit):
    stored = "def test_it(): opvet.check_output(lambda x: op(x), X, ref=lambda x: STORED)"
    write(
        stored="STORED = op(X)\n" + stored,
        nested="def make():\n import wave\n return op(X)\nSTORED = make()\n" + stored,
        after_a_crash="STORED = op(X)\ndef test_a(): pass\ndef test_b(): os.abort()\n" + stored,
        other="STORED = RIGHT\n" + stored,
        kernel="from opvet.native import In, Kernel, Out\nK = Kernel('swish.c', 'swish')\n"
        "def run(): return K(In(X.astype('f')), Out(35, 'f'), 1, 35)\nSTORED = run()\n"
        "def test_it(): assert (run() == STORED).all()",
    )
    result = audit("suite", "-k", "zeros or operator")
    for name in ("stored", "nested", "after_a_crash", "kernel"):
        assert statuses(result, name) == {"(operator)": "inconclusive"}
    assert statuses(result, "other") == {"zeros": "passed"}
    named = audit("suite/build/test_stored.py", "--op", "op")
    assert named.code == 1 and "Move that call into a test" in named.printed


def test_identical_results_of_unknown_origin_kill_nothing(audit):
    write(
        passed="def same(a, b): opvet.assert_close(a, b)\ndef test_it(): same(op(X), op(X))",
        helper="def inner(x): return op(x)\ndef plain(x): return inner(x)\n"
        "def test_it(): opvet.assert_close(op(X), plain(X))",
        apart="def plain(x): return np.exp(x) + 7\n"
        "def test_it(): opvet.assert_close(op(X), plain(X))",
        rounded="NEAR = np.nextafter(RIGHT, 0)\ndef test_it(): opvet.assert_close(op(X), NEAR)",
    )
    result = audit("suite", "-k", "zeros")
    assert statuses(result, "passed") == statuses(result, "helper") == {"zeros": "inconclusive"}
    assert statuses(result, "apart") == statuses(result, "rounded") == {"zeros": "passed"}


def test_a_mutant_that_only_randomness_shows_does_not_survive(audit):
    write(
        noisy="def noisy(x, y): return x + y + np.random.default_rng().normal(0, 1e-3, x.shape)\n"
        "def test_it(): assert np.allclose(noisy(X, RIGHT), X + RIGHT, atol=0.1)"
    )
    result = audit("suite", "--op", "noisy", "-k", "swapped or ignored-input")
    assert statuses(result, "noisy") == {
        "swapped-operands": "inconclusive",
        "ignored-input[x]": "passed",
        "ignored-input[y]": "passed",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "status"), [("float", "failed"), ("int32_t", "inconclusive")])
def test_an_unseen_ascend_mutant_survives_only_if_other_inputs_show_it(audit, dtype, status):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/ascend", Path("add"))
    for path in folder.glob("*.cpp"):
        path.write_text(path.read_text().replace("float", dtype).replace("2.0f * at", "0"))
    result = audit("add/test_add.cpp::Add.AfterReview", "-k", "wrong-instruction")
    assert list(result.statuses().values()) == [status]


def test_a_sweep_that_wears_out_earns_no_kill_from_a_brief_control_run(audit):
    write(
        worn="RUNS = []\ndef test_it():\n RUNS.append(0)\n assert op(X).any() and len(RUNS) < 4\n"
        " opvet.check(op, X, ref=op, inputs=3)"
    )
    found = statuses(audit("suite", "-k", "zeros or scaled"), "worn")
    assert found == {"zeros": "passed", "scaled": "failed"}
