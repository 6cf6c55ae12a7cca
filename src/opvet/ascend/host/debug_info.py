"""Read the layout of a plain struct from the debugging information of an object file."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opvet.ascend.host.structs import Member, Struct

_ENTRY = re.compile(r" *<(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
_DETAIL = re.compile(r" *<\w+> +DW_AT_(\w+) *: (?:\(.*?\): )?(.*)")
# This maps each encoding that DWARF has for a scalar to NumPy's letter for it.
_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u"}


@dataclass
class _DebugEntry:
    tag: str
    details: dict[str, str] = field(default_factory=dict)
    children: list["_DebugEntry"] = field(default_factory=list)

    def number(self, name: str) -> int:
        """Return a detail as an integer. A reference to another entry is that entry's offset."""
        return int(self.details[name].split()[0].strip("<>"), 0)


def compiled_struct(compiled: Path, variable: str) -> Struct | None:
    """Return the struct that is the type of a variable in an object file."""
    entries = _debug_entries(compiled)
    for entry in entries.values():
        if entry.tag == "variable" and entry.details.get("name") == variable:
            found, _ = _type_of(entry, entries)
            return found if isinstance(found, Struct) else None
    return None


def _debug_entries(compiled: Path) -> dict[int, _DebugEntry]:
    command = ["readelf", "--debug-dump=info", str(compiled)]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "LC_ALL": "C"})
    entries: dict[int, _DebugEntry] = {}
    nesting: list[_DebugEntry] = []
    for line in done.stdout.decode(errors="replace").splitlines():
        if opening := _ENTRY.match(line):
            entry = entries[int(opening[2], 16)] = _DebugEntry(opening[3])
            del nesting[int(opening[1]) :]
            if nesting:
                nesting[-1].children.append(entry)
            nesting.append(entry)
        elif nesting and (detail := _DETAIL.match(line)):
            nesting[-1].details[detail[1]] = detail[2].strip()
    return entries


def _type_of(
    owner: _DebugEntry, entries: Mapping[int, _DebugEntry]
) -> tuple[str | Struct | None, int]:
    """Return an entry's type, or None if it has no plain value, and its length as an array."""
    entry = entries.get(owner.number("type")) if "type" in owner.details else None
    if entry is None or entry.tag == "pointer_type":
        return None, 0
    if entry.tag == "base_type":
        kind = _KINDS.get(entry.number("encoding"))
        return kind and f"{kind}{entry.number('byte_size')}", 0
    if entry.tag in ("structure_type", "class_type") and "byte_size" in entry.details:
        members = tuple(_members(entry, entries))
        return Struct(entry.details.get("name", ""), entry.number("byte_size"), members), 0
    inner, count = _type_of(entry, entries)
    for axis in entry.children if entry.tag == "array_type" else ():
        if "count" in axis.details:
            count = max(count, 1) * axis.number("count")
        elif "upper_bound" in axis.details:
            count = max(count, 1) * (axis.number("upper_bound") + 1)
    return inner, count


def _members(struct: _DebugEntry, entries: Mapping[int, _DebugEntry]) -> Iterator[Member]:
    for child in struct.children:
        if "data_member_location" in child.details and "bit_size" not in child.details:
            inner, count = _type_of(child, entries)
            name = child.details.get("name", "base")
            if inner:
                yield Member(name, inner, child.number("data_member_location"), count)
