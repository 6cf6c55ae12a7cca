"""Check each module of a recorded model, innermost first, and decide which are to blame."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from opvet.findings import UsageError
from opvet.frameworks.layers import Layer
from opvet.locating.alone import Boundary, calls_of
from opvet.locating.checks import Backend, ModuleCheck, ModuleOutcome
from opvet.locating.visits import Visit
from opvet.sweep.progress import Progress
from opvet.sweep.subject import OperatorRaised

__tracebackhide__ = True


@dataclass
class Search:
    backend: Backend
    root: Visit
    progress: Progress
    outcomes: dict[Visit, ModuleOutcome] = field(default_factory=dict)
    """A call that only passes tensors between other modules has no outcome."""
    cuts: dict[Visit, Sequence[Visit]] = field(default_factory=dict)
    """These modules were cut off from each call when it got its outcome."""
    compiled_in: dict[Visit, Visit] = field(default_factory=dict)
    """This maps a call that is wrong only when compiled to the call that the user compiled."""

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
            self.outcomes[visit] = ModuleOutcome(
                doubts=["it returns no values that can be compared"]
            )
            return
        if compiler := self.backend.layers.compiler_of(visit.layer):
            self._examine_compiled(visit, compiler)
            return
        if boundary := self._boundary(visit):
            self._keep(visit, boundary, self._outcome(visit, boundary))
        if visit.counterpart:
            self._reconsider(visit, visit.counterpart)

    def is_faulty(self, visit: Visit) -> bool:
        return visit in self.outcomes and bool(self.outcomes[visit].faults)

    def _is_separate(self, visit: Visit) -> bool:
        """A call that the reference lacks is compared as a part of its parent."""
        return bool(visit.counterpart) or not self.root.counterpart

    def _cuts(self, visit: Visit, joined: Collection[Visit] = ()) -> Iterator[Visit]:
        for child in visit.children:
            if self._is_separate(child) and child not in joined:
                yield child
            else:
                yield from self._cuts(child, joined)

    def _boundary(self, visit: Visit) -> Boundary | None:
        """Cut off as much as possible. Return None if the module's own code computes nothing."""
        joined: list[Visit] = []
        while cuts := list(self._cuts(visit, joined)):
            try:
                check = self._check_of(visit, Boundary.of(visit, cuts))
                if not (entangled := check.entangled()):
                    boundary = check.without_wiring()
                    return boundary if boundary.outputs else None
            except (OperatorRaised, UsageError):
                break
            joined += entangled
        return Boundary.of(visit, [])

    def _check_of(
        self, visit: Visit, boundary: Boundary, compiled: Layer | None = None
    ) -> ModuleCheck:
        try:
            return ModuleCheck(self.backend, visit, boundary, compiled=compiled)
        except UsageError:  # The parameters are divided differently, as in a fused projection.
            return ModuleCheck(self.backend, visit, boundary, compiled=compiled, keeps_values=True)

    def _outcome(
        self, visit: Visit, boundary: Boundary, compiled: Layer | None = None
    ) -> ModuleOutcome:
        cuts = boundary.cuts.values()
        if any(self.is_faulty(it) for it in calls_of(visit, cuts) if it not in cuts):
            return ModuleOutcome(doubts=["it cannot be told apart from a faulty module inside it"])
        # Layers of one class and shape run the same code, so one of them is enough to vary.
        shapes = [it.values.shape for it in (*boundary.inputs.values(), *boundary.outputs.values())]
        kind = type(visit.layer), *shapes
        vary, outcome = kind not in self._kinds, ModuleOutcome()
        self._kinds.add(kind)
        with outcome.noting("values"):
            outcome = self._check_of(visit, boundary, compiled).outcome(vary=vary)
            if outcome.values_agree is False and _is_rewritten(visit):
                # Another class may store the same weights by another convention.
                check = ModuleCheck(
                    self.backend, visit, boundary, compiled=compiled, keeps_values=True
                )
                own = check.outcome(vary=vary)
                outcome = own if own.values_agree else outcome
        return outcome

    def _keep(self, visit: Visit, boundary: Boundary, outcome: ModuleOutcome) -> None:
        self.outcomes[visit], self.cuts[visit] = outcome, list(boundary.cuts.values())

    def _reconsider(self, visit: Visit, counterpart: Visit) -> None:
        """Compare a module as a whole if two of its parts differ from the reference.

        Such differences may undo each other, as when an activation is fused into the layer before.
        """
        parts = list(self._cuts(visit))
        wrong = [it for it in parts if self.outcomes.get(it, ModuleOutcome()).values_agree is False]
        own = self.outcomes.get(visit, ModuleOutcome())
        count = len({type(it.layer) for it in wrong})
        count += len(own.faults) if own.values_agree is False else 0
        if count < 2 or not parts:
            return
        others = {it: self.outcomes.pop(it) for it in wrong}
        whole = Boundary.of(visit, [])
        outcome = self._outcome(visit, whole)
        paths = [[it.path for it in side.children] for side in (visit, counterpart)]
        # If it is wrong too, its parts say more, unless they are not the reference's parts.
        whole_decides = paths[0] != paths[1] if outcome.faults else outcome.values_agree
        if whole_decides:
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
    return visit.counterpart is not None and type(visit.counterpart.layer) is not type(visit.layer)
