"""The model does what the API's pages say, on each chip."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from opvet.ascend.messages import model_findings
from opvet.ascend.running import KernelOptions, KernelProgram, build_tests, launches_in

SOURCE = Path(__file__).with_name("conformance.cpp")
CASES = re.findall(r"(?ms)^CASE(?:\(|_ON\(\w+, )(\w+)(.*?)^\}", SOURCE.read_text())


@pytest.fixture(scope="module")
def program():
    request = KernelOptions([str(SOURCE)])
    with ExitStack() as running:
        built = KernelProgram(request, *build_tests(request), running)
        assert built.cases == [f"Page.{name}" for name, _ in CASES], built.problem
        yield built


@pytest.mark.parametrize(("name", "body"), CASES, ids=[name for name, _ in CASES])
def test_the_model_does_what_the_page_says(program, name, body):
    run = program.run(f"Page.{name}")
    found, due = model_findings(run.events), re.findall(r";  // ([a-z-]+): (.*)", body)
    assert not run.findings
    assert [each.kind for each in found] == [kind for kind, _ in due], found
    assert all(words in each.message for each, (_, words) in zip(found, due, strict=True))
    assert due or launches_in(run) == ["idle"]
