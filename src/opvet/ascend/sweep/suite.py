"""List the cases of `opvet kernel --sweep`: one for each operator and combination of dtypes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event

import msgspec

from opvet.ascend.building import KernelSteps
from opvet.ascend.entry import PRELUDE, launcher_parts
from opvet.ascend.running import KernelOptions
from opvet.ascend.runtime import Runtime
from opvet.ascend.sweep.forms import OperatorSettings
from opvet.ascend.sweep.operator_sweep import OperatorSweep, combinations_of
from opvet.files import shown
from opvet.findings import UsageError, Verdict
from opvet.settings import section, settings_file
from opvet.suite import Case, Notes, Share, Suite, Table, Task
from opvet.toolchain.build import build
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.steps import Step

# The table lists this many keys of a case.
_SHOWN_KEYS = 8


@dataclass
class OperatorSweeps(Suite):
    request: KernelOptions
    reference: str | None = None
    cases: dict[str, dict[str, int]] = field(default_factory=dict)
    """The combinations of each operator's folder. There are none if its host code does not load."""
    share: Share = field(default_factory=Share)

    def __post_init__(self) -> None:
        self._open = ExitStack()
        self._current: tuple[Path, OperatorSweep] | None = None

    def prepare(self) -> None:
        self.request.require_folders()
        found = find_operators(self.request.paths)
        if self.reference and len(found) > 1:
            raise UsageError("--ref is for one operator. Name the others' in opvet.toml.")
        stop = Event()
        # The parts that all kernels share take longest, so they are built beside the host code.
        with ThreadPoolExecutor(1) as pool:
            shared = pool.submit(build, self._shared_steps(), stop)
            try:
                for folder in self.share.of(found, lambda folder: folder.name):
                    self.cases[str(folder)] = self._combinations(folder)
                shared.result()
            finally:
                stop.set()

    def tasks(self) -> Iterator[Task]:
        for path, combinations in self.cases.items():
            if not combinations:
                yield Task(shown(path), partial(self._run, Path(path), 0))
            for name, combination in combinations.items():
                yield Task(f"{shown(path)}::{name}", partial(self._run, Path(path), combination))

    def close(self) -> None:
        self._open.close()
        self._current = None

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        swept = {case.id: case.details["sweep"] for case in cases if "sweep" in case.details}
        rows = [
            [
                name.rpartition("/")[2],
                *(f"{each[count]:,}" for count in ("launched", "refused", "most_elements")),
                _listed(each["keys"]),
                ", ".join(dict.fromkeys(each["forms"].values())) or "-",
            ]
            for name, each in swept.items()
        ]
        known, run = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for name, each in swept.items():
            known[name.partition("::")[0]].update(each["known_keys"])
            run[name.partition("::")[0]].update(each["keys"])
        unrun = {name: sorted(keys - run[name], key=int) for name, keys in known.items()}
        missed = [[name, _listed(keys)] for name, keys in unrun.items() if keys]
        columns = ["case", "shapes run", "refused", "most elements", "keys run", "values held to"]
        tables = [
            Table("What was swept", columns, rows),
            Table("Keys that did not run", ["operator", "keys"], missed),
        ]
        return [each for each in tables if each.rows]

    def _combinations(self, folder: Path) -> dict[str, int]:
        """Return an operator's combinations. Misuse stops the run only if the user named it."""
        try:
            runtime = self._runtime(folder)
        except (Verdict, UsageError) as problem:
            if isinstance(problem, UsageError) and any(map(folder.samefile, self.request.paths)):
                raise
            return {}
        with closing(runtime):
            self._sweep_of(folder, runtime)  # This checks the settings.
            return combinations_of(runtime.definition)

    def _run(self, folder: Path, combination: int, notes: Notes) -> None:
        """Sweep one case. The latest operator keeps its processes and its guessed forms."""
        if not (self._current and self._current[0] == folder):
            self.close()
            runtime = self._open.enter_context(closing(self._runtime(folder)))
            self._current = folder, self._sweep_of(folder, runtime)
        self._current[1].run(combination, notes)

    def _runtime(self, folder: Path) -> Runtime:
        request = self.request
        return Runtime(folder, request.chip, request.folders, request.defines, request.timeout)

    def _sweep_of(self, folder: Path, runtime: Runtime) -> OperatorSweep:
        settings, home = settings_of(folder)
        if self.reference is not None:
            settings, home = msgspec.structs.replace(settings, reference=self.reference), Path.cwd()
        return OperatorSweep(folder, runtime, settings, home)

    def _shared_steps(self) -> list[Step]:
        steps = KernelSteps(
            find_compiler(), self.request.chip, PRELUDE, [], [], [], for_device=True
        )
        return [each for each in reversed(launcher_parts(steps)) if isinstance(each, Step)]


def find_operators(paths: Sequence[str]) -> list[Path]:
    """Return the folders at or under these paths that hold `op_host` and `op_kernel`."""
    found: list[Path] = []
    for path in map(Path, paths):
        if not path.is_dir():
            raise UsageError(f"{path} is no folder. --sweep takes an operator's folder.")
        inside = [each.parent for each in sorted(path.rglob("op_kernel"))]
        operators = [x for x in inside if x.name != "ut" and (x / "op_host").is_dir()]
        if not operators:
            raise UsageError(f"{path} holds no operator: a folder with op_host and op_kernel.")
        found += [path] if path in operators else operators
    return list(dict.fromkeys(each.resolve() for each in found))


def settings_of(operator: Path) -> tuple[OperatorSettings, Path]:
    """Return an operator's settings and the folder of their file.

    They are sought from the working folder first, and then from the operator's folder.
    """
    for start in (Path.cwd(), operator):
        everyones = section("kernel", dict[str, OperatorSettings], start)
        if operator.name in everyones and (file := settings_file(start)):
            return everyones[operator.name], file.parent
    return OperatorSettings(), operator


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _SHOWN_KEYS} more" if len(keys) > _SHOWN_KEYS else ""
    return ", ".join(keys[:_SHOWN_KEYS]) + more or "-"
