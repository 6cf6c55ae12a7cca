"""A kernel that breaks a rule is caught on its line, and the right kernel beside it passes."""

import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from opvet.ascend.running import KernelOptions, KernelProgram, build_tests
from opvet.ascend.suite import judge
from opvet.findings import Inconclusive, Mismatch, Verdict
from opvet.suite import Notes

VECTOR, CUBE = (Path(__file__).with_name(name) for name in ("rules.cpp", "cube.cpp"))


def broken_rules(source):
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if start := re.match(r"RULE(?:_ON)?\((\w+)", line):
            name = start[1]
        if due := re.search(r";  // ([a-z-]+): (.*)", line):
            yield pytest.param(source, name, due[1], due[2], number, id=name)


@pytest.fixture(scope="module")
def programs():
    @cache
    def built_from(source):
        request = KernelOptions([str(source)])
        built = KernelProgram(request, *build_tests(request), running)
        assert built.problem is None
        return built

    with ExitStack() as running:
        yield built_from


@pytest.fixture
def program(programs):
    return programs(VECTOR)


@pytest.mark.parametrize("source", [VECTOR, CUBE], ids=["vector", "cube"])
def test_every_rule_has_its_fault(programs, source):
    assert {f"{each.id}.Wrong" for each in broken_rules(source)} == {
        case for case in programs(source).cases if case.endswith(".Wrong")
    }


def test_a_test_that_reads_an_output_which_nothing_wrote_fails(program):
    judge(program, "OutputWithSpareRoom.Little", Notes())
    with pytest.raises(Mismatch, match=r"reads byte 32 of z.* 512 of the 544 bytes are unwritten"):
        judge(program, "OutputWithSpareRoom.Much", Notes())


def test_a_test_that_needs_an_unwritten_tail_to_be_zeros_has_not_passed(program):
    with pytest.raises(Inconclusive, match=r"(?s)last 508 bytes of z.*start as zeros here"):
        judge(program, "OutputWithSpareRoom.TakenForZeros", Notes())


def test_a_flag_that_no_core_takes_is_a_note(programs):
    judge(programs(CUBE), "VectorCoresThatMissEachOther.Right", notes := Notes())
    assert ["sets flag 4 more often" in each.message for each in notes.findings] == [True]


def test_only_the_garbage_that_matters_is_blamed(program):
    with pytest.raises(Verdict) as caught:
        judge(program, "TheSecondOfTwoGarbageScalars.Wrong", Notes())
    assert [each.kind for each in caught.value.findings].count("uninitialized") == 1


@pytest.mark.parametrize(
    ("source", "rule", "kind", "words", "line"), [*broken_rules(VECTOR), *broken_rules(CUBE)]
)
def test_the_fault_is_caught_and_the_right_kernel_passes(programs, source, rule, kind, words, line):
    program = programs(source)
    judge(program, f"{rule}.Right", Notes())
    if kind == "note":  # Released kernels break this rule too.
        judge(program, f"{rule}.Wrong", notes := Notes())
        found = notes.findings
    else:
        with pytest.raises(Verdict) as caught:
            judge(program, f"{rule}.Wrong", Notes())
        found = caught.value.findings
    due = [each.message for each in found if each.kind == kind]
    place = rf"{source.name}:{line}, (cube )?core \d"
    assert all(each.places for each in found if each.kind == kind)
    assert any(words in message and re.search(place, message) for message in due), found
