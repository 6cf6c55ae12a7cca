"""Match the parameters and buffers of a reference with those of the operator."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from opvet.call.holdings import Holdings
from opvet.compare.patterns import shape_text
from opvet.compare.precision import Array, widen
from opvet.findings import Finding, ReferenceConflict, UsageError
from opvet.frameworks.protocol import Framework, Stored, Tensor

_KEEP_OWN = "To keep the reference's own values, wrap it: against=lambda x: reference(x)."


@dataclass(frozen=True)
class Counterpart:
    """The operator's tensor whose values one of the reference's takes."""

    name: str
    source: Tensor
    transposed: bool


@dataclass(eq=False)
class _Candidate:
    stored: Stored
    framework: Framework

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.tensor.shape)[:: -1 if self.stored.transposed else 1]

    @property
    def is_trainable(self) -> bool:
        return self.framework.is_parameter(self.stored.tensor)

    @cached_property
    def values(self) -> Hashable:
        array: Array = widen(self.framework.to_numpy(self.stored.tensor))
        return self.shape, hash((array.T if self.stored.transposed else array).tobytes())


def counterparts(
    ours: Holdings, theirs: Holdings, frameworks: tuple[Framework, Framework]
) -> dict[int, Counterpart]:
    """Find the counterpart of each of the reference's tensors, and return them by its `id`.

    Two modules are matched by name, and what is left by values or shape. Inside a closure only
    tensors with equal values are, since its author may have converted them between conventions.
    """
    left, right = _candidates(ours, frameworks[0]), _candidates(theirs, frameworks[1])
    are_modules = ours.module is not None and theirs.module is not None
    keys: list[Callable[[_Candidate], Hashable]] = [
        lambda it: id(it.stored.tensor),
        lambda it: it.stored.name if are_modules else (it.stored.name, it.values),
        lambda it: it.values if it.is_trainable else it,
        lambda it: it.shape if it.is_trainable and are_modules else it,
    ]
    found = {}
    for key in keys:
        sources, targets = _by_unique(key, left), _by_unique(key, right)
        for common in filter(targets.__contains__, sources):
            source, target = sources[common], targets[common]
            _require_same_shape(source, target)
            transposed = source.stored.transposed != target.stored.transposed
            found[id(target.stored.tensor)] = Counterpart(
                source.stored.name, source.stored.tensor, transposed
            )
            left.remove(source)
            right.remove(target)
    if are_modules:
        _require_all_matched(left, right)
    return found


def _candidates(holdings: Holdings, framework: Framework) -> list[_Candidate]:
    stored = [it for module in holdings.modules for it in framework.checkpoint(module)]
    stored = [it for it in stored if holdings.counts(it.tensor)]
    stored += [Stored(name, tensor) for name, tensor in holdings.parameters.items()]
    by_identity: dict[int, Stored] = {}
    for it in stored:  # Tied weights come under several names.
        by_identity.setdefault(id(it.tensor), it)
    return [_Candidate(it, framework) for it in by_identity.values()]


def _by_unique(
    key: Callable[[_Candidate], Hashable], candidates: list[_Candidate]
) -> dict[Hashable, _Candidate]:
    counts = Counter(map(key, candidates))
    return {key(it): it for it in candidates if counts[key(it)] == 1}


def _require_same_shape(ours: _Candidate, theirs: _Candidate) -> None:
    if ours.shape != theirs.shape:
        message = (
            f"The operator's {ours.stored.name} is {shape_text(ours.shape)}, and the reference's "
            f"is {shape_text(theirs.shape)}.\n  {_KEEP_OWN}"
        )
        raise ReferenceConflict(Finding("shape", message, tensor=ours.stored.name))


def _require_all_matched(ours: list[_Candidate], theirs: list[_Candidate]) -> None:
    """Raise if the operator lacks a parameter, which ones or zeros in the reference would hide."""
    spare, missing = ([it.stored.name for it in side if it.is_trainable] for side in (ours, theirs))
    if missing and spare:
        raise UsageError(
            f"The reference's {', '.join(missing)} cannot be matched with the operator's "
            f"{', '.join(spare)}. Give them the same names, or the same values.\n  {_KEEP_OWN}"
        )
    if missing:
        message = (
            f"The operator has no parameter for the reference's {', '.join(missing)}.\n"
            f"  {_KEEP_OWN}"
        )
        raise ReferenceConflict(Finding("structure", message, tensor=missing[0]))
