"""Sweeps in a process of their own, where a crash or a hang costs one input and is a finding."""

import gc
import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from opvet.findings import Finding, Mismatch, UsageError, Verdict
from opvet.process.child import Child, ChildLost

# An operator that keeps on dying has made its point.
_MOST_DEATHS = 12
# For one try at shrinking a crash; a run that takes longer counts as no crash.
_FORK_SECONDS = 5


def _unheard(step: str) -> None:
    pass


@dataclass(frozen=True)
class Steps:
    """For a sweep in a worker that may die: `enter` hears of each step before it is taken."""

    enter: Callable[[str], None] = _unheard
    fatal: Mapping[str, Finding] = field(default_factory=dict)
    """Steps that an earlier worker did not survive."""

    def under(self, title: str) -> "Steps":
        """For one of several sweeps, whose steps would otherwise have the same names."""
        prefix = f"{title}: " * bool(title)
        own = {
            step.removeprefix(prefix): each
            for step, each in self.fatal.items()
            if step.startswith(prefix)
        }
        return Steps(lambda step: self.enter(prefix + step), own)


def survives_fork(run: Callable[[], object], seconds: float) -> bool:
    return _end_in_fork(run, seconds) is None


def crash_in_fork(run: Callable[[], object]) -> Finding | None:
    death = _end_in_fork(run, _FORK_SECONDS)
    return death if death and death.kind == "crash" else None


def _end_in_fork(run: Callable[[], object], seconds: float) -> Finding | None:
    def quietly(*_: object) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with suppress(Exception):
            run()

    with closing(Supervisor(quietly, seconds)) as worker:
        try:
            worker.once(None)
        except Mismatch as lost:
            return lost.findings[0]
    return None


def _cause(death: Finding) -> Finding:
    return Finding(death.kind, death.message.partition(" while ")[0].partition(" of ")[0])


class Supervisor:
    """`work` runs in a fork, which is made on first use and again after each death.

    `timeout` is for one step. What `work` returns or raises comes back from `run`.
    """

    def __init__(self, work: Callable[[Any, Steps], Any], timeout: float) -> None:
        self._work, self._timeout = work, timeout
        self._fork: Child | None = None

    def run(self, request: object) -> Any:
        fatal: dict[str, Finding] = {}
        while True:
            used, self._step = self._fork is not None, "starting"
            try:
                return self._attempt(request, fatal)
            except ChildLost as lost:
                self._fork = None
                # An earlier operator may have spoiled the heap.
                if used and lost.finding.kind == "crash":
                    continue
                cause = _cause(lost.finding)
                if self._step in fatal or len(fatal) >= _MOST_DEATHS:
                    message = (
                        f"{cause.message}, and the sweep could not go on. Last step: {self._step}."
                    )
                    raise Mismatch(Finding(lost.finding.kind, message)) from None
                fatal[self._step] = cause

    def once(self, request: object) -> Any:
        """With no second try."""
        try:
            return self._attempt(request, {})
        except ChildLost as lost:
            self._fork = None
            raise Mismatch(_cause(lost.finding)) from None

    def close(self) -> None:
        if self._fork is not None:
            with suppress(ChildProcessError):  # Ctrl-C has closed it already.
                self._fork.close()
        self._fork = None

    def _attempt(self, request: object, fatal: dict[str, Finding]) -> Any:
        self._fork = self._fork or Child(self._serve, self._timeout)
        kind, content = self._fork.ask((request, fatal), "sweeping")
        while kind == "step":
            self._step = content
            kind, content = self._fork.receive("sweeping")
        if kind == "raised":
            raise content
        return content

    def _serve(self, pipe: Connection) -> None:
        # The parent's garbage may own threads, which a fork lacks; collecting it would crash.
        gc.freeze()
        while True:
            request, fatal = pipe.recv()
            try:
                pipe.send(
                    ("done", self._work(request, Steps(lambda at: pipe.send(("step", at)), fatal)))
                )
            except (Verdict, UsageError) as error:
                pipe.send(("raised", error))
            except Exception:  # A framework's own exceptions may not unpickle.
                pipe.send(("raised", Mismatch(Finding("error", traceback.format_exc(-4).strip()))))
