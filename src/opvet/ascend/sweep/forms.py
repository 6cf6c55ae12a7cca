"""Describe how the shapes, values and attributes of a call relate, as opvet.toml may state."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, TypeAlias

import msgspec

from opvet.ascend.host import Definition
from opvet.ascend.runtime import Shape
from opvet.findings import UsageError
from opvet.settings import Strict

Size: TypeAlias = int | str
"""A number, or arithmetic on the names of axes, such as "2 * n"."""
Pattern: TypeAlias = tuple[Size, ...]
Lengths: TypeAlias = tuple[int, ...]
"""A length for each axis of a form."""

_Cycle: TypeAlias = Annotated[tuple[int | float | str, ...], msgspec.Meta(min_length=1)]

LIST_LENGTH = 2
"""The number of tensors in a dynamic operand. Usually the second is half as long as the first."""

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class StatedForm(Strict, frozen=True):
    shapes: dict[str, tuple[Annotated[int, msgspec.Meta(ge=1)] | str, ...]]
    attributes: dict[str, Any] = msgspec.field(default_factory=dict)
    ranges: dict[str, tuple[float | str, float | str]] = msgspec.field(default_factory=dict)
    values: dict[str, _Cycle] = msgspec.field(default_factory=dict)


class OperatorSettings(Strict, frozen=True):
    forms: tuple[StatedForm, ...] = ()
    reference: str | None = None
    """The name of the reference. An empty one means none, even if there is a golden.py."""
    inplace: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()


@dataclass(frozen=True)
class Form:
    """A family of calls, with one call for each choice of the lengths of its axes."""

    axes: tuple[str, ...]
    shapes: Mapping[str, Pattern]
    """An input that is left out is absent, and an output that is left out is inferred."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float | str, float | str]] = field(default_factory=dict)
    values: Mapping[str, Sequence[float | str]] = field(default_factory=dict)
    updated: frozenset[str] = frozenset()
    """The inputs that the kernel writes to, although they are not outputs."""
    unused: frozenset[str] = frozenset()
    """The outputs that the kernel leaves unwritten."""
    guessed: tuple[str, ...] = ()
    """The indices and attributes whose valid values are not known."""
    anchor: Lengths | None = None
    """Lengths at which the form is known to work, if it fails at the usual anchors."""

    def __str__(self) -> str:
        shapes = [f"{name}: [{', '.join(map(str, x))}]" for name, x in self.shapes.items()]
        given = {**self.attributes, **self.ranges, **self.values}
        absent = [name for name in self.values if name not in self.shapes]
        return ", ".join([*shapes, *(f"{x}={y!r}" for x, y in given.items() if x not in absent)])

    @property
    def anchors(self) -> list[Lengths]:
        """Round lengths, with each axis the longest in turn. The last axis is a multiple of 32."""
        rank = len(self.axes)
        if self.anchor or rank < 2:
            return [self.anchor or (2048,) * rank]
        usual = (*[{2: 32, 3: 8}.get(rank, 4)] * (rank - 1), 32)
        turns = [(*usual[:at], 64, *usual[at + 1 :]) for at in reversed(range(rank))]
        # If some input is smaller, another axis could match its length by chance. A last anchor
        # with one long axis rules that out.
        has_smaller = any(pattern != self.axes for pattern in self.shapes.values())
        return [*turns, (*[2] * (rank - 1), 512)] if has_smaller else turns

    @property
    def unsure(self) -> list[str]:
        """The guessed attributes and inputs, without the inputs that are absent."""
        return [name for name in self.guessed if name in self.shapes or name not in self.values]

    def size(self, size: Size, lengths: Lengths) -> int:
        if isinstance(size, int):
            return size
        return _evaluated(_parsed(size), dict(zip(self.axes, lengths, strict=True)))

    def number(self, given: float | str, lengths: Lengths) -> float:
        return self.size(given, lengths) if isinstance(given, str) else given

    def shapes_at(self, definition: Definition, lengths: Lengths) -> dict[str, list[Shape]]:
        operands = definition.inputs + definition.outputs
        lists = {each.name for each in operands if each.presence == "dynamic"}
        # Tensors that are combined into one output may have to be alike.
        is_combined = definition.outputs and lists.isdisjoint(x.name for x in definition.outputs)
        second = lengths if is_combined or not lengths else (-(-lengths[0] // 2), *lengths[1:])
        return {
            name: [
                tuple(self.size(size, each) for size in pattern)
                for each in ((lengths, second) if name in lists else (lengths,))
            ]
            for name, pattern in self.shapes.items()
        }

    def attributes_at(self, definition: Definition, lengths: Lengths) -> dict[str, Any]:
        """Return the attributes, evaluating any expression that stands in place of an integer."""

        def value(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return tuple(map(value, given))
            return self.number(given, lengths)

        texts = {each.name for each in definition.attributes if each.type == "string"}
        return {name: x if name in texts else value(x) for name, x in self.attributes.items()}


def stated_forms(definition: Definition, settings: OperatorSettings) -> list[Form]:
    """Return the forms in opvet.toml. A name that the operator lacks is a `UsageError`."""
    inputs = [each.name for each in definition.inputs]
    outputs = [each.name for each in definition.outputs]
    _require_names(settings.inplace, inputs, "input")
    _require_names(settings.unused, outputs, "output")
    forms = []
    for stated in settings.forms:
        _require_names([*stated.shapes, *stated.ranges, *stated.values], inputs + outputs, "tensor")
        _require_names([*stated.attributes], [x.name for x in definition.attributes], "attribute")
        for each in definition.inputs:
            if each.presence == "required" and each.name not in stated.shapes:
                raise UsageError(f"A form in opvet.toml gives no shape for {each.name}.")
        sizes = [size for pattern in stated.shapes.values() for size in pattern]
        nodes = (node for x in sizes if isinstance(x, str) for node in ast.walk(_parsed(x)))
        axes = tuple(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))
        updated, unused = frozenset(settings.inplace), frozenset(settings.unused)
        forms.append(Form(axes, **msgspec.structs.asdict(stated), updated=updated, unused=unused))
    return forms


def _require_names(given: Sequence[str], known: Sequence[str], noun: str) -> None:
    for name in given:
        if name not in known:
            listed = ", ".join(dict.fromkeys(known)) or "none"
            raise UsageError(f"opvet.toml names {name!r}, which is no {noun}. There are: {listed}.")


@cache
def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        raise UsageError(f"{text!r} in opvet.toml is no size, such as 'n' or '2 * n'.") from None


def _evaluated(node: ast.expr, lengths: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if name in lengths:
            return lengths[name]
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            sides = _evaluated(left, lengths), _evaluated(right, lengths)
            if sides[1] or not isinstance(sign, ast.FloorDiv):
                return _ARITHMETIC[type(sign)](*sides)
    raise UsageError(
        f"{ast.unparse(node)!r} in opvet.toml has no value. A size is made of integers, the axes "
        f"that the shapes name ({', '.join(lengths)}), and +, -, * and //."
    )
