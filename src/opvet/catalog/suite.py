"""`opvet catalog` runs one case for each operator in each framework."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opvet.call.arguments import Arguments
from opvet.catalog.entry import BUILT_IN, Entry, as_tensor, example_arrays, read_entries
from opvet.compare.precision import is_inexact
from opvet.files import files_under
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.spelling import PACKAGES
from opvet.process.supervisor import Steps, Supervisor
from opvet.settings import Strict, section, settings_file
from opvet.suite import Case, Notes, Suite, Table, Task
from opvet.sweep.binding import config_for
from opvet.sweep.engine import Sweep, step_seconds
from opvet.sweep.space import Domain
from opvet.sweep.variations import dtype_named, examples_of

# The table shows these marks in place of a status.
_MARKS = {"passed": "ok", "inconclusive": "?", "unsupported": "?"}


class CatalogSettings(Strict, frozen=True):
    entries: tuple[str, ...] = ()


class _Request(NamedTuple):
    framework: str
    name: str
    entry: Entry
    folder: Path
    """The entry's own imports are also sought here."""


class _Result(NamedTuple):
    details: dict[str, Any]
    notes: list[str]
    faults: list[Finding]
    doubts: list[Finding]


def planned(
    files: Sequence[Path],
    frameworks: Sequence[str],
    order: int,
    compiled: bool,
    dtypes: Sequence[str],
    seconds: float | None,
) -> "Catalog":
    for name in frameworks:
        if name not in PACKAGES:
            raise UsageError(f"{name!r} is not a framework. Choose from {', '.join(PACKAGES)}.")
        if not find_spec(name):
            raise UsageError(f"{name} is not installed. `opvet doctor` says how to install it.")
    if not (frameworks := frameworks or list(filter(find_spec, PACKAGES))):
        raise UsageError(f"None of {', '.join(PACKAGES)} is installed. See `opvet doctor`.")
    home = (settings_file() or Path("-")).parent
    added = [os.path.relpath(home / path) for path in section("catalog", CatalogSettings).entries]
    return Catalog(
        files=list(map(str, files or added)),
        built_in=not files,
        frameworks=list(dict.fromkeys(frameworks)),
        order=order,
        compiled=compiled,
        dtypes=[dtype_named(dtype).name for dtype in dtypes],
        seconds=seconds,
    )


@dataclass
class Catalog(Suite):
    files: list[str]
    built_in: bool
    frameworks: list[str]
    order: int
    compiled: bool
    dtypes: list[str]
    seconds: float | None

    cases_stand_alone = True

    def __post_init__(self) -> None:
        self._supervisor: tuple[str, Supervisor] | None = None

    def prepare(self) -> None:
        for _, entry in self._entries().values():
            for given in entry.domain.values():
                Domain.of(given)

    def tasks(self) -> Iterator[Task]:
        entries = self._entries()
        for framework in self.frameworks:
            for name, (file, entry) in entries.items():
                if entry.spelling(framework):
                    request = _Request(framework, name, entry, file.parent.resolve())
                    yield Task(f"{framework}/{file.stem}::{name}", partial(self._run, request))

    def close(self) -> None:
        if self._supervisor:
            self._supervisor[1].close()

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        cells: dict[str, dict[str, str]] = {}
        for case in cases:
            found = " ".join(case.details.get("findings", ())) or case.status
            mark = f"known: {found}" if case.status == "known" else _MARKS.get(case.status, found)
            cells.setdefault(case.id.partition("::")[2], {})[case.id.partition("/")[0]] = mark
        columns = [name for name in PACKAGES if any(name in row for row in cells.values())]
        rows = [[name, *(cells[name].get(key, "-") for key in columns)] for name in sorted(cells)]
        return [Table("Operators by framework", ["operator", *columns], rows)]

    def _entries(self) -> dict[str, tuple[Path, Entry]]:
        """Read all entries. A user's entry replaces a built-in one of the same name."""
        files = list(files_under(BUILT_IN, [".toml"])) if self.built_in else []
        for path in map(Path, self.files):
            files += files_under(path, [".toml"]) if path.is_dir() else [path]
        entries: dict[str, tuple[Path, Entry]] = {}
        for file in files:
            for name, entry in read_entries(file).items():
                earlier, _ = entries.get(name, (file, None))
                if earlier != file and earlier.parent != BUILT_IN:
                    raise UsageError(f"[{name}] is in both {earlier} and {file}. Rename one.")
                entries[name] = file, entry
        return entries

    def _run(self, request: _Request, notes: Notes) -> None:
        # Each framework gets its own process, so its crashes and threads affect no other.
        if self._supervisor is None or self._supervisor[0] != request.framework:
            self.close()
            supervisor = Supervisor(self._sweep, step_seconds(self.seconds))
            self._supervisor = request.framework, supervisor
        result: _Result = self._supervisor[1].run(request)
        notes.details.update(result.details)
        notes.findings.extend(Finding("note", text) for text in result.notes)
        if result.faults:
            raise Mismatch(*result.faults)
        if result.doubts:
            raise Inconclusive(*result.doubts)

    def _sweep(self, request: _Request, steps: Steps) -> _Result:
        """Sweep one entry. This runs in the framework's own process."""
        framework, name, entry, folder = request
        warnings.simplefilter("ignore")
        if entry.imports and str(folder) not in sys.path:
            sys.path.append(str(folder))
        try:
            fn = entry.function(name, framework)
            ref = entry.function(name, "ref") if entry.ref else None
            arrays = example_arrays(entry)
            example = tuple(as_tensor(array, framework) for array in arrays)
        except Exception as error:
            raise _unusable(name, error) from None
        sweep = Sweep(self.seconds, 0, {}, steps, strict=True)
        # An entry for floats gets only the floating dtypes, and one for integers only the others.
        floats = any(is_inexact(x.dtype) for x in arrays if isinstance(x, np.ndarray))
        dtypes = [dtype for dtype in self.dtypes if is_inexact(dtype_named(dtype)) == floats]
        order, compiled = min(self.order, entry.order), self.compiled
        try:
            options: dict[str, Any] = {"ref": ref, "wrt": entry.wrt, "domain": entry.domain}
            for title, arguments in examples_of(Arguments(fn, example), dtypes, {}):
                sweep.add(config_for(arguments, order=order, compiled=compiled, **options), title)
        except (AttributeError, NameError) as error:
            # The entry is to blame only if its own text has the missing name. Otherwise the error
            # comes from inside the operator, and its traceback shows where.
            if any(error.name in f.__code__.co_names for f in (fn, ref) if f):
                raise _unusable(name, error) from None
            raise
        faults, doubts = sweep.outcome()
        details = {
            "findings": [fault.name for fault in faults],
            "cases": [str(fault.path) for fault in faults if fault.path],
            "tried": sweep.summary.tried,
            "set_aside": dict(sweep.summary.set_aside),
            "refused": dict(sweep.summary.refused),
        }
        return _Result(details, sweep.summary.notes, [fault.finding for fault in faults], doubts)


def _unusable(name: str, error: Exception) -> UsageError:
    return UsageError(f"[{name}] cannot be used: {type(error).__name__}: {error}")
