"""Read what `support/opvet/events.h` wrote, and turn its stacks into files and lines."""

import os
import re
import struct
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL, PIPE
from threading import Lock

from opvet.files import cache_folder
from opvet.findings import Finding, Place
from opvet.process.child import death_cause
from opvet.process.cleanup import started

_PACKAGE = str(Path(__file__).parents[1])
_NOT_THE_USERS = re.compile(
    r"^/usr/(include|lib|src)/|/(site|dist)-packages/|/include/gtest/|^[^/]"
)
_NO_ADDRESS = "f" * 16
_LAST_ANSWER = re.compile(rf"0x{_NO_ADDRESS}\n.*\n".encode())
_RESOLVING = Lock()
# A message shows this many frames, and this much of the end of a dead program's output.
_SHOWN_FRAMES, _SHOWN_LINES, _SHOWN_LINE_LETTERS = 4, 4, 300


@dataclass(frozen=True)
class Event:
    name: str
    raw: tuple[bytes, ...]

    @property
    def fields(self) -> list[str]:
        return [field.decode(errors="replace") for field in self.raw]


def read_events(data: bytes) -> list[Event]:
    at, events = 0, []
    with suppress(struct.error):  # The writer was killed in the middle of the last one.
        while at < len(data):
            (count,) = struct.unpack_from("Q", data, at)
            sizes = struct.unpack_from(f"{count}Q", data, at + 8)
            layout, at = "".join(f"{size}s" for size in sizes), at + 8 * (count + 1)
            name, *fields = struct.unpack_from(layout, data, at)
            events.append(Event(name.decode(), tuple(fields)))
            at += sum(sizes)
    return events


def death(
    events: Sequence[Event],
    status: int,
    limit: float | None,
    output: str,
    when: str = "",
    modules: Sequence[Path] = (),
) -> Finding:
    """Explain why a process ended early. `limit` is the time limit, if that stopped it."""
    # The children of death tests leave stacks too.
    signals = (event for event in events if event.name == "signal")
    stacks = [event.raw[1] for event in signals if int(event.raw[0]) == -status]
    places = tuple(user_places(stacks[-1], modules)) if stacks else ()
    if limit is not None:
        message = f"Stopped after {limit:g} s{when}.{stack_text(places)}"
        return Finding("timeout", message, cause=f"{limit:g} s", places=places)
    last_lines = output.strip().splitlines()[-_SHOWN_LINES:]
    said = "".join(f"\n  | {line[:_SHOWN_LINE_LETTERS]}" for line in last_lines)
    message = f"The process died ({death_cause(status)}){when}.{stack_text(places)}{said}"
    return Finding("crash", message, cause=death_cause(status), places=places)


def user_places(stack: bytes, modules: Iterable[str | Path] = ()) -> list[Place]:
    """Return the frames of a stack that lie in the user's own code, innermost first.

    Only what opvet built and `modules` are read, since a framework's library takes seconds to load.
    """
    frames = [line.partition(" ")[::2] for line in os.fsdecode(stack).splitlines()]
    wanted = (str(cache_folder("outputs")), *map(str, modules))
    found = {}
    for module in {module for _, module in frames if module.startswith(wanted)}:
        addresses = tuple(address for address, owner in frames if owner == module)
        found[module] = dict(zip(addresses, _resolve(module, addresses), strict=False))
    places = [each for address, owner in frames for each in found.get(owner, {}).get(address, ())]
    return [
        place
        for place in places
        if not place.file.startswith(_PACKAGE) and not _NOT_THE_USERS.search(place.file)
    ]


def stack_text(places: Sequence[Place]) -> str:
    """Format the innermost frames as lines to append to a message."""
    frames = enumerate(places[:_SHOWN_FRAMES])
    return "".join(f"\n  {'from' if at else 'at'} {place}" for at, place in frames)


@lru_cache(256)
def _resolve(module: str, addresses: tuple[str, ...]) -> list[list[Place]]:
    """Give each address its line, then the lines that it was inlined into."""
    with _RESOLVING:
        said = _resolver(module, os.getpid()).ask(addresses)
    return [
        [
            Place(os.path.normpath(file), int(line))
            for file, line in re.findall(r"^(.+):([1-9]\d*)(?: \(disc.*)?$", block, re.M)
        ]
        for block in re.split(r"(?m)^0x[0-9a-f]+$", said)[1:]
    ]


class _Resolver:
    """A running addr2line. It is kept between cases, since it starts as slowly as a case runs."""

    def __init__(self, module: str) -> None:
        with ExitStack() as stack:
            pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL}
            command = ["addr2line", "-a", "-i", "-e", module]
            self._tool = stack.enter_context(started(command, bufsize=0, **pipes))
            weakref.finalize(self, stack.pop_all().close)

    def ask(self, addresses: Sequence[str]) -> str:
        """Resolve addresses. An impossible address is sent last, to mark the end of the answer."""
        assert self._tool.stdin and self._tool.stdout
        said = b""
        with suppress(BrokenPipeError):  # It could not read the module.
            self._tool.stdin.write("\n".join([*addresses, _NO_ADDRESS, ""]).encode())
        while not _LAST_ANSWER.search(said) and (more := self._tool.stdout.read(1 << 16)):
            said += more
        return os.fsdecode(_LAST_ANSWER.sub(b"", said))


@lru_cache(4)
def _resolver(module: str, process: int) -> _Resolver:
    """Return the resolver of a module. `process` keeps a fork from sharing its parent's."""
    return _Resolver(module)
