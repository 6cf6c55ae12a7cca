"""The layout of tiling data: as named fields, and as the struct that a kernel is built with."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opvet.ascend.host.definition import Described
from opvet.ascend.host.dtypes import kernel_type

FieldValue = int | float | list[int] | list[float]


@dataclass(frozen=True)
class Member:
    name: str
    type: "str | Struct"
    """A scalar's type is spelt as in NumPy: "u4"."""
    offset: int
    count: int = 0
    """It is 0 unless the member is an array."""


@dataclass(frozen=True)
class Struct:
    name: str
    size: int
    members: tuple[Member, ...]

    def values(self, data: bytes) -> dict[str, FieldValue]:
        """The members that lie within the data. One of a nested struct is named "outer.inner"."""
        found: dict[str, FieldValue] = {}
        for member in self.members:
            rest, count = data[member.offset :], max(member.count, 1)
            if isinstance(member.type, Struct):
                for at in range(count):
                    owner = f"{member.name}[{at}]" if member.count else member.name
                    inner = member.type.values(rest[at * member.type.size :])
                    found |= {f"{owner}.{name}": value for name, value in inner.items()}
            elif len(rest) >= count * np.dtype(member.type).itemsize:
                values = np.frombuffer(rest, member.type, count).tolist()
                found[member.name] = values if member.count else values[0]
        return found

    def with_nested(self) -> Iterator["Struct"]:
        """Those that it holds come before it."""
        for member in self.members:
            if isinstance(member.type, Struct):
                yield from member.type.with_nested()
        yield self

    @property
    def declaration(self) -> str:
        """It is laid out as macros lay out a struct on the host."""
        lines = [f"struct alignas(8) {self.name} {{"]
        for member in self.members:
            inner = member.type
            spelt = inner.name if isinstance(inner, Struct) else kernel_type(np.dtype(inner).name)
            length = f"[{member.count}]" if member.count else ""
            aligned = "alignas(8) " if isinstance(inner, Struct) else ""
            lines.append(f"  {aligned}{spelt} {member.name}{length} = {{}};")
        return "\n".join([*lines, "};"])


def declared_struct(described: Described) -> Struct:
    """A struct that macros declare, from what `support/tiling_data.cpp` says of it."""
    members = (
        Member(
            each["name"],
            each["type"] if isinstance(each["type"], str) else declared_struct(each["type"]),
            each["offset"],
            each["count"],
        )
        for each in described["fields"]
    )
    return Struct(described["name"], described["size"], tuple(members))
