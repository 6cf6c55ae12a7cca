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

# A trial that takes longer has hung. One trial may import the framework and run a whole sweep.
_TRIAL_SECONDS = 90


class Request(NamedTuple):
    path: str
    framework: str
    arguments: str
    against: str
    is_op_test: bool


class Written(NamedTuple):
    text: str
    cases: int
    remarks: list[str]


def write_test(request: Request) -> Written:
    path, supervisor = request.path, Supervisor(partial(_explore, request), _TRIAL_SECONDS)
    with scratch_folder() as scratch, closing(supervisor):  # The trials may save cases.
        try:
            written: Written = supervisor.run(scratch)
        except ChildError as error:
            raise UsageError(f"Cannot test {path}:\n{error}") from None
        except Mismatch:
            raise UsageError(
                f"{path} keeps crashing or hanging. Give it valid arguments with --args."
            ) from None
    return written


def _explore(request: Request, scratch: Path, steps: Steps) -> Written:
    for stream in (1, 2):  # Frameworks complain at length about wrong guesses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.path.append(str(Path.cwd()))
    from opvet.scaffold.explore import Explorer
    from opvet.scaffold.function import find_function
    from opvet.scaffold.trials import Crashed

    def attempt(trial: str, run: Callable[[], object]) -> BaseException | None:
        if trial in steps.fatal:
            return Crashed(steps.fatal[trial].message)
        steps.enter(trial)
        try:
            run()
        except Exception as error:
            return error
        return None

    function = find_function(request.path, request.framework)
    against = find_function(request.against, function.framework) if request.against else None
    os.chdir(scratch)
    explorer = Explorer(function, attempt, against, request.is_op_test)
    if request.is_op_test:
        from opvet.scaffold.op_test import op_test_file

        draft = explorer.with_reference(request.arguments)
        text, cases, remarks = op_test_file(draft, attempt)
    else:
        draft = explorer.draft(request.arguments)
        text, cases, remarks = draft.text(), len(draft.cases), draft.remarks
    return Written(text, cases, [*remarks, *draft.warnings()])
