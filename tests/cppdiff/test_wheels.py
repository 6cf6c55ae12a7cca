"""The real libraries."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_finds_paddles_real_differences(opvet):
    result = opvet("diff", ".", cwd=ROOT / "examples/diff")
    assert Counter(case["status"] for case in result.cases.values()) == {"passed": 4, "known": 3}
    assert "torch [5], paddle [10]" in result.said("Slice.EveryOtherElement")
    assert "torch Double, paddle Float" in result.said("Sum.OfDoubles")
    assert "at::Tensor::narrow" in result.said("Narrow.Columns")
    assert result.code == 0


def test_a_file_in_the_style_of_existing_tests_runs_unchanged(opvet):
    result = opvet("diff", "wheels.cpp", cwd=Path(__file__).parent)
    assert {name: result.kinds(name) for name in result.cases} == {
        "Written.Extents": set(),
        "Written.Element": set(),
        "Written.DeviceIndex": {"differs"},
        "Written.ThirdExtent": {"out-of-bounds"},
        "Written.Flipped": {"unsupported", "compile-error"},
        "Fresh.CopiesBeforeAnyOperatorHasRun": set(),
    }
    assert "wheels.cpp:32: torch -1, paddle 0" in result.said("Written.DeviceIndex")
    assert "On torch: Index 2 is out of range" in result.said("Written.ThirdExtent")
    assert "for want of at::Tensor::flip" in result.said("Written.Flipped")
