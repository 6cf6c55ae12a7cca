"""Run a kernel in two opposite memory setups, and find the cause if the results differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opvet.call.repeat import difference
from opvet.compare.patterns import region
from opvet.compare.precision import Array, category, precision, widen
from opvet.compare.scan import Box
from opvet.findings import Finding, Mismatch, Place
from opvet.native.arguments import Buffer, In, InOut
from opvet.native.binding import Named
from opvet.native.convention import Frame
from opvet.native.guarded_run import (
    ALIGNMENT,
    Fill,
    GuardedRun,
    GuardedRunner,
    MemorySetup,
    Placement,
    byte_size,
    filler,
    same_bytes,
)
from opvet.native.worker import BadAccess, KernelProcess
from opvet.toolchain.events import stack_text

_FIRST = MemorySetup(Placement.START)
# This many runs must agree before a difference is blamed on the setup and not on chance.
_REPEATS = 4
# Two orders of a sum differ by a few roundings of the sum of its terms' magnitudes.
_REORDERING_ROUNDINGS = 8
# A message lists this many unwritten elements.
_LISTED = 3


class Inspection:
    """This inspects one call. `needs_alignment` says that the kernel is known to need alignment."""

    def __init__(
        self,
        name: str,
        process: KernelProcess,
        named: Sequence[Named],
        frame: Frame,
        needs_alignment: bool,
    ) -> None:
        self._name, self._process, self._named, self._frame = name, process, named, frame
        self._buffers = [each.buffer for each in named]
        self._runner = GuardedRunner(process, self._buffers, frame)
        self.needs_alignment = needs_alignment
        self._has_failed = False
        """This is set by a death or a bad access, which no order of addition can excuse."""

    @np.errstate(all="ignore")
    def result(self) -> GuardedRun:
        """Return the run whose outputs the caller gets, or raise `Mismatch`."""
        __tracebackhide__ = True
        try:
            return self._inspected()
        except Mismatch:
            if self._has_failed or not self._process.has_threads:
                raise
            run = self._run(_FIRST)
            if run.failed or not self._only_cancels(run):
                raise
            return run

    def _only_cancels(self, run: GuardedRun) -> bool:
        """Tell whether the runs differ only as a sum that cancels does, if threads reorder it.

        The kernel is run on the magnitudes of its inputs, where nothing cancels. Those runs must
        agree, and their results give the scale of the rounding errors.
        """
        named = [replace(each, buffer=_magnitudes(each.buffer)) for each in self._named]
        if all(new.buffer is old for new, old in zip(named, self._buffers, strict=True)):
            return False
        positive = Inspection(self._name, self._process, named, self._frame, self.needs_alignment)
        try:
            sizes = positive._inspected().outputs
        except Mismatch:
            return False
        # Those runs have left their own inputs in the shared memory.
        self._runner = GuardedRunner(self._process, self._buffers, self._frame)
        for again in (self._run(setup) for setup in (_FIRST, self._opposite()) * _REPEATS):
            if again.failed or not all(
                _within_rounding(output, again.outputs[index], sizes[index])
                for index, output in run.outputs.items()
            ):
                return False
        return True

    def _opposite(self) -> MemorySetup:
        placement = Placement.WATCHED if self.needs_alignment else Placement.END
        return MemorySetup(placement, Fill.LOW, frozenset(range(len(self._buffers))), 1)

    def _inspected(self) -> GuardedRun:
        __tracebackhide__ = True
        first = self._run(_FIRST)
        if first.timed_out:
            raise Mismatch(self._failure(first))
        opposite = self._opposite()
        second = self._run(opposite)
        differ = self._differ(first, second)
        if differ and self._may_be_misaligned(second, opposite):
            self._require_repeatable(first, _FIRST)
            if not second.failed or self._run(opposite).failed:
                self._require_repeatable(second, opposite)
                opposite = replace(opposite, placement=Placement.WATCHED)
                second = self._run(opposite)
                differ = self._differ(first, second)
                self.needs_alignment = not differ
        if differ:
            raise Mismatch(*self._causes(first, second, opposite))
        if opposite.placement is Placement.WATCHED and self._has_tails():
            # A watched page misses a wide access that starts in bounds, and is watched only for
            # so many accesses. A guard page stops all that leave the last aligned vector.
            third = self._run(replace(opposite, placement=Placement.ALIGNED_END))
            if third.failed:
                raise Mismatch(self._failure(third))
        pairs = zip(first.outputs.values(), second.outputs.values(), strict=True)
        if not self._process.has_threads and not all(same_bytes(*pair) for pair in pairs):
            self._require_repeatable(first, _FIRST)
        return first

    def _run(self, setup: MemorySetup) -> GuardedRun:
        return self._runner.run(setup)

    def _may_be_misaligned(self, run: GuardedRun, setup: MemorySetup) -> bool:
        is_plain = run.timed_out or (run.death and run.access)
        return setup.placement is Placement.END and self._has_tails() and not is_plain

    def _has_tails(self) -> bool:
        return any(byte_size(buffer) % ALIGNMENT for buffer in self._buffers)

    def _differ(self, one: GuardedRun, other: GuardedRun) -> bool:
        return one.failed or other.failed or any(self._changes(one, other))

    def _changes(
        self, one: GuardedRun, other: GuardedRun, exact: bool = False
    ) -> Iterator[tuple[Named, str]]:
        for index in sorted(one.outputs.keys() & other.outputs.keys()):
            named, a, b = self._named[index], one.outputs[index], other.outputs[index]
            if same_bytes(a, b):
                continue
            terms = 0 if exact else max(math.prod(each.shape) for each in self._buffers) / a.size
            changes = (difference(*field, terms) for field in _fields(named.name, a, b))
            if change := next(filter(None, changes), None):
                yield named, change

    def _require_repeatable(self, run: GuardedRun, setup: MemorySetup) -> None:
        __tracebackhide__ = True
        for _ in range(0 if run.failed else _REPEATS):
            again = self._run(setup)
            if again.failed:
                raise Mismatch(self._failure(again))
            for named, change in self._changes(run, again, not self._process.has_threads):
                raise Mismatch(self._varies(named, change))

    def _causes(
        self, first: GuardedRun, second: GuardedRun, opposite: MemorySetup
    ) -> list[Finding]:
        __tracebackhide__ = True
        if failed := [run for run in (first, second) if run.failed]:
            worst = min(failed, key=self._remoteness)
            finding = self._failure(worst)
            zeroed = replace(_FIRST if worst is first else opposite, old=Fill.ZERO)
            if worst.timed_out or self._remoteness(worst)[0] == 0 or self._run(zeroed).failed:
                return [finding]
            hint = "  It runs through when its Out buffers start as zeros, so it reads one of them."
            return [replace(finding, kind="uninitialized", message=f"{finding.message}\n{hint}")]
        self._require_repeatable(first, _FIRST)
        findings = self._old_contents(first) or self._margins(first) or self._garbage(first)
        return findings or [self._varies(*next(self._changes(first, second)))]

    def _remoteness(self, run: GuardedRun) -> tuple[float, bool]:
        """Rank a failed run, so that the one which best shows the cause comes first.

        A far access often follows from a near one, and only a stopped access has a source line.
        """
        if (access := run.access) is None:
            return math.inf, False
        outside = max(0, access.byte - byte_size(self._buffers[access.buffer]), -access.byte - 1)
        return outside // ALIGNMENT, not run.death

    def _failure(self, run: GuardedRun) -> Finding:
        self._has_failed = True
        if run.access:
            return self._access_finding(run.access, run.death.places if run.death else ())
        assert run.death is not None
        verb = "did not finish" if run.timed_out else "crashed"
        return replace(run.death, message=f"{self._name} {verb}. {run.death.message}")

    def _access_finding(self, access: BadAccess, places: tuple[Place, ...] = ()) -> Finding:
        named = self._named[access.buffer]
        size, place = math.prod(named.buffer.shape), access.byte // named.buffer.dtype.itemsize
        if 0 <= place < size:
            message = (
                f"{self._name} writes to {named.element(place)}, but {named.title} is an input"
                f"{stack_text(places)}\n  If it is meant to, pass that argument as InOut."
            )
            return Finding("input-modified", message, tensor=named.name, places=places)
        count, side = (
            (-place, "before the start") if place < 0 else (place - size + 1, "past the end")
        )
        array = f"{named.name}.flat" if len(named.buffer.shape) > 1 else named.name
        distance = f"{count:,} {'elements' if count > 1 else 'element'} {side} of {named.title}"
        message = f"{self._name} {access.verb} {array}[{place}], {distance}{stack_text(places)}"
        return Finding("out-of-bounds", message, tensor=named.name, places=places)

    def _old_contents(self, first: GuardedRun) -> list[Finding]:
        """Find the outputs that depend on what an `Out` held before the run.

        An extreme value absorbs any sum, so zeros and ones are needed to tell `out += x` from no
        write at all.
        """
        others = Fill.LOW, Fill.ZERO, Fill.ONE
        runs = {Fill.HIGH: first} | {fill: self._run(replace(_FIRST, old=fill)) for fill in others}
        if failed := next((run for run in runs.values() if run.failed), None):
            return [self._failure(failed)]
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
                findings.append(Finding("uninitialized", message, tensor=named.name))
        return findings

    def _margins(self, first: GuardedRun) -> list[Finding]:
        """Find a read past the end that touched no guard page, as an aligned vector may."""
        for index, beyond in enumerate(self._named):
            other = self._run(replace(_FIRST, margins=frozenset([index])))
            for _, change in self._changes(first, other):
                read = self._access_finding(BadAccess(index, byte_size(beyond.buffer), "reads"))
                message = f"{read.message}, or further\n  with other values there, {change}"
                return [replace(read, message=message)]
        return []

    def _garbage(self, first: GuardedRun) -> list[Finding]:
        for named, change in self._changes(first, self._run(replace(_FIRST, garbage=1))):
            message = (
                f"{self._name} uses a local variable or heap memory that it has not set, or has "
                f"freed: in {named.title}, {change}"
            )
            return [Finding("uninitialized", message, tensor=named.name)]
        return []

    def _varies(self, named: Named, change: str) -> Finding:
        message = (
            f"{self._name} gives other results from run to run: in {named.title}, {change}\n"
            "  Look for a data race, random numbers, or state that outlives a call."
        )
        return Finding("nondeterministic", message, tensor=named.name)


def _fields(name: str, a: Array, b: Array) -> Iterator[tuple[str, Array, Array]]:
    """Pair the numbers in two arrays, without a struct's padding, which may hold anything."""
    if a.dtype.names:
        for key in a.dtype.names:
            yield from _fields(f"{name}[{key!r}]", a[key], b[key])
    elif category(a.dtype) == "other":
        yield f"{name}.bytes", np.frombuffer(a.tobytes(), "u1"), np.frombuffer(b.tobytes(), "u1")
    else:
        yield name, a, b


