"""The cases of `opvet kernel`, and the verdict on each."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from unittest import SkipTest

from opvet.ascend.messages import UNFILLED, model_findings, verdict_of
from opvet.ascend.running import (
    BuiltTest,
    KernelOptions,
    KernelProgram,
    build_tests,
    failed_commands,
    ignored_failures,
    killed,
    launches_in,
)
from opvet.findings import REMARKS, Finding
from opvet.suite import Notes, Share, Suite, Task
from opvet.toolchain.gtest import CaseRun

_TROUBLE = re.compile(r"(?im)^.*(error|fail|no such file|not found).*$")
_IGNORES = "The test ignores the failure of `{}`. Write ASSERT_EQ(system(...), 0)."


@dataclass
class KernelTests(Suite):
    request: KernelOptions
    built: list[BuiltTest] = field(default_factory=list)
    share: Share = field(default_factory=Share)

    def prepare(self) -> None:
        self.built = build_tests(self.request, self.share)

    def tasks(self) -> Iterator[Task]:
        for built in self.built:
            program = KernelProgram(self.request, built, self._running)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            for case in program.cases:
                yield Task(f"{program.name}::{case}", partial(judge, program, case))

    def close(self) -> None:
        self._running.close()

    @cached_property
    def _running(self) -> ExitStack:
        return ExitStack()


def judge(program: KernelProgram, case: str, notes: Notes) -> None:
    run = program.run(case)
    reported = model_findings(run.events)
    notes.findings.extend(each for each in reported if each.kind in REMARKS)
    findings = [each for each in reported if each.kind not in REMARKS]
    # The test's own failures only follow from a launch that the model gave up.
    if not (findings and "abandoned" in launches_in(run)):
        findings += run.findings
    if run.skipped and not findings:
        raise SkipTest(run.skipped)
    if all(each.kind == UNFILLED for each in findings) and (why := _unchecked(program, case, run)):
        findings.insert(0, Finding("unchecked", why))
    if findings:
        *others, last = findings
        raise verdict_of([*others, replace(last, message=last.message + _script_trouble(run))])
    if said := _script_trouble(run):
        notes.findings.append(Finding("note", said.strip()))


def _unchecked(program: KernelProgram, case: str, passed: CaseRun) -> str:
    """The reason, if there is one, that the test's pass says nothing of the kernel."""
    if not (launches := launches_in(passed)):
        return "The test launches no kernel."
    corrupted = program.run(case, "corrupt")
    if corrupted.findings:
        # A failure is the corruption's doing only if the test passes again without it.
        control = program.run(case, "none") if killed(corrupted) else corrupted
        if control.findings:
            doubt = (
                "The test cannot be run twice, so there is no telling whether it checks anything."
            )
            return f"{doubt}\n  {control.findings[0].message}"
        ignored = ignored_failures(passed)
        return _IGNORES.format(ignored[-1]) if ignored else ""
    if "wrote" not in launches:
        return (
            "The kernel wrote nothing, and the test does not check that. Is its tiling key right?"
        )
    advice = "Compare the output with expected values, in an assertion that can fail."
    if noticed := failed_commands(corrupted):
        advice = _IGNORES.format(noticed[-1])
    return f"The test still passes when every byte of the kernel's output is wrong.\n  {advice}"


def _script_trouble(run: CaseRun) -> str:
    commands = failed_commands(run)
    if not commands:
        return ""
    said = [line[0].strip()[:200] for line in _TROUBLE.finditer(run.output)]
    lines = [f"`{command}` failed with the kernel unchanged." for command in commands[:3]]
    return "".join(f"\n  {line}" for line in (*lines, *(f"| {line}" for line in said[:3])))
