"""Sweeps in a process of their own, where a crash or a hang costs one input and is a finding."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from opvet.findings import Finding, Mismatch, UsageError, Verdict
from opvet.forking import Fork, Lost
from opvet.sweep.campaign import Watch

# An operator that keeps on dying has made its point.
_MOST_DEATHS = 6


class Worker:
    """`work` runs in a fork, which is made on first use and again after each death.

    `timeout` is for one step. What `work` returns or raises comes back from `run`.
    """

    def __init__(self, work: Callable[[Any, Watch], Any], timeout: float) -> None:
        self._work, self._timeout = work, timeout
        self._fork: Fork | None = None

    def run(self, request: object) -> Any:
        fatal: dict[str, Finding] = {}
        while True:
            used, self._step = self._fork is not None, "starting"
            try:
                return self._attempt(request, fatal)
            except Lost as lost:
                self._fork = None
                if used:  # An earlier operator may have spoiled the heap.
                    continue
                cause = lost.finding.message.partition(" while ")[0].partition(" of ")[0]
                if self._step in fatal or len(fatal) >= _MOST_DEATHS:
                    message = f"{cause}, and the sweep could not go on. Last step: {self._step}."
                    raise Mismatch(Finding(lost.finding.kind, message)) from None
                fatal[self._step] = Finding(lost.finding.kind, cause)

    def once(self, request: object) -> Any:
        """With no second try."""
        try:
            return self._attempt(request, {})
        except Lost as lost:
            self._fork = None
            raise Mismatch(lost.finding) from None

    def close(self) -> None:
        if self._fork is not None:
            with suppress(ChildProcessError):  # Ctrl-C has closed it already.
                self._fork.close()
        self._fork = None

    def _attempt(self, request: object, fatal: dict[str, Finding]) -> Any:
        self._fork = self._fork or Fork(self._serve, self._timeout)
        kind, content = self._fork.ask((request, fatal), "sweeping")
        while kind == "step":
            self._step = content
            kind, content = self._fork.receive("sweeping")
        if kind == "raised":
            raise content
        return content

    def _serve(self, pipe: Connection) -> None:
        while True:
            request, fatal = pipe.recv()
            try:
                pipe.send(
                    ("done", self._work(request, Watch(lambda at: pipe.send(("step", at)), fatal)))
                )
            except (Verdict, UsageError) as error:
                pipe.send(("raised", error))
            except Exception:  # A framework's own exceptions may not unpickle.
                pipe.send(("raised", Mismatch(Finding("error", traceback.format_exc(-4).strip()))))
