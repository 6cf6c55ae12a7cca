"""C++ comparison files, those that `opvet diff` runs. Each case counts as one fault."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from opvet.audit.target import Options, Outcome, Target, planted
from opvet.cppdiff import backends
from opvet.cppdiff.audit import Tapped, audit_tasks, build_tapped
from opvet.cppdiff.host import close_hosts
from opvet.cppdiff.sources import ComparisonSource, find_sources
from opvet.findings import Mismatch, UsageError
from opvet.suite import Notes, Task

_COMPARES = re.compile(r'OPVET_RECORD|FileManerger|#\s*include\s*[<"](ATen|c10|torch)/')


@dataclass
class ComparisonFiles(Target):
    paths: list[str]
    options: Options
    files: list[Tapped] = field(default_factory=list)

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        taken = [path for path in paths if _comparisons([path], [])]
        return cls(taken, options), taken

    def prepare(self) -> None:
        settings = backends.load_settings()
        names = backends.default_names(settings)
        name = next((each for each in names if backends.is_present(each, settings)), names[0])
        backend = backends.find_backend(name, settings, [f"-D{x}" for x in self.options.defines])
        folders = [str(Path(each).resolve()) for each in self.options.includes]
        sources = _comparisons(self.paths, [*folders, *map(backends.in_project, settings.include)])
        self.files = build_tapped(sources, backend, self.options.timeout)

    def tasks(self) -> Iterator[Task]:
        for task in audit_tasks(self.files, self.options.timeout):
            file, _, case = task.id.partition("::")
            yield planted(file, "", case, "a library that gets this wrong", partial(_trial, task))

    def close(self) -> None:
        close_hosts()


def _comparisons(paths: list[str], folders: list[str]) -> list[ComparisonSource]:
    with suppress(UsageError):  # They may be another target's.
        found = find_sources(paths, folders)
        return [x for x in found if any(_COMPARES.search(text.code) for text in x.files)]
    return []


def _trial(task: Task) -> Outcome:
    try:
        task.run(Notes())
    except Mismatch as verdict:
        if verdict.findings[0].kind != "survived":
            raise
        return Outcome(False, str(verdict).replace("\n", "\n  "))
    return Outcome(True)
