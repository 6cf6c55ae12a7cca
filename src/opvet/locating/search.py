"""Check each module of a recorded model, innermost first, and decide which are to blame."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from opvet.findings import UsageError
from opvet.frameworks.layers import Layer
from opvet.locating.alone import Boundary, calls_of
from opvet.locating.checks import Bench, Outcome, Trial
from opvet.locating.visits import Visit
from opvet.sweep.progress import Progress
from opvet.sweep.subject import OperatorRaised

__tracebackhide__ = True


@dataclass
class Search:
    bench: Bench
    root: Visit
    progress: Progress
    outcomes: dict[Visit, Outcome] = field(default_factory=dict)
    """A call that only wires others together has none."""
    cuts: dict[Visit, Sequence[Visit]] = field(default_factory=dict)
    """What was cut off from each call when it got its outcome."""
    compiled_in: dict[Visit, Visit] = field(default_factory=dict)
    """For a call that is only wrong when compiled, the call that the user has compiled."""

    def __post_init__(self) -> None:
        self._kinds: set[object] = set()
        self._done, self._count = 0, 1 + len(list(self.root.below()))

    def examine(self, visit: Visit) -> None:
        for child in visit.children:
            self.examine(child)
        self._done += 1
        self.progress.show(f"opvet: module {self._done} of {self._count}: {visit.title}")
        if not self._is_separate(visit):
            return
        if not any(output.values.size for output in visit.outputs.values()):
            self.outcomes[visit] = Outcome(doubts=["it returns no values that can be compared"])
            return
        if compiler := self.bench.layers.compiler_of(visit.layer):
            self._examine_compiled(visit, compiler)
            return
        if boundary := self._boundary(visit):
            self._keep(visit, boundary, self._outcome(visit, boundary))
        if visit.twin:
            self._reconsider(visit, visit.twin)

    def is_faulty(self, visit: Visit) -> bool:
        return visit in self.outcomes and bool(self.outcomes[visit].faults)

    def _is_separate(self, visit: Visit) -> bool:
        """A call that the reference lacks is compared as a part of its parent."""
        return bool(visit.twin) or not self.root.twin

    def _cuts(self, visit: Visit, joined: Collection[Visit] = ()) -> Iterator[Visit]:
        for child in visit.children:
            if self._is_separate(child) and child not in joined:
                yield child
            else:
                yield from self._cuts(child, joined)

    def _boundary(self, visit: Visit) -> Boundary | None:
        """Cut off as much as can be. It is None if the module's own code computes nothing."""
        joined: list[Visit] = []
        while cuts := list(self._cuts(visit, joined)):
            try:
                trial = self._trial(visit, Boundary.of(visit, cuts))
                if not (entangled := trial.entangled()):
                    boundary = trial.without_wiring()
                    return boundary if boundary.outputs else None
            except (OperatorRaised, UsageError):
                break
            joined += entangled
        return Boundary.of(visit, [])

    def _trial(self, visit: Visit, boundary: Boundary, compiled: Layer | None = None) -> Trial:
        try:
            return Trial(self.bench, visit, boundary, compiled=compiled)
        except UsageError:  # The parameters are divided differently, as in a fused projection.
            return Trial(self.bench, visit, boundary, compiled=compiled, keeps_values=True)

    def _outcome(self, visit: Visit, boundary: Boundary, compiled: Layer | None = None) -> Outcome:
        cuts = boundary.cuts.values()
        if any(self.is_faulty(it) for it in calls_of(visit, cuts) if it not in cuts):
            return Outcome(doubts=["it cannot be told apart from a faulty module inside it"])
        # Layers of one class and shape run the same code, so one of them is enough to vary.
        shapes = [it.values.shape for it in (*boundary.inputs.values(), *boundary.outputs.values())]
        kind = type(visit.layer), *shapes
        vary, outcome = kind not in self._kinds, Outcome()
        self._kinds.add(kind)
        with outcome.noting("values"):
            outcome = self._trial(visit, boundary, compiled).outcome(vary=vary)
            if outcome.values_agree is False and _is_rewritten(visit):
                # Another class may store the same weights by another convention.
                trial = Trial(self.bench, visit, boundary, compiled=compiled, keeps_values=True)
                own = trial.outcome(vary=vary)
                outcome = own if own.values_agree else outcome
        return outcome

    def _keep(self, visit: Visit, boundary: Boundary, outcome: Outcome) -> None:
        self.outcomes[visit], self.cuts[visit] = outcome, list(boundary.cuts.values())

    def _reconsider(self, visit: Visit, twin: Visit) -> None:
        """Differences may undo each other, as when an activation is fused into the layer before.

        That takes two of them. Then the module is compared as a whole, which decides.
        """
        parts = list(self._cuts(visit))
        wrong = [it for it in parts if self.outcomes.get(it, Outcome()).values_agree is False]
        own = self.outcomes.get(visit, Outcome())
        count = len({type(it.layer) for it in wrong})
        count += len(own.faults) if own.values_agree is False else 0
        if count < 2 or not parts:
            return
        others = {it: self.outcomes.pop(it) for it in wrong}
        whole = Boundary.of(visit, [])
        outcome = self._outcome(visit, whole)
        paths = [[it.path for it in side.children] for side in (visit, twin)]
        # If it is wrong too, its parts say more, unless they are not the reference's parts.
        if paths[0] != paths[1] if outcome.faults else outcome.values_agree:
            self._keep(visit, whole, outcome)
        else:
            self.outcomes |= others

    def _examine_compiled(self, visit: Visit, compiler: Callable[[Layer], Layer]) -> None:
        """A compiler fuses across modules, so the whole is checked, and parts only if it fails."""
        whole = Boundary.of(visit, [])
        self._keep(visit, whole, self._outcome(visit, whole))
        for inner in filter(self.outcomes.__contains__, visit.below()):
            self.outcomes[inner].doubts += [f"compiled, {it}" for it in self.outcomes[visit].doubts]
        suspect = visit
        while self.is_faulty(suspect):
            for child in self._cuts(suspect):
                boundary = Boundary.of(child, [])
                outcome = self._outcome(child, boundary, compiler(child.layer))
                if outcome.faults:
                    del self.outcomes[suspect]
                    self._keep(suspect := child, boundary, outcome)
                    self.compiled_in[child] = visit
                    break
            else:
                return


def _is_rewritten(visit: Visit) -> bool:
    return visit.twin is not None and type(visit.twin.layer) is not type(visit.layer)
