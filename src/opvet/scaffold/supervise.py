"""Explore in another process, since a guess at a native function's arguments may crash it."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from opvet.findings import UsageError

_MOST_CRASHES = 12
_TRIAL_SECONDS = 90


@dataclass(frozen=True)
class Written:
    text: str
    cases: int
    warnings: list[str]


def write_test(path: str, framework: str, given: str) -> Written:
    with TemporaryDirectory() as scratch:  # For whatever the trials save.
        return _supervised(path, framework, given, scratch)


def _supervised(path: str, *request: str) -> Written:
    """After a crash it starts again, and passes over the trial that caused it."""
    fatal: set[str] = set()
    context = multiprocessing.get_context("spawn")
    while len(fatal) <= _MOST_CRASHES:
        near, far = context.Pipe(duplex=False)
        process = context.Process(target=_explore, args=(far, fatal, path, *request))
        process.start()
        far.close()
        trial = ""
        try:
            while near.poll(_TRIAL_SECONDS):
                if isinstance(message := near.recv(), Written):
                    return message
                if isinstance(message, UsageError):
                    raise message
                trial = message
        except EOFError:
            pass
        finally:
            process.kill()
            process.join()
        if not trial or trial in fatal:
            break
        fatal.add(trial)
    raise UsageError(f"{path} keeps crashing or hanging. Give it sound arguments with --args.")


def _explore(
    pipe: Connection, fatal: set[str], path: str, framework: str, given: str, scratch: str
) -> None:
    for stream in (1, 2):  # Frameworks complain at length about wrong guesses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.path.append(str(Path.cwd()))
    from opvet.scaffold.explore import Crashed, Explorer
    from opvet.scaffold.function import find_function

    def attempt(trial: str, run: Callable[[], object]) -> BaseException | None:
        if trial in fatal:
            return Crashed("it crashed or hung.")
        pipe.send(trial)
        try:
            run()
        except Exception as error:
            return error
        return None

    try:
        function = find_function(path, framework)
        os.chdir(scratch)
        draft = Explorer(function, attempt).draft(given)
    except Exception as error:
        known = isinstance(error, UsageError)
        pipe.send(UsageError(str(error) if known else f"Cannot test {path}: {error!r}"))
        return
    warnings = [
        f"test_{test} is marked as failing on {name}: {reason}"
        for test, failures in draft.disputed.items()
        for name, reason in failures.items()
    ]
    if not draft.reference:
        warnings.append("No reference was found, so values are unchecked until you write one.")
    elif lacking := [name for name in draft.cases if name not in draft.chosen["values"]]:
        warnings.append(f"The reference does not cover these cases yet: {', '.join(lacking)}.")
    pipe.send(Written(draft.text(), len(draft.cases), [*draft.remarks, *warnings]))
