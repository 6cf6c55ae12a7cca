"""The cases of `opvet kernel`, and the verdict on each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from unittest import SkipTest

from opvet.ascend.messages import UNFILLED, model_findings, verdict_of
from opvet.ascend.running import (
    BuiltTest,
    KernelOptions,
    TestProgram,
    build_tests,
    failed_commands,
    killed,
    launches_in,
)
from opvet.findings import REMARKS, Finding
from opvet.suite import Notes, Share, Suite, Task
from opvet.toolchain.gtest import CaseRun

_TROUBLE = re.compile(r"(?im)^.*(error|fail|no such file|not found).*$")


@dataclass
class KernelTests(Suite):
    request: KernelOptions
    built: list[BuiltTest] = field(default_factory=list)
    share: Share = field(default_factory=Share)

    def prepare(self) -> None:
        self.built = build_tests(self.request, self.share)

    def tasks(self) -> Iterator[Task]:
        for built in self.built:
            program = TestProgram(self.request, built)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            for case in program.cases:
                yield Task(f"{program.name}::{case}", partial(judge, program, case))

    def close(self) -> None:
        TestProgram.close_open()


def judge(program: TestProgram, case: str, notes: Notes) -> None:
    run = program.run(case)
    reported = model_findings(run.events)
    notes.findings.extend(each for each in reported if each.kind in REMARKS)
    findings = [each for each in reported if each.kind not in REMARKS]
    launches = launches_in(run)
    if "abandoned" not in launches:  # Otherwise the test's own failures only follow from that.
        findings += run.findings
    if run.skipped and not findings:
        raise SkipTest(run.skipped)
    if all(each.kind == UNFILLED for each in findings):
        findings = [*_unchecked(program, case, launches), *findings]
    if findings:
        *others, last = findings
        raise verdict_of([*others, Finding(last.kind, last.message + _script_trouble(run))])
    if said := _script_trouble(run):
        notes.findings.append(Finding("note", said.strip()))


def _unchecked(program: TestProgram, case: str, launches: list[str]) -> list[Finding]:
    if not launches:
        return [Finding("unchecked", "The test launches no kernel.")]
    corrupted = program.run(case, "corrupt")
    if killed(corrupted):
        return []
    if corrupted.findings:
        message = "The test cannot be run twice, so there is no telling whether it checks anything."
        return [Finding("unchecked", f"{message}\n  {corrupted.findings[0].message}")]
    if "wrote" not in launches:
        message = (
            "The kernel wrote nothing, and the test does not check that. Is its tiling key right?"
        )
        return [Finding("unchecked", message)]
    noticed = failed_commands(corrupted)
    advice = (
        f"It ignores the failure of `{noticed[-1]}`. Write ASSERT_EQ(system(...), 0)."
        if noticed
        else "Compare the output with expected values, in an assertion that can fail."
    )
    message = f"The test still passes when every byte of the kernel's output is wrong.\n  {advice}"
    return [Finding("unchecked", message)]


def _script_trouble(run: CaseRun) -> str:
    commands = failed_commands(run)
    if not commands:
        return ""
    said = [line[0].strip()[:200] for line in _TROUBLE.finditer(run.output)]
    lines = [f"`{command}` failed in the run with no fault planted." for command in commands[:3]]
    return "".join(f"\n  {line}" for line in (*lines, *(f"| {line}" for line in said[:3])))
