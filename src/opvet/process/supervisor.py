"""Run work in a child that is replaced when it dies, so that a crash or a hang costs one step."""

import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

from opvet.findings import Finding, Mismatch, UsageError, Verdict
from opvet.process.child import Child, ChildLost

# Each death repeats the steps before it, and more deaths than this would show nothing new.
_MOST_DEATHS = 12
# This limits one try at shrinking a crash. A run that takes longer counts as no crash.
_FORK_SECONDS = 5
# The innermost frames of a traceback show where the work raised, and the rest are opvet's own.
_SHOWN_FRAMES = 4


class ChildError(RuntimeError):
    """The work raised an exception that is no verdict. The message is its traceback."""


def _ignore(step: str) -> None:
    pass


@dataclass(frozen=True)
class Steps:
    """Supervised work names each step with `enter` before taking it, and skips the fatal ones."""

    enter: Callable[[str], None] = _ignore
    fatal: Mapping[str, Finding] = field(default_factory=dict)
    """These are the steps that an earlier child did not survive."""

    def under(self, title: str) -> "Steps":
        """Prefix the steps of one of several sweeps, which would otherwise have the same names."""
        prefix = f"{title}: " if title else ""
        own = {
            step.removeprefix(prefix): death
            for step, death in self.fatal.items()
            if step.startswith(prefix)
        }
        return Steps(lambda step: self.enter(prefix + step), own)


class Supervisor:
    """A supervisor runs `work` in a fork, which it makes on first use and again after each death.

    `timeout` is for one step. What `work` returns or raises comes back from `run`.
    """

    def __init__(self, work: Callable[[Any, Steps], Any], timeout: float) -> None:
        self._work, self._timeout = work, timeout
        self._child: Child | None = None
        self._step = ""

    def run(self, request: object) -> Any:
        """After a death the work starts again, and is told of the step that was fatal."""
        fatal: dict[str, Finding] = {}
        while True:
            reused = self._child is not None
            try:
                return self._attempt(request, fatal)
            except ChildLost as lost:
                death = _briefly(lost.finding)
            if reused and death.kind == "crash":  # An earlier request may have corrupted memory.
                continue
            if self._step in fatal or len(fatal) >= _MOST_DEATHS:
                message = f"{death.message}, and opvet could not go on. Last step: {self._step}."
                raise Mismatch(replace(death, message=message))
            fatal[self._step] = death

    def once(self, request: object) -> Any:
        """Run with no second try. A death is a `Mismatch`."""
        try:
            return self._attempt(request, {})
        except ChildLost as lost:
            raise Mismatch(_briefly(lost.finding)) from None

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _attempt(self, request: object, fatal: dict[str, Finding]) -> Any:
        self._child = self._child or Child(self._serve, self._timeout, freeze=True)
        kind, content = "step", "starting"
        try:
            self._child.send((request, fatal))
            while kind == "step":
                self._step = content
                kind, content = self._child.receive(self._step)
        except BaseException:
            self.close()
            raise
        result: Any = content
        if kind == "raised":
            raise result
        return result

    def _serve(self, pipe: Connection) -> None:
        while True:
            request, fatal = pipe.recv()
            steps = Steps(lambda step: pipe.send(("step", step)), fatal)
            try:
                pipe.send(("done", self._work(request, steps)))
            except (Verdict, UsageError) as error:
                pipe.send(("raised", error))
            except Exception:  # A framework's own exceptions may not unpickle.
                pipe.send(("raised", ChildError(traceback.format_exc(-_SHOWN_FRAMES).strip())))


def survives_fork(run: Callable[[], object], seconds: float) -> bool:
    return _death_in_fork(run, seconds) is None


def crash_in_fork(run: Callable[[], object]) -> Finding | None:
    death = _death_in_fork(run, _FORK_SECONDS)
    return death if death and death.kind == "crash" else None


def _death_in_fork(run: Callable[[], object], seconds: float) -> Finding | None:
    def quietly(*_: object) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with suppress(Exception):  # The question is only whether the process lives.
            run()

    with closing(Supervisor(quietly, seconds)) as supervisor:
        try:
            supervisor.once(None)
        except Mismatch as death:
            return death.findings[0]
    return None


def _briefly(death: Finding) -> Finding:
    """Reword a finding so that its message can start a longer sentence."""
    if death.kind == "timeout":
        return replace(death, message=f"Stopped after {death.cause}")
    return replace(death, message=f"The process died ({death.cause})")
