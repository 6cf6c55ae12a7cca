"""C++ comparison files, those that `opvet diff` runs. Each case counts as one mutant."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self
from unittest import SkipTest

from opvet.ascend.layout import is_kernel_test
from opvet.audit.target import Options, Outcome, Target, planted
from opvet.cppdiff import backends
from opvet.cppdiff.audit import HookedFile, audit_tasks, build_hooked
from opvet.cppdiff.host import close_hosts
from opvet.cppdiff.sources import ComparisonSource, find_sources, sources_under
from opvet.files import shown
from opvet.findings import Mismatch
from opvet.suite import Notes, Task

_COMPARES = re.compile(r'OPVET_RECORD|FileManerger|#\s*include\s*[<"](ATen|c10|torch)/')


@dataclass
class ComparisonFiles(Target):
    paths: list[str]
    options: Options
    files: list[HookedFile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The GoogleTest files beside them that no target can audit."""

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        folders = _folders(options)
        taken = [x for x in paths if any(map(_compares, sources_under(Path(x), folders)))]
        return cls(taken, options), taken

    def prepare(self) -> None:
        settings = backends.load_settings()
        names = backends.default_names(settings)
        name = next((each for each in names if backends.is_present(each, settings)), names[0])
        backend = backends.find_backend(name, settings, [f"-D{x}" for x in self.options.defines])
        sources = find_sources(self.paths, _folders(self.options))
        others = (Path(source.path) for source in sources if not _compares(source))
        self.others = [
            shown(path) for path in others if not is_kernel_test(path, self.options.includes)
        ]
        sources = list(filter(_compares, sources))
        self.files = build_hooked(sources, backend, self.options.timeout)

    def tasks(self) -> Iterator[Task]:
        for file in self.others:
            yield Task.failing(file, SkipTest("It records nothing, and launches no kernel."))
        for task in audit_tasks(self.files, self.options.timeout):
            file, _, case = task.id.partition("::")
            yield planted(file, "", case, "a library that gets this wrong", partial(_trial, task))

    def close(self) -> None:
        close_hosts()


def _folders(options: Options) -> list[str]:
    given = (str(Path(folder).resolve()) for folder in options.includes)
    return [*given, *map(backends.in_project, backends.load_settings().include)]


def _compares(source: ComparisonSource) -> bool:
    return any(_COMPARES.search(file.code) for file in source.files)


def _trial(task: Task) -> Outcome:
    try:
        task.run(Notes())
    except Mismatch as verdict:
        if verdict.findings[0].kind != "survived":
            raise
        return Outcome(False, str(verdict).replace("\n", "\n  "))
    return Outcome(True)
