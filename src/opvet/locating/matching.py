"""Find the call in the reference that corresponds to each call in the model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number

from opvet.compare.precision import category
from opvet.locating.visits import Recorded, Visit


def match(ours: Visit, theirs: Visit) -> None:
    """Pair two calls, and likewise those inside them that have the same path and the same form."""
    _rename(theirs, ours)
    ours.counterpart = theirs
    left, right = _by_path(ours.below()), _by_path(theirs.below())
    pending = list(ours.children)
    while pending:
        visit = pending.pop()
        calls, candidates = left[visit.path], right[visit.path]
        counterpart = candidates[calls.index(visit)] if len(calls) == len(candidates) else None
        if counterpart and _have_one_form(visit, counterpart):
            match(visit, counterpart)
        else:
            pending += visit.children


def shared(ours: Mapping[str, Recorded], theirs: Mapping[str, Recorded]) -> list[str]:
    """Name the tensors that have the same shape, and the same kind of dtype, on both sides."""
    return [name for name in ours if name in theirs and _form(ours[name]) == _form(theirs[name])]


def unshared_inputs(visit: Visit) -> list[str]:
    """Name the inputs of which each side keeps its own, such as a mask that only one needs."""
    ours, theirs = visit.inputs, visit.reference.inputs
    return sorted({*ours, *theirs} - set(shared(ours, theirs)))


def _have_one_form(ours: Visit, theirs: Visit) -> bool:
    _rename(theirs, ours)
    if theirs.mode.gradients and not ours.mode.gradients:  # That is the parent's doing.
        return False
    common = shared(ours.inputs, theirs.inputs)
    for inputs in (ours.inputs, theirs.inputs):
        if any(it.is_tracked or not common for name, it in inputs.items() if name not in common):
            return False
    settings = [dict(_settings(visit)) for visit in (ours, theirs)]
    if any(settings[1].get(name, value) != value for name, value in settings[0].items()):
        return False
    named = ours.outputs.keys() & theirs.outputs.keys()
    return bool(named) and named == set(shared(ours.outputs, theirs.outputs))


def _settings(visit: Visit) -> Iterator[tuple[str, object]]:
    return ((name, leaf) for name, leaf in visit.leaves.items() if isinstance(leaf, Number | str))


def _rename(theirs: Visit, ours: Visit) -> None:
    """Two classes may give one positional argument different names."""
    names, count = list(theirs.slots), min(ours.positional_count, theirs.positional_count)
    names[:count] = list(ours.slots)[:count]
    if len(set(names)) == len(names):
        theirs.slots = dict(zip(names, theirs.slots.values(), strict=True))


def _form(recorded: Recorded) -> tuple[tuple[int, ...], str]:
    return recorded.values.shape, category(recorded.values.dtype)


def _by_path(visits: Iterable[Visit]) -> dict[str, list[Visit]]:
    found = defaultdict(list)
    for visit in visits:
        found[visit.path].append(visit)
    return found
