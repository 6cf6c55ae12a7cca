"""Repair a test by making the verdict of its own compare script count."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from opvet.ascend.scratch import Scratch
from opvet.ascend.trace import Command, FileUse, logged_command
from opvet.ascend.unchecked import Comparison
from opvet.files import shown
from opvet.process.cleanup import scratch_folder, started
from opvet.repair.by_data_files import file_pairs, spare_files
from opvet.repair.closeness import dtype_of
from opvet.repair.cpp_edits import string_literal
from opvet.repair.evidence import Evidence, Repair, Unrepairable
from opvet.repair.patch import Edit
from opvet.repair.script_edits import script_at

# A script has these errors on any machine. Others may be due to a missing package or file.
_OWN_ERRORS = (
    "NameError",
    "SyntaxError",
    "IndentationError",
    "KeyError",
    "IndexError",
    "TypeError",
    "ValueError",
)
_REJECTS = "The test's own script rejects the kernel's output."


def broken_script(evidence: Evidence, broken: Command) -> Repair:
    """Assert on a script that breaks down, provided that the error is the script's own."""
    error = broken.error
    said = f"{error.name}: {error.text}" if error else "it exits with a failure"
    failed = [each for each in evidence.trace.commands if each.status]
    is_own = not error or error.is_meant or error.name in _OWN_ERRORS
    if not is_own or failed[0] != broken:
        first = "" if failed[0] == broken else f" Before it, `{failed[0].text}` failed."
        raise Unrepairable(
            f"`{broken.text}` breaks down here ({said}).{first} Install or mend what it lacks, "
            "and run --fix again."
        )
    commands = [broken, *(each.real for each in evidence.diagnosis.comparisons)]
    edits = tuple(edit for each in commands for edit in _assertion(evidence, each))
    fault = f"`{broken.text}` breaks down ({said}), so the test has never compared anything."
    return Repair(edits, "asserts on a script that breaks down", fault)


def called_script(evidence: Evidence) -> Iterator[Repair]:
    """Assert on the scripts that the test runs, and give them an exit status if they lack one."""
    comparisons = evidence.diagnosis.comparisons
    commands = [each.real for each in comparisons]
    # A script that finds its files by a pattern accepts anything if the data script has failed.
    if any(each.lists_files for each in commands):
        read = {file.path for each in commands for file in each.reads}
        commands += [x for x in evidence.trace.commands if read & {y.path for y in x.writes}]
    asserted = [edit for each in commands for edit in _assertion(evidence, each)]
    fault = _fault(evidence, comparisons)
    if silent := [each.real for each in comparisons if not each.notices]:
        scripts = {x.path: x for x in map(evidence.script_of, silent) if x}
        for ways in (
            product(*(each.exit_statuses() for each in scripts.values())) if scripts else ()
        ):
            edits = (*asserted, *(edit for way in ways for edit in way))
            yield Repair(edits, "gives its script an exit status, and asserts on that", fault)
    elif asserted:
        yield Repair(tuple(asserted), "asserts on its script", fault)


def uncalled_script(evidence: Evidence) -> Iterator[Repair]:
    """Add a call of a compare script that the test never runs.

    The script may not be meant for this case, so its rejection of the output does not count as a
    fault.
    """
    sites = evidence.launch_sites(evidence.trace.launches[-1])
    for path in evidence.diagnosis.uncalled if sites else ():
        if command := _working_command(evidence, path):
            call = sites[-1].at_the_end(f"EXPECT_EQ(system({string_literal(command)}), 0);")
            script, summary = script_at(path), f"calls {path.name}, and asserts on it"
            yield Repair((call,), summary)
            for edits in script.exit_statuses() if script else ():
                yield Repair((call, *edits), summary)


