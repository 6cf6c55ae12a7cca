"""The real libraries."""

import re
from collections import Counter
from pathlib import Path

import pytest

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


@pytest.fixture(scope="module")
def generated(opvet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("生成 tests")
    assert opvet("diff", "--generate", folder, cwd=folder).code == 0
    return folder


@pytest.mark.slow
def test_generated_cases_find_what_paddle_gets_wrong_and_are_grouped_by_cause(opvet, generated):
    result = opvet("diff", "zeros_like_test.cpp", "-k", "not overload2", cwd=generated)
    assert {result.status(f"zeros_like.{x}") for x in ("plain", "0d", "empty")} == {"passed"}
    assert "dtype of the result: torch Long, paddle Float" in result.said("zeros_like.Long")
    assert "opvet::Input(at::kLong, {2, 3})" in result.said("zeros_like.Long")
    assert result.status("zeros_like.Int") == "failed" and "zeros_like.Int" not in result.printed
    assert re.search(r"the dtype of the result.* 10 +zeros_like.Long", result.printed)
    assert "Tensor::narrow" in (generated / "surface.txt").read_text()


@pytest.mark.slow
def test_a_generated_file_is_replaced_only_while_it_is_unedited(opvet, generated):
    assert opvet("diff", "--generate", ".", cwd=generated).code == 0
    (generated / "abs_test.cpp").write_text(mine := "// Mine.\n")
    again = opvet("diff", "--generate", ".", cwd=generated)
    assert (again.code, (generated / "abs_test.cpp").read_text()) == (2, mine)
    assert "would overwrite abs_test.cpp" in again.printed


@pytest.mark.slow
def test_a_record_of_a_call_has_its_effects_and_an_audit_sees_what_it_lacks(opvet):
    result = opvet("diff", "calls.cpp", cwd=Path(__file__).parent)
    assert "torch byte 0 of self, paddle no argument" in result.said("Calls.Copies")
    assert "the memory under self" in result.said("Calls.WritesAround")
    assert result.status("Calls.IsRefused") == "passed"
    assert result.status("Calls.ThrowsUnasked") == "inconclusive"
    audited = opvet("audit", "calls.cpp", "-k", "abs", cwd=Path(__file__).parent)
    statuses = {audited.status(x) for x in ("one-element", "last-element", "nan")}
    assert (audited.status("first-element"), statuses) == ("passed", {"failed"})
