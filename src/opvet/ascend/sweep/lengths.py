"""Choose the lengths that are worth a launch, by asking the tiling, which costs far less."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from opvet.ascend.chips import BLOCK_BYTES
from opvet.ascend.host import Refusal
from opvet.ascend.runtime import Plan, numpy_dtype
from opvet.ascend.sweep.forms import Form, Lengths
from opvet.ascend.sweep.trials import TrialRunner, largest
from opvet.findings import Finding

# The lengths lie on either side of a block, a repeat and 255 repeats. Above that, every octave or
# two has a round and a ragged one. The last overfills the local memories of 48 cores in any dtype
# but int8.
_LADDER = (
    *(1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257),
    *(384, 511, 768, 1000, 1024, 1025, 1536, 2047, 2048, 3073, 4096, 4097, 6144, 8192, 8193),
    *(12_289, 16_384, 16_385, 24_576, 32_769, 49_152, 65_536, 65_537, 98_305, 131_072, 196_609),
    *(300_001, 393_216, 524_289, 786_432, 1_048_576, 1_500_007),
)
# Beside a long axis, the others have these lengths, which take one core, a few, or about all.
_BESIDE = (1, 3, 16, 47, 49, 64, 97, 200)
_MOST_ELEMENTS = _LADDER[-1]
# A launch of more elements than this takes long, and so has a budget of its own.
_LONG = 100_000
# This many words at the start of the tiling data are watched, and this many are compared in pairs.
_WATCHED_WORDS, _COMPARED_WORDS = 64, 20
# A word of the tiling in this range may be the length of a tile.
_TILES = range(64, 100_000)
# The lengths around this many such words are tried.
_MOST_TILES = 4
# A launch with this many blocks counts as using all cores. The 910 has 32, and later chips more.
_MANY_CORES = 32

Feature = tuple[object, ...]


@dataclass(frozen=True)
class Budget:
    """The limits on the sweep of one form. Launches that reach a new key do not count."""

    asked: int
    """The number of shapes that the tiling is asked about."""
    short: int
    long: int
    """The number of launches of long tensors, besides the longest. `short` counts the others."""
    elements: int
    """The largest number of elements in one tensor."""


THOROUGH = Budget(100, 20, 2, _MOST_ELEMENTS)
BRIEF = Budget(24, 6, 0, 400_000)
"""The budget for dtypes that tile like those of an earlier combination."""
SIDE = Budget(16, 5, 0, _LONG)
"""The budget for a form that only adds a tiling key."""


@dataclass
class Survey:
    """The host code's answers for many lengths of one form."""

    plans: dict[Lengths, Plan] = field(default_factory=dict)
    refused: Counter[str] = field(default_factory=Counter)
    fatal: dict[Lengths, Finding] = field(default_factory=dict)

    def chosen(self, budget: Budget, is_affordable: Callable[[Lengths], bool]) -> Iterator[Lengths]:
        """Yield each shape whose tiling shows something new, shortest first, and the longest."""
        seen: set[Feature] = set()
        left = {False: budget.short, True: budget.long}
        ordered = sorted(self.plans, key=lambda x: (largest(self.plans[x]), x))
        features = {lengths: _features(self.plans[lengths], lengths) for lengths in ordered}
        worthy = _most_informative(
            [x for x in ordered if largest(self.plans[x]) <= _LONG], features, budget.short
        )
        for lengths in ordered:
            plan = self.plans[lengths]
            is_long, is_new = largest(plan) > _LONG, (plan.tiling.key,) not in seen
            is_wanted = (
                left[True] > 0 and not features[lengths] <= seen if is_long else lengths in worthy
            )
            if (is_wanted or is_new) and is_affordable(lengths):
                left[is_long] -= 1
                seen |= features[lengths]
                yield lengths
        yield from itertools.islice(filter(is_affordable, reversed(ordered)), 1)


