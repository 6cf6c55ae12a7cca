"""A score says no more than was shown: nothing untried passes, and no kill is unearned."""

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
