"""Each kind of agreement, difference and mishap gets its own verdict."""

import re

import pytest


@pytest.fixture(scope="module")
def ran(opvet, tmp_path_factory):
    outside = str(tmp_path_factory.mktemp("outside"))
    return opvet("diff", "test/running.cpp", "--timeout", "3", "-n", "2", OUTSIDE=outside)


@pytest.mark.parametrize(
    "case",
    [
        "Text.Same",
        "Text.Rounding",
        "Checks.Holds",
        "Checks.ByHand",
        "Typed.Same",
        "Prepared.BySuite",
    ],
)
def test_libraries_that_agree_pass(ran, case):
    assert (ran.status(case), ran.kinds(case)) == ("passed", set())


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("Text.Integer", "left -1, right 0"),
        ("Text.Float", "left 0.501, right 0.5"),
        ("Text.Longer", "right goes on with '3'"),
        ("Text.Printed", "left that, right this"),
        ("Text.OwnFile", "left 5, right 4"),
        ("Varying.BesideADifference", "left 7, right 6"),
        ("Typed.Element", "out[1, 1]: right 5.005, left 5.0"),
        ("Typed.Dtype", "left Float, right Int"),
        ("Typed.Shape", "left [2, 3], right [3, 2]"),
        ("Typed.Strides", "left [3, 1], right [1, 2]"),
        ("Typed.Enum", "left Double, right Int"),
        ("Typed.Array", "left [2, 3], right [2, 4]"),
        ("Typed.Double", "left 1.0, right 1.00001"),
        ("Typed.Exception", "left 2, right throws std::runtime_error (no device)"),
        ("Typed.Refusal", "left 2, right throws"),
        ("Typed.String", "left 'v 2.100002', right 'v 2.100001'"),
        ("Typed.Overflow", "left 1e+300, right inf"),
        ("Typed.NoStorage", "left 24 bytes, right 0 bytes"),
        ("Text.Version", "left 'v 2.1', right 'v 2.10'"),
        ("Typed.Extra", "at #2: left records nothing, right 1"),
    ],
)
def test_a_difference_shows_both_values(ran, case, said):
    assert (ran.status(case), ran.kinds(case)) == ("failed", {"differs"})
    assert said in ran.said(case)
    assert "0x" not in ran.said(case)


def test_a_difference_names_the_line_that_wrote_it_and_the_case_that_led_there(ran, line_of):
    writer, caller = line_of("writers.h", "// writes"), line_of("running.cpp", "Text, Integer")
    assert f"{writer} (from test/{caller})" in ran.said("Text.Integer")
    assert f"{line_of('running.cpp', 'OPVET_RECORD(out)')}:" in ran.said("Typed.Element")


@pytest.mark.parametrize("case", ["Address", "LibraryAddress", "Random", "UnwrittenMemory"])
def test_what_varies_between_runs_is_no_difference_and_no_match(ran, case):
    assert ran.status(f"Varying.{case}") == "inconclusive"
    assert ran.kinds(f"Varying.{case}") == {"nondeterministic"}


@pytest.mark.parametrize(
    ("case", "kind", "sides"),
    [
        ("Mishap.CrashOnBoth", "crash", ["left", "right"]),
        ("Mishap.CrashOnOne", "crash", ["right"]),
        ("Mishap.ThrowOnBoth", "error", ["left", "right"]),
        ("Mishap.Hang", "timeout", ["right"]),
        ("Mishap.PastSizes", "out-of-bounds", ["left", "right"]),
        ("Mishap.PastString", "out-of-bounds", ["left", "right"]),
        ("Mishap.PastVector", "out-of-bounds", ["left", "right"]),
        ("Checks.FailsOnOne", "assertion", ["right"]),
        ("Checks.FailsOnBoth", "assertion", ["left", "right"]),
    ],
)
def test_a_mishap_fails_even_if_both_sides_have_it(ran, line_of, case, kind, sides):
    assert (ran.status(case), ran.kinds(case)) == ("failed", {kind})
    assert re.findall(r"^On (\w+):", ran.said(case), re.M) == sides
    assert line_of("running.cpp", case.replace(".", ", ") + ")") in ran.said(case)


@pytest.mark.parametrize("case", ["Checks.Nothing", "Checks.NeverReached", "Checks.ThrowsUnasked"])
def test_a_case_that_checks_nothing_or_throws_everywhere_unasked_is_inconclusive(ran, case):
    assert (ran.status(case), ran.kinds(case)) == ("inconclusive", {"unchecked"})


@pytest.mark.parametrize(
    ("case", "said"), [("Stream", "/stream"), ("Descriptor", "/descriptor"), ("TooMuch", "256 MiB")]
)
def test_a_case_whose_output_cannot_be_compared_is_inconclusive(ran, case, said):
    assert ran.status(f"Outside.{case}") == "inconclusive"
    assert said in ran.said(f"Outside.{case}")


@pytest.mark.parametrize("case", ["ReadBack", "Device"])
def test_a_file_that_holds_no_result_may_lie_anywhere(ran, case):
    assert ran.status(f"Outside.{case}") == "passed"


def test_a_skip_on_one_library_is_no_agreement(ran):
    assert ran.status("Mishap.SkippedOnBoth") == "skipped"
    assert ran.status("Mishap.SkippedOnOne") == "unsupported"


@pytest.mark.parametrize(
    ("api", "verdict"),
    [
        ("at::Tensor::get_device", "different"),
        ("at::Tensor::numel", "same, but little tried"),
        ("at::Tensor::neg", "untested"),
    ],
)
def test_the_table_follows_what_the_cases_called(ran, api, verdict):
    assert re.search(rf"{api} +{verdict}", ran.printed)
