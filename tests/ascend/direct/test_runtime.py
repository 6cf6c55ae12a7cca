"""A program that misuses the runtime is caught on its line, and the right one beside it passes."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from opvet.ascend.direct.building import build_samples
from opvet.ascend.direct.commands import Commands
from opvet.ascend.direct.layout import find_samples
from opvet.ascend.direct.running import SampleProgram
from opvet.ascend.direct.suite import judge
from opvet.ascend.running import KernelOptions
from opvet.findings import Inconclusive, Mismatch, Place
from opvet.suite import Notes

SOURCE = Path(__file__).with_name("runtime.asc")


def broken_rules():
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if start := re.match(r"RULE\((\w+)", line):
            name = start[1]
        if due := re.search(r";  // ([a-z-]+): (.*)", line):
            yield pytest.param(name, due[1], due[2], number, id=name)


@pytest.fixture(scope="module")
def run():
    """Judge the program with these arguments, and return its notes."""
    request = KernelOptions([str(SOURCE)])
    (built,) = build_samples(find_samples(request)[0], request)

    def run(*arguments, timeout=60):
        notes, given = Notes(), replace(built, commands=Commands(arguments=list(arguments)))
        judge(SampleProgram([given], timeout), built.case, notes)
        return [each.message for each in notes.findings]

    return run


@pytest.mark.parametrize(("rule", "kind", "words", "line"), list(broken_rules()))
def test_the_fault_is_caught_and_the_right_program_passes(run, rule, kind, words, line):
    run(rule)
    with pytest.raises(Mismatch) as caught:
        run(rule, "wrong")
    first = caught.value.findings[0]
    assert (first.kind, first.places) == (kind, (Place(str(SOURCE), line),)), str(caught.value)
    assert words in first.message


@pytest.mark.parametrize(
    ("rule", "kind", "words"),
    [
        ("NoDevice", "usage", "aclrtMalloc comes before any aclrtSetDevice"),
        ("UnfilledInput", "uninitialized", "reads byte 0 of y, which neither"),
        ("UndefinedBytes", "uninitialized", "That value reaches byte 224 of z"),
        ("KernelPastTheEnd", "out-of-bounds", "writes 32 bytes past the end of z"),
        ("KernelAfterFree", "out-of-bounds", "reads x after it was freed"),
        ("HostPointerInAStruct", "usage", "DataCopy is given the host's memory"),
        ("Crash", "crash", "SIGSEGV"),
    ],
)
def test_other_faults_are_caught_with_a_line(run, rule, kind, words):
    with pytest.raises(Mismatch, match=words) as caught:
        run(rule, "wrong")
    assert (caught.value.findings[0].kind, bool(caught.value.findings[0].places)) == (kind, True)


def test_a_program_that_hangs_is_stopped(run):
    with pytest.raises(Mismatch, match=r"Stopped after 0.2 s"):
        run("Hang", timeout=0.2)


def test_undefined_bytes_that_nothing_compares_get_a_note(run):
    (note,) = run("UndefinedBytes")
    assert "reads local memory that nothing has written" in note


def test_a_wrong_direction_gets_a_note_where_the_runtime_ignores_it(run):
    (note,) = run("WrongDirection")
    assert "is told HOST_TO_DEVICE, and its pointers say DEVICE_TO_HOST" in note


def test_a_kernel_runs_on_the_cores_that_its_qualifier_names(run):
    assert run("MixedCores") == []


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("NoComparison", "says the same of the real output and of the wrong one"),
        ("NoFetch", "never copies the output to the host"),
        ("NoLaunch", "launches no kernel"),
        ("OnlyPrints", "only prints `No, at 64 errors`. Have main return 1"),
    ],
)
def test_a_program_that_cannot_fail_is_unchecked_and_told_why(run, rule, words):
    with pytest.raises(Inconclusive, match=words) as caught:
        run(rule)
    assert [each.kind for each in caught.value.findings] == ["unchecked"]
