"""A case fails as it would in the file's own program, and costs no other case."""

import math
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from opvet import Mismatch
from opvet.findings import Place
from opvet.toolchain.build import build_one
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.gtest import GtestProgram, link_tests
from opvet.toolchain.steps import compile_source

SOURCE = Path(__file__).with_name("failures.cpp")


@pytest.fixture(scope="module")
def binary():
    compiler = find_compiler(gtest=True)
    return build_one(link_tests(compiler, "failures", [compile_source(compiler, SOURCE, ["-w"])]))


@pytest.fixture
def program(binary):
    with closing(GtestProgram(binary, math.inf)) as started:
        yield started


def place_of(case):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return Place(str(SOURCE), next(at for at, line in lines if f" {case})" in line))


@pytest.mark.parametrize(
    ("case", "kind", "cause", "has_line"),
    [
        ("Fails", "assertion", "assertion", True),
        ("Survives", "assertion", "assertion", True),
        ("Crashes", "crash", "SIGSEGV", True),
        ("Signals", "crash", "SIGRTMIN+1", True),
        ("Hangs", "timeout", "0.5 s", True),
        ("Recurses", "crash", "SIGSEGV", False),
        ("Throws", "error", "exception", False),
        ("Exits", "crash", "exit status 0", False),
    ],
)
def test_a_failure_costs_only_its_own_case(program, tmp_path, case, kind, cause, has_line):
    program.timeout = 0.5 if kind == "timeout" else 1e300
    (finding,) = program.run(f"One.{case}", tmp_path).findings
    assert (finding.kind, finding.cause) == (kind, cause)
    if has_line:
        assert place_of(case) in finding.places and str(place_of(case)) in finding.message
    program.timeout = math.inf
    assert program.run("One.SeesFreshState", tmp_path).findings == []


def test_a_case_that_prints_for_ever_is_stopped_and_its_output_is_bounded(program, tmp_path):
    program.timeout = 0.2
    run = program.run("One.Babbles", tmp_path)
    assert [finding.kind for finding in run.findings] == ["timeout"]
    assert len(run.output) <= 1 << 20


def test_cases_are_listed_with_their_lines_and_may_be_skipped(program, tmp_path):
    assert program.list_cases(tmp_path)["One.Fails"] == place_of("Fails")
    assert program.run("One.Skips", tmp_path).skipped == "no device"
    assert program.run("One.DISABLED_Off", tmp_path).skipped


@pytest.mark.parametrize(
    ("part", "said"),
    [
        ("SetUp", "is_set_up"),
        ("TearDown", "TearDown"),
        ("SetUpTestSuite", "SetUpTestSuite"),
        ("TearDownTestSuite", "TearDownTestSuite"),
        ("main", "main fails (exit status 7)"),
        ("start", "before any case began"),
        ("flags", "did not run the case"),
        ("end", "SIGABRT"),
    ],
)
def test_a_case_fails_with_anything_around_it(program, tmp_path, part, said):
    assert program.run("Suite.Holds", tmp_path).findings == []
    run = program.run("Suite.Holds", tmp_path, {"FAIL_IN": part})
    assert said in run.findings[0].message and not run.skipped


def test_cases_that_main_registers_or_that_nobody_instantiates_are_run(program, tmp_path):
    cases = program.list_cases(tmp_path)
    never = next(case for case in cases if "Never" in case)
    assert "never instantiated" in program.run(never, tmp_path).findings[0].message
    assert "Made.in-main" in cases
    assert "it ran" in program.run("Made.in-main", tmp_path).findings[0].message


@pytest.mark.parametrize("style", ["fast", "threadsafe"])
def test_a_death_test_passes_only_if_its_statement_dies(program, tmp_path, style):
    assert program.run("One.Dies", tmp_path, {"STYLE": style}).findings
    (tmp_path / "data").touch()
    assert program.run("One.Dies", tmp_path, {"STYLE": style}).findings == []


def test_a_program_that_ends_before_its_cases_is_a_finding(binary, program, tmp_path):
    with pytest.raises(Mismatch, match=r"SIGABRT.* before any case"):
        GtestProgram(binary, 60, {"FAIL_IN": "loading"})
    with pytest.raises(Mismatch, match=r"exit status 0.* before any case"):
        program.list_cases(tmp_path, {"FAIL_IN": "start"})


def test_what_a_case_started_ends_with_the_command(binary, tmp_path, monkeypatch, ends_with):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("COMMAND", "sleep 600 & echo $! > new; mv new pid; wait")
    script = "import sys; from opvet.toolchain.gtest import GtestProgram as P; "
    script += "P(sys.argv[1], 600).run('One.Waits', sys.argv[2])"
    command = [sys.executable, "-c", script, binary, tmp_path]
    ends_with(command, signal.SIGKILL, tmp_path / "pid", scratch)
