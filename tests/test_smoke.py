"""Each command works on NumPy alone. `make lowest` also runs this at the oldest dependencies."""

import re
from pathlib import Path

import pytest
from commands import OPVET, call, results, write
from typer.main import get_command
from typer.testing import CliRunner

from opvet.cli.main import app

OPERATORS = """
    import numpy as np

    def softplus(x):
        return np.logaddexp(x, np.zeros_like(x))

    def overflowing_softplus(x):
        return np.log1p(np.exp(x))
"""
CHECKS = """
    import numpy as np
    import opvet
    from operators import overflowing_softplus, softplus
    from opvet.native import with_backward

    X = np.random.default_rng(0).normal(size=(4, 40)).astype(np.float32)

    def reference(x):
        return np.logaddexp(x, 0)

    def test_right_values():
        opvet.check_output(softplus, X, ref=reference)

    def test_right_gradient():
        opvet.check_grad(with_backward(softplus, lambda x, grad: grad / (1 + np.exp(-x))), X)

    def test_right_everywhere():
        opvet.check(softplus, X, ref=reference)

    def test_wrong_values():
        opvet.assert_close(softplus(X) * 1.001, softplus(X))

    def test_wrong_gradient():
        opvet.check_grad(with_backward(softplus, lambda x, grad: grad / (1 + np.exp(x))), X)

    def test_wrong_somewhere():
        opvet.check(overflowing_softplus, X, ref=reference)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("operators.py", OPERATORS)
    write("test_checks.py", CHECKS)


@pytest.mark.parametrize("command", get_command(app).commands)
def test_a_command_shows_its_help(command):
    shown = CliRunner().invoke(app, [command, "--help"], catch_exceptions=False)
    assert shown.exit_code == 0 and "Usage" in shown.output


def test_a_missing_argument_is_named():
    refused = CliRunner().invoke(app, ["replay"], catch_exceptions=False)
    assert refused.exit_code == 2 and "Missing argument" in refused.output


def test_each_check_tells_right_from_wrong_and_a_saved_case_fails_until_it_is_mended():
    done = call(*OPVET, "run", "test_checks.py", "-n2", "--json=run.json", "--html=run.html")
    statuses = [case["status"] for case in results("run.json")]
    assert statuses == 3 * ["passed"] + 3 * ["failed"], done.stdout
    assert "test_wrong_gradient" in Path("run.html").read_text()

    saved = re.search(r"opvet replay (\S+)", results("run.json")[-1]["findings"][0]["message"])[1]
    assert call(*OPVET, "replay", saved).returncode == 1
    write("operators.py", OPERATORS.replace("np.log1p(np.exp(x))", "softplus(x)"))
    assert call(*OPVET, "replay", saved).returncode == 0


def test_an_audit_tells_a_strong_test_from_a_weak_one():
    weak = """
        import numpy as np
        import operators

        def test_shape():
            assert operators.softplus(np.linspace(-2, 2, 40)).shape == (40,)
    """
    write("test_weak.py", weak)
    audit = [*OPVET, "audit", "--op=operators.softplus", "--min-score=50%"]
    assert call(*audit, "test_checks.py::test_right_values").returncode == 0
    assert call(*audit, "test_weak.py", "--json=weak.json").returncode == 1
    assert {case["findings"][0]["kind"] for case in results("weak.json")} == {"survived"}
