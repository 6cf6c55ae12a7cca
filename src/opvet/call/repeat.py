"""Tell an operator that draws random numbers, or races, from one that is merely wrong."""

from collections.abc import Callable

from opvet.call.call import Call
from opvet.compare.bias import scale_error
from opvet.compare.patterns import element_text, numbers_text
from opvet.compare.precision import Array, is_inexact, precision, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.tolerance import tolerance_between_runs, unordered_sum, within_chain
from opvet.findings import Finding

# Dropout on one element repeats itself this often once in a thousand tries.
_RUNS = 10


def randomness(call: Call) -> Finding | None:
    """Return a finding if repeated runs on the same inputs differ by more than rounding."""
    first = {name: output.copy() for name, output in call.run({}).items()}
    most_terms = max((array.size for array in call.inputs), default=0)
    for _ in range(_RUNS):
        for name, output in call.run({}).items():
            before = first.get(name, output)
            change = difference(name, before, output)
            if change and not _is_reordering(call, before, output, most_terms):
                message = (
                    f"{call.name} is random or nondeterministic: on the same inputs, {change}\n"
                    "  Seed it inside the function, or pass its random numbers as an argument."
                )
                return Finding("nondeterministic", message, tensor=name)
    return None


def draw_differently(ours: Call, theirs: Call, rewind: Callable[[], None]) -> bool:
    """Tell whether both calls are random, and draw different numbers from the same seed.

    With the same numbers, both results change alike from one run to the next, even if one of
    them is off by a factor. With other numbers, the changes have nothing in common.
    """

    def changes(call: Call) -> dict[str, Array]:
        with call.setting():
            rewind()
            first = {name: widen(output) for name, output in call.run({}).items()}
            found = {name: widen(it) * 1.0 - first[name] for name, it in call.run({}).items()}
        return {name: change for name, change in found.items() if change.any()}

    left, right = changes(ours), changes(theirs)
    return any(scale_error(left[name], right[name]) < -1 / 2 for name in left.keys() & right.keys())


def _is_reordering(call: Call, first: Array, second: Array, terms: int) -> bool:
    """Tell whether atomic additions of `terms` values in all could give both results."""
    if not (call.on_accelerator and is_inexact(first.dtype) and first.shape == second.shape):
        return False
    chain = unordered_sum(precision(first.dtype), first, terms) * 2
    return within_chain(second, first, Bound(), chain) is None


def difference(name: str, first: Array, second: Array, terms: float = 1) -> str | None:
    """Describe how two runs differ, allowing for the rounding of a sum of `terms` values."""
    if first.shape != second.shape:
        return f"{name} had shape {first.shape}, then {second.shape}"
    bound = tolerance_between_runs(first, terms) if terms and is_inexact(first.dtype) else Bound()
    if wrong := scan(second, first, bound, stop=True):
        place = wrong.places[0]
        one, other = numbers_text(first.flat[place].item(), second.flat[place].item())
        return f"{element_text(name, first.shape, place)} was {one}, then {other}"
    return None
