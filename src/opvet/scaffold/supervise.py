"""Explore in another process, since a guess at a native function's arguments may crash it."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from opvet.findings import Mismatch, UsageError
from opvet.process.cleanup import scratch_folder
from opvet.process.supervisor import ChildError, Steps, Supervisor

# One trial may be a whole sweep, which takes 30 s by default, after the framework's import.
_TRIAL_SECONDS = 90


class Written(NamedTuple):
    text: str
    cases: int
    remarks: list[str]


def write_test(path: str, framework: str, given: str) -> Written:
    supervisor = Supervisor(partial(_explore, path, framework, given), _TRIAL_SECONDS)
    with scratch_folder() as scratch, closing(supervisor):  # The trials may save cases.
        try:
            written: Written = supervisor.run(scratch)
        except ChildError as error:
            raise UsageError(f"Cannot test {path}:\n{error}") from None
        except Mismatch:
            raise UsageError(
                f"{path} keeps crashing or hanging. Give it sound arguments with --args."
            ) from None
    return written


def _explore(path: str, framework: str, given: str, scratch: Path, steps: Steps) -> Written:
    for stream in (1, 2):  # Frameworks complain at length about wrong guesses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.path.append(str(Path.cwd()))
    from opvet.scaffold.explore import Crashed, Explorer
    from opvet.scaffold.function import find_function

    def attempt(trial: str, run: Callable[[], object]) -> BaseException | None:
        if trial in steps.fatal:
            return Crashed(steps.fatal[trial].message)
        steps.enter(trial)
        try:
            run()
        except Exception as error:
            return error
        return None

    function = find_function(path, framework)
    os.chdir(scratch)
    draft = Explorer(function, attempt).draft(given)
    warnings = [
        f"test_{test} is marked as failing on {name}: {reason}"
        for test, failures in draft.disputed.items()
        for name, reason in failures.items()
    ]
    if not draft.reference:
        warnings.append("No reference was found, so values are unchecked until you write one.")
    return Written(draft.text(), len(draft.cases), [*draft.remarks, *warnings])
