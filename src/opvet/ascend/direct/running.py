"""Run a sample as its README says: data scripts, then the program, then the scripts that verify."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from unittest import SkipTest

from opvet.ascend.direct.building import BuiltScenario, sample_build_verdict
from opvet.ascend.scratch import Scratch, scratch, scratch_copy
from opvet.files import shown
from opvet.findings import Finding, Inconclusive
from opvet.process.child import death_cause
from opvet.process.program import Program
from opvet.toolchain.events import Event, death, read_events
from opvet.toolchain.gtest import CaseRun

# With these, Python says that a script did not get as far as its verdict.
_BREAKDOWN = re.compile(r"(?m)^(ModuleNotFound|Import|Syntax|Indentation|Name)Error\b")
_SHOWN_LINES = 4


class SampleProgram:
    """The scenarios of one program. Each either runs, or has an entry in `problems`."""

    def __init__(self, built: Sequence[BuiltScenario], timeout: float) -> None:
        self.name, self.built = shown(built[0].file), {each.case: each for each in built}
        self.problems = {each.case: why for each in built if (why := _problem(each))}
        self.cases = [case for case in self.built if case not in self.problems]
        self._timeout, self._open = timeout, ExitStack()
        self._prepared: dict[str, Scratch] = {}

    def run(self, case: str, mutant: str = "", **settings: str) -> CaseRun:
        """Run the program and its verifying scripts. Each of those adds a "script" event."""
        built = self.built[case]
        settings |= {**built.environment, **({"OPVET_MUTANT": mutant} if mutant else {})}
        with scratch_copy(self.prepared(case)) as place:
            command = [built.program, *built.commands.arguments]
            run = self._execute(command, place, settings, "The program")
            skips = bool(run.findings or settings.get("OPVET_SKIP_SCRIPTS"))
            for script in () if skips else built.commands.after:
                step = self._script(script, place)
                said = Event("script", (shlex.join(script).encode(), step.output.encode()))
                run = CaseRun([*run.events, said], run.output + step.output, step.findings, None)
                if step.findings and _BREAKDOWN.search(step.output):
                    raise _broken_down(step, "so nothing was compared")
                if step.findings:
                    break
            return run

    def prepared(self, case: str) -> Scratch:
        """Return the scratch folder as the data scripts leave it. They run only once."""
        if case not in self._prepared:
            built = self.built[case]
            copies = {place: Path(source) for place, source in built.data.items()}
            place = self._open.enter_context(scratch(copies))
            for script in built.commands.before:
                if (step := self._script(script, place)).findings:
                    raise _broken_down(step, "so the program has no data")
            self._prepared[case] = place
        return self._prepared[case]

    def close(self) -> None:
        """Remove the data, which may be large. A later run makes it again."""
        self._prepared.clear()
        self._open.close()

    def _script(self, words: Sequence[str], place: Scratch) -> CaseRun:
        return self._execute([sys.executable, *words], place, {}, f"`{shlex.join(words)}`")

    def _execute(
        self, command: Sequence[str], place: Scratch, settings: Mapping[str, str], title: str
    ) -> CaseRun:
        environment = {**os.environ, **place.environment, **settings}
        with closing(Program(command, environment, place.folder)) as program:
            program.receive(self._timeout)
            status = program.end()
            events, output = read_events(program.take_events()), program.take_output()
        findings = []
        if status < 0 or program.exceeded:
            when = "" if command[0] != sys.executable else f" in {title}"
            findings.append(death(events, status, program.exceeded, output, when))
        elif status:
            message = f"{title} fails ({death_cause(status)}).{last_lines(output)}"
            findings.append(Finding("assertion", message, cause=death_cause(status)))
        return CaseRun(events, output, findings, None)


def programs_of(built: Sequence[BuiltScenario], timeout: float) -> Iterator[SampleProgram]:
    in_order = sorted(built, key=lambda each: each.file)
    for _, scenarios in groupby(in_order, lambda each: each.file):
        yield SampleProgram(list(scenarios), timeout)


def last_lines(output: str) -> str:
    return "".join(f"\n  | {line[:200]}" for line in output.strip().splitlines()[-_SHOWN_LINES:])


def _problem(built: BuiltScenario) -> Exception | None:
    if built.skipped:
        return SkipTest(built.skipped)
    if built.unsupported:
        return Inconclusive(Finding("unsupported", built.unsupported))
    return None if built.program else sample_build_verdict(built.log)


def _broken_down(step: CaseRun, consequence: str) -> Inconclusive:
    message = f"A script breaks down, {consequence}. {step.findings[0].message}"
    return Inconclusive(replace(step.findings[0], kind="unchecked", message=message))
