"""A kernel that breaks a rule is caught on its line, and the right kernel beside it passes."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from opvet.ascend.running import KernelOptions, KernelProgram, build_tests
from opvet.ascend.suite import judge
from opvet.findings import Mismatch, Verdict
from opvet.suite import Notes

SOURCE = Path(__file__).with_name("rules.cpp")


def broken_rules():
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if start := re.match(r"RULE(?:_ON)?\((\w+)", line):
            name = start[1]
        if due := re.search(r";  // ([a-z-]+): (.*)", line):
            yield pytest.param(name, due[1], due[2], number, id=name)


@pytest.fixture(scope="module")
def program():
    request = KernelOptions([str(SOURCE)])
    with ExitStack() as running:
        built = KernelProgram(request, *build_tests(request), running)
        assert built.problem is None
        yield built


def test_every_rule_has_its_fault(program):
    assert {f"{each.id}.Wrong" for each in broken_rules()} == {
        case for case in program.cases if case.endswith(".Wrong")
    }


def test_a_test_that_reads_an_output_which_nothing_wrote_fails(program):
    judge(program, "OutputWithSpareRoom.Little", Notes())
    with pytest.raises(Mismatch, match=r"reads byte 32 of z.* 512 of the 544 bytes are unwritten"):
        judge(program, "OutputWithSpareRoom.Much", Notes())


def test_only_the_garbage_that_matters_is_blamed(program):
    with pytest.raises(Verdict) as caught:
        judge(program, "TheSecondOfTwoGarbageScalars.Wrong", Notes())
    assert [each.kind for each in caught.value.findings].count("uninitialized") == 1


@pytest.mark.parametrize(("rule", "kind", "words", "line"), list(broken_rules()))
def test_the_fault_is_caught_and_the_right_kernel_passes(program, rule, kind, words, line):
    judge(program, f"{rule}.Right", Notes())
    with pytest.raises(Verdict) as caught:
        judge(program, f"{rule}.Wrong", Notes())
    due = [each.message for each in caught.value.findings if each.kind == kind]
    place = rf"rules\.cpp:{line}, core \d"
    assert all(each.places for each in caught.value.findings if each.kind == kind)
    assert any(words in message and re.search(place, message) for message in due), str(caught.value)
