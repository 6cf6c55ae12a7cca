"""Notice that a call has written to memory that is its caller's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from opvet.call.arguments import Arguments, Keys, listed
from opvet.call.call import Call
from opvet.compare.patterns import element_text, numbers_text, shape_text
from opvet.compare.precision import Array
from opvet.compare.scan import Bound, identical, scan
from opvet.findings import Finding, Mismatch
from opvet.frameworks.protocol import Tensor

COTANGENT, SAVED = "cotangent", "saved"
"""The words by which `inplace` allows a backward to overwrite those tensors."""


@dataclass(frozen=True)
class Writable:
    """What the user's `inplace` allows the operator to overwrite."""

    inputs: Sequence[int] = ()
    words: Collection[str] = ()

    @staticmethod
    def of(arguments: Arguments, inplace: Keys) -> "Writable":
        keys = listed(inplace)
        words = [key for key in keys if isinstance(key, str) and key in (COTANGENT, SAVED)]
        named = [key for key in keys if not any(key is word for word in words)]
        return Writable(arguments.inputs(named, "inplace"), words)


def change_text(name: str, before: Array, after: Array) -> str | None:
    """Describe how an array has changed, if it has."""
    if after.shape != before.shape:
        return f"its shape became {shape_text(after.shape)}"
    if identical(before, after) or not (wrong := scan(after, before, Bound())):
        return None
    place = wrong.places[0]
    old, new = numbers_text(before.flat[place].item(), after.flat[place].item())
    where = element_text(name, before.shape, place)
    return f"{wrong.count:,} of {before.size:,} elements; {where} was {old}, is now {new}"


def modified(call: Call, index: int, tensor: Tensor) -> str | None:
    """Describe how a run has changed a tensor that it was given, if it has."""
    before, after = call.inputs[index], call.framework.to_numpy(tensor)
    return change_text("", before, after) and change_text(call.label(index).name, before, after)


def require_unmodified(call: Call, tensors: Sequence[Tensor], writable: Collection[int]) -> None:
    """Raise if a run on `tensors` left any of them different from the call's inputs."""
    __tracebackhide__ = True
    for index, tensor in enumerate(tensors if call.framework.mutable else ()):
        if index not in writable and (change := modified(call, index, tensor)):
            label = call.label(index)
            message = (
                f"{call.name} modified {label.title}: {change}\n"
                "  If it is meant to, give the argument's position or name as inplace=."
            )
            raise Mismatch(Finding("input-modified", message, tensor=label.name))
