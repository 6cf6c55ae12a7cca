"""List the cases of `opvet kernel`, and give the verdict on each."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from unittest import SkipTest

from opvet.ascend.direct.building import BuiltScenario, build_samples
from opvet.ascend.direct.layout import find_samples
from opvet.ascend.direct.suite import sample_tasks
from opvet.ascend.host.messages import (
    assumed_answers,
    free_choices,
    logged_errors,
    unsupported_calls,
)
from opvet.ascend.messages import NOT_REPEATABLE, UNFILLED, model_findings, verdict_of
from opvet.ascend.missing_dtypes import inference_notes
from opvet.ascend.running import (
    BuiltTest,
    KernelOptions,
    KernelProgram,
    build_tests,
    failed_commands,
    findings_of,
    ignored_failures,
    killed,
    launches_in,
)
from opvet.ascend.trace import Trace, Tracer
from opvet.ascend.unchecked import diagnose
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.process.cleanup import scratch_folder
from opvet.suite import Notes, Share, Suite, Task
from opvet.toolchain.gtest import CaseRun

_TROUBLE = re.compile(r"(?im)^.*(error|fail|no such file|not found).*$")
# With these words, a shell or Python says that a script did not get as far as its verdict.
_BREAKDOWN = re.compile(
    r"(?m)^(?!Assertion)[\w.]+(Error|Exception)\b|No such file|not found|denied"
)
_IGNORES = "The test ignores the failure of `{}`. Write ASSERT_EQ(system(...), 0)."


@dataclass
class KernelTests(Suite):
    request: KernelOptions
    built: list[BuiltTest] = field(default_factory=list)
    share: Share = field(default_factory=Share)
    scenarios: list[BuiltScenario] = field(default_factory=list)

    def prepare(self) -> None:
        samples, paths = find_samples(self.request)
        if paths:
            self.built = build_tests(
                replace(self.request, paths=paths), self.share, with_tiling=True
            )
        self.scenarios = build_samples(samples, self.request, self.share)

    def tasks(self) -> Iterator[Task]:
        for built in self.built:
            program = KernelProgram(self.request, built, self._running)
            if program.problem:
                yield Task.failing(program.name, program.problem)
            verdict_on = judge_tiling if built.is_tiling else judge
            for case in program.cases:
                yield Task(f"{program.name}::{case}", partial(verdict_on, program, case))
        yield from sample_tasks(self.scenarios, self.request.timeout)

    def close(self) -> None:
        self._running.close()

    @cached_property
    def _running(self) -> ExitStack:
        return ExitStack()


def judge(program: KernelProgram, case: str, notes: Notes) -> None:
    with scratch_folder() as folder:
        judge_traced(Tracer(program, case, folder), notes)


def judge_traced(tracer: Tracer, notes: Notes) -> None:
    """Run a kernel test's case, and raise its verdict unless it passes and could have failed."""
    trace = tracer.run()
    run = _require_modelled(tracer.program, trace.run)
    findings, remarks = findings_of(run)
    notes.findings.extend([*remarks, *inference_notes(tracer.program.built.inferred)])
    if run.skipped and not findings:
        raise SkipTest(run.skipped)
    if not findings and (script := _rejecting_script(trace)):
        findings.append(
            Finding("assertion", f"The kernel's output is rejected. {_IGNORES.format(script)}")
        )
    if any(each.kind != UNFILLED for each in findings):
        findings[:0] = free_choices(run.events)
    elif why := _unchecked(tracer, trace):
        findings.insert(0, why)
    if findings:
        *others, last = findings
        raise verdict_of([*others, replace(last, message=last.message + _script_trouble(run))])
    if said := _script_trouble(run):
        notes.findings.append(Finding("note", said.strip()))


def judge_tiling(program: KernelProgram, case: str, notes: Notes) -> None:
    """Run a tiling test's case, and raise its verdict unless it passes and could have failed."""
    run = _require_modelled(program, program.run(case))
    if assumed := assumed_answers(run.events):
        raise Inconclusive(*assumed)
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
        why = NOT_REPEATABLE
    else:
        return
    raise Inconclusive(Finding("unchecked", why))


def _require_modelled(program: KernelProgram, run: CaseRun) -> CaseRun:
    """Return the run, or raise `Inconclusive` if it needed host code that was not built."""
    for event in run.events:
        if event.name == "tiling" and (chip := program.built.left_out.get(event.fields[0])):
            message = (
                f"The case tiles for another chip, which has code of its own. Give --soc {chip}."
            )
            raise Inconclusive(Finding("unsupported", message))
    if unsupported := unsupported_calls(run.events):
        raise Inconclusive(*unsupported)
    return run


def _rejecting_script(trace: Trace) -> str:
    """Return a script whose ignored failure only the kernel's output explains, if there is one."""
    run = trace.run
    ignored = ignored_failures(run)
    broke_down = _BREAKDOWN.search(run.output) or any(each.broke_down for each in trace.commands)
    is_sound = ignored == failed_commands(run) and not broke_down
    scripts = [command for command in ignored if "python" in command]
    return scripts[0] if scripts and is_sound and "wrote" in launches_in(run) else ""


def _unchecked(tracer: Tracer, passed: Trace) -> Finding | None:
    """Return the reason, if there is one, that the test's pass says nothing about the kernel."""
    if not (launches := launches_in(passed.run)):
        return Finding("unchecked", "The test launches no kernel.")
    corrupted = tracer.run("corrupt")
    if corrupted.run.findings:
        # A failure is the corruption's doing only if the test passes again without it.
        control = (tracer.run("none") if killed(corrupted.run) else corrupted).run
        if control.findings:
            return Finding("unchecked", f"{NOT_REPEATABLE}\n  {control.findings[0].message}")
        if ignored := ignored_failures(passed.run):
            return Finding("unchecked", _IGNORES.format(ignored[-1]))
        return _lucky_tail(tracer, passed)
    if "wrote" not in launches:
        why = "The kernel wrote nothing, and the test does not check that. Is its tiling key right?"
        return Finding("unchecked", why)
    diagnosis = diagnose(passed, corrupted, Path(tracer.program.built.file))
    why = "The test still passes when every byte of the kernel's output is wrong."
    return Finding("unchecked", f"{why}\n  {diagnosis.advice}")


def _lucky_tail(tracer: Tracer, passed: Trace) -> Finding | None:
    """Return a finding if the test relies on zeros in the unwritten end of an output."""
    tails = model_findings(passed.run.events, "tail")
    if not (tails and tracer.run("tail").run.findings):
        return None
    advice = (
        "It passes only because those bytes start as zeros here, as they may not on a device. "
        "Have the kernel write them, or leave them out of the comparison if they are padding."
    )
    return replace(tails[0], message=f"{tails[0].message}\n  {advice}")


def _script_trouble(run: CaseRun) -> str:
    """Return lines that quote the test's failed commands and their errors."""
    commands = failed_commands(run)
    if not commands:
        return ""
    said = [line[0].strip()[:200] for line in _TROUBLE.finditer(run.output)]
    lines = [f"`{command}` failed with the kernel unchanged." for command in commands[:3]]
    return "".join(f"\n  {line}" for line in (*lines, *(f"| {line}" for line in said[:3])))
