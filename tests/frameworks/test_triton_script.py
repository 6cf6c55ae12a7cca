"""The script of a saved case holds the source of the Triton kernels that the operator launches."""

import sys
from pathlib import Path

import pytest
from commands import OPVET, call, write

pytest.importorskip("triton")

KERNELS = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def twice(x):
        return x + x

    @triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["n"])})
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(y + at, twice(tl.load(x + at, at < n)), at < n)

    def triple(x):
        kernel[(1,)](x, y := torch.empty_like(x), x.numel())
        return y
"""


@pytest.mark.slow
def test_the_script_shows_the_fault_without_the_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    write("kernels.py", KERNELS)
    check = "opvet.check(kernels.triple, torch.arange(3.0), ref=lambda x: 3 * x, order=0, inputs=1)"
    failure = call(sys.executable, "-c", f"import kernels, opvet, torch; {check}").stderr
    assert "Mismatch" in failure and "replay: TRITON_INTERPRET=1 opvet replay" in failure
    (case,) = Path(".opvet/cases").glob("*.case")
    Path("kernels.py").unlink()
    script = write("script.py", call(*OPVET, "replay", case, "--script").stdout)
    assert "AssertionError: got" in call(sys.executable, script).stderr
