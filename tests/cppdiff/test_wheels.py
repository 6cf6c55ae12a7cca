"""The real libraries."""

from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SEED = ROOT.parent / "shared/seeds/TensorTest.txt"


def test_the_example_finds_paddles_real_differences(opvet):
    result = opvet("diff", ".", cwd=ROOT / "examples/diff")
    assert Counter(case["status"] for case in result.cases.values()) == {"passed": 4, "known": 3}
    assert "torch [5], paddle [10]" in result.said("Slice.EveryOtherElement")
    assert "torch Double, paddle Float" in result.said("Sum.OfDoubles")
    assert "at::Tensor::narrow" in result.said("Narrow.Columns")
    assert result.code == 0


@pytest.mark.skipif(not SEED.exists(), reason="the seed file is not here")
def test_an_existing_test_file_runs_unchanged(opvet, tmp_path):
    (tmp_path / "TensorTest.cpp").write_bytes(SEED.read_bytes().partition(b"\n")[2])
    result = opvet("diff", "TensorTest.cpp", cwd=tmp_path)
    counts = Counter(case["status"] for case in result.cases.values())
    assert counts == {"passed": 16, "failed": 2, "unsupported": 11}
    assert "TensorTest.cpp:101: torch 0, paddle 1" in result.said("TensorTest.Device")
    assert "TensorTest.cpp:111: torch -1, paddle 0" in result.said("TensorTest.GetDevice")
    assert "On torch: Index 1 is out of range" in result.said("TensorTest.AllDim")
