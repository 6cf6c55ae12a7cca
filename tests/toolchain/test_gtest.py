"""A crash or a hang costs one case, and says where it happened."""

from pathlib import Path

import pytest

from opvet import Mismatch
from opvet.toolchain.build import build_one
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.gtest import GtestProgram, link_tests
from opvet.toolchain.steps import compile_source

SOURCE = Path(__file__).with_name("mishaps.cpp")


@pytest.fixture(scope="module")
def binary():
    compiler = find_compiler(gtest=True)
    return build_one(link_tests(compiler, "mishaps", [compile_source(compiler, SOURCE, ["-w"])]))


@pytest.fixture
def program(binary):
    started = GtestProgram(binary, 2)
    yield started
    started.close()


def place_of(case):
    lines = SOURCE.read_text().splitlines()
    return f"mishaps.cpp:{next(at for at, line in enumerate(lines, 1) if f' {case})' in line)}"


@pytest.mark.parametrize(
    ("case", "kind", "said"),
    [
        ("Fails", "assertion", place_of("Fails")),
        ("Crashes", "crash", place_of("Crashes")),
        ("Hangs", "timeout", place_of("Hangs")),
        ("Recurses", "crash", "SIGSEGV"),
        ("Throws", "error", "thrown here"),
        ("Exits", "crash", "exit status 0"),
    ],
)
def test_a_mishap_fails_only_its_own_case(program, tmp_path, case, kind, said):
    (finding,) = program.run(f"Mishap.{case}", tmp_path).findings
    assert finding.kind == kind
    assert said in finding.message
    assert program.run("Mishap.SeesFreshState", tmp_path).findings == []


def test_cases_are_listed_with_their_lines_and_may_be_skipped(program, tmp_path):
    assert str(program.cases["Mishap.Fails"]).endswith(place_of("Fails"))
    assert program.run("Mishap.Skips", tmp_path).skipped == "no device"
    assert program.run("Mishap.DISABLED_Off", tmp_path).skipped


def test_a_crash_before_main_is_a_finding(binary):
    with pytest.raises(Mismatch, match=r"SIGABRT.* before any case"):
        GtestProgram(binary, 2, {"CRASH_EARLY": "1"})
