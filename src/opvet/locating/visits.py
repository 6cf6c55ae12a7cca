"""Keep one call of a module within a model, so that it can be made again."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from opvet.compare.precision import Array
from opvet.compare.structure import children, leaves, map_leaves
from opvet.frameworks import framework_of, owner_of
from opvet.frameworks.layers import Layer, Mode
from opvet.frameworks.protocol import Tensor

# A cache of keys and values is an object that holds objects. Going deeper meets cycles and loggers.
_DEEPEST_OBJECT = 3


class Recorded:
    """This is a copy of a tensor that has passed between modules.

    It is no dataclass, since `leaves` would open that.
    """

    def __init__(self, tensor: Tensor, values: Array, is_tracked: bool) -> None:
        self.tensor, self.values, self.is_tracked = tensor, values, is_tracked
        self.cotangent: Array | None = None
        self.is_overwritten = self.is_cotangent_overwritten = False
        """These are set if the tensor or its cotangent had changed by the end of the step."""


@dataclass(eq=False, repr=False)
class Visit:
    path: str
    layer: Layer
    call: Callable[..., Any]
    slots: dict[str, Any]
    """These are the arguments by name, positional ones first. Each tensor is a `Recorded`."""
    positional_count: int
    mode: Mode
    rewind: Callable[[], None]
    """It puts the random state back to what it was at the call."""
    result: Any = None
    children: list["Visit"] = field(default_factory=list)
    overwritten: list[str] = field(default_factory=list)
    """The forward pass has changed these inputs."""
    is_recomputed: bool = False
    """This is set if a checkpoint has run the call again during the backward pass."""
    counterpart: "Visit | None" = None
    """This is the same call in the reference, if there is one."""

    @property
    def reference(self) -> "Visit":
        """Return the counterpart. A call that has none is its own reference."""
        return self.counterpart or self

    @property
    def inputs(self) -> dict[str, Recorded]:
        return _recorded(self.leaves)

    @property
    def leaves(self) -> dict[str, Any]:
        return named_leaves(self.slots)

    @property
    def outputs(self) -> dict[str, Recorded]:
        return _recorded(dict(leaves(self.result, "out")))

    @property
    def title(self) -> str:
        kind = type(self.layer).__name__
        return f"{self.path} ({kind})" if self.path else f"{kind} itself"

    def below(self) -> Iterator["Visit"]:
        """Yield the calls inside this one, in the order in which they began."""
        for child in self.children:
            yield child
            yield from child.below()

    def split(self, slots: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        items, count = list(slots.items()), self.positional_count
        return [value for _, value in items[:count]], dict(items[count:])


def named_leaves(slots: Mapping[str, Any]) -> dict[str, Any]:
    return {path: leaf for name, slot in slots.items() for path, leaf in leaves(slot, name)}


def _recorded(named: Mapping[str, Any]) -> dict[str, Recorded]:
    return {name: leaf for name, leaf in named.items() if isinstance(leaf, Recorded)}


def with_own_state(value: Any, inner: Callable[[Tensor], Tensor], depth: int = 0) -> Any:
    """Copy the lists and objects in an argument, since a call may add to them, as to a cache.

    `inner` is applied to the tensors inside objects. All others stay as they are.
    """
    if framework_of(value):
        return inner(value) if depth else value

    def again(item: Any) -> Any:
        return with_own_state(item, inner, depth)

    if type(value) is list:
        return list(map(again, value))
    if type(value) is dict:
        return {key: again(item) for key, item in value.items()}
    if children(value) is not None:
        return map_leaves(again, value)
    is_data = hasattr(value, "__dict__") and not isinstance(value, Recorded | ModuleType)
    if not is_data or callable(value) or depth == _DEEPEST_OBJECT:
        return value
    try:
        other = copy.copy(value)
    except Exception:  # Its class is the user's, and may refuse.
        return value
    if other is not value:
        vars(other).update(with_own_state(vars(value), inner, depth + 1))
    return other


def filled(value: Any, root: str, tensor_for: Callable[[str, Recorded], Tensor]) -> Any:
    """Copy a recorded value for one more run, with a tensor in place of each `Recorded`."""
    paths = (path for path, _ in leaves(value, root))

    def fill(leaf: Any) -> Any:
        path = next(paths)
        return tensor_for(path, leaf) if isinstance(leaf, Recorded) else leaf

    return map_leaves(fill, with_own_state(value, copied))


def copied(tensor: Tensor) -> Tensor:
    return owner_of(tensor).copied(tensor)
