"""Find results that depend on the order in which a GPU happens to run the programs of a grid.

The interpreter runs the programs one after another, which hides such races. So their loads and
stores are logged. If one program touches memory that another has stored to, the launch is undone
and repeated on two other schedules that a GPU may take. Both must leave the same bits in memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from triton.runtime import interpreter

from opvet.compare.precision import Array
from opvet.findings import Finding, Inconclusive, Mismatch

# A repeated launch that makes this many times the loads of the first one is waiting for ever.
_MOST_LOADS_FACTOR = 16

native = SimpleNamespace(**vars(interpreter._interpreter))
"""These are the interpreter's own functions for memory, which check nothing."""


class _Store(NamedTuple):
    program: int
    addresses: Array
    before: Array
    after: Array


class _Waiting(Exception):
    """A program keeps loading, since it waits for one that has not run yet."""


@dataclass
class AccessLog:
    """This logs what the programs of one launch do to memory. They are numbered in grid order."""

    most_loads: float = math.inf
    program: int = 0
    loads: list[tuple[int, int, int]] = field(default_factory=list)
    """Each load has its program, its lowest address and its highest address."""
    stores: list[_Store] = field(default_factory=list)
    has_atomics: bool = False

    def note_load(self, addresses: Array, mask: Array) -> None:
        if len(self.loads) > self.most_loads:
            raise _Waiting
        if (used := addresses[mask]).size:
            self.loads.append((self.program, int(used.min()), int(used.max())))

    def note_store(self, addresses: Array, bits: Array, mask: Array) -> None:
        """Call this before the store is made."""
        if (used := addresses[mask]).size:
            after = bits[mask]
            before = native.load(used, np.ones(used.shape, bool), after, after.dtype)
            self.stores.append(_Store(self.program, used, before, after))

    def is_shared(self) -> bool:
        """Tell whether a program may have touched an address that another has stored to."""
        if not self.stores:
            return False
        addresses = np.concatenate([it.addresses for it in self.stores]).view(np.int64)
        owners = np.concatenate([np.full(it.addresses.size, it.program) for it in self.stores])
        order = addresses.argsort(kind="stable")
        addresses, owners = addresses[order], owners[order]
        is_new_owner = owners[1:] != owners[:-1]
        if (is_new_owner & (addresses[1:] == addresses[:-1])).any():
            return True
        readers, lowest, highest = np.array(self.loads, np.int64).reshape(-1, 3).T
        first, last = addresses.searchsorted(lowest), addresses.searchsorted(highest, "right") - 1
        readers, first, last = (it[first <= last] for it in (readers, first, last))
        stretches = np.r_[0, is_new_owner.cumsum()]
        return bool(((owners[first] != readers) | (stretches[first] != stretches[last])).any())

    def changes(self) -> set[tuple[int, int]]:
        """Return the addresses that the stores have changed in all, each with its last bits."""
        initial, final = dict[int, int](), dict[int, int]()
        for store in reversed(self.stores):
            initial.update(zip(store.addresses.tolist(), store.before.tolist(), strict=True))
        for store in self.stores:
            final.update(zip(store.addresses.tolist(), store.after.tolist(), strict=True))
        return final.items() - initial.items()


def require_no_race(
    log: AccessLog, count: int, run: Callable[[AccessLog], None], element: Callable[[int], str]
) -> None:
    """Raise a verdict if a launch of `count` programs, which has left `log`, depends on its order.

    `run` runs the program that a log names, and `element` describes an address. A launch that has
    used atomics is not judged, since those may put its programs in order.
    """
    if count < 2 or log.has_atomics or not log.is_shared():
        return
    _undo(log.stores)
    try:
        together = _repeated(log, run, range(count), at_once=True)
        backwards = _repeated(log, run, range(count)[::-1], at_once=False)
    except _Waiting:
        message = "A program waits for another without atomics, so opvet cannot look for races."
        raise Inconclusive(Finding("unsupported", message)) from None
    finally:
        for store in log.stores:
            _write(store.addresses, store.after)
    usual = log.changes()
    if differing := usual ^ together:
        message = (
            f"{element(min(differing)[0])} is another if the programs run at the same time\n"
            "  a program loads what another stores; use tl.atomic_add, or a second launch"
        )
        raise Mismatch(Finding("race", message))
    # This may be meant, as in a scatter whose indices repeat.
    if differing := usual ^ backwards:
        message = (
            f"{element(min(differing)[0])} depends on the order of the programs, which a GPU does "
            "not keep\n  a program stores where another loads or stores; is a mask missing?"
        )
        raise Inconclusive(Finding("nondeterministic", message))


def _repeated(
    first: AccessLog, run: Callable[[AccessLog], None], programs: range, *, at_once: bool
) -> set[tuple[int, int]]:
    """Return the changes that another schedule would make, and leave the memory as it is.

    With `at_once`, no program sees the stores of another.
    """
    log, undone = AccessLog(_MOST_LOADS_FACTOR * (len(first.loads) + len(programs))), 0
    try:
        for program in programs:
            log.program = program
            run(log)
            if at_once:
                _undo(log.stores[undone:])
                undone = len(log.stores)
    finally:
        _undo(log.stores[undone:])
    return log.changes()


def _undo(stores: Sequence[_Store]) -> None:
    for store in reversed(stores):
        _write(store.addresses, store.before)


def _write(addresses: Array, bits: Array) -> None:
    native.store(addresses, bits, np.ones(addresses.shape, bool))
