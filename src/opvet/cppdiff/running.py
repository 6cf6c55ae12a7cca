"""Run the cases of one file on each library."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from opvet.cppdiff.differences import Difference, Side, differences
from opvet.cppdiff.host import CaseOutput, host
from opvet.cppdiff.observation import Observation, observe
from opvet.cppdiff.plan import FilePlan
from opvet.cppdiff.pruning import BuiltModule
from opvet.cppdiff.symbols import Symbols

MOST_RERUNS = 3
"""The reruns of a case that is saved.

A random bit looks constant in all of them once in 8 times.
"""
# A rerun's number is this much higher, so its memory is filled unlike that of either library.
_RUNS_APART = 3


def reruns_for(found: Sequence[Difference]) -> int:
    """Choose how often to rerun a case, to see whether its differences vary between runs.

    A tensor does not repeat by chance, but a single word may. With two reruns, a random bit is
    taken for a real difference once in 16 times that it differs. The case fails to pass either way.
    """
    return 2 if all(each.is_one_word for each in found) else 1


class CaseRunner:
    def __init__(self, plan: FilePlan, timeout: float, first_run: int = 0) -> None:
        """Runs with different numbers find different bytes in memory that they never wrote."""
        self._plan, self._timeout, self._first_run = plan, timeout, first_run
        self._symbols: dict[str, Symbols] = {}
        self._begun: dict[str, list[Future[CaseOutput] | None]] = {}

    def begin(self, case: str) -> None:
        """Start a case in the background. The next `run` of it takes the results."""
        self._begun[case] = [self._start(each, case, 0, {}) for each in self._plan.modules]

    def run(self, case: str, settings: Mapping[str, str] | None = None) -> list[Side]:
        modules = self._plan.modules
        begun = self._begun.pop(case, None)
        started = begun or [self._start(each, case, 0, settings or {}) for each in modules]
        return [self._side(each, case, run) for each, run in zip(modules, started, strict=True)]

    def find_unstable(self, case: str, sides: Sequence[Side], times: int) -> None:
        """Run again, in a second host, and mark on each side what then changed."""
        modules = {module.backend: module for module in self._plan.modules}
        reruns = [
            (side, self._start(modules[side.name], case, attempt, {}))
            for attempt in range(1, 1 + times)
            for side in sides
            if side.seen.finished and side.seen.has_records
        ]
        for side, run in reruns:
            again = self._side(modules[side.name], case, run)
            if again.seen.finished:
                side.seen.unstable |= {each.key for each in differences(side, again)}
            else:
                side.seen.trouble = side.seen.trouble or again.seen.trouble

    def name_apis(self, case: str, side: Side) -> None:
        module = next(each for each in self._plan.modules if each.backend == side.name)
        if case not in module.runnable:
            return
        if side.name not in self._symbols:
            self._symbols[side.name] = Symbols(module.object_path, self._plan.declared)
        for symbol, name in self._symbols[side.name].calls(case).items():
            side.seen.apis[name] = side.seen.apis.get(name) or symbol in side.trace.called

    def _start(
        self, module: BuiltModule, case: str, attempt: int, settings: Mapping[str, str]
    ) -> Future[CaseOutput] | None:
        if case not in module.runnable:
            return None
        number = self._first_run + self._plan.modules.index(module) + _RUNS_APART * attempt
        ours = {"OPVET_RUN": str(number), "OPVET_RESULT_FILE": f"{Path(self._plan.path).stem}.txt"}
        serving = host(module.backend, module.host, min(attempt, 1))
        return serving.submit(module.path, case, self._timeout, {**ours, **settings})

    def _side(self, module: BuiltModule, case: str, run: Future[CaseOutput] | None) -> Side:
        if run:
            return Side(module.backend, *observe(*run.result(), module))
        if case in module.blocked:
            return Side(module.backend, Observation(unsupported=module.blocked[case]))
        return Side(module.backend, Observation(trouble=module.crash, absent=not module.crash))
