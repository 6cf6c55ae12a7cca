"""An audit finds the cases that would agree whatever a library did, and only those."""

import pytest


@pytest.fixture(scope="module")
def audited(opvet):
    return opvet("audit", "test/weak.cpp")


@pytest.mark.parametrize("case", ["Numel", "Neg", "Asserts", "Fill", "ExpectsAnException"])
def test_a_case_that_depends_on_its_call_passes(audited, case):
    assert audited.status(f"Strong.{case}") == "passed"


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("Swallows", "swallowed an exception, so numel() never ran"),
        ("Fill", "stay the same when fill_()"),
        ("Neg", "stay the same when neg()"),
        ("Literals", "only string literals"),
        ("Nothing", "neither records nor asserts"),
    ],
)
def test_a_weak_case_survives_and_says_why(audited, case, said):
    assert audited.kinds(f"Weak.{case}") == {"survived"}
    assert said in audited.said(f"Weak.{case}")


def test_a_swallowed_exception_is_placed_at_its_catch(audited, line_of):
    assert line_of("weak.cpp", "// swallows") in audited.said("Weak.Swallows")


def test_a_failing_case_is_reported_and_not_scored(audited):
    assert audited.kinds("Broken.Fails") == {"assertion"}
    assert "5 of 10" in audited.printed


def test_a_handler_that_reads_its_exception_swallows_nothing(audited):
    assert "survived" not in audited.kinds("Strong.ReadsItsException")
