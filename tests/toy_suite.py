"""A test command whose cases are its arguments, each `group::action`."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import SkipTest

import typer

from opvet import Finding, Inconclusive, Mismatch
from opvet.cli import driver
from opvet.suite import Suite, Table, Task


@dataclass
class Toy(Suite):
    ids: list[str]
    prepared_in: str = ""

    cases_stand_alone = "ALONE" in os.environ

    def prepare(self):
        self.prepared_in = str(Path.cwd())
        if "prepare::wait" in self.ids:
            wait()

    def tasks(self):
        assert self.prepared_in == str(Path.cwd())
        if "collect::kill" in self.ids:
            act("kill", None)
        return [Task(id, lambda notes, id=id: act(id.split("::")[1], notes)) for id in self.ids]

    def close(self):
        Path(f"closed.{os.getpid()}").touch()

    @staticmethod
    def tables(cases):
        return [Table("Actions", ["Case", "Status"], [[case.id, case.status] for case in cases])]


def wait():
    Path(f"waiting.{os.getpid()}").touch()
    time.sleep(600)


def act(action, notes):
    match action.rstrip("0123456789"):
        case "fail":
            raise Mismatch(Finding("value", "wrong \x1b[31mred"))
        case "garble":
            raise Mismatch(Finding("value", os.fsdecode(b"\xff")))
        case "doubt":
            raise Inconclusive(Finding("unchecked", "vacuous"))
        case "skip":
            raise SkipTest("later")
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "wait":
            wait()
        case "where":
            notes.details.update(folder=str(Path.cwd()), remote="SSH_CONNECTION" in os.environ)
        case "process":
            notes.details.update(process=os.getpid(), threads=os.environ.get("OMP_NUM_THREADS"))
        case "unplug":
            Path("unplugged").write_text(os.environ["MACHINE"])
            act("kill", notes)


def toy(ids: list[str]) -> Toy:
    return Toy(ids)


app = typer.Typer(pretty_exceptions_enable=False)
app.command()(driver.test_command(toy))
