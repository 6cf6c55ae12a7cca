"""The examples of custom operators pass, on the CPU where there is no GPU."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import OPVET, call, results

EXAMPLES = Path(__file__).parents[1] / "examples" / "accelerators"


@pytest.mark.slow
def test_all_four_run_and_pass(tmp_path):
    done = call(*OPVET, "run", EXAMPLES, "--timeout", "250", "--json", "r.json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    cases = results(tmp_path / "r.json")
    passed = {case["id"].partition("::")[0] for case in cases if case["status"] == "passed"}
    assert len(passed) == 3 + bool(find_spec("triton"))