def survey(runner: TrialRunner, form: Form, budget: Budget) -> Survey:
    found = Survey()

    def ask(lengths: Lengths) -> None:
        shapes = form.shapes_at(runner.definition, lengths).values()
        if any(math.prod(shape) > budget.elements for given in shapes for shape in given):
            return
        match runner.plan(form, lengths):
            case Refusal(reason=reason):
                found.refused[reason] += 1
            case Finding() as crash:
                found.fatal[lengths] = crash
            case Plan() as plan if largest(plan) <= budget.elements:
                found.plans[lengths] = plan

    asked = [x for x in _candidates(len(form.axes)) if math.prod(x) <= budget.elements]
    if len(asked) > budget.asked:
        asked = [asked[0], *random.Random(0).sample(asked[1:-1], budget.asked - 2), asked[-1]]
    for lengths in asked:
        ask(lengths)
    if found.plans and form.axes and budget.long:
        longest = max(found.plans, key=lambda lengths: lengths[::-1])
        for length in _around_tiles(found.plans[longest]):
            if (lengths := (*longest[:-1], length)) not in asked:
                ask(lengths)
    return found


def _candidates(rank: int) -> list[Lengths]:
    """Return lengths in which each axis climbs the ladder in turn, while the others stay short."""
    if rank < 2:
        return [(length,) for length in _LADDER] if rank else [()]
    draw, found = random.Random(rank), [(1,) * rank]
    for axis, length in itertools.product(range(rank), _LADDER):
        for _ in range(3 if axis == rank - 1 else 2):
            lengths = [
                draw.choice(_BESIDE[: len(_BESIDE) if rank == 2 else 4]) for _ in range(rank)
            ]
            lengths[axis] = length
            while math.prod(lengths) > _MOST_ELEMENTS:
                other = draw.choice([at for at in range(rank) if at != axis])
                lengths[other] = -(-lengths[other] // 4)
            found.append(tuple(lengths))
    return list(dict.fromkeys(found))


def _around_tiles(plan: Plan) -> set[int]:
    """Return the lengths at which one core or all cores have whole tiles, and those plus one."""
    tiles = sorted({word for word in _words(plan) if word in _TILES})[:_MOST_TILES]
    counts = 1, plan.tiling.blocks, 2 * plan.tiling.blocks
    return {tile * count + more for tile in tiles for count in counts for more in (0, 1) if count}


def _words(plan: Plan) -> list[int]:
    data = plan.tiling.data[: 4 * _WATCHED_WORDS]
    words: list[int] = np.frombuffer(data, np.uint32, len(data) // 4).tolist()
    return words


def _features(plan: Plan, lengths: Lengths) -> Set[Feature]:
    """Return the properties of a tiling on which a kernel may branch.

    The absence of a tail, for example, shows as a word that is 0 or equals another word.
    """
    tiling, words = plan.tiling, _words(plan)
    first = next((specs[0] for specs in (*plan.node.inputs, *plan.node.outputs) if specs), None)
    element_bytes = np.dtype(numpy_dtype(first.dtype)).itemsize if first else 1
    is_ragged = bool(lengths and lengths[-1] * element_bytes % BLOCK_BYTES)
    cores = min(tiling.blocks, 2) + (tiling.blocks >= _MANY_CORES)
    pairs = itertools.combinations(enumerate(words[:_COMPARED_WORDS]), 2)
    found: set[Feature] = {
        (),
        ("cores", cores, is_ragged),
        *(
            ("axis", at, (length - 1).bit_length() // 2, is_ragged)
            for at, length in enumerate(lengths)
        ),
        *(("word", at, min(word, 3)) for at, word in enumerate(words)),
        *(("equal", a, b, x == y) for (a, x), (b, y) in pairs if min(x, y) > 2),
    }
    return {(tiling.key, *each) for each in found}


def _most_informative(
    candidates: list[Lengths], features: dict[Lengths, Set[Feature]], count: int
) -> set[Lengths]:
    """Choose the shortest candidate, and then repeatedly the one that adds most features."""
    chosen = candidates[:1]
    seen = {feature for each in chosen for feature in features[each]}
    while candidates and len(chosen) < count:
        best = max(candidates, key=lambda each: len(features[each] - seen))
        if features[best] <= seen:
            break
        chosen.append(best)
        seen |= features[best]
    return set(chosen)
