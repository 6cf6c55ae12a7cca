"""The process of one test file. It runs the cases, and sends what pytest reports to its parent."""

import faulthandler
import os
import traceback
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any

import pytest

from opvet.files import shown
from opvet.optest.imports import StandIns
from opvet.runner import internals
from opvet.runner.collect import FoundFile, find_files, imported, open_session
from opvet.runner.plan import RunPlan
from opvet.runner.reports import AnyReport, Note, sendable

# A crash deep in a framework has the test's own line within so many frames.
_SHOWN_FRAMES = 4


def in_fork(
    session: pytest.Session, file: FoundFile, done: Collection[str], pipe: Connection
) -> None:
    if link := internals.link_to_controller(session.config):
        session.config.pluginmanager.unregister(link)
    pipe.send(("end", _Relay(session, pipe, waits=bool(link)).run(file, done)))


def in_new_process(
    invocation: pytest.Config.InvocationParams,
    file: FoundFile,
    done: Collection[str],
    pipe: Connection,
) -> None:
    """Where a fork is not safe, pytest starts again with the same arguments."""
    ending = {"error": "pytest could not start again in the process of this file."}

    def run(session: pytest.Session) -> None:
        session.config.args[:] = [str(file.path)]
        internals.limit_captured_output(session.config)
        found = replace(find_files(session)[0], names=file.names)
        ending.clear()
        ending.update(_Relay(session, pipe, waits=False).run(found, done))
        internals.divert_hooks(session.config, {})

    os.chdir(invocation.dir)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    open_session([*invocation.args, *RunPlan().arguments()], run)
    pipe.send(("end", ending))


class _Relay:
    """With `waits`, no case starts until an xdist worker has told its controller of it.

    The controller then knows which case was running if the worker is killed.
    """

    def __init__(self, session: pytest.Session, pipe: Connection, *, waits: bool) -> None:
        self._session, self._pipe, self._waits = session, pipe, waits
        handlers: dict[str, Callable[..., object]] = {
            "pytest_collectreport": self._collected,
            "pytest_runtest_logstart": self._start,
            "pytest_runtest_logreport": self._report,
            "pytest_runtest_logfinish": lambda **_: self._send("finish", None),
            "pytest_warning_recorded": self._warning,
        }
        internals.divert_hooks(session.config, handlers)

    def run(self, file: FoundFile, done: Collection[str]) -> dict[str, str]:
        """Returns how the file ended, as arguments of `FileItem._end`."""
        session = self._session
        faulthandler.enable(2, all_threads=False)  # A crash's traceback joins the case's output.
        try:
            with imported(session, file) as collected:
                self._send("listing", {"collected": collected, "selected": len(session.items)})
                self._note_stand_ins()
                self._run([item for item in session.items if item.nodeid not in done])
        except pytest.UsageError as error:
            return {"refusal": "\n".join(map(str, error.args))}
        except (pytest.exit.Exception, session.Failed, KeyboardInterrupt) as error:
            return {"stop": str(error) or type(error).__name__}
        except BaseException:  # Such as SystemExit in an import, or an error in a plugin's hook.
            return {"error": traceback.format_exc(-_SHOWN_FRAMES).strip()}
        return {"stop": str(session.shouldfail or session.shouldstop or "")}

    def _run(self, items: list[pytest.Item]) -> None:
        session = self._session
        for item, following in zip_longest(items, items[1:]):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail or session.shouldstop:
                return

    def _send(self, event: str, content: object) -> None:
        if self._pipe.closed:  # A fork made by the test has run past the test's end.
            os._exit(0)
        self._pipe.send((event, content))

    def _start(self, nodeid: str, location: Any) -> None:
        self._send("start", sendable((nodeid, location)))
        if self._waits:
            self._pipe.recv()

    def _collected(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._pass_on("problem", report)

    def _report(self, report: pytest.TestReport) -> None:
        if report.failed or not hasattr(report, "context"):  # Subtests count only if they fail.
            self._pass_on("report", report)

    def _pass_on(self, event: str, report: AnyReport) -> None:
        config = self._session.config
        self._session.pytest_runtest_logreport(report)  # It counts failures for --maxfail.
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        self._send(event, sendable(data))

    def _warning(self, warning_message: warnings.WarningMessage, **about: Any) -> None:
        """Its class may not exist in the parent, so it goes by name."""
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        place = warning_message.filename, warning_message.lineno
        self._send("warning", sendable(about) | {"warning": (Warning, *sendable((text, *place)))})

    def _note_stand_ins(self) -> None:
        for original in StandIns.overruled:
            text = f"opvet's OpTest stands in for {shown(original)}, which is not run."
            about = {"when": "collect", "nodeid": "", "location": None}
            self._send("warning", about | {"warning": (Note, text, "", 0)})
