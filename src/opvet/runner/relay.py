"""Run the cases of one test file in a child, and send what pytest reports to the parent."""

import faulthandler
import marshal
import os
import traceback
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any

import pytest

from opvet.files import shown
from opvet.optest.imports import StandIns
from opvet.process.shutdown import disown_exit_handlers, flush_files_of, run_exit_handlers
from opvet.runner import internals
from opvet.runner.collect import FoundFile, find_files, imported, open_session
from opvet.runner.plan import RunPlan
from opvet.runner.reports import AnyReport, sendable

# A crash deep in a framework has the test's own line within this many frames.
_SHOWN_FRAMES = 4


def in_fork(
    session: pytest.Session,
    file: FoundFile,
    done: Collection[str],
    output: Sequence[int],
    pipe: Connection,
) -> None:
    if link := internals.link_to_controller(session.config):
        session.config.pluginmanager.unregister(link)
    disown_exit_handlers()
    internals.capture_into(session.config, output)
    internals.take_own_temporary_folder(session.config)
    relay = _Relay(session.config, pipe, waits=bool(link))
    ending = relay.run(session, file, done)
    run_exit_handlers()
    relay.send("end", ending)


def in_new_process(
    invocation: pytest.Config.InvocationParams,
    file: FoundFile,
    done: Collection[str],
    pipe: Connection,
) -> None:
    """Start pytest again with the same arguments. This serves where a fork is not safe."""
    endings = []

    def run(session: pytest.Session) -> None:
        session.config.args[:] = [str(file.path)]
        internals.capture_into(session.config)
        found = replace(find_files(session)[0], names=file.names)
        relay = _Relay(session.config, pipe, waits=False)
        endings.append(partial(relay.send, "end", relay.run(session, found, done)))
        internals.divert_hooks(session.config, {})

    os.chdir(invocation.dir)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    open_session([*invocation.args, *RunPlan().arguments()], run)
    run_exit_handlers()
    for send_ending in endings:  # This comes last, since the parent then kills the child.
        send_ending()


class _Relay:
    """A relay holds events back until one is urgent, as the start of a case is.

    The first case waits for the parent's reply, since the previous file may still be running.
    With `waits` every case does, so that a killed xdist worker has told its controller of it.
    """

    def __init__(self, config: pytest.Config, pipe: Connection, *, waits: bool) -> None:
        self._config, self._pipe, self._waits = config, pipe, waits
        self._has_started = False
        self._events: list[tuple[str, object]] = []

    def run(self, session: pytest.Session, file: FoundFile, done: Collection[str]) -> object:
        """Run the file, and return how it ended, as arguments of `FileItem._end`."""
        handlers: dict[str, Callable[..., object]] = {
            "pytest_collectreport": partial(self._report, session, "problem"),
            "pytest_runtest_logstart": self._start,
            "pytest_runtest_logreport": partial(self._report, session, "report"),
            "pytest_runtest_logfinish": lambda **_: self._events.append(("finish", None)),
            "pytest_warning_recorded": self._warning,
        }
        internals.divert_hooks(self._config, handlers)
        faulthandler.enable(2, all_threads=False)  # A crash's traceback joins the case's output.
        try:
            with imported(session, file) as collected:
                listing = {"collected": collected, "selected": len(session.items)}
                self._events.append(("listing", listing))
                self._events += [("stand-in", shown(each)) for each in StandIns.overruled]
                self._run_cases(
                    session, [item for item in session.items if item.nodeid not in done]
                )
        except pytest.UsageError as error:
            return {"refusal": "\n".join(map(str, error.args))}
        except (pytest.exit.Exception, session.Failed, KeyboardInterrupt) as error:
            return {"stop": str(error) or type(error).__name__}
        except BaseException:  # An import may raise SystemExit, or a plugin's hook may fail.
            return {"error": traceback.format_exc(-_SHOWN_FRAMES).strip()}
        return {"stop": str(session.shouldfail or session.shouldstop or "")}

    def _run_cases(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        try:
            for item, following in zip_longest(items, items[1:]):
                if not (session.shouldfail or session.shouldstop):
                    self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        finally:
            self.send("exit", None)
            internals.end_cases(session)
            modules = {getattr(item, "module", None) for item in items}
            flush_files_of([*modules, *internals.conftests(self._config)])

    def send(self, event: str, content: object) -> None:
        if self._pipe.closed:  # A fork made by the test has run past the test's end.
            os._exit(0)
        events, self._events = [*self._events, (event, content)], []
        try:  # marshal takes plain data alone, so the parent need import nothing to read it.
            self._pipe.send(marshal.dumps(events))
        except ValueError:
            self._pipe.send(marshal.dumps(sendable(events)))

    def _start(self, nodeid: str, location: Any) -> None:
        self.send("start", (nodeid, location))
        if self._waits or not self._has_started:
            self._has_started = self._pipe.recv()

    def _report(self, session: pytest.Session, event: str, report: AnyReport) -> None:
        is_subtest = hasattr(report, "context")
        if (event == "problem" and report.passed) or (is_subtest and not report.failed):
            return
        session.pytest_runtest_logreport(report)  # It counts failures for --maxfail.
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        if report.failed:  # A crash in the teardown must not hide it.
            self.send(event, data)
        else:
            self._events.append((event, data))

    def _warning(self, warning_message: warnings.WarningMessage, nodeid: str, **_: Any) -> None:
        """Send a warning with the name of its class, which may not exist in the parent."""
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        place = warning_message.filename, warning_message.lineno
        self._events.append(("warning", (text, *place, nodeid)))
