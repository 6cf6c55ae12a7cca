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
        ("Throws", "throws on every library"),
        ("Nothing", "neither records nor asserts"),
    ],
)
def test_a_weak_case_survives_and_says_why(audited, case, said):
    assert audited.kinds(f"Weak.{case}") == {"survived"}
    assert said in audited.said(f"Weak.{case}")


def test_a_case_that_expects_its_call_to_throw_needs_no_mutant(audited):
    assert audited.status("Cuda.MayThrow") == "passed"


def test_a_case_that_no_mutant_fits_has_not_passed(audited):
    assert audited.status("Untried.Constant") == "inconclusive"


def test_a_file_that_cannot_be_read_does_not_hide_the_others(opvet, project):
    (project / "wide.cpp").write_text("TEST(A, B) {}", "utf-16")
    (project / "test_other.py").write_text("def test_it(): pass")
    result = opvet("audit", ".", cwd=project)
    assert (result.code, "UTF-16" in result.printed) == (2, True)


def test_a_swallowed_exception_is_placed_at_its_catch(audited, line_of):
    assert line_of("weak.cpp", "// swallows") in audited.said("Weak.Swallows")


def test_a_failing_case_is_reported_and_not_scored(audited):
    assert audited.kinds("Broken.Fails") == {"assertion"}
    assert "6 of 14" in audited.printed


def test_a_handler_that_reads_its_exception_swallows_nothing(audited):
    assert "survived" not in audited.kinds("Strong.ReadsItsException")
