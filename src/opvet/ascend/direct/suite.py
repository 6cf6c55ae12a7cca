"""List the cases of samples, and give the verdict on each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from opvet.ascend.direct.building import BuiltScenario
from opvet.ascend.direct.printed import complaint, lines_only_in
from opvet.ascend.direct.running import SampleProgram, programs_of
from opvet.ascend.host.messages import free_choices, unsupported_calls
from opvet.ascend.messages import NOT_REPEATABLE, UNFILLED, model_findings, verdict_of
from opvet.ascend.running import findings_of, killed, launches_in
from opvet.findings import Finding, Inconclusive
from opvet.suite import Notes, Task
from opvet.toolchain.gtest import CaseRun

_BLIND = "The sample still ends with status 0 when every byte of the kernel's output is wrong."


def sample_tasks(built: Sequence[BuiltScenario], timeout: float) -> Iterator[Task]:
    for program in programs_of(built, timeout):
        for case in program.built:
            yield Task(f"{program.name}::{case}", partial(judge, program, case))


def judge(program: SampleProgram, case: str, notes: Notes) -> None:
    if problem := program.problems.get(case):
        raise problem
    with closing(program):
        _judge(program, case, notes)


def _judge(program: SampleProgram, case: str, notes: Notes) -> None:
    notes.findings.extend(Finding("note", each) for each in program.built[case].notes)
    run = program.run(case)
    if unsupported := unsupported_calls(run.events):
        raise Inconclusive(*unsupported)
    findings, remarks = findings_of(run)
    notes.findings.extend(remarks)
    if all(each.kind == UNFILLED for each in findings):
        findings[:0] = _weakness(program, case, run)
    # Undefined bytes reach the host as garbage. They are to blame only if the check fails.
    doubts = model_findings(run.events, "doubt")
    if any(each.kind == "assertion" for each in findings):
        findings[:0] = doubts
    else:
        notes.findings.extend(replace(each, kind="note") for each in doubts)
    if any(each.kind not in (UNFILLED, "unchecked") for each in findings):
        findings[:0] = free_choices(run.events)
    if findings:
        raise verdict_of(findings)


def _weakness(program: SampleProgram, case: str, real: CaseRun) -> list[Finding]:
    """Return findings if a run that ended with status 0 could not fail, or printed a failure."""
    if not launches_in(real):
        return [Finding("unchecked", "The program launches no kernel.")]
    wrong = program.run(case, "corrupt")
    if wrong.findings:
        # A failure is the corruption's doing only if the sample passes again without it.
        control = program.run(case, "none") if killed(wrong) else wrong
        return [
            Finding("unchecked", f"{NOT_REPEATABLE}\n  {x.message}") for x in control.findings[:1]
        ]
    if "wrote" not in launches_in(real):
        return [Finding("unchecked", "The kernel writes nothing, so there is nothing to check.")]
    if line := complaint(program, case, real, wrong):
        message = (
            f"The sample's own check rejects the kernel's output. It prints `{line[:200]}`, "
            "as it does not for the expected values, and ends with status 0 all the same."
        )
        return [Finding("assertion", message)]
    form, advice = _advice(real, wrong)
    return [Finding("unchecked", f"{_BLIND}\n  {advice}", cause=form)]


def _advice(real: CaseRun, wrong: CaseRun) -> tuple[str, str]:
    """Return the way in which a sample is unchecked, and the advice for fixing it."""
    before, after = _script_outputs(real), _script_outputs(wrong)
    for script, output in after.items():
        if sign := _sign(before[script], output):
            return "script-only-prints", f"`{script}` notices, and {sign}. Have it exit with 1."
    if sign := _sign(real.output, wrong.output):
        return "program-only-prints", f"The program notices, and {sign}. Have main return 1 then."
    if not any(event.name == "to host" for event in real.events):
        return "no-comparison", (
            "The program never copies the output to the host. Copy it with aclrtMemcpy, compare "
            "it with expected values, and have main return 1 if they differ."
        )
    if after:
        return "script-only-prints", (
            f"`{[*after][-1]}` says the same of the real output and of the wrong one. Have it "
            "compare the output with expected values, and call sys.exit(1) if they differ."
        )
    return "no-comparison", (
        "The program says the same of the real output and of the wrong one. Compare the output "
        "with expected values, and have main return 1 if they differ."
    )


def _sign(real: str, wrong: str) -> str:
    """Describe how the printed text changes when the output is wrong, if it does."""
    if added := lines_only_in(wrong, real):
        return f"only prints `{added[-1][:200]}`"
    missing = lines_only_in(real, wrong)
    return f"only leaves out `{missing[-1][:200]}`" if missing else ""


def _script_outputs(run: CaseRun) -> dict[str, str]:
    return {event.fields[0]: event.fields[1] for event in run.events if event.name == "script"}
