"""Compare recorded text: words and integers exactly, floats within float32's rounding."""

import re
from collections import defaultdict
from collections.abc import Sequence

from opvet.cppdiff.observation import PIECE_END

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf)"
# A number glued to a word or to more digits, as in float32 or 2.13.0, is a part of that word.
_TOKEN = re.compile(rf"{_NUMBER}(?!\w|\.\d)|\w+(?:\.\d+)*|\S")
_IS_NUMBER, _IS_INTEGER = re.compile(_NUMBER, re.ASCII), re.compile(r"[-+]?\d+")
# Equal numbers are spelt alike, but for the sign of zero and the point that file_manager.h adds.
_ONE_SPELLING = re.compile(r"-?(\S+) -?\1|(-?\d{6})\.? \2\.?")
# A number with fewer digits than this was not rounded for printing: 0.5 is not nearly 0.6.
_ROUNDED_DIGITS = 5
_TO_STRING_DECIMALS = 6  # std::to_string prints with %f.


class Words:
    """Recorded text, split into words. No word runs across two pieces."""

    def __init__(self, text: str) -> None:
        self.text, self.words = text, _TOKEN.findall(text)
        self.pieces = text.split(PIECE_END)

    def piece_of_each(self) -> list[int]:
        counts = (len(_TOKEN.findall(piece)) for piece in self.pieces)
        return [number for number, count in enumerate(counts) for _ in range(count)]

    def spacing(self) -> list[str]:
        return [each.replace(PIECE_END, "") for each in _TOKEN.split(self.text)]


def same_text(first: str, second: str) -> bool:
    """Compare two texts. They may be split differently, but `1`, `23` differs from `12`, `3`."""
    if first.count(PIECE_END) == second.count(PIECE_END):
        return first == second
    return first.replace(PIECE_END, "") == second.replace(PIECE_END, "")


def differing_words(
    expected: Sequence[str], actual: Sequence[str], groups: Sequence[int] = ()
) -> list[int]:
    """List the positions, up to the end of the shorter text, at which the words differ.

    The words of a group were written by one line, as a tensor's are, and share one tolerance.
    """
    unequal = [at for at, (a, b) in enumerate(zip(expected, actual, strict=False)) if a != b]
    floats = {at for at in unequal if _are_floats(expected[at], actual[at])}
    if not floats:
        return unequal
    members = defaultdict(list)
    for at in range(min(len(expected), len(actual))):
        if _IS_NUMBER.fullmatch(expected[at]):
            members[groups[at] if at < len(groups) else -1 - at].append(at)
    for group in members.values():
        if floats.intersection(group):
            floats -= _beyond_rounding(expected, actual, group, floats)
    return [at for at in unequal if at not in floats]


def _are_floats(first: str, second: str) -> bool:
    """Tell whether one format could have printed both words, from two different floats."""
    if not (_IS_NUMBER.fullmatch(first) and _IS_NUMBER.fullmatch(second)):
        return False
    if _IS_INTEGER.fullmatch(first) and _IS_INTEGER.fullmatch(second):
        return False
    if float(first) == float(second) and not _ONE_SPELLING.fullmatch(f"{first} {second}"):
        return False
    # A format that pads with zeros gives every number as many decimals.
    one, other = ("".join(re.findall(r"\.(\d*)", number)) for number in (first, second))
    return len(one) == len(other) or not (one.endswith("0") or other.endswith("0"))


def _beyond_rounding(
    expected: Sequence[str], actual: Sequence[str], group: list[int], floats: set[int]
) -> set[int]:
    import numpy as np  # Most runs never get here, and NumPy would be a tenth of their time.

    from opvet.compare.precision import precision
    from opvet.compare.scan import Bound
    from opvet.compare.tolerance import ErrorModel, derive_tolerance

    places = [at for at in group if at in floats]
    wanted, got = (np.array([float(side[at]) for at in places]) for side in (expected, actual))
    printing = np.array([_printing_step(expected[at], actual[at]) for at in places])
    with np.errstate(all="ignore"):
        # Compared with itself, the group yields the bound that the core gives a float32 tensor.
        whole = np.array([float(expected[at]) for at in group]).astype(np.float32)
        bound = derive_tolerance(whole, whole, ErrorModel(precision(whole.dtype)))
        assert isinstance(bound, Bound)
        # What no float32 can hold was a double, and did not underflow.
        larger = np.maximum(np.abs(wanted), np.abs(got))
        floor = np.where(larger.astype(np.float32) == 0, 0, bound.absolute)
        allowed = bound.relative * np.abs(wanted) + floor + printing
        near = np.isfinite(wanted) & (np.abs(got - wanted) <= allowed)
    right = near | (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return {at for at, fine in zip(places, right, strict=True) if not fine}


def _printing_step(*numbers: str) -> float:
    """Return the gap that printing alone can cause, which is one unit of the finer last digit."""
    steps = []
    for number in numbers:
        mantissa, _, exponent = number.lower().lstrip("+-").partition("e")
        whole, _, fraction = mantissa.partition(".")
        step = float(f"1e{int(exponent[:5] or 0) - len(fraction)}")
        rounded = len((whole + fraction).lstrip("0")) >= _ROUNDED_DIGITS
        # Only a fixed format pads with zeros, and small values then have few digits left.
        padded = len(fraction) >= _ROUNDED_DIGITS - 1 and fraction.endswith("0")
        steps.append((step, rounded or padded or len(fraction) == _TO_STRING_DECIMALS))
    step, is_rounded = min(steps, key=lambda each: (each[0], not each[1]))
    return step if is_rounded else 0.0
