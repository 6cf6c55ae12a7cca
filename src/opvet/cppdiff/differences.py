"""Find where two observations of one case differ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from opvet.cppdiff.observation import Observation, Trace, where
from opvet.cppdiff.text import Words, differing_words, same_text

# A long piece is shown up to this many letters on either side of a differing word.
_CONTEXT = 60
_LENGTH = "length"


@dataclass(eq=False)
class Side:
    """One library's part in a comparison. A saved one has an empty trace."""

    name: str
    seen: Observation
    trace: Trace = field(default_factory=Trace)


@dataclass(frozen=True)
class Difference:
    key: str
    """What differs. It is the same in every run, so records that vary can be recognised."""
    describe: Callable[[], str]
    stack: bytes = b""
    """The stack of the code that wrote the record."""
    shifted: bool = False
    """Whether one side may have written more words than the other before this place."""
    summary: str = ""
    """For a recorded value, one line on how it differs."""
    is_one_word: bool = True
    """Whether it lies in a word or a single number, and not in a tensor, a list or an exception."""


def differences(expected: Side, actual: Side) -> list[Difference]:
    return [*_in_text(expected, actual), *_in_values(expected, actual)]


def is_unstable(difference: Difference, *sides: Side) -> bool:
    """Tell whether a difference lies in a record that varies between runs.

    If the length of the text varies, so does the position of every word after the first that
    varies.
    """
    for unstable in (side.seen.unstable for side in sides):
        if difference.key in unstable:
            return True
        label, _, _ = difference.key.rpartition("/")
        if label and (f"{label}/kind" in unstable or f"{label}/shape" in unstable):
            return True
        if _LENGTH in unstable and difference.key.isdigit():
            varying = [int(key) for key in unstable if key.isdigit()]
            if varying and int(difference.key) >= min(varying):
                return True
    return False


def _in_values(expected: Side, actual: Side) -> Iterator[Difference]:
    first, second = expected.seen.values, actual.seen.values
    if first == second:
        return
    from opvet.cppdiff.values import shown, value_differences  # NumPy is slow to import.

    names = expected.name, actual.name
    for label in first | second:
        if label not in first or label not in second:
            a, b = (shown(x[label]) if label in x else "records nothing" for x in (first, second))
            found = [("kind", f"{label}: {names[0]} {a}, {names[1]} {b}")]
        elif first[label] != second[label]:
            found = list(value_differences(label, first[label], second[label], names))
        else:
            continue
        stack = actual.trace.value_sites.get(label) or expected.trace.value_sites.get(label, b"")
        values = [each[label] for each in (first, second) if label in each]
        is_one_word = all(x.kind in ("name", "text", "numbers") and not x.shape for x in values)
        for aspect, message in found:
            describe, lines = partial(_placed, stack, message), message.splitlines()
            summary = " ".join(line.strip() for line in lines[:2])
            yield Difference(f"{label}/{aspect}", describe, stack, False, summary, is_one_word)


def _in_text(expected: Side, actual: Side) -> Iterator[Difference]:
    if same_text(expected.seen.text, actual.seen.text):
        return
    first, second = _SideText(expected), _SideText(actual)
    live = second if actual.trace.sites else first
    places = differing_words(first.words, second.words, live.groups())
    uneven = len(first.words) != len(second.words)
    for at in places:
        describe = partial(_describe_word, first, second, at)
        yield Difference(str(at), describe, live.stack(live.piece(at)), uneven)
    if uneven:
        yield Difference(_LENGTH, partial(_describe_length, first, second, bool(places)))
    elif not places and (gaps := first.spacing()) != (others := second.spacing()):
        at = next(at for at, (a, b) in enumerate(zip(gaps, others, strict=True)) if a != b)
        message = f"only the spacing: {first.name} {gaps[at]!r}, {second.name} {others[at]!r}"
        yield Difference("spacing", lambda: _at(live.place(live.piece(at - 1)), message))


class _SideText(Words):
    def __init__(self, side: Side) -> None:
        super().__init__(side.seen.text)
        self.name, self._trace = side.name, side.trace
        self._owners, self._sites = self.piece_of_each(), side.trace.site_numbers()

    def groups(self) -> list[int]:
        return [self._sites[piece] for piece in self._owners if piece < len(self._sites)]

    def piece(self, at: int) -> int:
        return self._owners[max(at, 0)] if self._owners else 0

    def stack(self, piece: int) -> bytes:
        return self._trace.sites[self._sites[piece]] if piece < len(self._sites) else b""

    def place(self, piece: int) -> str:
        return where(self.stack(piece))

    def quote(self, piece: int, at: int) -> str:
        """Quote a piece, or only the words around this one if the piece is long."""
        text = self.pieces[piece].strip()
        if text == self.words[at]:
            return text
        if len(text) <= 2 * _CONTEXT:
            return repr(text)
        return repr(" ".join(self.words[max(0, at - 4) : at + 5])[: 2 * _CONTEXT])


def _describe_word(first: _SideText, second: _SideText, at: int) -> str:
    a, b = first.piece(at), second.piece(at)
    if len(first.pieces) == len(second.pieces):  # One side's piece ended sooner: show that one.
        a = b = min(a, b)
    place = " and ".join(dict.fromkeys(filter(None, (first.place(a), second.place(b)))))
    return _at(place, f"{first.name} {first.quote(a, at)}, {second.name} {second.quote(b, at)}")


def _describe_length(first: _SideText, second: _SideText, diverged: bool) -> str:
    shorter, longer = sorted((first, second), key=lambda each: len(each.words))
    at = len(shorter.words)
    if diverged:
        counts = len(first.words), len(second.words)
        return f"{first.name} records {counts[0]:,} words, {second.name} {counts[1]:,}"
    rest = " ".join(longer.words[at : at + 12])[: 2 * _CONTEXT]
    message = f"{longer.name} goes on with {rest!r}, {shorter.name} stops"
    return _at(longer.place(longer.piece(at)), message)


def _placed(stack: bytes, message: str) -> str:
    return _at(where(stack), message)


def _at(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message