def _assertion(evidence: Evidence, command: Command) -> list[Edit]:
    """Assert where a command's status is dropped, but not in a helper that failing commands use."""
    failing = (x for x in evidence.trace.commands if x.status and not x.script)
    avoided = {site.place for x in failing if x != command for site in evidence.command_sites(x)}
    sites = [each for each in evidence.command_sites(command) if each.place not in avoided]
    for site in sites:
        if site.is_asserted:
            return []
        if (site is sites[-1] or not site.may_pass_on) and (edits := site.assertion()):
            return edits
    raise Unrepairable(
        f"The call of `{command.text}` in {shown(evidence.test)} has a form that cannot be "
        "rewritten. Write ASSERT_EQ(system(...), 0) there, and run --fix again."
    )


def _fault(evidence: Evidence, comparisons: Sequence[Comparison]) -> str:
    """Describe the fault that a rejection shows, unless set-up or rounding may explain it."""
    if any(
        x.status and not x.launches_before and x.text[:3] != "rm " for x in evidence.trace.commands
    ):
        return ""
    pairs = [pair for each in comparisons for pair in file_pairs(evidence.trace, each)]
    return "" if pairs and all(each.slack for each in pairs) else _REJECTS


def _working_command(evidence: Evidence, script: Path) -> str:
    """Return a command with which the script reads a saved output and does not break down."""
    tracer = evidence.result.tracer
    with tracer.program.scratch() as place:
        before = set(place.folder.rglob("*"))
        tracer.program.run_in(place, tracer.case)
        made = {place.folder / x.path for each in evidence.trace.commands for x in each.writes}
        new = sorted(set(place.folder.rglob("*")) - before - made)
        saved = [each for each in new if each.is_file() and _holds_output(evidence, each)]
        for copy in sorted(place.folder.rglob(script.name), key=lambda x: -len(x.parts))[:1]:
            for arguments in _argument_lists(evidence, place, copy.parent, saved):
                folder = shlex.quote(os.path.relpath(copy.parent, place.folder))
                text = f"cd {folder} && {shlex.join(['python3', copy.name, *arguments])}"
                command = _tried(text, place, tracer.program.timeout)
                read = {place.folder / each.path for each in command.reads}
                if read.intersection(saved) and not command.broke_down:
                    return text.removeprefix("cd . && ")
    return ""


def _holds_output(evidence: Evidence, path: Path) -> bool:
    trace, content = evidence.trace, path.read_bytes()
    outputs = ((launch, x) for launch in trace.launches for x in launch.tensors if x.written)
    return bool(content) and any(trace.memory(*x, after=True).startswith(content) for x in outputs)


def _argument_lists(
    evidence: Evidence, place: Scratch, folder: Path, saved: Sequence[Path]
) -> Iterator[list[str]]:
    """Yield the arguments that a compare script may take: a dtype, none, or the two files."""
    if not saved:
        return
    makers = [each for each in evidence.trace.commands if each.writes]
    words = [
        re.findall(r"\w+", each.text.partition(".py")[2].partition(">")[0]) for each in makers[:1]
    ]
    dtypes = sorted(filter(None, map(dtype_of, evidence.trace.launches[-1].result_types)))
    yield from ([each] for each in dict.fromkeys([*dtypes, *(x[-1] for x in words if x)]))
    yield []
    spare: list[FileUse] = spare_files(evidence.trace)
    for output, expected in product(saved, (place.folder / each.path for each in spare)):
        if expected.is_file() and expected.stat().st_size == output.stat().st_size:
            yield [os.path.relpath(each, folder) for each in (output, expected)]


def _tried(text: str, place: Scratch, timeout: float) -> Command:
    with scratch_folder() as log:
        watching = {"OPVET_TRACE": str(log), "OPVET_TEST_FOLDER": str(place.folder)}
        environment = {**os.environ, **place.environment, **watching, "OPVET_COMMAND": "0"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            started(["sh", "-c", text], cwd=place.folder, env=environment, **quiet) as process,
            suppress(subprocess.TimeoutExpired),
        ):
            process.wait(timeout)
        return logged_command(log, text, process.returncode)
