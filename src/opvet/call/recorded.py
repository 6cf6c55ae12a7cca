"""Keep a call that a hook has seen, so that it can be made with other inputs or settings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from opvet.call.call import Call
from opvet.compare.precision import Array, category, is_inexact
from opvet.frameworks.protocol import Function

Arrays = dict[str, Array]


class Attribute(NamedTuple):
    value: Any
    ignored: Any
    """What the operator would take if it ignored the value."""


@dataclass(frozen=True)
class RecordedCall:
    """One call of an operator. Arrays in one list share a name."""

    call: Call
    names: Sequence[str]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    with_attribute: Callable[[str, Any], Function] | None = None
    slots: Mapping[str, str] = field(default_factory=dict)
    """For an output that belongs to a list, this has the list's name. The main output is first."""
    written: Collection[int] = ()
    outputs: Arrays | None = None
    """What the caller got from the call, if that is known."""
    doc: str = ""
    supplied: Collection[str] = ()
    """The names that the operator declares for the tensors that it was given."""
    omitted: Collection[str] = ()
    """The optional inputs that the operator's definition lists, and that it was not given."""

    def run(self) -> Arrays:
        with self.call.isolated():
            return {name: array.copy() for name, array in self.call.run({}).items()}

    def at(self, inputs: Sequence[Array]) -> "RecordedCall":
        return replace(self, call=replace(self.call, inputs=inputs), outputs=None)

    def operands(self) -> list[int]:
        """Return the inputs that hold data, which leaves out buffers to fill and indices."""
        arrays = self.call.inputs
        read = [at for at in range(len(arrays)) if at not in self.written] or list(self.written)
        floating = [at for at in read if is_inexact(arrays[at].dtype)]
        return floating or [at for at in read if category(arrays[at].dtype) != "other"]

    def groups(self, outputs: Arrays) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {slot: [] for slot in self.slots.values()}
        for name in outputs:
            found.setdefault(self.slots.get(name, name), []).append(name)
        return found
