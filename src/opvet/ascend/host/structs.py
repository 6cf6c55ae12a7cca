"""Describe the layout of tiling data, to decode its fields and to declare it for a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

from opvet.ascend.host.definition import Described
from opvet.ascend.host.dtypes import kernel_type

FieldValue = int | float | list[int] | list[float]


@dataclass(frozen=True)
class Member:
    name: str
    type: "str | Struct"
    """A nested struct, or NumPy's code for a scalar type, such as "u4"."""
    offset: int
    count: int = 0
    """The length of an array, or 0 if the member is not an array."""


@dataclass(frozen=True)
class Struct:
    name: str
    size: int
    members: tuple[Member, ...]

    def values(self, data: bytes) -> dict[str, FieldValue]:
        """Decode the members that lie within the data. A nested one is named "outer.inner"."""
        import numpy as np  # `opvet kernel` imports this module, and starts without NumPy.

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
        """Yield the structs that this one holds, and then this one."""
        for member in self.members:
            if isinstance(member.type, Struct):
                yield from member.type.with_nested()
        yield self

    @property
    def declaration(self) -> str:
        """The struct in C++, with the layout that the macros give it on the host."""
        import numpy as np

        lines = [f"struct alignas(8) {self.name} {{"]
        for member in self.members:
            inner = member.type
            spelt = inner.name if isinstance(inner, Struct) else kernel_type(np.dtype(inner).name)
            length = f"[{member.count}]" if member.count else ""
            aligned = "alignas(8) " if isinstance(inner, Struct) else ""
            lines.append(f"  {aligned}{spelt} {member.name}{length} = {{}};")
        return "\n".join([*lines, "};"])


def declared_struct(described: Described) -> Struct:
    """Return a struct that macros declare, from its description by `support/tiling_data.cpp`."""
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
