"""Read the events of a run into an observation of what one case did on one library."""

import os
import re
from array import array
from collections import Counter
from dataclasses import replace

import msgspec

from opvet.cppdiff.cuts import Problem
from opvet.cppdiff.pruning import BuiltModule
from opvet.findings import Finding
from opvet.toolchain.events import stack_text, user_places
from opvet.toolchain.gtest import CaseRun

PIECE_END = "\x1f"

# Only the start of an exception's message is read, and only the end of a case's output.
READ_BYTES, _SHOWN_LETTERS, _OUTPUT_TAIL = 2000, 200, 4000
_BACKTRACE = re.compile(r'\nException raised from .*?(?=" thrown in|\Z)', re.S)
_CONTAINER_CHECK = re.compile(
    r"^(?:/\S+:\d+: )?(.*): Assertion '(.*(?:size|empty|_Nm|_M_len).*)' failed\.$", re.M
)


class RecordedValue(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `OPVET_RECORD` was given."""

    kind: str
    """This is name, text, numbers, tensor, exception, or refusal for an expected exception."""
    type: str = ""
    """A dtype, or an exception's class. For text that `operator<<` made, it is "printed"."""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    data: bytes = b""

    @property
    def message(self) -> str:
        """The first line of an exception's message that is not blank or a rule."""
        lines = _decoded(self.data[:READ_BYTES]).splitlines()
        return next(
            (line.strip()[:_SHOWN_LETTERS] for line in lines if line.strip(" -")), "no message"
        )


class Observation(msgspec.Struct, omit_defaults=True):
    """What one case did on one library. A baseline stores exactly this."""

    unsupported: list[Problem] = []
    absent: bool = False
    """Whether the preprocessor left the case out."""
    skipped: str = ""
    trouble: list[Finding] = []
    text: str = ""
    """The text that the case wrote. Each piece of it ends with `PIECE_END`."""
    values: dict[str, RecordedValue] = {}
    """The keys are expressions, and a repeated one is numbered."""
    asserted: bool = False
    unstable: set[str] = set()
    """The keys of the differences between two runs."""
    apis: dict[str, bool] = {}
    """The library functions that the case uses, and whether each was called."""
    overflowed: bool = False
    """Whether the case was stopped for recording too much."""
    stray_files: list[str] = []
    """The files that it left outside its working folder, and never read back."""

    @property
    def finished(self) -> bool:
        is_missing = self.unsupported or self.absent or self.skipped
        return not (is_missing or self.trouble or self.overflowed)

    @property
    def has_records(self) -> bool:
        return bool(self.values or self.text.strip())  # PIECE_END counts as a space.

    @property
    def threw(self) -> list[str]:
        """The recorded expressions that threw, though the test did not say that they might."""
        return [label for label, value in self.values.items() if value.kind == "exception"]


class Trace(msgspec.Struct):
    """Where an observation's records came from. It is valid only while the module exists."""

    piece_sites: bytes = b""
    sites: dict[int, bytes] = {}
    value_sites: dict[str, bytes] = {}
    called: set[str] = set()
    hooks: dict[str, list[int]] = {}
    """In an audit, the numbers of the hooks that were "entered", "mutated" or "caught"."""

    def site_numbers(self) -> "array[int]":
        return array("I", self.piece_sites)


def where(stack: bytes) -> str:
    """Name the line that wrote a record, and the line of the case that led to it."""
    places = user_places(stack)
    if places and places[-1] != places[0]:
        return f"{places[0]} (from {places[-1]})"
    return str(places[0]) if places else ""


def observe(
    run: CaseRun, files: dict[str, bytes], module: BuiltModule
) -> tuple[Observation, Trace]:
    seen, trace = Observation(skipped=run.skipped or ""), Trace()
    repeats: Counter[str] = Counter()
    unread: set[bytes] = set()
    stopped, thrown = _container_misuse(run.output), b""
    for event in run.events:
        match event.name, event.raw:
            case "text", (text, sites):
                seen.text, trace.piece_sites = _decoded(text), sites
            case "site", (number, stack):
                trace.sites[int(number)] = stack
            case "value", (label, kind, type_name, form, data, stack):
                repeats[key := _decoded(label)] += 1
                if repeats[key] > 1:
                    key += f" #{repeats[key]}"
                shape, strides = (tuple(map(int, x.split())) for x in form.partition(b";")[::2])
                seen.values[key] = RecordedValue(
                    kind.decode(), type_name.decode(), shape, strides, data
                )
                trace.value_sites[key] = stack
            case "called", (names,):
                trace.called = set(names.decode().split())
            case "thrown", (stack,):
                thrown = stack
            case "hook", (what, number):
                trace.hooks.setdefault(what.decode(), []).append(int(number))
            case "asserted", _:
                seen.asserted = True
            case "overflow", _:
                seen.overflowed = True
            case "wrote", (path,):
                unread.add(path)
            case "read", (path,):
                unread.discard(path)
            case "unsupported", (number, _):
                seen.unsupported = module.stubs[int(number)]
            case "out-of-range", (index, size):
                stopped = f"Index {int(index)} is out of range for an array of size {int(size)}."
    seen.text += "".join(_decoded(content) + PIECE_END for content in files.values())
    seen.stray_files = [_decoded(path) for path in sorted(filter(os.path.exists, unread))]
    seen.trouble = [_explained(each, stopped, thrown) for each in run.findings]
    return seen, trace


def _decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _container_misuse(output: str) -> str:
    found = _CONTAINER_CHECK.search(output[-_OUTPUT_TAIL:])
    name = found and re.search(r"(std::\w+)(?:<[^()]*>)?::(operator\[\]|\w+)\(", found[1])
    what = f"{name[1]}::{name[2]}" if name else "a standard container"
    return f"Out of range in {what}: '{found[2]}' does not hold." if found else ""


def _explained(finding: Finding, stopped: str, thrown: bytes) -> Finding:
    if finding.kind == "error":
        places = tuple(user_places(thrown))
        message = _BACKTRACE.sub("", finding.message) + stack_text(places)
        return replace(finding, message=message, places=places)
    if finding.kind == "crash" and stopped:  # A bounds check aborts the process.
        return replace(finding, kind="out-of-bounds", message=stopped + stack_text(finding.places))
    return finding
