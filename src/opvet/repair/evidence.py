"""Gather what is known about one unchecked case, and define a repair of it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opvet.ascend.layout import operator_of
from opvet.ascend.trace import Command, Trace, TracedLaunch
from opvet.ascend.unchecked import Diagnosis, diagnose, script_digest
from opvet.files import files_under, shown
from opvet.repair.bench import Result
from opvet.repair.cpp_edits import CppFile, Site, Sources
from opvet.repair.patch import Edit
from opvet.repair.script_edits import Script, script_at

HEADER, SCRIPT = "expected_output.h", "expected_output.py"
IDLE = "The kernel writes nothing. Is its tiling key right?"
# These words are sought after the suite's name, which is mostly the operator's.
_MEANS_NO_WORK = re.compile(r"(?i)\..*(empty|zero|invalid|illegal|unsupported|unknown)")
_SHIPPED = Path(__file__).with_name("shipped")


class Unrepairable(Exception):
    """A case cannot be repaired. The message says why, and what the user can do."""


@dataclass(frozen=True)
class Repair:
    edits: tuple[Edit, ...]
    summary: str
    fault: str = ""
    """The fault that a failure of the repaired test shows.

    If it is empty, the repair is to blame.
    """
    remarks: tuple[str, ...] = ()
    gap: str = ""
    """A description of what stays unchecked, if anything does."""
    checks_values: bool = True
    """If this is false, any output passes, and the repair is offered only to show a fault."""


@dataclass
class Evidence:
    case: str
    result: Result
    sources: Sources
    others: Mapping[str, Result]
    """The result of every case in the file, before any repair."""

    @property
    def test(self) -> Path:
        return Path(self.result.tracer.program.built.file)

    @property
    def trace(self) -> Trace:
        return self.result.trace

    @cached_property
    def diagnosis(self) -> Diagnosis:
        tracer = self.result.tracer
        return diagnose(
            self.trace, tracer.traces.get("corrupt") or tracer.run("corrupt"), self.test
        )

    @cached_property
    def scripts(self) -> set[str]:
        """The paths of the user's scripts that the case runs."""
        return {str(x.path) for x in map(self.script_of, self.trace.commands) if x}

    def command_sites(self, command: Command) -> list[Site]:
        """Return the calls that ran a command, from the innermost outwards."""
        return self._own(self.sources.sites(command.stack, "system", "int"))

    def launch_sites(self, launch: TracedLaunch) -> list[Site]:
        return self._own(self.sources.sites(launch.stack, "ICPU_RUN_KF"))

    def launch_site(self, launch: TracedLaunch) -> tuple[Site, list[str]]:
        """Return the call around which to add statements, and the text of the launch's arguments.

        If other cases share the launch, this is an outer call that belongs to this case alone,
        provided that the launch's variables are visible there.
        """
        sites = self.launch_sites(launch)
        if not sites or sites[0].file.tokens.words[sites[0].callee] != "ICPU_RUN_KF":
            raise Unrepairable(
                "Its ICPU_RUN_KF is in a macro, or in a file that is not the test's."
            )
        spelt = sites[0].arguments[-len(launch.arguments) :]
        if any(sites[0].declares(spelt[each.position]) for each in launch.tensors):
            return sites[0], spelt
        return next((x for x in sites if self._cases_through(x) == {self.case}), sites[0]), spelt

    def require_work(self, site: Site) -> None:
        """Raise `Unrepairable` if a case that uses this site may expect an idle kernel."""
        if meaning := sorted(filter(_MEANS_NO_WORK.search, self._cases_through(site))):
            raise Unrepairable(
                f"The kernel writes nothing, and by its name {meaning[0]} may mean that. If so, "
                "assert there that the output is unchanged."
            )

    def script_of(self, command: Command) -> Script | None:
        """Return the user's script of which the command ran a copy."""
        if not command.script:
            return None
        ran, digest = Path(command.script.path), command.script.digest
        places = (Path(each) for each in self.result.tracer.program.built.data.values())
        paths = sorted({path.resolve() for each in places for path in files_under(each, [".py"])})
        named = (each for each in paths if each.name == ran.name)
        same = [each for each in named if script_digest(each) == digest]
        same.sort(key=lambda path: path.parent.name != ran.parent.name)
        return script_at(same[0]) if same else None

    def _cases_through(self, site: Site) -> set[str]:
        traces = {case: each.trace for case, each in self.others.items() if each.tracer.traces}
        return {
            case
            for case, trace in traces.items()
            for launch in trace.launches
            if any(each.place == site.place for each in self.launch_sites(launch))
        }

    def _own(self, sites: Iterable[Site]) -> list[Site]:
        """Keep the sites in the operator's own folder, so that shared helpers are never edited."""
        return [each for each in sites if each.file.path.is_relative_to(operator_folder(self.test))]


def operator_folder(test: Path) -> Path:
    return operator_of(test) or test.parent


def shipping(file: CppFile, *names: str) -> list[Edit]:
    """Return the edits that put these shipped files beside a C++ file, and include the header."""
    edits = file.include(HEADER)
    for name in names:
        edits += new_file(file.path.with_name(name), (_SHIPPED / name).read_bytes(), file.newline)
    return edits


def new_file(path: Path, content: bytes, newline: str = "\n") -> list[Edit]:
    text = content.decode("latin-1").replace("\n", newline)
    if not (path.exists() or path.is_symlink()):
        return [Edit(str(path), 0, 0, text)]
    if path.is_file() and path.read_bytes().split() == content.split():
        return []
    raise Unrepairable(
        f"The repair needs the name {shown(path)}, which is taken. Rename that file."
    )
