"""Audit the C++ comparison files that `opvet diff` runs.

Each case counts as one mutant, and each function that returns tensors gets the table of changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self
from unittest import SkipTest

from opvet.ascend.layout import is_kernel_test
from opvet.audit.changes import IN_VALUES, Change
from opvet.audit.target import Options, Outcome, Target, planted
from opvet.cppdiff import backends
from opvet.cppdiff.audit import ComparisonAudit, HookedFile, build_hooked, compares
from opvet.cppdiff.differences import Side
from opvet.cppdiff.host import close_hosts
from opvet.cppdiff.sources import find_sources, sources_under
from opvet.files import shown
from opvet.suite import Task


@dataclass
class ComparisonFiles(Target):
    paths: list[str]
    options: Options
    files: list[HookedFile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """These GoogleTest files lie beside them, and no target can audit them."""

    @classmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        folders = backends.header_folders(options.includes)
        taken = [x for x in paths if any(map(compares, sources_under(Path(x), folders)))]
        return cls(taken, options), taken

    def prepare(self) -> None:
        settings = backends.load_settings()
        names = backends.default_names(settings)
        name = next((each for each in names if backends.is_present(each, settings)), names[0])
        backend = backends.find_backend(name, settings, [f"-D{x}" for x in self.options.defines])
        includes = self.options.includes
        sources = find_sources(self.paths, backends.header_folders(includes))
        others = (Path(source.path) for source in sources if not compares(source))
        self.others = [shown(path) for path in others if not is_kernel_test(path, includes)]
        self.files = build_hooked(list(filter(compares, sources)), backend, self.options.timeout)

    def tasks(self) -> Iterator[Task]:
        for name in self.others:
            yield Task.failing(name, SkipTest("It records nothing, and launches no kernel."))
        for file in self.files:
            audit, name = ComparisonAudit(file, self.options.timeout), shown(file.plain.path)
            for case in file.plain.cases:
                trial = partial(_outcome, audit, case)
                yield planted(name, "", case, "a library that gets this wrong", trial)
            for function, runs in audit.tensor_functions().items():
                for kind, change in IN_VALUES.items():
                    trial = partial(_changed, audit, function, runs, change)
                    yield planted(name, function, kind, change.words, trial)

    def close(self) -> None:
        close_hosts()


def _outcome(audit: ComparisonAudit, case: str) -> Outcome:
    weaknesses = audit.weaknesses(case)
    return Outcome(not weaknesses, "\n  ".join(weaknesses))


def _changed(
    audit: ComparisonAudit, function: str, runs: dict[str, Side], change: Change
) -> Outcome:
    felt = False
    for case, copied in runs.items():
        if killed := audit.kills(case, copied, function, change.setting):
            return Outcome(True, caught_by=case)
        felt |= killed is not None
    if not felt:
        raise SkipTest("The mutant changes no result of these cases.")
    return Outcome(False, f"Record the whole result of {function}(), with OPVET_RECORD(...).")