def _holds(array: Array, value: Array) -> Array:
    return np.asarray((array == value) | ((array != array) & (value != value)))


def _magnitudes(buffer: Buffer) -> Buffer:
    if buffer.values is None or category(buffer.dtype) != "floating":
        return buffer
    kind = InOut if buffer.is_output else In
    return kind(np.abs(buffer.values), name=buffer.name) if (buffer.values < 0).any() else buffer


def _within_rounding(a: Array, b: Array, sizes: Array) -> bool:
    if category(a.dtype) != "floating":
        return same_bytes(a, b)
    bound = _REORDERING_ROUNDINGS * precision(a.dtype).eps * np.abs(widen(sizes))
    return bool(np.all(np.abs(widen(a) - widen(b)) <= bound))


def unwritten(kernel: str, named: Named, places: Array, *, is_argument: bool = True) -> Finding:
    """`is_argument` tells whether the user passed the buffer, and so could fill it first."""
    shape, title = named.buffer.shape, named.title if is_argument else named.name
    listed = ", ".join(named.element(place) for place in places[:_LISTED].tolist())
    lines = [
        f"{kernel} leaves {places.size:,} of {math.prod(shape):,} elements of "
        f"{title} unwritten: {listed}{', ...' if places.size > _LISTED else ''}",
    ]
    if pattern := region(shape, Box.around(places, shape)):
        lines.append(f"  pattern: {pattern}")
    if is_argument:
        lines.append("  If it is meant to, give the buffer its first values with InOut.")
    return Finding("unwritten", "\n".join(lines), tensor=named.name)
