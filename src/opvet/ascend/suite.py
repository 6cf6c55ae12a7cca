"""The cases of `opvet kernel`, and the verdict on each."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from unittest import SkipTest

from opvet.ascend.host.messages import logged_errors, unsupported_calls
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
from opvet.findings import REMARKS, Finding, Inconclusive, Mismatch
from opvet.suite import Notes, Share, Suite, Task
from opvet.toolchain.gtest import CaseRun

_TROUBLE = re.compile(r"(?im)^.*(error|fail|no such file|not found).*$")
# How a shell or Python says that a script did not get as far as its verdict.
_BREAKDOWN = re.compile(
    r"(?m)^(?!Assertion)[\w.]+(Error|Exception)\b|No such file|not found|denied"
)
_NOT_TWICE = "The test cannot be run twice, so there is no telling whether it checks anything."
_IGNORES = "The test ignores the failure of `{}`. Write ASSERT_EQ(system(...), 0)."


@dataclass
class KernelTests(Suite):
    request: KernelOptions
    built: list[BuiltTest] = field(default_factory=list)
    share: Share = field(default_factory=Share)

    def prepare(self) -> None:
        self.built = build_tests(self.request, self.share, with_tiling=True)

    def tasks(self) -> Iterator[Task]:
        for built in self.built:
            program = KernelProgram(self.request, built, self._running)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            verdict_on = judge_tiling if built.is_tiling else judge
            for case in program.cases:
                yield Task(f"{program.name}::{case}", partial(verdict_on, program, case))

    def close(self) -> None:
        self._running.close()

    @cached_property
    def _running(self) -> ExitStack:
        return ExitStack()


def judge(program: KernelProgram, case: str, notes: Notes) -> None:
    run = _run_on_the_model(program, case)
    reported = model_findings(run.events)
    notes.findings.extend(each for each in reported if each.kind in REMARKS)
    findings = [each for each in reported if each.kind not in REMARKS]
    # The test's own failures only follow from a launch that the model gave up.
    if not (findings and "abandoned" in launches_in(run)):
        findings += run.findings
    if run.skipped and not findings:
        raise SkipTest(run.skipped)
    if not findings and (script := _rejecting_script(run)):
        findings.append(
            Finding("assertion", f"The kernel's output is rejected. {_IGNORES.format(script)}")
        )
    if all(each.kind == UNFILLED for each in findings) and (why := _unchecked(program, case, run)):
        findings.insert(0, Finding("unchecked", why))
    if findings:
        *others, last = findings
        raise verdict_of([*others, replace(last, message=last.message + _script_trouble(run))])
    if said := _script_trouble(run):
        notes.findings.append(Finding("note", said.strip()))


def judge_tiling(program: KernelProgram, case: str, notes: Notes) -> None:
    run = _run_on_the_model(program, case)
    if run.findings:
        *others, last = run.findings
        logged = logged_errors(run.events).reason.splitlines()[:3]
        said = "".join(f"\n  The tiling logged: {line[:200]}" for line in logged)
        raise Mismatch(*others, replace(last, message=last.message + said))
    if run.skipped:
        raise SkipTest(run.skipped)
    if not any(event.name == "tiling" for event in run.events):
        why = "The test calls no tiling function that the operator registers."
    elif not program.run(case, "tiling").findings:
        why = (
            "The test still passes when the tiling's key, blocks, workspace and data are all wrong,"
            " and its refusals succeed.\n  Compare them with expected values."
        )
    elif program.run(case, "none").findings:
        why = _NOT_TWICE
    else:
        return
    raise Inconclusive(Finding("unchecked", why))


def _run_on_the_model(program: KernelProgram, case: str) -> CaseRun:
    """Nothing else that a case did counts if it needed host code that is not there."""
    run = program.run(case)
    for event in run.events:
        if event.name == "tiling" and (chip := program.built.left_out.get(event.fields[0])):
            message = (
                f"The case tiles for another chip, which has code of its own. Give --soc {chip}."
            )
            raise Inconclusive(Finding("unsupported", message))
    if unsupported := unsupported_calls(run.events):
        raise Inconclusive(*unsupported)
    return run


def _rejecting_script(run: CaseRun) -> str:
    """A script that failed after the launch for no reason but the output, if there was one."""
    ignored = ignored_failures(run)
    is_sound = ignored == failed_commands(run) and not _BREAKDOWN.search(run.output)
    scripts = [command for command in ignored if "python" in command]
    return scripts[0] if scripts and is_sound and "wrote" in launches_in(run) else ""


def _unchecked(program: KernelProgram, case: str, passed: CaseRun) -> str:
    """The reason, if there is one, that the test's pass says nothing of the kernel."""
    if not (launches := launches_in(passed)):
        return "The test launches no kernel."
    corrupted = program.run(case, "corrupt")
    if corrupted.findings:
        # A failure is the corruption's doing only if the test passes again without it.
        control = program.run(case, "none") if killed(corrupted) else corrupted
        if control.findings:
            return f"{_NOT_TWICE}\n  {control.findings[0].message}"
        ignored = ignored_failures(passed)
        return _IGNORES.format(ignored[-1]) if ignored else ""
    if "wrote" not in launches:
        return (
            "The kernel wrote nothing, and the test does not check that. Is its tiling key right?"
        )
    advice = "Compare the output with expected values, in an assertion that can fail."
    if noticed := ignored_failures(corrupted):
        advice = _IGNORES.format(noticed[-1])
    return f"The test still passes when every byte of the kernel's output is wrong.\n  {advice}"


def _script_trouble(run: CaseRun) -> str:
    commands = failed_commands(run)
    if not commands:
        return ""
    said = [line[0].strip()[:200] for line in _TROUBLE.finditer(run.output)]
    lines = [f"`{command}` failed with the kernel unchanged." for command in commands[:3]]
    return "".join(f"\n  {line}" for line in (*lines, *(f"| {line}" for line in said[:3])))
