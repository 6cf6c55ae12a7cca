"""Run a kernel twice in opposite surroundings; if the runs differ, find which change did it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opvet.compare.patterns import region
from opvet.compare.precision import Array, category, precision, widen
from opvet.compare.scan import Box
from opvet.findings import Finding, Mismatch
from opvet.frameworks.repeat import difference
from opvet.native.arguments import Buffer, In, InOut
from opvet.native.binding import Named
from opvet.native.convention import Frame
from opvet.native.trial import (
    ALIGNMENT,
    Fill,
    Placement,
    Setting,
    Trial,
    byte_size,
    filler,
    run_trial,
)
from opvet.native.worker import Stray, Worker

_FIRST = Setting(Placement.START)
# Runs that must agree before a difference is blamed on the surroundings and not on chance.
_REPEATS = 4


class Inspection:
    """One call. `needs_alignment` says that the kernel is known not to work at any address."""

    def __init__(
        self, name: str, worker: Worker, named: Sequence[Named], frame: Frame, needs_alignment: bool
    ) -> None:
        self._name, self._worker, self._named, self._frame = name, worker, named, frame
        self._buffers = [each.buffer for each in named]
        self.needs_alignment = needs_alignment

    @np.errstate(all="ignore")
    def result(self) -> Trial:
        """The run whose outputs the caller gets, or else `Mismatch`."""
        __tracebackhide__ = True
        try:
            return self._inspected()
        except Mismatch:
            if not self._worker.has_threads or _failed(trial := self._run(_FIRST)):
                raise
            if not self._only_cancels(trial):
                raise
            return trial

    def _only_cancels(self, trial: Trial) -> bool:
        """Threads add in any order, which shows in a sum that cancels, but not in one of sizes."""
        named = [replace(each, buffer=_magnitudes(each.buffer)) for each in self._named]
        if all(new.buffer is old for new, old in zip(named, self._buffers, strict=True)):
            return False
        positive = Inspection(self._name, self._worker, named, self._frame, self.needs_alignment)
        try:
            sizes = positive._inspected().outputs
        except Mismatch:
            return False
        for again in (self._run(setting) for setting in (_FIRST, self._opposite()) * _REPEATS):
            if _failed(again) or not all(
                _within_rounding(output, again.outputs[index], sizes[index])
                for index, output in trial.outputs.items()
            ):
                return False
        return True

    def _opposite(self) -> Setting:
        placement = Placement.WATCHED if self.needs_alignment else Placement.END
        return Setting(placement, Fill.LOW, frozenset(range(len(self._buffers))), 1)

    def _inspected(self) -> Trial:
        __tracebackhide__ = True
        first = self._run(_FIRST)
        if _timed_out(first):
            raise Mismatch(self._mishap(first))
        opposite = self._opposite()
        second = self._run(opposite)
        if self._differ(first, second) and self._may_be_misaligned(second, opposite):
            self._require_repeatable(first, _FIRST)
            if not second.death or not self._run(opposite).outputs:
                self._require_repeatable(second, opposite)
                opposite = replace(opposite, placement=Placement.WATCHED)
                second = self._run(opposite)
                self.needs_alignment = not self._differ(first, second)
        if self._differ(first, second):
            raise Mismatch(*self._causes(first, second, opposite))
        pairs = zip(first.outputs.values(), second.outputs.values(), strict=True)
        if not self._worker.has_threads and not all(_same_bytes(*pair) for pair in pairs):
            self._require_repeatable(first, _FIRST)
        return first

    def _run(self, setting: Setting) -> Trial:
        return run_trial(self._worker, self._buffers, self._frame, setting)

    def _may_be_misaligned(self, trial: Trial, setting: Setting) -> bool:
        ragged = any(byte_size(buffer) % ALIGNMENT for buffer in self._buffers)
        is_plain = _timed_out(trial) or (trial.death and trial.death.stray)
        return setting.placement is Placement.END and ragged and not is_plain

    def _differ(self, one: Trial, other: Trial) -> bool:
        return _failed(one) or _failed(other) or any(self._changes(one, other))

    def _changes(
        self, one: Trial, other: Trial, exact: bool = False
    ) -> Iterator[tuple[Named, str]]:
        for index in sorted(one.outputs.keys() & other.outputs.keys()):
            named, a, b = self._named[index], one.outputs[index], other.outputs[index]
            if _same_bytes(a, b):
                continue
            if category(a.dtype) == "other":  # The padding of a struct may hold anything.
                pairs = [(f"{named.name}[{key!r}]", a[key], b[key]) for key in a.dtype.names or ()]
            else:
                pairs = [(named.name, a, b)]
            terms = (
                0 if exact else max(math.prod(buffer.shape) for buffer in self._buffers) / a.size
            )
            if change := next(filter(None, (difference(*pair, terms) for pair in pairs)), None):
                yield named, change

    def _require_repeatable(self, trial: Trial, setting: Setting) -> None:
        __tracebackhide__ = True
        for _ in range(0 if _failed(trial) else _REPEATS):
            again = self._run(setting)
            if _failed(again):
                raise Mismatch(self._mishap(again))
            for named, change in self._changes(trial, again, not self._worker.has_threads):
                raise Mismatch(self._varies(named, change))

    def _causes(self, first: Trial, second: Trial, opposite: Setting) -> list[Finding]:
        __tracebackhide__ = True
        if failed := [trial for trial in (first, second) if _failed(trial)]:
            worst = min(failed, key=self._remoteness)
            finding = self._mishap(worst)
            zeroed = replace(_FIRST if worst is first else opposite, old=Fill.ZERO)
            if _timed_out(worst) or self._remoteness(worst)[0] == 0 or _failed(self._run(zeroed)):
                return [finding]
            hint = "  It runs through when its Out buffers start as zeros, so it reads one of them."
            return [Finding("uninitialized", f"{finding.message}\n{hint}")]
        self._require_repeatable(first, _FIRST)
        findings = self._old_contents(first) or self._margins(first) or self._garbage(first)
        return findings or [self._varies(*next(self._changes(first, second)))]

    def _remoteness(self, trial: Trial) -> tuple[float, bool]:
        """A wild access often follows from a near one. Only a stopped access has a line."""
        stray = trial.death.stray if trial.death else trial.smudge
        if stray is None:
            return math.inf, False
        outside = max(0, stray.byte - byte_size(self._buffers[stray.buffer]), -stray.byte - 1)
        return outside // ALIGNMENT, not trial.death

    def _mishap(self, trial: Trial) -> Finding:
        if trial.death is None:
            assert trial.smudge is not None
            return self._stray(trial.smudge, "")
        finding = trial.death.finding
        if trial.death.stray:
            places = re.findall(r"\n  (?:at|from) .*", finding.message)
            return self._stray(trial.death.stray, "".join(places))
        verb = "did not finish" if finding.kind == "timeout" else "crashed"
        return Finding(finding.kind, f"{self._name} {verb}. {finding.message}")

    def _stray(self, stray: Stray, places: str) -> Finding:
        named = self._named[stray.buffer]
        size, place = math.prod(named.buffer.shape), stray.byte // named.buffer.dtype.itemsize
        if 0 <= place < size:
            message = (
                f"{self._name} writes to {named.element(place)}, but {named.title} is an input"
                f"{places}\n  If it is meant to, pass that argument as InOut."
            )
            return Finding("input-modified", message)
        count, side = (
            (-place, "before the start") if place < 0 else (place - size + 1, "past the end")
        )
        element = f"{named.name}{'.flat' * (len(named.buffer.shape) > 1)}[{place}]"
        distance = f"{count:,} element{'s' * (count > 1)} {side} of {named.title}"
        return Finding("out-of-bounds", f"{self._name} {stray.verb} {element}, {distance}{places}")

    def _old_contents(self, first: Trial) -> list[Finding]:
        """Zeros and ones tell `out += x` from no write at all; the extremes absorb any sum."""
        others = Fill.LOW, Fill.ZERO, Fill.ONE
        runs = {Fill.HIGH: first} | {fill: self._run(replace(_FIRST, old=fill)) for fill in others}
        if failed := next(filter(_failed, runs.values()), None):
            return [self._mishap(failed)]
        changes = dict(self._changes(first, runs[Fill.LOW]))
        changes |= dict(self._changes(runs[Fill.ZERO], runs[Fill.ONE]))
        findings = []
        for named, change in changes.items():
            index, dtype = self._named.index(named), named.buffer.dtype
            kept = [_holds(run.outputs[index], filler(dtype, fill)) for fill, run in runs.items()]
            places = np.flatnonzero(np.logical_and.reduce(kept))
            if places.size:
                findings.append(unwritten(self._name, named, places))
            else:
                message = (
                    f"{self._name} reads an Out buffer before writing it, so {named.title} depends "
                    f"on old contents: {change}\n  Clear it in the kernel, or pass it as InOut."
                )
                findings.append(Finding("uninitialized", message))
        return findings

    def _margins(self, first: Trial) -> list[Finding]:
        """An aligned vector can reach past the end without touching a guard."""
        for index, beyond in enumerate(self._named):
            other = self._run(replace(_FIRST, margins=frozenset([index])))
            for _, change in self._changes(first, other):
                read = self._stray(Stray(index, byte_size(beyond.buffer), "reads"), "")
                message = f"{read.message}, or further\n  with other values there, {change}"
                return [Finding(read.kind, message)]
        return []

    def _garbage(self, first: Trial) -> list[Finding]:
        for named, change in self._changes(first, self._run(replace(_FIRST, garbage=1))):
            message = (
                f"{self._name} uses a local variable or heap memory that it has not set, or has "
                f"freed: in {named.title}, {change}"
            )
            return [Finding("uninitialized", message)]
        return []

    def _varies(self, named: Named, change: str) -> Finding:
        message = (
            f"{self._name} gives other results from run to run: in {named.title}, {change}\n"
            "  Look for a data race, random numbers, or state that outlives a call."
        )
        return Finding("nondeterministic", message)


def _failed(trial: Trial) -> bool:
    return bool(trial.death or trial.smudge)


def _timed_out(trial: Trial) -> bool:
    return trial.death is not None and trial.death.finding.kind == "timeout"


def _same_bytes(one: Array, other: Array) -> bool:
    words = f"u{math.gcd(one.nbytes, 8)}"
    return np.array_equal(one.reshape(-1).view(words), other.reshape(-1).view(words))


def _holds(array: Array, value: Array) -> Array:
    return np.asarray((array == value) | ((array != array) & (value != value)))


def _magnitudes(buffer: Buffer) -> Buffer:
    if buffer.values is None or category(buffer.dtype) != "floating":
        return buffer
    kind = InOut if buffer.is_output else In
    return kind(np.abs(buffer.values), name=buffer.name) if (buffer.values < 0).any() else buffer


def _within_rounding(a: Array, b: Array, sizes: Array) -> bool:
    if category(a.dtype) != "floating":
        return _same_bytes(a, b)
    return bool(
        np.all(np.abs(widen(a) - widen(b)) <= 8 * precision(a.dtype).eps * np.abs(widen(sizes)))
    )


def unwritten(kernel: str, named: Named, places: Array) -> Finding:
    shape = named.buffer.shape
    listed = ", ".join(named.element(place) for place in places[:3].tolist())
    pattern = region(shape, Box.around(places, shape))
    lines = [
        f"{kernel} leaves {places.size:,} of {math.prod(shape):,} elements of "
        f"{named.title} unwritten: {listed}{', ...' * (places.size > 3)}",
        *([f"  pattern: {pattern}"] if pattern else []),
        "  If it is meant to, give the buffer its first values with InOut.",
    ]
    return Finding("unwritten", "\n".join(lines))
